"""The reference as a tree of named tensors, with what torch packs or splits also offered under plain names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from chronax.transplant.formulas import Arrays, Formula, Tensor, WeightNormed, rows
from chronax.transplant.names import WRAPPERS, join, split, unwrapped

_WRAPPER_TYPES = {"DataParallel", "DistributedDataParallel", "OptimizedModule", "AveragedModel"}
_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh|hr))_(l\d+(?:_reverse)?)(_[gv])?")
_PARAMETRIZED = re.compile(r"(?:(.*)\.)?parametrizations\.([^.]+)\.original([01])")
_PROJECTIONS = {"q": "query", "k": "key", "v": "value"}


class Source:
    """A state dict, indexed for planning. Beside its own keys, `tensors` has these:

    | torch holds                                  | also offered as                                 |
    | `parametrizations.w.original0`, `original1`  | `w_g`, `w_v`                                    |
    | `w_g`, `w_v`                                 | `w`, folded                                     |
    | `weight_ih_l1_reverse`, ...                  | `l1_reverse.weight_ih`, ...: a cell             |
    | `in_proj_weight`, `q_proj_weight`, ...       | `query.weight`, `key.weight`, ...: three layers |
    """

    def __init__(self, arrays: Arrays, types: Mapping[str, Sequence[str]] | None, aliases: Mapping[str, str]) -> None:
        self.arrays, self.types = arrays, types
        self.canonical = _canonical_keys(arrays, aliases)
        self.tensors: dict[str, Formula] = {
            key: Tensor(stored, tuple(np.shape(arrays[stored]))) for key, stored in self.canonical.items()
        }
        self.origins: dict[str, tuple[str, ...]] = {key: (key,) for key in self.tensors}
        self._offered_modules: dict[str, tuple[str, ...]] = {}  # Path -> the types it acts as.
        for offer in (self._offer_gain, self._offer_folded, self._offer_cell, self._offer_projections):
            for path in list(self.tensors):
                offer(path)
        self.children: dict[str, dict[str, None]] = defaultdict(dict, {"": {}})
        for path in (*self.tensors, *(types or ())):
            while path and (name := split(path))[1] not in self.children[name[0]]:
                self.children[name[0]][name[1]] = None
                path = name[0]
        self._wrapped = {unwrapped(path): path for path in (*self.children, *self.tensors)}

    def __contains__(self, path: str) -> bool:
        parent, name = split(path)
        return not path or name in self.names(parent)

    def names(self, path: str) -> Mapping[str, None]:
        """The names of the modules and tensors directly under `path`, in order."""
        return self.children.get(path, {})

    def type_of(self, path: str) -> tuple[str, ...]:
        """The class names of the module at `path`; none if unknown."""
        return tuple((self.types or {}).get(path, self._offered_modules.get(path, ())))

    def spelled(self, path: str) -> str:
        """`path` with the wrapper prefixes that the reference has."""
        return path if path in self else self._wrapped.get(path, path)

    def module_at(self, path: str) -> str:
        """`path`, or the torch module that it is a part of if it is only offered."""
        return split(path)[0] if path in self._offered_modules else path

    def key_for(self, path: str, name: str) -> str:
        """What torch would call the tensor `name` under `path`."""
        owner, part = split(path)
        if path in self._offered_modules and _RECURRENT.fullmatch(f"{name}_{part}"):
            return join(owner, f"{name}_{part}")
        return join(path, name)

    def wrapped_by(self, path: str) -> str | None:
        """The name of the module inside, if `path` is only a wrapper around it."""
        types, names = self.type_of(path), self.names(path)
        if _WRAPPER_TYPES.intersection(types) or (not types and len(names) == 1):
            return next((name for name in WRAPPERS if name in names and join(path, name) not in self.tensors), None)
        return None

    def keys_under(self, path: str) -> Iterator[str]:
        """The state dict's keys at or below `path`."""
        if path in self.canonical:
            yield path
        for name in self.names(path):
            yield from self.keys_under(join(path, name))

    def _offer(self, path: str, formula: Formula, *origins: str) -> None:
        if path not in self.tensors:
            self.tensors[path] = formula
            self.origins[path] = tuple(key for origin in origins for key in self.origins[origin])

    def _offer_gain(self, path: str) -> None:
        if match := _PARAMETRIZED.fullmatch(path):
            owner, name, index = match.groups("")
            kinds = self.type_of(join(owner, "parametrizations", name, 0))
            chained = join(owner, "parametrizations", name, 1) in (self.types or ())
            if (not kinds or "_WeightNorm" in kinds) and not chained:
                self._offer(join(owner, f"{name}_{'gv'[int(index)]}"), self.tensors[path], path)

    def _offer_folded(self, path: str) -> None:
        stem = path.removesuffix("_g")
        if stem != path and (v := self.tensors.get(f"{stem}_v")):
            g = self.tensors[path]
            kept = [size == full for size, full in zip(g.shape, v.shape, strict=False) if size != 1]
            if len(g.shape) in (0, len(v.shape)) and kept in ([], [True]):
                self._offer(stem, WeightNormed(g, v), path, f"{stem}_v")

    def _offer_cell(self, path: str) -> None:
        owner, name = split(path)
        if match := _RECURRENT.fullmatch(name):
            self._offer(join(owner, match[2], match[1] + (match[3] or "")), self.tensors[path], path)
            self._offered_modules[join(owner, match[2])] = ()

    def _offer_projections(self, path: str) -> None:
        owner, name = split(path)
        tensor = self.tensors[path]
        for index, (letter, layer) in enumerate(_PROJECTIONS.items()):
            if name in ("in_proj_weight", "in_proj_bias") and tensor.shape and tensor.shape[0] % 3 == 0:
                self._offer(join(owner, layer, name.removeprefix("in_proj_")), rows(tensor, index, 3), path)
            elif name == f"{letter}_proj_weight":
                self._offer(join(owner, layer, "weight"), tensor, path)
            else:
                continue
            self._offered_modules[join(owner, layer)] = ("Linear",)


def _canonical_keys(arrays: Arrays, aliases: Mapping[str, str]) -> dict[str, str]:
    """Each key, stored or not -> the one stored key that stands for its tie."""
    roots = {}
    for key in dict.fromkeys((*arrays, *aliases, *aliases.values())):
        root, seen = key, {key}
        while aliases.get(root, root) != root:
            root = aliases[root]
            if root in seen:
                raise ValueError(f"aliases must lead from each key to one that is no alias, but {key!r} is in a loop.")
            seen.add(root)
        roots[key] = root
    stored: dict[str, str] = {}
    for key in arrays:
        stored.setdefault(roots[key], roots[key] if roots[key] in arrays else key)
    return {key: stored[root] for key, root in roots.items() if root in stored}
