"""Dotted paths, and the table that says where a reference's module is in the port."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

Names = str | tuple[str, ...]  # One side of an entry of `rename`.
Table = Mapping[Any, Names]  # Its keys are `Names` too. `Any` lets a table with only plain keys pass as one.

WRAPPERS = ("module", "_orig_mod")  # What DataParallel and torch.compile call the module they hold.


def join(*parts: object) -> str:
    """The dotted path of `parts`, where the root is the empty string."""
    return ".".join(text for part in parts if (text := str(part)))


def split(path: str) -> tuple[str, str]:
    """The parent's path and the last name."""
    parent, _, name = path.rpartition(".")
    return parent, name


def unwrapped(path: str) -> str:
    """`path` as it would be without DataParallel and torch.compile."""
    return ".".join(name for name in path.split(".") if name not in WRAPPERS)


def matches(path: str, glob: str) -> bool:
    """The rule for every glob of keys or paths. `*.pe` also takes the top module's `pe`. Wrappers are optional."""
    return any(fnmatchcase(start + name, glob) for name in (path, unwrapped(path)) for start in ("", "."))


def several(names: Names) -> tuple[str, ...]:
    """One side of an entry, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


class Group(NamedTuple):
    """An entry with several layers on one side. `links` has a table of one plain entry for each of them."""

    olds: tuple[str, ...]
    news: tuple[str, ...]
    links: tuple["Renames", ...]


class Renames:
    """`{reference path: port path}`, looked up from the port's side.

    An entry holds for everything below it. `*` stands for one name, the same on both sides. An entry of two single
    names also holds at any depth, unless one is an index. An entry with a tuple on one side is one of `groups`.
    """

    def __init__(self, table: Table) -> None:
        self.groups: list[Group] = []
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._single: dict[str, list[str]] = defaultdict(list)
        self._patterns: list[tuple[re.Pattern[str], re.Pattern[str], str]] = []
        self._moved: set[str] = set()
        self._new_name: dict[str, str] = {}
        for entry in table.items():
            olds, news = _checked(*entry)
            if len(olds) + len(news) > 2:
                self.groups.append(Group(olds, news, tuple(Renames({old: new}) for old in olds for new in news)))
                continue
            old, new = olds[0], news[0]
            if "*" in old:
                self._patterns.append((_pattern(old), _pattern(new), old))
            elif old.isidentifier() and new.isidentifier():
                self._single[new].append(old)
                self._new_name[old] = new
            else:
                self._exact[new].append(old)
                self._moved.add(old)
        self._links = [link for group in self.groups for link in group.links]

    def paths_for(self, port_path: str) -> Iterator[str]:
        """The reference paths that are sent to `port_path`."""
        yield from self._exact.get(port_path, ())
        for _, new, old in self._patterns:
            if match := new.fullmatch(port_path):
                pieces = zip(old.split("*"), (*match.groups(), ""), strict=True)
                yield "".join(text + name for text, name in pieces)

    def names_for(self, port_name: str) -> list[str]:
        """The reference names that become `port_name` at any depth."""
        return self._single.get(port_name, [])

    def new_names(self, name: str) -> list[str]:
        """What the reference name `name` becomes at any depth."""
        return [table._new_name[name] for table in (self, *self._links) if name in table._new_name]

    def moves(self, path: str) -> bool:
        """Whether an entry names this very reference path."""
        return any(
            spelling in table._moved or any(old.fullmatch(spelling) for old, _, _ in table._patterns)
            for spelling in {path, unwrapped(path)}
            for table in (self, *self._links)
        )


def _checked(old: Any, new: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    olds, news = (tuple(side) if isinstance(side, tuple | list) else (side,) for side in (old, new))
    paths = (*olds, *news)
    if not all(isinstance(path, str) for path in paths) or len({path.count("*") for path in paths}) > 1:
        raise ValueError(
            f"rename maps a dotted path of the reference to one of the port, with as many * in each, "
            f"got {old!r}: {new!r}."
        )
    if min(len(olds), len(news)) != 1 or any(len(set(side)) < len(side) for side in (olds, news)):
        raise ValueError(
            f"An entry of rename has one path on one side, and one or several different paths on the other, "
            f"got {old!r}: {new!r}."
        )
    return tuple(path.strip(".") for path in olds), tuple(path.strip(".") for path in news)


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile("([^.]+)".join(map(re.escape, path.split("*"))))
