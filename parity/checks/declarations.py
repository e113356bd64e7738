"""What a suite declares. pytest collects each `Port`, `Raises` and `Replay` that a test file holds."""

import importlib.util
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any

from hypothesis import strategies as st

from parity.cases.configs import Config as Config
from parity.core.settings import Settings


def options(**choices: Any) -> st.SearchStrategy[dict[str, Any]]:
    """A strategy for configs: a dict with one entry from each range, list or strategy. Put the simplest value first."""

    def strategy(name: str, values: Any) -> st.SearchStrategy[Any]:
        if isinstance(values, st.SearchStrategy):
            return values
        if not isinstance(values, range | list | tuple) or not values:
            raise ValueError(f"{name} must be a range, a list or a strategy, with a value in it, got {values!r}.")
        is_interval = isinstance(values, range) and values.step == 1
        return st.integers(values[0], values[-1]) if is_interval else st.sampled_from(values)

    shuffled = st.fixed_dictionaries({name: strategy(name, values) for name, values in choices.items()})
    return shuffled.map(lambda config: {name: config[name] for name in choices})  # or one config would pass for several


@dataclass(frozen=True)
class Deviation:
    """A claim that the port differs from the reference on purpose. The gate tests it, and fails once it is stale.

    Attributes:
        patch: `(module, config)`; edits that instance of the reference, so that it behaves as the port does.
        shows: `(config)`; false where the two agree without the patch.
    """

    name: str
    _: KW_ONLY
    reason: str
    patch: Callable[[Any, Config], Any]
    shows: Callable[[Config], bool] = lambda config: True


@dataclass(frozen=True, kw_only=True, eq=False)
class Declaration(Settings):
    """`oracle` labels the reference. Without the package that it `requires`, it is left out, and said to be."""

    oracle: str = "torch"
    requires: str | None = None

    @property
    def available(self) -> bool:
        """Whether what it requires is installed."""
        try:
            return not self.requires or importlib.util.find_spec(self.requires) is not None
        except ModuleNotFoundError:  # the package above a dotted name
            return False


@dataclass(frozen=True, kw_only=True, eq=False)
class _Drawn(Declaration):
    configs: st.SearchStrategy[Config] = field(default_factory=lambda: st.just({}))
    reference: Callable[[Config], Any]
    inputs: Callable[[Config], Any]
    examples: Sequence[Config] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.configs, st.SearchStrategy):
            raise TypeError(
                f"configs must be a Hypothesis strategy, such as parity.options(...), got {self.configs!r}."
            )
        for name in ("reference", "port", "inputs"):
            value = getattr(self, name, len)
            if not callable(value) or hasattr(value, "train"):
                raise TypeError(f"{name} must be a function of the config, got {type(value).__name__}.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Port(_Drawn):
    """A claim that a port computes what its reference computes, for every config. It also takes each of `Settings`.

    Attributes:
        configs: A Hypothesis strategy.
        reference: `config -> torch module`.
        port: `config, rngs -> port`, of any kind that `compare` takes; or a torch module, to certify one reference
            against another.
        inputs: `config -> list of positional arguments`, in which `parity.floats` and its like stand for arrays.
        deviations: The ways in which the port differs on purpose.
        examples: Configs that always run.
        full_size: A config of realistic size. It is compiled as users compile it.
        recordings: Files from `parity record`. They stand in for the reference where what it `requires` is missing.
        allow_float32: Whether a side that rounds to float32 by itself may be judged in float32.
        must_reach: Globs of source files in which every branch has to go both ways, or have a stated reason.
        own_initialisation: Globs of the reference's keys that start otherwise in the port, on purpose. Every other
            tensor must start with the reference's constant, or from its distribution.
    """

    port: Callable[[Config, Any], Any]
    deviations: Sequence[Deviation] = ()
    full_size: Config = None
    allow_float32: bool = False
    recordings: Sequence[str | PathLike[str]] | None = None
    own_initialisation: Sequence[str] = ()
    must_reach: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Raises(_Drawn):
    """A claim that the reference raises, on being built or called, for every config.

    Attributes:
        error: The type of the exception.
        match: A regular expression that its message holds. With the type, it keeps a slip in the declaration itself
            from passing for the claim.
    """

    reason: str
    error: type[Exception] | tuple[type[Exception], ...]
    match: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if re.search(self.match, ""):
            raise ValueError(f"match must be a part of the error's message, but {self.match!r} fits any message.")


@dataclass(frozen=True, eq=False)
class Replay(Declaration):
    """A claim that a port reproduces recordings. `name` is what they call their port; `port` gets their config."""

    name: str
    _: KW_ONLY
    port: Callable[[Config, Any], Any]
    files: Sequence[str | PathLike[str]] = ()
    oracle: str = "recording"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizers:
            raise TypeError("A recording holds no training, so a Replay takes no optimizers. Give them to a Port.")
