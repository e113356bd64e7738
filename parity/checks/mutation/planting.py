"""Chooses mutants, and puts each one before the gate."""

import dataclasses
import itertools
import random
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from parity.cases.profiles import Effort
from parity.checks.declarations import Port
from parity.checks.gate import choose_configs, depth_of
from parity.checks.mutation.effects import Unrunnable
from parity.checks.mutation.hosts import Host
from parity.checks.mutation.scores import Fate, Mutant
from parity.core.isolation import isolated
from parity.diagnosis.edits.edit import Edit, Flaw, Side

# A mutant's effect is also looked for in this many configs that the gate does not run, so that too few show as misses.
_UNSEEN_CONFIGS = 3
# Of this many mutants one is planted in the port, where each costs a compilation.
_PORT_EVERY = 5

Candidate = tuple[str, Edit]


def mutate(
    ports: Mapping[str, Port],
    limit: int,
    effort: Effort | None = None,
    sides: Collection[Side] = tuple(Side),
    flaws: Collection[Flaw] = tuple(Flaw),
) -> Iterator[Mutant]:
    """Plants mutants in `ports` until `limit` of them have changed something, taking the kinds in `flaws` in turn.

    Raises:
        ValueError: If a port fails with no mutant in it.
    """
    effort = effort or Effort()
    with isolated(effort.seed):
        hosts = {name: _hosts(port, effort) for name, port in ports.items()}
    streams = {side: _candidates(hosts, side, flaws, effort.seed) for side in sides}
    counted = 0
    while counted < limit and streams:
        wanted = Side.PORT if (counted + 1) % _PORT_EVERY == 0 else Side.REFERENCE
        side = wanted if wanted in streams else next(iter(streams))
        with isolated(effort.seed):
            candidate = next(streams[side], None)
            mutant = candidate and _try(*candidate, hosts[candidate[0]])
        if not candidate:
            del streams[side]
        elif mutant:
            counted += mutant.fate is not Fate.INERT
            yield mutant


def has_nnx_port(port: Port) -> bool:
    """Whether `port` builds an NNX module, and not a second torch module."""
    with isolated():
        return any(host.can_edit_port for host in _hosts(port, Effort())[:1])


def _hosts(port: Port, effort: Effort) -> list[Host]:
    pool, configs = choose_configs(port, effort)
    others = [config for config in pool if config not in configs]
    unseen = random.Random(effort.seed).sample(others, min(len(others), _UNSEEN_CONFIGS))
    gated = [Host(port, config, effort.seed, depth_of(number, effort)) for number, config in enumerate(configs)]
    return gated + [Host(port, config, effort.seed, None) for config in unseen]


def _candidates(hosts: Mapping[str, list[Host]], side: Side, flaws: Collection[Flaw], seed: int) -> Iterator[Candidate]:
    """Every mutant of the code that the gate runs, once: one of each kind, then another of each, and so on."""
    by_kind: dict[Flaw, dict[Hashable, Candidate]] = defaultdict(dict)
    for name, own in hosts.items():
        for edit in (edit for host in _searched(own, side) if host.depth for edit in host.edits(side).values()):
            by_kind[edit.flaw].setdefault((name, edit.identity), (name, edit))
    generator = random.Random(seed)
    kinds = sorted(
        (flaw for flaw in by_kind if flaw in flaws),
        key=lambda flaw: (flaw is not Flaw.VARIANCE_FORM, generator.random()),
    )
    queues = [generator.sample(list(by_kind[flaw].values()), len(by_kind[flaw])) for flaw in kinds]
    yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))


def _searched(hosts: list[Host], side: Side) -> list[Host]:
    """The configs in which a mutant's effect is looked for. In the port, each would be compiled for it."""
    return hosts[:1] if side is Side.PORT else hosts


def _planted(edit: Edit, hosts: Iterable[Host]) -> Iterator[tuple[Host, Edit]]:
    """The configs that `edit` fits, each with its own form of it."""
    return ((host, own) for host in hosts if (own := host.edits(edit.side).get(edit.identity)))


def _try(name: str, edit: Edit, hosts: list[Host]) -> Mutant | None:
    """`None` for an edit with which the module raises: any script catches that."""
    try:
        for host, own in _planted(edit, _searched(hosts, edit.side)):
            if host.is_changed_by(own):
                return _score(Mutant(name, own, Fate.MISSED, host.usual_script_catches(own), host.config), hosts)
        return Mutant(name, edit, Fate.INERT)
    except Unrunnable:
        return None
    finally:
        for host in hosts:
            host.forget_mutants()


def _score(missed: Mutant, hosts: list[Host]) -> Mutant:
    for host, edit in _planted(missed.edit, (host for host in hosts if host.depth)):
        for fault in host.faults(edit)[:1]:
            fate = Fate.LOCATED if fault.path in host.places(edit, fault) else Fate.MISPLACED
            return dataclasses.replace(missed, edit=edit, fate=fate, config=host.config, fault=fault)
    return missed
