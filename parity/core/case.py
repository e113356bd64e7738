"""What both sides are given. Arrays here are NumPy's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

Arrays = Mapping[str, np.ndarray]


class Inputs(NamedTuple):
    """One call's arguments: trees of arrays and plain values."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays among them, by a name such as `args[0]`."""
        leaves = jax.tree.leaves_with_path(self)
        return {jax.tree_util.keystr(path)[1:]: leaf for path, leaf in leaves if isinstance(leaf, np.ndarray)}

    def map_arrays(self, function: Callable[[str, np.ndarray], Any], prefix: str = "") -> "Inputs":
        """The same with each array replaced by `function(prefix + name, array)`."""

        def replace(path: Any, leaf: Any) -> Any:
            return function(prefix + jax.tree_util.keystr(path)[1:], leaf) if isinstance(leaf, np.ndarray) else leaf

        return jax.tree.map_with_path(replace, self)


@dataclass(frozen=True)
class Case:
    """One set of weights, and the calls that both sides make with them in turn. State carries from call to call.

    Attributes:
        weights: The reference's state dict.
        probe: The name of the kind of input values.
        seed: Fixes the draws, and the cotangents by which outputs are weighted for a gradient.
        discrete: The inputs that are masks or indices, though they are held as floats.
        carried: Variables that only the port has, as an earlier training step left them.
    """

    weights: Arrays
    calls: tuple[Inputs, ...]
    probe: str
    train: bool = False
    gradients: bool = True
    seed: int = 0
    discrete: frozenset[str] = frozenset()
    remark: str = ""
    carried: Mapping[Any, np.ndarray] = field(default_factory=dict)

    @property
    def mode(self) -> str:
        return "train" if self.train else "eval"

    def __str__(self) -> str:
        return f"{self.mode} mode, {self.probe} inputs {self.remark}".rstrip()

    def arrays(self) -> dict[str, np.ndarray]:
        """The input arrays of all the calls, by name."""
        return {call_prefix(n) + name: x for n, call in enumerate(self.calls) for name, x in call.arrays().items()}

    def map_arrays(self, function: Callable[[str, np.ndarray], Any]) -> tuple[Inputs, ...]:
        """The calls, with each array replaced by `function(name, array)`."""
        return tuple(call.map_arrays(function, call_prefix(number)) for number, call in enumerate(self.calls))


def call_prefix(number: int) -> str:
    """What the names of a call's arrays start with."""
    return f"call {number + 1}, " if number else ""


def make_calls(function: Callable[[Inputs], Any], calls: Sequence[Inputs]) -> Any:
    """What `function` returns for the one call, or for each of several under a key such as "call 2"."""
    results = {f"call {number}": function(call) for number, call in enumerate(calls, 1)}
    return results if len(calls) > 1 else results["call 1"]
