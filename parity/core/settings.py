"""The options that `compare`, `Port` and `Replay` share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from chronax.transplant.names import Table

Weights = Literal["drawn", "trained", "loaded"]
Mode = Literal["eval", "train"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """How a reference and its port correspond.

    Attributes:
        convert: The user's converter. It takes the state dict as NumPy arrays in the run's dtype, and returns the
            port's weights: a function's first argument, a Linen module's variables, or a loaded NNX or Equinox module.
            In a declaration it may take the config as a second argument. Without it, weights go by their names.
        rename: The port's name for each path, or part of a path, that differs from the reference's.
        ignore: Globs of state keys that the port does without.
        constants: For each glob of tensors that the reference builds in float32, a function from a shape to the exact
            values. Each is checked to its own rounding, and then the reference gets the exact values. Only a recording
            needs this: a live reference is given the port's constants.
        unpaired: Globs of submodules that return something else in the port, by design.
        call_reference: `(module, *args, **kwargs) -> output`, in place of the plain call.
        call_port: The same for the port. In it, as in a plain call, parameters named `deterministic`,
            `use_running_average`, `train`, `training`, `rngs`, `key` or `*_key` are filled in.
        channels_last: Whether the port takes and returns `[B, ..., C]` where the reference has `[B, C, ...]`.
        per_sample: Whether the port takes one sample with no batch axis, as Equinox modules usually do.
        weights: "drawn" draws new ones for each case. "trained" keeps the reference's. "loaded" does too, and runs the
            port with the weights that it already holds.
        modes: The modes to check.
        gradients: Whether to check gradients and training steps. A port that is only for inference needs neither.
        precision: "bfloat16" or "float16", if the port is meant to run in that type and the reference is in float32.
        vary_shapes: Whether the port must take the other lengths and batch sizes that the reference takes; or
            the numbers of the only axes for which it must, such as `[0]`.
        domains: For an input's name, such as "args[1]" or a keyword, the values that it can have: "fixed", a range
            `(low, high)`, "mask", "real", "positive", "symmetric" or "positive definite". A glob of state keys can be
            "fixed" too.
        dont_care: `(*args, **kwargs) -> booleans`, true where the outputs do not matter. Its shape is
            that of the outputs' leading axes.
        then: Calls that follow the first, each a `parity.call(...)`. For a declaration, a function of the config.
        optimizers: `(factory, transformation)`, which must take the same steps. `factory(parameters)` gives a torch
            optimiser, or a scheduler that holds one; `transformation` is optax's.
    """

    convert: Callable[..., Any] | None = None
    rename: Table = field(default_factory=dict)
    ignore: Sequence[str] = ()
    constants: Mapping[str, Callable[[tuple[int, ...]], Any]] = field(default_factory=dict)
    unpaired: Sequence[str] = ()
    call_reference: Callable[..., Any] | None = None
    call_port: Callable[..., Any] | None = None
    channels_last: bool | None = None
    per_sample: bool | None = None
    weights: Weights = "drawn"
    modes: Sequence[Mode] = ("eval", "train")
    gradients: bool = True
    precision: Literal["bfloat16", "float16"] | None = None
    vary_shapes: bool | Sequence[int] = True
    domains: Mapping[str, Any] = field(default_factory=dict)
    dont_care: Callable[..., Any] | None = None
    then: Any = ()
    optimizers: tuple[Callable[[list[Any]], Any], Any] | None = None

    def __post_init__(self) -> None:
        for name in ("ignore", "unpaired", "modes", "own_initialisation", "must_reach"):
            if isinstance(value := getattr(self, name, ()), str | bool):
                example = value if isinstance(value, str) else "*"
                raise TypeError(f"{name} must be a list of strings, got {value!r}. Write [{example!r}].")
        if self.convert is not None and not callable(self.convert):
            raise TypeError(f"convert must be a function of the state dict, got {type(self.convert).__name__}.")
        if self.precision not in (None, "bfloat16", "float16"):
            raise ValueError(f'precision must be "bfloat16" or "float16", got {self.precision!r}.')
        if self.convert and self.rename:
            raise ValueError("convert says where every weight goes, so it cannot go with rename.")
        if self.weights not in get_args(Weights):
            raise ValueError(f"weights must be one of {get_args(Weights)}, got {self.weights!r}.")
        if not self.modes or not set(self.modes) <= set(get_args(Mode)):
            raise ValueError(f"modes must hold one or both of {get_args(Mode)}, got {self.modes!r}.")
        if self.optimizers and not self.gradients:
            raise ValueError("optimizers are compared on gradients, so they cannot go with gradients=False.")
        match self.optimizers:
            case None:
                pass
            case (factory, transformation) if callable(factory) and hasattr(transformation, "update"):
                pass
            case _:
                raise TypeError(
                    "optimizers must be a function that builds a torch optimiser and an optax transformation, such as "
                    f"(lambda parameters: torch.optim.Adam(parameters, 1e-3), optax.adam(1e-3)), got {self.optimizers}."
                )
