"""Guesses a rename table for an error message. A guess is only ever shown: no transplant acts on one."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher

from flax import nnx

from chronax.transplant import nodes
from chronax.transplant.leftovers import unfilled_variables, unused_keys
from chronax.transplant.matching import Matching
from chronax.transplant.names import join, split, unwrapped
from chronax.transplant.places import Place

Pair = tuple[str, Place]  # A reference path, and the place in the port that it may be.

_ROUNDS = 4  # Pairing two modules can reveal that names differ inside them too.
_COMPARED = 2500  # Past this many possible pairs of one size, only order decides.
_UNCOUNTED = re.compile(r"bias|_g$|original0$")  # These differ in number between layers that are equal.


def propose(matching: Matching, given: Mapping[str, str], match: Callable[[Mapping[str, str]], Matching]) -> dict:
    """`given` with entries that leave fewer tensors unpaired, or nothing. `match` walks again with another table."""
    table = dict(given)
    for _ in range(_ROUNDS):
        pairs = _in_order(matching) or [*_by_size(matching, modules=True)] or [*_by_size(matching, modules=False)]
        if not pairs:
            break
        literal = {**table, **{unwrapped(path): place.spellings[0] for path, place in pairs}}
        short, trial = {**table, **_shortened(pairs)}, match(literal)
        if _faults(trial) >= _faults(matching):
            break
        table, matching = short if _readings(match(short)) == _readings(trial) else literal, trial
    return table if table != given else {}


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


def _by_size(matching: Matching, *, modules: bool) -> Iterator[Pair]:
    """Leftover modules, or else tensors, that hold as many numbers: the largest first, and siblings first."""
    theirs, ours = _leftover_paths(matching, modules), _leftover_places(matching, modules)
    taken_paths: set[str] = set()
    taken_places: set[str] = set()
    for size in sorted(theirs.keys() & ours.keys() - {0}, reverse=True):
        families: dict[str | None, tuple[list[str], list[Place]]] = defaultdict(lambda: ([], []))
        for path in theirs[size]:
            families[split(path)[0]][0].append(path)
        for place in ours[size]:
            families[place.parent.scope if place.parent else None][1].append(place)
        for paths, places in (*families.values(), (theirs[size], ours[size])):
            paths = [path for path in paths if taken_paths.isdisjoint(_lineage(path))]
            places = [place for place in places if taken_places.isdisjoint(_lineage(place.spellings[0]))]
            for path, place in _likeliest_first(paths, places):
                free = taken_paths.isdisjoint(_lineage(path)) and taken_places.isdisjoint(_lineage(place.spellings[0]))
                if free and (not modules or _fits(matching, path, place)):
                    taken_paths.add(path)
                    taken_places.add(place.spellings[0])
                    yield path, place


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
        (abs(i - j) / 100 - _likeness(unwrapped(path), place.spellings[-1]), i, j)
        for i, path in enumerate(paths)
        for j, place in enumerate(places)
    ]
    return [(paths[i], places[j]) for _, i, j in sorted(scored)]


def _likeness(first: str, second: str) -> float:
    same_numbers = re.findall(r"\d+", first) == re.findall(r"\d+", second)
    same_initial = split(first)[1][:1] == split(second)[1][:1]
    return SequenceMatcher(None, first, second).ratio() + same_numbers + same_initial / 2


def _fits(matching: Matching, path: str, place: Place) -> bool:
    trial = matching.attempt(place, path)
    return not isinstance(place.node, nnx.Variable) and bool(trial.fills) and not trial.problems


def _shortened(pairs: list[Pair]) -> dict[str, str]:
    """One entry for a name that changes wherever it occurs, and one with `*` for a change made in every layer."""
    general: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for path, place in pairs:
        literal = unwrapped(path), place.spellings[0]
        old, new = (spelling.split(".") for spelling in literal)
        if place.parent and split(path)[0] in place.parent.scopes and old[-1].isidentifier() and new[-1].isidentifier():
            general[old[-1], new[-1]].append((old[-1], new[-1]))
            continue
        indices = ([at for at, name in enumerate(names[:-1]) if name.isdigit()] for names in (old, new))
        for ours, theirs in zip(*indices, strict=False):
            if old[ours] == new[theirs]:
                old[ours] = new[theirs] = "*"
        general[join(*old), join(*new)].append(literal)
    return dict(entry if len(cases) > 1 else cases[0] for entry, cases in general.items())


def _faults(matching: Matching) -> int:
    return len(unfilled_variables(matching)) + len(unused_keys(matching)) + 2 * len(matching.problems)


def _readings(matching: Matching) -> dict:
    return {slot: fills[0][1].keys for slot, fills in matching.fills.items()}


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
