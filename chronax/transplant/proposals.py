"""Guesses a rename table for an error message. A guess is only ever shown: no transplant acts on one."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from chronax.transplant.leftovers import unfilled_variables, unused_keys
from chronax.transplant.links import Entry, Link, entry_of, likely_links
from chronax.transplant.matching import Matching
from chronax.transplant.names import Names, Table, join, several, split

_ROUNDS = 6  # Pairing two modules can reveal that names differ inside them too.


class Proposal(NamedTuple):
    """A `table`, the walk with it, and for each entry that was guessed one of the links that it stands for."""

    table: dict[Names, Names]
    matching: Matching
    guesses: dict[Entry, Link]


def propose(matching: Matching, given: Table, match: Callable[[Table], Matching]) -> Proposal:
    """`given` with entries that leave fewer tensors unpaired, or no table. `match` walks again with another table."""
    table, guesses = dict(given), {}
    start = faults(matching)
    for _ in range(_ROUNDS):
        links = likely_links(matching)
        if not links:
            break
        entries = {link.literal: link for link in links}
        trial = match(table | dict(entries.keys()))
        if faults(trial) >= faults(matching) and _unfilled_layers(trial) <= _unfilled_layers(matching):
            break
        for by_name in (True, False):
            short = _shortened(links, table, by_name=by_name)
            if _readings(shorter := match(table | dict(short.keys()))) == _readings(trial):
                entries, trial = short, shorter
                break
        table, matching = table | dict(entries.keys()), trial
        guesses.update(entries)
    if faults(matching) >= start:
        return Proposal({}, matching, {})
    standing = {(old, new): link for (old, new), link in guesses.items() if table[old] == new}
    return Proposal(table, matching, standing)


def faults(matching: Matching) -> int:
    """How far a walk is from giving every weight a place."""
    return (
        len({missing.variable.path for missing in unfilled_variables(matching)})
        + len(unused_keys(matching))
        + 2 * len(matching.problems)
    )


def _shortened(links: list[Link], table: Table, *, by_name: bool) -> dict[Entry, Link]:
    """One entry for a name that changes wherever it occurs, and one with `*` for a change made in every layer."""
    names = [_as_names(link) if by_name else None for link in links]
    meanings: dict[Names, set[Names]] = defaultdict(set)
    for old, new in (*filter(None, names), *table.items()):
        meanings[old].add(several(new))
    # A name with two meanings needs a path. So do its siblings, or they could not trade places in an alternative.
    spelled_out = {
        split(link.paths[0])[0]
        for link, entry in zip(links, names, strict=True)
        if entry and len(meanings[entry[0]]) > 1
    }
    entries: dict[Entry, Link] = {}
    starred: dict[Entry, list[Link]] = defaultdict(list)
    for link, entry in zip(links, names, strict=True):
        if entry and split(link.paths[0])[0] not in spelled_out:
            entries.setdefault(entry, link)
        else:
            starred[_with_stars(link)].append(link)
    return entries | {entry if len(cases) > 1 else cases[0].literal: cases[0] for entry, cases in starred.items()}


def _as_names(link: Link) -> Entry | None:
    """The entry of single names, if the parents correspond already."""
    olds, news = ([split(path)[1] for path in several(side)] for side in link.literal)
    beside = all(place.parent and split(path)[0] in place.parent.scopes for path in link.paths for place in link.places)
    return entry_of(olds, news) if beside and all(name.isidentifier() for name in olds + news) else None


def _with_stars(link: Link) -> Entry:
    olds, news = ([path.split(".") for path in several(side)] for side in link.literal)
    paths = olds + news
    indices = ([at for at, name in enumerate(names[:-1]) if name.isdigit()] for names in paths)
    for positions in list(zip(*indices, strict=False)):
        if len({names[at] for names, at in zip(paths, positions, strict=True)}) == 1:
            for names, at in zip(paths, positions, strict=True):
                names[at] = "*"
    return entry_of([join(*names) for names in olds], [join(*names) for names in news])


def _unfilled_layers(matching: Matching) -> int:
    """Finding a stack is progress even if no name inside it matches yet."""
    return sum(bool(index) for _, index in matching.missing)


def _readings(matching: Matching) -> dict:
    return {slot: fills[0][1].keys for slot, fills in matching.fills.items()}
