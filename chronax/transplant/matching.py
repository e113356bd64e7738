"""Walks the port and the reference together, and records which tensors fill which variables."""

import copy
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flax import nnx

from chronax.transplant import fusion, nodes
from chronax.transplant.formulas import Formula
from chronax.transplant.layer_rules import by_name, plain_array
from chronax.transplant.names import Group, Renames, join, matches, split
from chronax.transplant.places import Place
from chronax.transplant.problems import Problem
from chronax.transplant.recurrent_rules import cell_scopes
from chronax.transplant.rules import Site, rule_for
from chronax.transplant.source import Source

Slot = tuple[nodes.Path, tuple[int, ...]]  # A variable's path in the state, and a layer of it if it is stacked.


class Missing(NamedTuple):
    """The `variable` of the module `owner` wants the reference's tensor `name`."""

    variable: Place
    owner: Place
    name: str


class Matching:
    """The result of the walk. It judges nothing: what is left over on either side is for the caller to report."""

    def __init__(self, source: Source, target: nnx.Module, renames: Renames, ignore: Sequence[str]) -> None:
        self.source, self.renames, self._ignore = source, renames, ignore
        self._paths = {
            id(node): path for path, node in nnx.iter_graph(target) if isinstance(node, nnx.Variable | nnx.Pytree)
        }
        self.leaves = nodes.leaves(target)
        self.skipped: MutableMapping[str, None] = dict.fromkeys(filter(self._ignores, source.canonical))
        self._clear()
        self._visit(Place(target, (*self._renamed(renames, ("",)), "")), paired=False)
        self._fill_splits()

    def attempt(self, place: Place, scope: str) -> "Matching":
        """The walk of `place` alone, as if it were the reference's `scope`."""
        trial = self._fork()
        trial._visit(replace(place, scopes=(scope,), vacated=False), paired=False)
        trial._fill_splits()
        return trial

    def attempt_group(self, places: Sequence[Place], scopes: Sequence[str]) -> "Matching":
        """The walk of the layers `places` alone, as if together they were the reference's layers `scopes`."""
        trial = self._fork()
        trial._fill_group(places, scopes)
        return trial

    def tensor(self, place: Place, names: Sequence[str]) -> Formula | None:
        """The reference's tensor for the first of `names` under `place`."""
        if place.given is not None:
            return next((place.given[name] for name in names if name in place.given), None)
        for path in self._candidates(place, names):
            if path in self.source.tensors and not self._skips(path):
                self.found.add(path)
                return self.source.tensors[path]
        return None

    def is_settled(self, place: Place) -> bool:
        """Whether the variable at `place` has been dealt with there."""
        return (place.path, place.stack) in self._settled

    def fill(self, place: Place, formula: Formula) -> None:
        """Records that `formula` fills the variable at `place`."""
        self.fills.setdefault(self._settle(place), []).append((place, formula))
        self.claimed.update(formula.keys)

    def miss(self, place: Place, owner: Place, name: str) -> None:
        """Records that the variable at `place` found no tensor `name`."""
        slot = self._settle(place)
        wanted = (*self._candidates(owner, (name, str(place.key))), join(owner.scope, name))
        if any(self._ignores(path) or self._skips(path) for path in wanted):
            self.kept[slot] = None
        else:
            self.missing.setdefault(slot, Missing(place, owner, name))

    def refuse(self, place: Place, owner: Place, formula: Formula, reason: str) -> None:
        """Records that `formula` was meant for the variable at `place` but cannot fill it."""
        self.refused[self._settle(place)] = formula
        self.claimed.update(formula.keys)
        self.problems.append(Problem(self.source.module_at(owner.scope), f"{' with '.join(formula.keys)} {reason}"))

    def _fork(self) -> "Matching":
        trial = copy.copy(self)
        trial.skipped = ChainMap({}, self.skipped)
        trial._clear()
        return trial

    def _clear(self) -> None:
        self.fills: dict[Slot, list[tuple[Place, Formula]]] = {}
        self.missing: dict[Slot, Missing] = {}
        self.refused: dict[Slot, Formula | None] = {}  # None where the whole layer is refused.
        self.kept: dict[Slot, None] = {}
        self.claimed: set[str] = set()  # Stored keys that were meant for some variable.
        self.found: set[str] = set()  # Paths of `source.tensors` that a rule asked for.
        self.problems: list[Problem] = []
        self.notes: dict[str, dict[str, None]] = {}
        self.modules: dict[nodes.Path, str] = {(): ""}
        self._settled: set[tuple[nodes.Path, Any]] = set()
        self._splits: dict[tuple[Group, str], dict[int, list[Place]]] = {}  # The port's parts of a reference's layer.

    def _visit(self, place: Place, paired: bool) -> None:
        while not place.vacated and (inner := self.source.wrapped_by(place.scope)) and inner not in place.children:
            place = replace(place, scopes=(join(place.scope, inner), *place.scopes[1:]))
        if count := self._stacked(place):
            for index in range(count):
                self._visit(place.layer(index), paired)
            return
        if paired and not place.vacated and isinstance(place.node, nnx.Module):
            self._pair(place)
        self._visit_contents(place)

    def _visit_contents(self, place: Place) -> None:
        self._skip_constants(place)
        site = Site(self, place)
        if rule := rule_for(place.node):
            rule(site)
        for name, (key, node) in place.children.items():
            if not (nodes.is_variable(node) or nodes.is_array(node)):
                if not self._joins_group(place, name):
                    self._visit(*self._child(place, name))
            elif self.is_settled(place.child(name, place.scopes)):
                continue
            elif nodes.is_variable(node):
                by_name(site, name)
            elif (*self._path_in_state(place), key) in self.leaves:
                plain_array(site, name)

    def _child(self, place: Place, name: str) -> tuple[Place, bool]:
        """The place of the child `name`, and whether it has a counterpart of its own, not part of its parent's."""
        names = nodes.names_of(place.node, name)
        own = tuple(path for path in self._candidates(place, names) if path not in self.source.tensors)
        if isinstance(place.node, nnx.WeightNorm) or (nodes.is_sequential(place.node) and name == "layers"):
            own = tuple(path for path in own if path not in place.scopes)
            inner = place.child(name, (*own, *place.scopes))
            return replace(inner, vacated=place.vacated and not own), bool(own)
        if own:
            return replace(place.child(name, own), vacated=False), True
        if not place.vacated and (cells := cell_scopes(self.source, place, name)):
            return place.child(name, cells), False
        namesake = join(place.scope, names[-1])
        vacated = place.vacated or (namesake in self.source and namesake not in self.source.tensors)
        return replace(place.child(name, (namesake,)), vacated=vacated), True

    def _joins_group(self, place: Place, name: str) -> bool:
        """Whether `rename` makes the child `name` a fused layer or a part of a split one. If so, it is dealt with."""
        found = self._group_of(place, name)
        if found is None:
            return False
        group, paths = found
        child = replace(place.child(name, tuple(paths.values())), vacated=False)
        if len(group.news) > 1:  # Where this part starts depends on the sizes of the others, so it waits for them.
            for index, path in paths.items():
                self._splits.setdefault((group, path), {}).setdefault(index, []).append(child)
        elif absent := [old for index, old in enumerate(group.olds) if index not in paths]:
            reason = (
                f"rename fuses {', '.join(group.olds)} into {child.name}, but the reference has no {absent[0]} there."
            )
            self._refuse_group([child], child.scopes, reason)
        else:
            self._fill_group([child], child.scopes)
        return True

    def _group_of(self, place: Place, name: str) -> tuple[Group, dict[int, str]] | None:
        """The entry for the child `name`, and the reference path that each of its links finds. Paths outrank names."""
        for by_path in (True, False):
            for group in self.renames.groups:
                paths: dict[int, str] = {}
                for index, link in enumerate(group.links):
                    sent = self._renamed(link, place.spell(name)) if by_path else self._named(link, place, (name,))
                    for path in sent:
                        if path not in self.source.tensors and (by_path or not self.renames.moves(path)):
                            paths.setdefault(index, path)
                complete = len(paths) == len(group.olds) and all(new in place.children for new in group.news)
                if paths and (by_path or complete or not any(self._candidates(place, (name,)))):
                    return group, paths
            if any(self._renamed(self.renames, place.spell(name))):
                break
        return None

    def _fill_splits(self) -> None:
        for (group, path), parts in self._splits.items():
            if absent := [new for index, new in enumerate(group.news) if index not in parts]:
                reason = (
                    f"rename splits {path} over {', '.join(group.news)}, but the port has no layer {absent[0]} there."
                )
                self._refuse_group([place for places in parts.values() for place in places], [path], reason)
                continue
            for turn in range(max(map(len, parts.values()))):  # More than one if the port holds the parts twice.
                self._fill_group([parts[index][turn % len(parts[index])] for index in sorted(parts)], [path])

    def _fill_group(self, places: Sequence[Place], scopes: Sequence[str]) -> None:
        held = [join(scope, name) for scope in scopes for name in fusion.TENSORS]
        wanted = {path for path in held if path in self.source.tensors and not self._skips(path)}
        try:
            shares = fusion.shares(self.source, scopes, places, wanted)
        except fusion.Misfit as misfit:
            return self._refuse_group(places, scopes, str(misfit))
        self.found.update(wanted)
        for place, given in zip(places, shares, strict=True):
            self._visit_contents(replace(place, scopes=tuple(scopes), vacated=False, given=given))

    def _refuse_group(self, places: Sequence[Place], scopes: Sequence[str], reason: str) -> None:
        held = [path for path in self.source.tensors if any(path.startswith(f"{scope}.") for scope in scopes)]
        self.claimed.update(key for path in held for key in self.source.tensors[path].keys)
        for place in places:
            self.refused.update((self._settle(variable), None) for variable in place.variables())
        self.problems.append(Problem(self.source.module_at(scopes[0]), reason))

    def _candidates(self, place: Place, names: Sequence[str]) -> Iterator[str]:
        """The reference paths that exist for children of `place` called `names`: the renamed ones first."""
        for name in names:
            yield from self._renamed(self.renames, place.spell(name))
        yield from self._named(self.renames, place, names)
        for scope in () if place.vacated else place.scopes:
            for name in names:
                path = join(scope, name)
                if path in self.source and not self._moved(place, path, name):
                    yield path

    def _moved(self, place: Place, path: str, name: str) -> bool:
        return self.renames.moves(path) or any(new in place.children for new in self.renames.new_names(name))

    def _renamed(self, renames: Renames, spellings: Sequence[str]) -> Iterator[str]:
        """The reference paths that entries of paths send to any of `spellings`."""
        paths = (self.source.spelled(old) for spelling in spellings for old in renames.paths_for(spelling))
        return (path for path in paths if path in self.source)

    def _named(self, renames: Renames, place: Place, names: Sequence[str]) -> Iterator[str]:
        """The reference paths that entries of single names send to the children of `place` called `names`."""
        for scope in () if place.vacated else place.scopes:
            held = self.source.names(scope)
            for name in names:
                yield from (join(scope, old) for old in renames.names_for(name) if old in held)

    def _stacked(self, place: Place) -> int:
        """How many of the reference's layers this one module holds along a leading axis, as for `nnx.scan`; or 0."""
        names = self.source.names(place.scope)
        if place.vacated or not names or any(str(index) not in names for index in range(len(names))):
            return 0
        axis = len(place.stack)
        if {variable.shape[axis : axis + 1] for variable in nodes.variables(place.node)} != {(len(names),)}:
            return 0
        as_layer, as_whole = self._fork(), self._fork()  # The leading size may be a coincidence: names decide.
        as_layer._visit(place.layer(0), paired=False)
        as_whole._visit_contents(place)
        if as_whole.missing and not (as_whole.found or as_whole._splits) and self._has_spare_axis(place):
            return len(names)  # As a whole it matches nothing, and as a stack its names can at least be guessed.
        return len(names) if len(as_layer.missing) < len(as_whole.missing) + len(as_whole.refused) else 0

    def _has_spare_axis(self, place: Place) -> bool:
        """Whether the variables at `place` have more axes than the tensors of each of the reference's layers."""
        source, ours = self.source, max((len(variable.shape) for variable in place.variables()), default=0)
        layers = (source.keys_under(join(place.scope, name)) for name in source.names(place.scope))
        return all(max((len(source.tensors[key].shape) for key in keys), default=ours) < ours for keys in layers)

    def _pair(self, place: Place) -> None:
        types = self.source.types
        if "MultiheadAttention" in self.source.type_of(split(place.scope)[0]):
            return  # Torch reads the weights of `out_proj` and never calls it.
        if place.scope in types if types is not None else self.source.module_at(place.scope) == place.scope:
            names = place.scope.split(".")
            for scope, _ in place.stack:
                if place.scope.startswith(scope):
                    names[scope.count(".") + bool(scope)] = "*"
            self.modules.setdefault(self._paths[id(place.node)], ".".join(names))

    def _skip_constants(self, place: Place) -> None:
        globs = getattr(nodes.original(place.node), "computed_constants", ())
        for glob in (globs,) if isinstance(globs, str) else globs:
            for scope in place.scopes:
                keys = self.source.keys_under(scope)
                self.skipped.update((key, None) for key in keys if matches(key[len(scope) :].lstrip("."), glob))

    def _skips(self, path: str) -> bool:
        return any(key in self.skipped for key in self.source.origins.get(path, ()))

    def _ignores(self, path: str) -> bool:
        return any(matches(path, glob) for glob in self._ignore)

    def _settle(self, place: Place) -> Slot:
        self._settled.add((place.path, place.stack))
        return self._path_in_state(place), tuple(index for _, index in place.stack)

    def _path_in_state(self, place: Place) -> nodes.Path:
        if place.parent is None or id(place.node) in self._paths:
            return self._paths[id(place.node)]
        return (*self._path_in_state(place.parent), place.key)
