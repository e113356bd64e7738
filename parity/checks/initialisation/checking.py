"""Compares how the two sides of a `Port` start.

A tensor is at fault only if a rank test on independent builds of each side says so. For a right port, that has a
chance of at most `FALSE_ALARMS`, whatever the distributions. The cheaper tests before it only clear tensors, so they
cannot raise that chance.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chronax.transplant import matches
from parity.backends.torch.builds import torch_builds
from parity.checks.configured import PortAtConfig, patched_module
from parity.checks.declarations import Config, Port
from parity.checks.initialisation.features import Features
from parity.checks.initialisation.ranks import chance
from parity.core.backend import Build, Builds
from parity.core.case import Arrays
from parity.core.report import Fault
from parity.core.runs import owner_of
from parity.verdict.session import Session

FALSE_ALARMS = 1e-9  # for each `Port`, and so one in a million runs of a gate of a thousand
_SUSPICION = 0.02  # the chance that a right port gets a closer look
_GLANCE = 8, 20  # builds of the reference and of the port
_CLOSER_LOOK = 48
_ADVICE = "If that is by design, say so with `own_initialisation=`"


@dataclass(frozen=True)
class _Site:
    """The tensors to compare at one config. `convert` turns the reference's into the port's."""

    config: Config
    convert: Callable[[Arrays], Mapping[Any, np.ndarray]]
    builds: Builds
    keys: Mapping[Any, tuple[str, ...]]  # tensor -> the reference's keys
    exact: Arrays  # declared constants
    size: int

    @property
    def kinds(self) -> set[str]:
        return {re.sub(r"\d+(?=\.|$)", "", keys[0]) for keys in self.keys.values()}


class InitialValues:
    """Is shown each config that passed, and then checks the few that hold every kind of tensor, the largest first."""

    def __init__(self, port: Port, seed: int) -> None:
        self._port, self._seed = port, seed
        self._sites: list[_Site] = []

    def add(self, built: PortAtConfig) -> None:
        port, sides = self._port, built.judge.sides
        weights, weight_map = sides.reference.description.weights, sides.correspondence.weights
        keys = {
            name: keys
            for name, keys in weight_map.sources.items()
            if not any(matches(key, pattern) for key in keys for pattern in port.own_initialisation)
        }
        used = set(itertools.chain(*keys.values()))
        exact = {key: weights[key] for key in used if any(matches(key, pattern) for pattern in port.constants)}
        size = sum(weights[key].size for key in used)
        self._sites.append(_Site(built.config, weight_map.convert, sides.port.builds, keys, exact, size))

    def check(self, session: Session) -> None:
        if self._port.weights != "drawn":
            return  # the reference is built with the weights that it ended with
        if self._port.own_initialisation:
            session.note(f"Initial values were not compared for {', '.join(self._port.own_initialisation)}.")
        seen: set[str] = set()
        for site in sorted(self._sites, key=lambda site: -site.size):
            if not site.kinds <= seen:
                seen |= site.kinds
                if faults := self._faults(site, session):
                    session.add_faults(faults)
                    session.describe(config=site.config)
                    session.note(f"{_ADVICE}, which takes globs of the reference's keys.")
                    return

    def _faults(self, site: _Site, session: Session) -> list[Fault]:
        port, generator = self._port, np.random.default_rng([self._seed, 5])
        construct = functools.partial(port.port, site.config)
        built = torch_builds(lambda: patched_module(port, site.config, port.deviations), generator)
        theirs = (dict(site.convert(build | dict(site.exact))) for build in built)
        ours = site.builds(construct, list(site.keys), generator)
        if not ours:
            session.note("The port is a function, so it has no initial values to compare.")
            return []
        anchors = [[next(side), next(side)] for side in (theirs, ours[0])]
        features = {name: Features(*([build[name] for build in side] for side in anchors)) for name in site.keys}
        tests = sum(len(each.names) for each in features.values())

        reference = _measure(theirs, _GLANCE[0], features)
        found = _differences(reference, _measure(ours[0], _GLANCE[1], features), features, _SUSPICION / tests)
        for builds in ours:
            if features := {name: features[name] for name in found}:
                if builds is ours[0]:
                    reference = _measure(theirs, _CLOSER_LOOK, features)
                level = FALSE_ALARMS / len(self._sites) / tests
                found = _differences(reference, _measure(builds, _CLOSER_LOOK, features), features, level)
        by_module = defaultdict(list)
        for name, phrase in found.items():
            keys = site.keys[name]
            by_module[owner_of(keys[0])].append(f"{' with '.join(keys)} starts with {phrase}")
        return [Fault(path, "; ".join(found), seen="initial values") for path, found in by_module.items()]


def _measure(builds: Iterator[Build], count: int, features: Mapping[Any, Features]) -> dict[Any, np.ndarray]:
    """For each tensor, `[feature, build]`."""
    rows: Sequence[dict[Any, list[float]]] = [
        {name: each.measure(build[name]) for name, each in features.items()}
        for build in itertools.islice(builds, count)
    ]
    return {name: np.array([row[name] for row in rows]).T for name in features}


def _differences(
    reference: Mapping[Any, np.ndarray], port: Mapping[Any, np.ndarray], features: Mapping[Any, Features], level: float
) -> dict[Any, str]:
    """For each tensor, the first feature that is too far apart to be chance, or as far apart as these builds allow."""
    found: dict[Any, str] = {}
    for name, each in features.items():
        for feature, theirs, ours in zip(each.names, reference[name], port[name], strict=True):
            floor = chance(np.zeros_like(theirs), np.ones_like(ours))
            if chance(theirs, ours, feature.margin) <= max(level, floor):
                found.setdefault(name, feature.phrase.format(np.median(ours), np.median(theirs)))
    return found
