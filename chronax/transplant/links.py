"""Finds the leftovers of the two sides that may be the same, by their sizes, names and order."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from flax import nnx

from chronax.transplant import nodes
from chronax.transplant.leftovers import unfilled_variables, unused_keys
from chronax.transplant.likeness import FUSED_ROLES, in_fused_order, likeness, roles
from chronax.transplant.matching import Matching
from chronax.transplant.names import Names, join, split, unwrapped
from chronax.transplant.places import Place

Pair = tuple[str, Place]  # A reference path, and the place in the port that it may be.
Entry = tuple[Names, Names]

_COMPARED = 2500  # Past this many possible pairs of one size, only order decides.
_SIBLINGS = 12  # The parts of a fused layer are sought among this many leftover layers of one module.
_GROUPS_TRIED = 8  # For one layer, the likeliest groups that are tried.
_UNCOUNTED = re.compile(r"bias|_g$|original0$")  # These differ in number between layers that are equal.


class Link(NamedTuple):
    """Reference paths, and the places in the port that they may be. One side has several if a layer is fused."""

    paths: tuple[str, ...]
    places: tuple[Place, ...]

    @property
    def literal(self) -> Entry:
        """The entry that says this and no more."""
        return entry_of([unwrapped(path) for path in self.paths], [place.spellings[0] for place in self.places])


def entry_of(olds: Sequence[str], news: Sequence[str]) -> Entry:
    """An entry as users write it, with a tuple only for several paths."""
    return olds[0] if len(olds) == 1 else tuple(olds), news[0] if len(news) == 1 else tuple(news)


def likely_links(matching: Matching) -> list[Link]:
    """What the leftovers of the two sides may have in common. Each path and place is in one link at most."""
    links = [Link((path,), (place,)) for path, place in _in_order(matching)]
    return links or [*_by_size(matching, modules=True)] or [*_by_size(matching, modules=False)]


def _in_order(matching: Matching) -> list[Pair]:
    """Where one side numbers its layers and both have as many with weights, those that fit in order."""
    source, pairs = matching.source, []
    for place in _above([missing.variable for missing in unfilled_variables(matching)]):
        ours = [name for name, (_, node) in place.children.items() if any(True for _ in nodes.variables(node))]
        held = [join(scope, name) for scope in place.scopes for name in source.names(scope)]
        theirs = [path for path in held if path not in source.tensors and any(source.keys_under(path))]
        numbered = nodes.is_sequence(place.node) or all(split(path)[1].isdigit() for path in theirs)
        if numbered and len(ours) == len(theirs):
            aligned = [(path, place.child(name, (path,))) for path, name in zip(theirs, ours, strict=True)]
            if all(_fits(matching, *pair) for pair in aligned):
                moved = [(path, child) for path, child in aligned if split(path)[1] != str(child.key)]
                pairs += [pair for pair in moved if not matching.renames.moves(pair[0])]
    return pairs


def _by_size(matching: Matching, *, modules: bool) -> Iterator[Link]:
    """Leftover modules, or else tensors, that hold as many numbers: the largest first, and siblings first.

    A layer that finds none of its size may be several smaller layers of the other side.
    """
    theirs, ours = _leftover_paths(matching, modules), _leftover_places(matching, modules)
    their_layers = {
        path: size
        for size, paths in theirs.items()
        for path in paths
        if join(path, "weight") in matching.source.tensors
    }
    our_layers = [(place, size) for size, places in ours.items() for place in places if _is_layer(place)]
    taken_paths: set[str] = set()
    taken_places: set[str] = set()

    def free(paths: Sequence[str] = (), places: Sequence[Place] = ()) -> bool:
        return all(taken_paths.isdisjoint(_lineage(path)) for path in paths) and all(
            taken_places.isdisjoint(_lineage(place.spellings[0])) for place in places
        )

    def take(link: Link) -> Link:
        taken_paths.update(link.paths)
        taken_places.update(place.spellings[0] for place in link.places)
        return link

    for size in sorted((theirs.keys() | ours.keys()) - {0}, reverse=True):
        families: dict[str | None, tuple[list[str], list[Place]]] = defaultdict(lambda: ([], []))
        for path in theirs[size]:
            families[split(path)[0]][0].append(path)
        for place in ours[size]:
            families[place.parent.scope if place.parent else None][1].append(place)
        for paths, places in (*families.values(), (theirs[size], ours[size])):
            paths, places = [path for path in paths if free([path])], [place for place in places if free((), [place])]
            for path, place in _likeliest_first(paths, places):
                if free([path], [place]) and (not modules or _fits(matching, path, place)):
                    yield take(Link((path,), (place,)))
        if not modules:
            continue
        for path in (path for path in theirs[size] if path in their_layers and free([path])):
            parts = [(place, held) for place, held in our_layers if held < size and free((), [place])]
            yield from map(take, _first_fit(matching, _splits(path, size, parts)))
        for place in (place for place in ours[size] if _is_layer(place) and free((), [place])):
            pieces = {path: held for path, held in their_layers.items() if held < size and free([path])}
            yield from map(take, _first_fit(matching, _fusions(matching, place, size, pieces)))


def _splits(path: str, size: int, layers: list[tuple[Place, int]]) -> Iterator[Link]:
    """The port's sibling layers that together hold as many numbers as the reference's `path`, likeliest first."""
    places = {place.spellings[0]: place for place, _ in layers}
    sizes = {place.spellings[0]: held for place, held in layers}
    parents = {split(name)[0]: place.parent for name, place in places.items() if place.parent}
    home = split(path)[0]
    for name in sorted(parents, key=lambda name: (parents[name].scope != home, -likeness(unwrapped(home), name))):
        for parts in _summing_to(size, [join(name, child) for child in parents[name].children], sizes):
            yield Link((path,), tuple(places[part] for part in parts))


def _fusions(matching: Matching, place: Place, size: int, sizes: dict[str, int]) -> Iterator[Link]:
    """The reference's sibling layers that together hold as many numbers as the port's `place`, likeliest first."""
    home, scope = split(place.spellings[0])[0], place.parent.scope if place.parent else None
    parents = dict.fromkeys(split(path)[0] for path in sizes)
    for parent in sorted(parents, key=lambda parent: (parent != scope, -likeness(unwrapped(parent), home))):
        for parts in _summing_to(size, [join(parent, child) for child in matching.source.names(parent)], sizes):
            yield Link(parts, (place,))


def _summing_to(size: int, siblings: list[str], sizes: dict[str, int]) -> list[tuple[str, ...]]:
    """Groups of two to four `siblings` of `size` in all: those that are commonly fused first, then neighbours."""
    names = [name for name in siblings if sizes.get(name)][:_SIBLINGS]
    groups = [group for count in (2, 3, 4) for group in combinations(names, count)]
    groups = [group for group in groups if sum(map(sizes.__getitem__, group)) == size]
    groups.sort(key=lambda group: names.index(group[-1]) - names.index(group[0]))
    return sorted(map(in_fused_order, groups), key=lambda group: roles(group) not in FUSED_ROLES)


def _first_fit(matching: Matching, links: Iterator[Link]) -> Iterator[Link]:
    for link, _ in zip(links, range(_GROUPS_TRIED), strict=False):
        trial = matching.attempt_group(link.places, link.paths)
        if trial.fills and not trial.problems:
            yield link
            return


def _is_layer(place: Place) -> bool:
    return bool(place.parent) and any(nodes.is_variable(node) for _, node in place.children.values())


def _leftover_paths(matching: Matching, modules: bool) -> dict[int, list[str]]:
    source, unused = matching.source, set(unused_keys(matching))
    busy = {path for found in matching.found for key in (found, *source.origins[found]) for path in _lineage(key)}
    real = {path for key in source.canonical for path in _lineage(key)}
    sizes: Counter[str] = Counter()
    for path, tensor in source.tensors.items():
        if path in busy or not (tensor.partial or unused.issuperset(source.origins[path])):
            continue
        owners = [path] if path in unused else []
        if modules and path in real:
            owners = _lineage(split(path)[0])
        elif modules:
            owners = [owner for owner in split(path)[:1] if owner not in real]
        size = 0 if modules and _UNCOUNTED.search(split(path)[1]) else math.prod(tensor.shape)
        sizes.update({owner: size for owner in owners if owner not in busy})
    result = defaultdict(list)
    for path, size in sizes.items():
        result[size].append(path)
    return result


def _leftover_places(matching: Matching, modules: bool) -> dict[int, list[Place]]:
    busy = {place.spellings[0] for place in _above([place for fills in matching.fills.values() for place, _ in fills])}
    sizes: Counter[str] = Counter()
    places: dict[str, Place] = {}
    for variable, _, name in unfilled_variables(matching):
        for place in _above([variable]) if modules else [variable]:
            if place.spellings[0] not in busy:
                places.setdefault(place.spellings[0], place)
                sizes[place.spellings[0]] += 0 if modules and _UNCOUNTED.search(name) else math.prod(variable.shape)
    result = defaultdict(list)
    for spelling, place in places.items():
        result[sizes[spelling]].append(place)
    return result


def _likeliest_first(paths: list[str], places: list[Place]) -> list[Pair]:
    if len(paths) * len(places) > _COMPARED:
        return list(zip(paths, places, strict=False))
    scored = [
        (abs(i - j) / 100 - likeness(unwrapped(path), place.spellings[-1]), i, j)
        for i, path in enumerate(paths)
        for j, place in enumerate(places)
    ]
    return [(paths[i], places[j]) for _, i, j in sorted(scored)]


def _fits(matching: Matching, path: str, place: Place) -> bool:
    trial = matching.attempt(place, path)
    stacked = any(len(index) > len(place.stack) for _, index in trial.missing)
    return not isinstance(place.node, nnx.Variable) and bool(trial.fills or stacked) and not trial.problems


def _above(places: list[Place]) -> list[Place]:
    """Every module and container that encloses one of `places`."""
    found: dict[str, Place] = {}
    for place in places:
        while place.parent and found.setdefault(place.parent.spellings[0], place.parent) is place.parent:
            place = place.parent
    return list(found.values())


def _lineage(path: str) -> list[str]:
    """The root, and each path down to `path`."""
    names = path.split(".") if path else []
    return [join(*names[:depth]) for depth in range(len(names) + 1)]
