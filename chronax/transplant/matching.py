"""Walks the port and the reference together, and records which tensors fill which variables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from flax import nnx

from chronax.transplant import nodes
from chronax.transplant.formulas import Formula
from chronax.transplant.layer_rules import by_name
from chronax.transplant.names import Renames, join, split, unwrapped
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
        graph = list(nnx.iter_graph(target))
        self._paths = {id(node): path for path, node in graph if isinstance(node, nnx.Variable | nnx.Pytree)}
        self.leaves = {path: node for path, node in graph if nodes.is_variable(node) or nodes.is_array(node)}
        self.skipped = {key for key in source.canonical if self._ignores(key)}
        self.fills: dict[Slot, list[tuple[Place, Formula]]] = defaultdict(list)
        self.missing: dict[Slot, Missing] = {}
        self.refused: set[Slot] = set()
        self.kept: set[Slot] = set()
        self.claimed: set[str] = set()
        self.problems: list[Problem] = []
        self.notes: dict[str, dict[str, None]] = {}
        self.modules: dict[nodes.Path, str] = {(): ""}
        self._settled: set[tuple[nodes.Path, Any]] = set()
        self._visit(Place(target, (*self._renamed(("",)), "")), paired=False)

    def tensor(self, place: Place, names: Sequence[str]) -> Formula | None:
        """The reference's tensor for the first of `names` under `place`."""
        for path in self._candidates(place, names):
            if path in self.source.tensors and self.skipped.isdisjoint(self.source.origins[path]):
                return self.source.tensors[path]
        return None

    def fill(self, place: Place, formula: Formula) -> None:
        """Records that `formula` fills the variable at `place`."""
        self.fills[self._settle(place)].append((place, formula))
        self.claimed.update(formula.keys)

    def miss(self, place: Place, owner: Place, name: str) -> None:
        """Records that the variable at `place` found no tensor `name`."""
        slot = self._settle(place)
        wanted = (*self._candidates(owner, (name, str(place.key))), join(owner.scope, name))
        if any(self._ignores(path) or self.skipped.intersection(self.source.origins.get(path, ())) for path in wanted):
            self.kept.add(slot)
        else:
            self.missing.setdefault(slot, Missing(place, owner, name))

    def refuse(self, place: Place, scope: str, formula: Formula, reason: str) -> None:
        """Records that `formula` was meant for the variable at `place` but cannot fill it."""
        self.refused.add(self._settle(place))
        self.claimed.update(formula.keys)
        self.problems.append(Problem(scope, f"{' with '.join(formula.keys)} {reason}"))

    def _visit(self, place: Place, paired: bool) -> None:
        while (inner := self.source.wrapped_by(place.scope)) and inner not in place.children:
            place = replace(place, scopes=(join(place.scope, inner), *place.scopes[1:]))
        if count := self._stacked(place):
            for index in range(count):
                self._visit(place.layer(index), paired)
            return
        if paired and isinstance(place.node, nnx.Module):
            self._pair(place)
        self._skip_constants(place)
        site = Site(self, place)
        if rule := rule_for(place.node):
            rule(site)
        for name, (key, node) in place.children.items():
            if not (nodes.is_variable(node) or nodes.is_array(node)):
                scopes, own = self._scopes(place, name)
                self._visit(place.child(name, scopes), own)
            elif ((*place.path, key), place.stack) not in self._settled:
                by_name(site, name, optional=nodes.is_array(node))

    def _scopes(self, place: Place, name: str) -> tuple[tuple[str, ...], bool]:
        """The reference paths for the child `name`, and whether the first is its counterpart rather than its parent's."""
        names = (name, "out_proj") if isinstance(place.node, nnx.MultiHeadAttention) and name == "out" else (name,)
        if isinstance(place.node, nnx.Sequential) and name == "layers":
            own = [path for path in self._candidates(place, names) if path not in place.scopes]
            return (*own, *place.scopes), bool(own)
        if isinstance(place.node, nnx.WeightNorm):
            return place.scopes, False
        found = tuple(path for path in self._candidates(place, names) if path not in self.source.tensors)
        if found:
            return found, True
        if cells := cell_scopes(self.source, place, name):
            return cells, False
        wanted = join(place.scope, name)
        return ((f"{wanted} (renamed)",), False) if wanted in self.source else ((wanted,), True)

    def _candidates(self, place: Place, names: Sequence[str]) -> Iterator[str]:
        """The reference paths that exist for children of `place` called `names`: the renamed ones first."""
        for name in names:
            yield from self._renamed(place.spell(name))
        for scope in place.scopes:
            held = self.source.names(scope)
            for name in names:
                yield from (join(scope, old) for old in self.renames.names_for(name) if old in held)
        for scope in place.scopes:
            for name in names:
                path = join(scope, name)
                if path in self.source and not self._moved(place, path, name):
                    yield path

    def _moved(self, place: Place, path: str, name: str) -> bool:
        return self.renames.moves(path) or self.renames.new_name(name) in place.children

    def _renamed(self, spellings: Sequence[str]) -> Iterator[str]:
        paths = (self.source.spelled(old) for spelling in spellings for old in self.renames.paths_for(spelling))
        return (path for path in paths if path in self.source)

    def _stacked(self, place: Place) -> int:
        """How many of the reference's layers this one module holds along a leading axis, as for `nnx.scan`; or 0."""
        names = list(self.source.names(place.scope))
        if not names or set(names) != set(map(str, range(len(names)))) or not isinstance(place.node, nnx.Module):
            return 0
        if isinstance(place.node, nnx.Sequential) or any(name.isdigit() for name in place.children):
            return 0
        layers = [join(place.scope, name) for name in names]
        contents = {frozenset(self.source.names(layer)) for layer in layers}
        if len(contents) > 1 or any(self.renames.moves(layer) for layer in layers):
            return 0
        axis = len(place.stack)
        sizes = {variable.shape[axis : axis + 1] for variable in nodes.variables(place.node)}
        return len(names) if sizes == {(len(names),)} else 0

    def _pair(self, place: Place) -> None:
        types = self.source.types
        if "MultiheadAttention" in self.source.type_of(split(place.scope)[0]):
            return  # Torch reads the weights of `out_proj` and never calls it.
        if types is None or place.scope in types:
            names = place.scope.split(".")
            for scope, _ in place.stack:
                if place.scope.startswith(scope):
                    names[scope.count(".") + bool(scope)] = "*"
            self.modules.setdefault(self._paths[id(place.node)], ".".join(names))

    def _skip_constants(self, place: Place) -> None:
        globs = getattr(place.node, "computed_constants", ())
        for glob in (globs,) if isinstance(globs, str) else globs:
            for scope in place.scopes:
                keys = self.source.keys_under(scope)
                self.skipped.update(key for key in keys if _matches(key[len(scope) :].lstrip("."), glob))

    def _ignores(self, path: str) -> bool:
        return any(_matches(path, glob) for glob in self._ignore)

    def _settle(self, place: Place) -> Slot:
        self._settled.add((place.path, place.stack))
        return self._path_in_state(place), tuple(index for _, index in place.stack)

    def _path_in_state(self, place: Place) -> nodes.Path:
        if place.parent is None or id(place.node) in self._paths:
            return self._paths[id(place.node)]
        return (*self._path_in_state(place.parent), place.key)


def _matches(path: str, glob: str) -> bool:
    return fnmatchcase(path, glob) or fnmatchcase(unwrapped(path), glob)
