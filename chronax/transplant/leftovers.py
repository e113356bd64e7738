"""What found no partner on either side, with the near matches that it may have been meant for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from flax import nnx

from chronax.transplant import nodes, ties
from chronax.transplant.formulas import Formula, Shape
from chronax.transplant.matching import Matching, Missing
from chronax.transplant.names import join, split
from chronax.transplant.problems import Problem
from chronax.transplant.rules import rule_advice

_SEARCHES = 20  # Near matches are sought for this many problems, since each search reads every leftover name.


def leftovers(matching: Matching) -> Iterator[Problem]:
    """Variables that nothing fills, and tensors that fill nothing."""
    unfilled, unused = unfilled_variables(matching), unused_keys(matching)
    source = matching.source
    wanted = {source.key_for(owner.scope, name): variable for variable, owner, name in unfilled}
    wanted_shapes = {key: variable.shape for key, variable in wanted.items()}
    unused_shapes = {key: source.tensors[key].shape for key in unused}
    for count, (variable, owner, name) in enumerate(unfilled):
        key = source.key_for(owner.scope, name)
        state = "is renamed to something else" if owner.vacated else "is not in the reference"
        near = _near(key, variable.shape, unused_shapes) if count < _SEARCHES else []
        yield Problem(
            source.module_at(owner.scope),
            f"Nothing fills the port's {variable.name} {variable.shape}: {key} {state}."
            + (_suggest(near) or _advice(variable.node, key))
            + (rule_advice(owner.node) if owner.scope in source and not owner.vacated else ""),
        )
    for count, (key, shape) in enumerate(unused_shapes.items()):
        near = [wanted[name].name for name in _near(key, shape, wanted_shapes)] if count < _SEARCHES else []
        yield Problem(split(key)[0], f"The reference's {key} {shape} has no place in the port.{_suggest(near)}")
    yield from _partly_used(matching)
    yield from _partly_filled(matching)


def unfilled_variables(matching: Matching) -> list[Missing]:
    """The variables that found no tensor at any place where the port holds them."""
    settled = {*matching.fills, *matching.refused, *matching.kept}
    return [missing for slot, missing in matching.missing.items() if slot not in settled]


def unused_keys(matching: Matching) -> list[str]:
    """The source keys that nothing reads, under that name or a tied one."""
    return [
        key
        for key in matching.source.arrays
        if matching.source.canonical[key] not in matching.claimed
        and key not in matching.skipped
        and split(key)[1] != "num_batches_tracked"
    ]


def is_unmatched(matching: Matching) -> bool:
    """Whether both sides have something left over, as they do when names differ."""
    return bool(unfilled_variables(matching) and (unused_keys(matching) or any(_partly_used(matching))))


def _partly_used(matching: Matching) -> Iterator[Problem]:
    readers: dict[str, list[Formula]] = defaultdict(list)
    for formula in (*(fills[0][1] for fills in matching.fills.values()), *filter(None, matching.refused.values())):
        for key in formula.keys:
            readers[key].append(formula)
    for key, formulas in readers.items():
        if all(formula.partial for formula in formulas):
            read = ties.reads(matching, key, formulas) > 0
            if not read.all():
                message = f"Only {read.sum()} of the {read.size} elements of {key} have a place in the port."
                yield Problem(split(key)[0], message)


def _partly_filled(matching: Matching) -> Iterator[Problem]:
    filled = {path for path, _ in matching.fills}
    for path in dict.fromkeys(slot[0] for slot in matching.kept if slot not in matching.fills and slot[0] in filled):
        yield Problem(join(*path[:-1]), f"The port's {join(*path)} stacks layers: ignore all of them or none.")
    seen = filled.union(path for path, _ in (*matching.missing, *matching.refused, *matching.kept))
    for path, leaf in matching.leaves.items():
        if path not in seen and nodes.is_variable(leaf):
            message = f"The port's {join(*path)} cannot be reached: hold it in a module, a list or a dict."
            yield Problem(join(*path[:-1]), message)


def _near(key: str, shape: Shape, others: Mapping[str, Shape]) -> list[str]:
    """Keys that are spelled much like `key` and hold as many elements."""
    size = math.prod(shape)
    return get_close_matches(key, [other for other in others if math.prod(others[other]) == size], n=2, cutoff=0.7)


def _suggest(near: Sequence[str]) -> str:
    return f" Near: {', '.join(near)}." if near else ""


def _advice(variable: object, key: str) -> str:
    settable = nodes.is_variable(variable) and not isinstance(variable, nnx.Param)
    return f" If the port sets it by itself, pass ignore=[{key!r}]." if settable else ""
