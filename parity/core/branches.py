"""Branches: the comparisons, clamps, maxima and selects of either side. One is *reached* if it went both ways."""

import functools
import itertools
import linecache
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import NamedTuple

COMPARISON, SELECT, LOWER, UPPER = "comparison", "select", "lower bound", "upper bound"
_REASON = re.compile(r"#\s*unreachable:\s*(.+)")


class Site(NamedTuple):
    """An expression in the source. It is known by where it ends, since each link of `x.a().b()` starts at `x`."""

    file: str
    line: int
    column: int
    start: int = 0  # the line on which it starts, if that is known

    @property
    def opening(self) -> "Site":
        """Its first line, which says more about a call than the last."""
        return self._replace(line=self.start or self.line)

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def reason(self) -> str | None:
        """What a comment `# unreachable: ...` says, on that line or alone on the one above."""
        above = linecache.getline(self.file, self.line - 1).strip()
        found = _REASON.search(self.text) or _REASON.match(above)
        return found[1] if found else None


@functools.cache
def site_at(code: CodeType, offset: int) -> Site:
    """The expression that the instruction at `offset` belongs to."""
    start, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return Site(code.co_filename, line or 0, column or 0, start or 0)


class Branch(NamedTuple):
    side: str  # "reference" or "port"
    site: Site
    kind: str


class Ways(NamedTuple):
    """What a branch has done. A bound is `taken` where it changes a value, and a comparison where it is true."""

    taken: bool
    not_taken: bool
    gap: float  # how near its two operands came to each other
    constants: frozenset[float] = frozenset()  # the single numbers that it compared with
    counts: bool = False  # whether it compares integers, which a longer input may make larger

    @property
    def reached(self) -> bool:
        return self.taken and self.not_taken

    def joined(self, other: "Ways") -> "Ways":
        both = self.taken or other.taken, self.not_taken or other.not_taken
        return Ways(*both, min(self.gap, other.gap), self.constants | other.constants, self.counts or other.counts)


def add_ways(known: dict[Branch, Ways], more: Mapping[Branch, Ways] | Iterable[tuple[Branch, Ways]]) -> None:
    for branch, ways in more.items() if isinstance(more, Mapping) else more:
        known[branch] = known[branch].joined(ways) if branch in known else ways
