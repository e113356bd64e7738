"""Forcing: the reference gets the port's values at the edges of every layer, so that no error is inherited."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from parity.backends.torch.arguments import Swap, plain_arguments, swapped
from parity.backends.torch.capture import Capture
from parity.backends.torch.runner import gradient, weighted_sum
from parity.core.arrays import is_float_tensor, snapshot
from parity.core.correspondence import Edge, Fit
from parity.core.layouts import Layout, layouts
from parity.core.runs import COTANGENT_OF, Kind, Run, Slot
from parity.core.trees import map_leaves
from parity.matching.values import nearest_fit, possible_fits

Call = tuple[str, int]  # a layer's path, and which of its calls


@dataclass(frozen=True)
class Orders:
    """How to force, where the plain way is not wanted. Slots are the port's."""

    fits: Mapping[Slot, Fit] = field(default_factory=dict)  # otherwise the nearest is taken
    free: frozenset[Edge] = frozenset()  # these are compared, but the reference goes on with its own values
    swaps: Sequence[Swap] = ()
    disturbances: Mapping[Slot, np.ndarray] = field(default_factory=dict)  # added to what the reference goes on with

    def freeing(self, edges: Iterable[Edge]) -> "Orders":
        """A layer that returns something else sends other gradients back too, so its inputs are freed as well."""
        freed = {Edge(kind, edge.path) for edge in edges for kind in (edge.kind, Kind.LAYER_INPUT)}
        return replace(self, free=self.free | freed)


class Forcing(Capture):
    """Keeps what the reference computed at each edge, and goes on with what `port` computed there.

    The graph is cut at each edge, and the part before it gets the port's gradient, so that gradients are local too.
    """

    def __init__(self, paths: Container[str], port: Run, orders: Orders) -> None:
        super().__init__(paths)
        self.fits = dict(orders.fits)
        self.actual: dict[Slot, np.ndarray] = {}  # the port's tensors, in the reference's layout
        self.callers: dict[Slot, str] = {}
        self.within: dict[Slot, tuple[Call, ...]] = {}  # the calls in which each was computed, the outermost first
        # For each call, the arguments that were not forced: the reference's by name, and the port's.
        self.arguments: dict[Call, tuple[dict[str, np.ndarray], dict[int | str, np.ndarray]]] = {}
        self._port, self._orders = port, orders
        self._edges: dict[tuple[Kind, str, int], list[Slot]] = defaultdict(list)
        for slot in port.tensors:
            self._edges[slot.kind, slot.name, slot.call].append(slot)
        self._entered: Counter[str] = Counter()
        self._open: list[tuple[Call, list[tuple[torch.Tensor, torch.Tensor, int]]]] = []
        self._leaves: dict[Slot, torch.Tensor] = {}
        self._losses: list[torch.Tensor] = []

    def enter(self, path: str, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        call, replaced = (path, self._entered[path]), dict[int, tuple[torch.Tensor, torch.Tensor]]()
        if path in self.paths:
            (args, kwargs), replaced = self._force(Kind.LAYER_INPUT, call, (args, kwargs))
            slots = [*self._edges[Kind.LAYER_ARGUMENT, *call], *self._edges[Kind.LAYER_INPUT, *call]]
            ours = {slot.leaf: self._port.tensors[slot] for slot in slots if slot not in self.tensors}
            self.arguments[call] = plain_arguments(module, args, kwargs, [new for _, new in replaced.values()]), ours
            for swap in (swap for swap in self._orders.swaps if swap.path == path):
                args, kwargs = swapped(module, args, kwargs, swap, ours)
        self._open.append((call, [(own, new, new._version) for own, new in replaced.values() if new is not own]))
        self._entered[path] += 1
        self.stack.append(path)
        return args, kwargs

    def leave(self, path: str, output: Any) -> Any:
        self.stack.pop()
        self.calls[path] += 1
        call, inputs = self._open[-1]
        output, replaced = self._force(Kind.LAYER, call, output) if path in self.paths else (output, {})
        self._open.pop()
        for own, new, version in inputs:
            if new._version != version:  # the layer works in place, and its caller may go on to use the input
                own.copy_(replaced.get(id(new), (new, new))[1])
        return output

    def losses(self) -> list[torch.Tensor]:
        return self._losses

    def finish(self) -> None:
        self.tensors |= {slot: gradient(leaf) for slot, leaf in self._leaves.items()}

    def uncrossed(self) -> dict[Slot, Fit]:
        """Fits in the written order, for the calls whose arguments were paired in another, if their sizes allow it."""
        fits: dict[Slot, Fit] = {}
        for (kind, _, _), slots in self._edges.items():
            own = dict(self.fits[slot] for slot in slots if slot in self.fits)
            if kind is Kind.LAYER_INPUT and len(own) == len(slots) and list(own) != sorted(own):
                pairs = zip(slots, sorted(own), strict=True)
                options = {slot: (n, layouts(self._port.tensors[slot].shape, own[n].target)) for slot, n in pairs}
                if all(ways for _, ways in options.values()):  # an argument keeps the layout that its values showed
                    fits |= {s: Fit(n, own[n] if own[n] in ways else ways[0]) for s, (n, ways) in options.items()}
        return fits

    def _force(self, kind: Kind, call: Call, tree: Any) -> tuple[Any, dict[int, tuple[torch.Tensor, torch.Tensor]]]:
        """`tree` with the port's values in it, and by its id each tensor that was paired, with its replacement."""
        own: list[torch.Tensor] = []
        map_leaves(lambda leaf: own.append(leaf) if is_float_tensor(leaf) else None, tree)
        candidates: dict[int | str, np.ndarray] = {number: snapshot(tensor) for number, tensor in enumerate(own)}
        forced: dict[int | str, torch.Tensor] = {}
        slots = self._edges[kind, *call]
        for slot in slots:
            self.callers[slot] = next((outer for outer in reversed(self.stack) if outer in self.paths), "")
            self.within[slot] = tuple(each for each, _ in self._open if each[0] in self.paths)
            value = self._port.tensors[slot]
            if fits := [fit for fit in [self.fits.get(slot)] if fit and fit.leaf in candidates] or possible_fits(
                candidates, value
            ):
                self.fits[slot] = number, layout = nearest_fit(fits, candidates, value)
                self.tensors[slot] = candidates.pop(number)
                forced[number] = self._replacement(slot, own[int(number)], layout)
            elif len(own) == len(slots) == 1:
                self.tensors[slot], self.actual[slot] = candidates[0], value
                forced[0] = self._disturbed(slot, own[0])
        # The reference may pass one tensor several times where the port passes it once.
        replaced = {id(own[int(number)]): (own[int(number)], tensor) for number, tensor in forced.items()}
        new = (forced.get(n, replaced.get(id(tensor), (tensor, tensor))[1]) for n, tensor in enumerate(own))
        return map_leaves(lambda leaf: next(new) if is_float_tensor(leaf) else leaf, tree) if forced else tree, replaced

    def _replacement(self, slot: Slot, own: torch.Tensor, layout: Layout) -> torch.Tensor:
        self.actual[slot] = layout.apply(self._port.tensors[slot])
        if Edge(slot.kind, slot.name) in self._orders.free:
            return self._disturbed(slot, own)
        leaf = torch.tensor(self.actual[slot].copy(), dtype=own.dtype, requires_grad=True)
        backward = slot._replace(kind=COTANGENT_OF[slot.kind])
        if backward in self._port.tensors:
            self.actual[backward] = layout.apply(self._port.tensors[backward]).copy()
            self.callers[backward], self._leaves[backward] = self.callers[slot], leaf
            self._losses.append(weighted_sum(own, self.actual[backward].conj()))
        return leaf.clone()

    def _disturbed(self, slot: Slot, own: torch.Tensor) -> torch.Tensor:
        change = self._orders.disturbances.get(slot)
        return own if change is None else own + torch.tensor(change, dtype=own.dtype)
