"""Compares how the two sides of a `Port` start.

A tensor is at fault only if a rank test on independent builds of each side says so. For a right port, that has a
chance of at most `FALSE_ALARMS`, whatever the distributions. The cheaper tests before it only clear tensors, so they
cannot raise that chance.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import nnx

from chronax.transplant import Plan
from parity.constants import matches
from parity.declarations import Config, Port
from parity.gate.subjects import Subject, patched_module
from parity.initialisation.builds import Build, quick_builds, real_builds, torch_builds
from parity.initialisation.features import Features
from parity.initialisation.ranks import chance
from parity.jax_side.runner import JaxSide
from parity.report import Fault, Report
from parity.runs import Arrays, owner_of

FALSE_ALARMS = 1e-9  # for each `Port`, and so one in a million runs of a gate of a thousand
_SUSPICION = 0.02  # the chance that a right port gets a closer look
_GLANCE = 8, 20  # builds of the reference and of the port
_CLOSER_LOOK = 48
_ADVICE = "If that is by design, say so with `own_initialisation=`"


@dataclass(frozen=True)
class _Site:
    """The tensors to compare at one config: by the port's variable, or by key for a port in torch."""

    config: Config
    plan: Plan | None
    keys: Mapping[Any, tuple[str, ...]]  # tensor -> the reference's keys
    exact: Arrays  # declared constants
    size: int

    @property
    def kinds(self) -> set[str]:
        return {re.sub(r"\d+(?=\.|$)", "", keys[0]) for keys in self.keys.values()}


class Initialisation:
    """Is shown each config that passed, and then checks the few that hold every kind of tensor, the largest first."""

    def __init__(self, port: Port, seed: int) -> None:
        self._port, self._seed = port, seed
        self._sites: list[_Site] = []

    def add(self, subject: Subject) -> None:
        port, weights = self._port, subject.reference.side.state.weights
        plan = subject.link.port.plan if isinstance(subject.link.port, JaxSide) else None
        sources: Mapping[Any, tuple[str, ...]] = plan.sources if plan else {k: (k,) for k in sorted(subject.link.held)}
        keys = {
            name: keys
            for name, keys in sources.items()
            if not any(matches(key, pattern) for key in keys for pattern in port.own_initialisation)
        }
        used = set(itertools.chain(*keys.values()))
        exact = {key: weights[key] for key in used if any(matches(key, pattern) for pattern in port.constants)}
        self._sites.append(_Site(subject.config, plan, keys, exact, sum(weights[key].size for key in used)))

    def check(self, report: Report) -> None:
        if self._port.weights != "drawn":
            return  # the reference is built with the weights that it ended with
        if self._port.own_initialisation:
            report.notes.append(f"Initial values were not compared for {', '.join(self._port.own_initialisation)}.")
        seen: set[str] = set()
        for site in sorted(self._sites, key=lambda site: -site.size):
            if not site.kinds <= seen:
                seen |= site.kinds
                if faults := self._faults(site):
                    report.faults, report.config = report.faults + faults, site.config
                    report.notes.append(f"{_ADVICE}, which takes globs of the reference's keys.")
                    return

    def _faults(self, site: _Site) -> list[Fault]:
        port, generator = self._port, np.random.default_rng([self._seed, 5])
        construct = functools.partial(port.port, site.config)
        theirs = torch_builds(lambda: patched_module(port, site.config, port.deviations), generator)
        if plan := site.plan:
            theirs = (plan.forward(build | dict(site.exact)) for build in theirs)
            ours = [builds(construct, list(site.keys), generator) for builds in (quick_builds, real_builds)]
        else:
            ours = [torch_builds(functools.partial(construct, nnx.Rngs(0)), generator)]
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
