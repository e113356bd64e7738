"""Chooses mutants, and puts each one before the gate."""

import dataclasses
import itertools
import random
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from parity.declarations import Port
from parity.edits.edit import Edit, Flaw, Side
from parity.gate.checking import choose_configs, depth_of
from parity.gate.profiles import Effort
from parity.isolation import isolated
from parity.jax_side.runner import JaxSide
from parity.mutation.benches import Bench
from parity.mutation.effects import Unrunnable
from parity.mutation.scores import Fate, Mutant

# A mutant's effect is also looked for in this many configs that the gate does not run, so that too few show as misses.
_UNSEEN_CONFIGS = 3
# Of this many mutants one is planted in the port, where each costs a compilation.
_PORT_EVERY = 5

Candidate = tuple[str, Edit]


def mutate(
    ports: Mapping[str, Port], limit: int, effort: Effort | None = None, sides: Collection[Side] = tuple(Side)
) -> Iterator[Mutant]:
    """Plants mutants in `ports` until `limit` of them have changed something, taking the kinds in turn.

    Raises:
        ValueError: If a port fails with no mutant in it.
    """
    effort = effort or Effort()
    with isolated(effort.seed):
        benches = {name: _benches(port, effort) for name, port in ports.items()}
    streams = {side: _candidates(benches, side, effort.seed) for side in sides}
    counted = 0
    while counted < limit and streams:
        wanted = Side.PORT if (counted + 1) % _PORT_EVERY == 0 else Side.REFERENCE
        side = wanted if wanted in streams else next(iter(streams))
        with isolated(effort.seed):
            candidate = next(streams[side], None)
            mutant = candidate and _try(*candidate, benches[candidate[0]])
        if not candidate:
            del streams[side]
        elif mutant:
            counted += mutant.fate is not Fate.INERT
            yield mutant


def has_nnx_port(port: Port) -> bool:
    """Whether `port` builds an NNX module, and not a second torch module."""
    with isolated():
        return any(isinstance(bench.subject.link.port, JaxSide) for bench in _benches(port, Effort())[:1])


def _benches(port: Port, effort: Effort) -> list[Bench]:
    pool, configs = choose_configs(port, effort)
    others = [config for config in pool if config not in configs]
    unseen = random.Random(effort.seed).sample(others, min(len(others), _UNSEEN_CONFIGS))
    gated = [Bench(port, config, effort.seed, depth_of(number, effort)) for number, config in enumerate(configs)]
    return gated + [Bench(port, config, effort.seed, None) for config in unseen]


def _candidates(benches: Mapping[str, list[Bench]], side: Side, seed: int) -> Iterator[Candidate]:
    """Every mutant of the code that the gate runs, once: one of each kind, then another of each, and so on."""
    by_kind: dict[Flaw, dict[Hashable, Candidate]] = defaultdict(dict)
    for name, own in benches.items():
        for edit in (edit for bench in _searched(own, side) if bench.depth for edit in bench.edits(side).values()):
            by_kind[edit.flaw].setdefault((name, edit.identity), (name, edit))
    generator = random.Random(seed)
    kinds = sorted(by_kind, key=lambda flaw: (flaw is not Flaw.VARIANCE_FORM, generator.random()))
    queues = [generator.sample(list(by_kind[flaw].values()), len(by_kind[flaw])) for flaw in kinds]
    yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))


def _searched(benches: list[Bench], side: Side) -> list[Bench]:
    """The configs in which a mutant's effect is looked for. In the port, each would be compiled for it."""
    return benches[:1] if side is Side.PORT else benches


def _planted(edit: Edit, benches: Iterable[Bench]) -> Iterator[tuple[Bench, Edit]]:
    """The configs that `edit` fits, each with its own form of it."""
    return ((bench, own) for bench in benches if (own := bench.edits(edit.side).get(edit.identity)))


def _try(name: str, edit: Edit, benches: list[Bench]) -> Mutant | None:
    """`None` for an edit with which the module raises: any script catches that."""
    try:
        for bench, own in _planted(edit, _searched(benches, edit.side)):
            if bench.is_changed_by(own):
                return _score(Mutant(name, own, Fate.MISSED, bench.usual_script_catches(own), bench.config), benches)
        return Mutant(name, edit, Fate.INERT)
    except Unrunnable:
        return None
    finally:
        for bench in benches:
            bench.forget_mutants()


def _score(missed: Mutant, benches: list[Bench]) -> Mutant:
    for bench, edit in _planted(missed.edit, (bench for bench in benches if bench.depth)):
        if fault := bench.first_fault(edit):
            fate = Fate.LOCATED if fault.path in bench.places(edit, fault) else Fate.MISPLACED
            return dataclasses.replace(missed, edit=edit, fate=fate, config=bench.config, fault=fault)
    return missed
