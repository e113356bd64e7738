"""What both sides are given. Arrays here are NumPy's."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from parity.core.errors import pass_on
from parity.core.trees import map_leaves

Arrays = Mapping[str, np.ndarray]
SHAPES = "shapes"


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
        varied: The inputs and state keys that got values of another kind than the user gave, or `SHAPES`.
        extreme: Whether the weights are far larger or smaller than usual, so that rounding may matter more.
        passed_back: The places in what a call returns that go into a later call. They are not compared.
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
    varied: tuple[str, ...] = ()
    extreme: bool = False
    passed_back: tuple["Returned", ...] = ()
    carried: Mapping[Any, np.ndarray] = field(default_factory=dict)

    @property
    def mode(self) -> str:
        return "train" if self.train else "eval"

    def __str__(self) -> str:
        return f"{self.mode} mode, {self.probe} inputs {self.remark}".rstrip()

    def is_run_as(self, other: "Case") -> bool:
        """Whether both make the very same calls with the very same weights, whatever is asked about gradients."""
        is_alike = all(getattr(self, name) == getattr(other, name) for name in ("train", "seed", "discrete"))
        return is_alike and self.weights is other.weights and self.calls is other.calls

    def arrays(self) -> dict[str, np.ndarray]:
        """The input arrays of all the calls, by name."""
        return {call_prefix(n) + name: x for n, call in enumerate(self.calls) for name, x in call.arrays().items()}

    def map_arrays(self, function: Callable[[str, np.ndarray], Any]) -> tuple[Inputs, ...]:
        """The calls, with each array replaced by `function(name, array)`."""
        return tuple(call.map_arrays(function, call_prefix(number)) for number, call in enumerate(self.calls))


def call_prefix(number: int) -> str:
    """What the names of a call's arrays start with."""
    return f"call {number + 1}, " if number else ""


@dataclass(frozen=True)
class Returned:
    """Stands, among a call's arguments, for what the call before it returned at `path`. Each side gets its own."""

    path: tuple[int | str, ...]

    def within(self, result: Any) -> Any:
        for step in self.path:
            is_attribute = isinstance(step, str) and not isinstance(result, Mapping)
            result = pass_on(getattr, result, step) if is_attribute else pass_on(operator.getitem, result, step)
        return result


def make_calls(
    function: Callable[[Inputs], Any],
    calls: Sequence[Inputs],
    passed_back: Sequence[Returned] = (),
    left_out: Callable[[Any], Iterable[int | str]] = lambda result: (),
) -> Any:
    """What `function` returns for the one call, or for each of several under a key such as "call 2".

    That is without what is passed back, and without the keys or positions that `left_out` gives for a result.
    """
    results, last = {}, None

    def fill(leaf: Any) -> Any:
        return leaf.within(last) if isinstance(leaf, Returned) else leaf

    for number, call in enumerate(calls, 1):
        last = function(map_leaves(fill, call) if number > 1 and passed_back else call)
        paths = [*(each.path for each in passed_back), *((place,) for place in left_out(last))]
        results[f"call {number}"] = functools.reduce(_without, paths, last)
    return results if len(calls) > 1 else results["call 1"]


def _without(tree: Any, path: Sequence[int | str]) -> Any:
    """`tree` with `None` at `path`."""
    if not path or tree is None:
        return None
    step, rest = path[0], path[1:]
    if isinstance(step, int) and isinstance(tree, tuple | list):
        return [_without(item, rest) if number == step % len(tree) else item for number, item in enumerate(tree)]
    items = tree if isinstance(tree, Mapping) else tree._asdict() if isinstance(tree, tuple) else vars(tree)  # type: ignore[attr-defined]
    keys = (step,) if isinstance(step, str) or step in items else (list(items)[step],)
    return {key: _without(item, rest) if key in keys else item for key, item in items.items()}
