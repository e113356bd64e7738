"""Gathers what the judged cases exercised: each side's branches, the inputs and the weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from parity.core.branches import COMPARISON, SELECT, Branch, Site, Ways, add_ways
from parity.core.numerics import Precision
from parity.core.reference import Description
from parity.core.report import Unreached
from parity.core.runs import Kind, owner_of
from parity.verdict.verdicts import Verdict


class Coverage:
    def __init__(self) -> None:
        self.branches: dict[Branch, Ways] = {}
        self.sought: set[Branch] = set()  # those that a search has looked for
        self._weights: dict[str, bool] = {}  # key -> whether it ever had a gradient
        self._inputs: dict[str, bool] = {}  # name -> whether it ever affected a result
        self._sources: dict[str, Site] = {}
        self._others: list[Unreached] = []

    def add(self, verdicts: Sequence[Verdict], reference: Description) -> None:
        self._sources = {**self._sources, **reference.sources}
        for verdict in (verdict for verdict in verdicts if verdict.passed):
            add_ways(self.branches, verdict.expected.exact.branches)
            add_ways(self.branches, verdict.run.branches)
            has_floats = any(y.dtype.kind in "fc" for y in verdict.expected.exact.of(Kind.OUTPUT).values())
            for found in verdict.differences if verdict.numerics.standard is Precision.FLOAT64 and has_floats else ():
                known = {Kind.GRADIENT: self._weights, Kind.INPUT_GRADIENT: self._inputs}.get(found.slot.kind, {})
                known[found.slot.name] = known.get(found.slot.name, False) or found.scale > found.allowance

    def add_inputs(self, felt: Mapping[str, bool]) -> None:
        """Whether each of these inputs affected a result when it was varied."""
        self._inputs |= {name: did or self._inputs.get(name, False) for name, did in felt.items()}

    def add_unreached(self, unreached: Unreached) -> None:
        self._others.append(unreached)

    def has_felt(self, name: str) -> bool:
        return self._inputs.get(name, False)

    def idle_inputs(self) -> list[str]:
        return [name for name, felt in self._inputs.items() if not felt]

    def idle_weights(self) -> list[str]:
        return [key for key, used in self._weights.items() if not used]

    def open_branches(self) -> dict[Branch, Ways]:
        """Those that have gone only one way, and for which no reason is stated."""
        return {branch: ways for branch, ways in self.branches.items() if not (ways.reached or branch.site.reason)}

    def unreached(self) -> list[Unreached]:
        inputs = (_at(self._source(""), "input", f"{name} affected nothing") for name in self.idle_inputs())
        weights = (_at(self._source(owner_of(key)), "weight", f"{key} affected nothing") for key in self.idle_weights())
        return [*self._branches(), *inputs, *self._others, *weights]

    def _branches(self) -> Iterator[Unreached]:
        """One for each line. A select adds nothing to a comparison on its line."""
        lines: dict[tuple[str, str, int], dict[str, tuple[Branch, Ways]]] = defaultdict(dict)
        for branch, ways in sorted(self.branches.items(), key=lambda item: (item[0].side != "reference", item[0])):
            if not ways.reached:
                lines[branch.side, branch.site.file, branch.site.line].setdefault(branch.kind, (branch, ways))
        for (side, _, _), kinds in lines.items():
            listed = [pair for kind, pair in kinds.items() if kind != SELECT or len(kinds) == 1]
            what = ", and its ".join(_one_way(*pair) for pair in listed)
            yield _at(listed[0][0].site, "branch", f"the {side}'s {what}")

    def _source(self, path: str) -> Site | None:
        """Where the nearest class of the user's, at or around the module at `path`, is defined."""
        return self._sources.get(path) or (self._source(owner_of(path)) if path else None)


def _one_way(branch: Branch, ways: Ways) -> str:
    if branch.kind in (COMPARISON, SELECT):
        return f"{branch.kind} was always {'true' if ways.taken else 'false'}"
    return f"{branch.kind} {'always' if ways.taken else 'never'} applied"


def _at(site: Site | None, kind: str, what: str) -> Unreached:
    if not site:
        return Unreached(kind, what)
    return Unreached(
        kind, what, str(site.opening), site.opening.text, site.reason if kind == "branch" else None, site.file
    )
