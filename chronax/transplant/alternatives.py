"""Other tables that fit as well as a proposal does. Shapes cannot tell them apart: only running the port can."""

import heapq
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import combinations, count

from chronax.transplant.likeness import FUSED_ROLES, likeness, roles
from chronax.transplant.links import Entry, entry_of
from chronax.transplant.matching import Matching
from chronax.transplant.names import Names, Table, join, several, split
from chronax.transplant.proposals import Proposal, faults

Guesses = tuple[Entry, ...]
Kinds = Mapping[tuple[int, str], Hashable]  # A side (0: the reference) and a path -> what it shares with its twins.

_MOST = 24
_WALKS = 72  # The most tables that are checked.
_SWAP = 0.5  # What each swap away from the proposal costs, in units of `likeness`.


def alternatives(proposal: Proposal, match: Callable[[Table], Matching]) -> list[dict[Names, Names]]:
    """Tables that give every weight a place, likeliest first. They keep the entries that the user gave."""
    if faults(proposal.matching):
        return []
    guessed = {old for old, _ in proposal.guesses}
    given = {old: new for old, new in proposal.table.items() if old not in guessed}
    found = []
    for guesses, _ in zip(_likeliest_first(tuple(proposal.guesses), _kinds(proposal)), range(_WALKS), strict=False):
        table = given | dict(guesses)
        if not faults(match(table)):
            found.append(table)
        if len(found) == _MOST:
            break
    return found


def _kinds(proposal: Proposal) -> Kinds:
    """Twins are siblings whose weights have the same shapes. The layers of one list count as one."""
    source, kinds = proposal.matching.source, {}
    for (olds, news), link in proposal.guesses.items():
        for old, path in zip(several(olds), link.paths, strict=True):
            held = (path, *(join(path, name) for name in source.names(path)))
            if shapes := sorted(source.tensors[key].shape for key in held if key in source.tensors):
                kinds[0, old] = _family(path), tuple(shapes)
        for new, place in zip(several(news), link.places, strict=True):
            kinds[1, new] = _family(place.spellings[0]), tuple(sorted(held.shape for held in place.variables()))
    return kinds


def _family(path: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", split(path)[0])


def _likeliest_first(start: Guesses, kinds: Kinds) -> Iterator[Guesses]:
    """What swaps lead to from `start`, which is left out."""
    order, seen = count(), {frozenset(start)}
    queue = [(0.0, next(order), start)]
    while queue:
        cost, _, guesses = heapq.heappop(queue)
        if guesses is not start:
            yield guesses
        for swapped in _swaps(guesses, kinds):
            if frozenset(swapped) not in seen:
                seen.add(frozenset(swapped))
                lost = sum(_score(old) - _score(new) for old, new in zip(guesses, swapped, strict=True) if old != new)
                heapq.heappush(queue, (cost + _SWAP + lost, next(order), swapped))


def _swaps(guesses: Guesses, kinds: Kinds) -> Iterator[Guesses]:
    """`guesses` with two twins exchanged, or two parts of one fused layer."""
    for side in (1, 0):
        slots = [(at, part, path) for at, entry in enumerate(guesses) for part, path in enumerate(several(entry[side]))]
        for (at, part, path), (other_at, other_part, other) in combinations(slots, 2):
            twins = (side, path) in kinds and kinds[side, path] == kinds.get((side, other))
            if not (at == other_at or twins):
                continue
            sides = {index: [list(several(names)) for names in guesses[index]] for index in (at, other_at)}
            sides[at][side][part], sides[other_at][side][other_part] = other, path
            if all(_is_valid(*entry) for entry in sides.values()):
                yield tuple(entry_of(*sides[i]) if i in sides else entry for i, entry in enumerate(guesses))


def _is_valid(olds: list[str], news: list[str]) -> bool:
    distinct = len(set(olds)) == len(olds) and len(set(news)) == len(news)
    return distinct and len({path.count("*") for path in olds + news}) == 1


def _score(entry: Entry) -> float:
    old, new = entry
    if isinstance(old, str) and isinstance(new, str):
        return likeness(old, new)
    parts = roles(several(new if isinstance(old, str) else old))
    return max(float(parts == order) + (set(parts) == set(order)) for order in FUSED_ROLES)
