"""Dotted paths, and the table that says where a reference's module is in the port."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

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


class Renames:
    """`{reference path: port path}`, looked up from the port's side.

    An entry holds for everything below it. `*` stands for one name, the same on both sides. An entry of two single
    names also holds at any depth, unless one is an index.
    """

    def __init__(self, table: Mapping[str, str]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._single: dict[str, list[str]] = defaultdict(list)
        self._patterns: list[tuple[re.Pattern[str], re.Pattern[str], str]] = []
        self._moved: set[str] = set()
        self._new_name: dict[str, str] = {}
        for old, new in table.items():
            if not (isinstance(old, str) and isinstance(new, str)) or old.count("*") != new.count("*"):
                raise ValueError(
                    f"rename maps a dotted path of the reference to one of the port, with as many * in each, "
                    f"got {old!r}: {new!r}."
                )
            old, new = old.strip("."), new.strip(".")
            if "*" in old:
                self._patterns.append((_pattern(old), _pattern(new), old))
            elif old.isidentifier() and new.isidentifier():
                self._single[new].append(old)
                self._new_name[old] = new
            else:
                self._exact[new].append(old)
                self._moved.add(old)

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

    def new_name(self, name: str) -> str | None:
        """What the reference name `name` becomes at any depth."""
        return self._new_name.get(name)

    def moves(self, path: str) -> bool:
        """Whether an entry names this very reference path."""
        return any(
            spelling in self._moved or any(old.fullmatch(spelling) for old, _, _ in self._patterns)
            for spelling in {path, unwrapped(path)}
        )


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile("([^.]+)".join(map(re.escape, path.split("*"))))
