"""Feeds the reference with the port's values at the edges of every layer, so that no error is inherited."""

from collections import Counter, defaultdict
from collections.abc import Container
from typing import Any

import numpy as np
import torch

from parity.alignment import best_fit
from parity.layouts import Layout, layouts
from parity.nests import map_leaves, to_numpy
from parity.runs import COTANGENT_OF, Kind, Run, Slot
from parity.torch_side.capture import Capture, is_float_tensor
from parity.torch_side.runner import gradient, weighted_sum

Fits = dict[Slot, tuple[int, Layout]]


class Forcing(Capture):
    """Keeps what the reference computed at each edge, and goes on with what `port` computed there.

    The graph is cut at each edge, and the part before it gets the port's gradient, so that gradients are local too.
    Slots are the port's. `fits` says which tensor of the reference's, in which layout, each one is.
    """

    def __init__(self, paths: Container[str], port: Run, fits: Fits | None = None) -> None:
        super().__init__(paths)
        self.fits: Fits = dict(fits or {})
        self.actual: dict[Slot, np.ndarray] = {}  # the port's tensors, in the reference's layout
        self.callers: dict[Slot, str] = {}
        self._port = port
        self._edges: dict[tuple[Kind, str, int], list[Slot]] = defaultdict(list)
        for slot in port.tensors:
            self._edges[slot.kind, slot.name, slot.call].append(slot)
        self._entered: Counter[str] = Counter()
        self._leaves: dict[Slot, torch.Tensor] = {}
        self._losses: list[torch.Tensor] = []

    def enter(self, path: str, args: Any, kwargs: Any) -> Any:
        forced = self._force(Kind.LAYER_INPUT, path, self._entered[path], (args, kwargs))
        self._entered[path] += 1
        self.stack.append(path)
        return forced

    def leave(self, path: str, output: Any) -> Any:
        self.stack.pop()
        self.calls[path] += 1
        return self._force(Kind.LAYER, path, self.calls[path] - 1, output)

    def losses(self) -> list[torch.Tensor]:
        return self._losses

    def finish(self) -> None:
        self.tensors |= {slot: gradient(leaf) for slot, leaf in self._leaves.items()}

    def uncrossed(self) -> Fits:
        """Fits in the written order, for the calls whose arguments were paired in another, if their sizes allow it."""
        fits: Fits = {}
        for (kind, _, _), slots in self._edges.items():
            own = dict(self.fits[slot] for slot in slots if slot in self.fits)
            if kind is Kind.LAYER_INPUT and len(own) == len(slots) and list(own) != sorted(own):
                pairs = zip(slots, sorted(own), strict=True)
                options = {slot: (n, layouts(self._port.tensors[slot].shape, own[n].target)) for slot, n in pairs}
                if all(ways for _, ways in options.values()):  # an argument keeps the layout that its values showed
                    fits |= {slot: (n, own[n] if own[n] in ways else ways[0]) for slot, (n, ways) in options.items()}
        return fits

    def _force(self, kind: Kind, path: str, call: int, nest: Any) -> Any:
        if path not in self.paths:
            return None
        own: list[torch.Tensor] = []
        map_leaves(lambda leaf: own.append(leaf) if is_float_tensor(leaf) else None, nest)
        candidates = {number: to_numpy(tensor) for number, tensor in enumerate(own)}
        forced: dict[int, torch.Tensor] = {}
        slots = self._edges[kind, path, call]
        for slot in slots:
            self.callers[slot] = next((outer for outer in reversed(self.stack) if outer in self.paths), "")
            value = self._port.tensors[slot]
            if fit := self.fits.get(slot) or best_fit(candidates, value, lambda _: 0):
                self.fits[slot] = number, layout = fit
                self.tensors[slot] = candidates.pop(number)
                forced[number] = self._cut(slot, own[number], layout)
            elif len(own) == len(slots) == 1:
                self.tensors[slot], self.actual[slot] = candidates[0], value
        # The reference may pass one tensor several times where the port passes it once.
        by_identity = {id(own[number]): tensor for number, tensor in forced.items()}
        replacements = (forced.get(n, by_identity.get(id(tensor), tensor)) for n, tensor in enumerate(own))
        return map_leaves(lambda leaf: next(replacements) if is_float_tensor(leaf) else leaf, nest) if forced else None

    def _cut(self, slot: Slot, own: torch.Tensor, layout: Layout) -> torch.Tensor:
        self.actual[slot] = layout.apply(self._port.tensors[slot])
        leaf = torch.tensor(self.actual[slot].copy(), dtype=own.dtype, requires_grad=True)
        backward = slot._replace(kind=COTANGENT_OF[slot.kind])
        if backward in self._port.tensors:
            self.actual[backward] = layout.apply(self._port.tensors[backward]).copy()
            self.callers[backward], self._leaves[backward] = self.callers[slot], leaf
            self._losses.append(weighted_sum(own, self.actual[backward].conj()))
        return leaf.clone()
