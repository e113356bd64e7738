"""What an edit is, and how it is made."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from parity.backends.torch.runner import TorchRunner
from parity.backends.torch.runner import Where as Where


class Flaw(StrEnum):
    """The kinds of edit, in the order in which they are tried as causes: the specific before the general."""

    VARIANCE_FORM = "one-pass variance"
    MODE = "wrong mode"
    DROPOUT_RATE = "dropout rate"
    RUNNING_VARIANCE = "biased running variance"
    MOMENTUM = "momentum"
    EPSILON = "epsilon"
    GELU = "GELU form"
    SLOPE = "slope"
    ACTIVATION = "activation"
    DDOF = "variance divisor"
    MEDIAN = "median form"
    KERNEL = "kernel layout"
    DROPPED_WEIGHT = "dropped bias or gain"
    PADDING = "padding"
    MASK = "mask"
    BRANCH = "branch not taken"
    IN_PLACE = "in-place operation"
    SWAP = "swapped siblings"
    LEFT_OUT = "layer left out"
    ROPE = "RoPE"
    GROUPED_HEADS = "grouped heads"
    HEADS = "head merge"
    AXES = "axis order"
    GRADIENT = "stop_gradient"
    CONSTANT = "constant"
    FACTOR = "constant factor"
    ADDED = "layer added"


class Side(StrEnum):
    """An edit to the reference needs no compilation, and makes the same disagreement as its opposite in the port."""

    REFERENCE = "reference"
    PORT = "port"


@dataclass(frozen=True)
class Edit:
    """Changes `what` from `was` to `now`. Where `now` is a float, any other may be put in its place.

    Modules are named by the reference's paths, so an edit also fits another instance of the same model.

    Attributes:
        modules: The module that is edited, and any other in which the difference can be said to start.
        make: In the reference, `(root module, where, now)` gives a context for one call. In the port,
            `(submodule)` changes it for good.
        source: The place in the reference's code, if the edit has one.
    """

    flaw: Flaw
    what: str
    was: str | float
    now: str | float
    modules: tuple[str, ...]
    make: Callable[..., Any] = field(repr=False)
    side: Side = Side.REFERENCE
    source: str = ""

    @property
    def identity(self) -> Hashable:
        """The same for this edit at every config, where sizes and options give it other values."""
        return self.flaw, self.what, isinstance(self.now, str) and self.now, self.modules, self.side, self.source

    def __str__(self) -> str:
        return f"{self.what}: {' -> '.join(shown_apart(self.was, self.now))}" + (
            f" ({self.source})" if self.source else ""
        )


def shown_apart(first: str | float, second: str | float) -> tuple[str, str]:
    """The two as text. Numbers get six digits, or as many more as it takes to tell them apart."""
    if isinstance(first, str) or isinstance(second, str):
        return str(first), str(second)
    digits = next((n for n in range(6, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 17)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def on_first(change: Callable[[Any], Any], value: Any) -> Any:
    """Changes `value` or, in a tuple such as `(output, weights)`, its first item."""
    return (on_first(change, value[0]), *value[1:]) if type(value) is tuple and value else change(value)


@contextlib.contextmanager
def applied(runner: TorchRunner, edits: Sequence[Edit]) -> Iterator[None]:
    """Meanwhile, every run of `runner` has `edits`."""
    before = runner.around

    @contextlib.contextmanager
    def around(where: Where) -> Iterator[None]:
        with before(where), contextlib.ExitStack() as stack:
            for edit in edits:
                stack.enter_context(edit.make(runner.module, where, edit.now))
            yield

    runner.around = around
    try:
        yield
    finally:
        runner.around = before
