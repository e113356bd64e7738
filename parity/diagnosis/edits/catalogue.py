"""Watches one call of the reference, to list the edits that fit it."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

import torch

from parity.backends.torch.capture import Capture
from parity.backends.torch.runner import TorchRunner
from parity.core.arrays import is_float_tensor
from parity.core.branches import Site
from parity.core.case import Case
from parity.core.numerics import Precision
from parity.core.trees import named_leaves
from parity.diagnosis.edits import branches, geometry, pointwise, statistics
from parity.diagnosis.edits.calls import Call, Change, Intercept, Rule, current_site, rewriting, shown
from parity.diagnosis.edits.edit import Edit, Flaw
from parity.diagnosis.edits.structure import Visit, edge_edits, module_edits, swaps
from parity.diagnosis.edits.weights import weight_edits

RULES: tuple[Rule, ...] = (*statistics.RULES, *pointwise.RULES, *geometry.RULES, *branches.RULES)
# What one call of a torch function costs under the harness, in elements.
_OVERHEAD = 5_000


class Catalogue(Capture):
    """The edits to `runner`'s module that its call on `case` can reach. `work` measures that call, in elements."""

    def __init__(self, runner: TorchRunner, case: Case) -> None:
        super().__init__(())
        self.work = sum(value.size for value in case.weights.values())
        self._root = runner.module
        self._keys = {id(weight): key for key, weight in runner.module.named_parameters()}
        self._visits = {"": Visit("")}
        self._shapes: list[tuple[torch.Size | None, ...]] = []
        self._changes: dict[tuple[str, str, Site], list[Change]] = {}
        self._uses: dict[tuple[str, str], None] = {}
        before = runner.around

        @contextlib.contextmanager
        def watching(where: Any) -> Iterator[None]:
            with before(where), Intercept(self._watch):
                yield

        runner.around = watching
        try:
            runner.run(dataclasses.replace(case, gradients=False), Precision.FLOAT64, capture=self)
        finally:
            runner.around = before

    def edits(self) -> list[Edit]:
        """In the order of their kinds."""
        found = list(self._call_edits())
        for path, key in self._uses:
            found += weight_edits(path, key, self._root.get_parameter(key))
        for path, visit in self._visits.items():
            found += [*module_edits(path, visit), *(edge_edits(path, visit) if path else ())]
            found += swaps(self._root, self._visits, path)
        order = {flaw: number for number, flaw in enumerate(Flaw)}
        return sorted(found, key=lambda edit: order[edit.flaw])

    def places(self, edit: Edit, compared: Container[str]) -> set[str]:
        """The modules in which `edit` can be said to start a difference."""
        return {home for path in edit.modules for home in self.homes(path, compared)}

    def homes(self, path: str, compared: Container[str]) -> list[str]:
        """`path`, and its callers up to the first that is `compared`: the port has its code in that one."""
        is_own = not path or path in compared or path not in self._visits
        return [path] if is_own else [path, *self.homes(self._visits[path].caller, compared)]

    def enter(self, path: str, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        self._shapes.append((*(x.shape if is_float_tensor(x) else None for x in args), *[None] * len(kwargs)))
        super().enter(path, module, args, kwargs)

    def leave(self, path: str, output: Any) -> None:
        super().leave(path, output)
        shapes = self._shapes.pop()
        if path not in self._visits or self._visits[path].keeps_shape:
            self._visits[path] = Visit(self.where(), is_float_tensor(output) and shapes == (output.shape,), shapes)

    def _watch(self, call: Call) -> Any:
        result = call()
        if call.name in ("get", "set") or not (site := current_site()):
            return result
        self.work += _OVERHEAD + (result.numel() if isinstance(result, torch.Tensor) else 0)
        for _, leaf in named_leaves((call.args, call.kwargs)):
            if id(leaf) in self._keys:
                self._uses[self.where(), self._keys[id(leaf)]] = None
        if (place := (self.where(), call.name, site)) not in self._changes:
            self._changes[place] = [change for rule in RULES for change in _proposed(rule, call, result)]
        return result

    def _call_edits(self) -> Iterator[Edit]:
        """A change that fits several places in a module is made at all of them together, and at each alone."""
        alike: dict[Any, dict[Site, Change]] = defaultdict(dict)
        for (path, name, site), changes in self._changes.items():
            for change in changes:
                alike[path, name, change[:-1]][site] = change
        for (path, name, _), changes_at in alike.items():
            first, *others = changes_at.values()
            # What a layer does to its input in place shows in its caller.
            paths = (path, self._visits[path].caller) if first.flaw is Flaw.IN_PLACE else (path,)
            if others:
                yield Edit(*first[:-1], paths, rewriting(path, name, changes_at, first), source=f"every {name}")
            for site, change in changes_at.items():
                yield Edit(*change[:-1], paths, rewriting(path, name, [site], change), source=shown(site))


def _proposed(rule: Rule, call: Call, result: Any) -> list[Change]:
    """A rule knows its functions by name. It proposes nothing for a namesake that takes other arguments."""
    try:
        return list(rule(call, result))
    except (AttributeError, IndexError, KeyError, TypeError):
        return []
