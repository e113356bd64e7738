"""Makes a plan, or says everything that stands in its way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.transplant import nodes, ties
from chronax.transplant.alternatives import alternatives
from chronax.transplant.formulas import Arrays, Formula, Parts, Stack
from chronax.transplant.leftovers import is_unmatched, leftovers, unused_keys
from chronax.transplant.matching import Matching
from chronax.transplant.names import Renames, Table, join, split
from chronax.transplant.plans import Plan
from chronax.transplant.problems import Problem, TransplantError
from chronax.transplant.proposals import propose
from chronax.transplant.source import Source


def plan(
    source: Arrays,
    target: nnx.Module,
    *,
    types: Mapping[str, Sequence[str]] | None = None,
    rename: Table | None = None,
    ignore: Iterable[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Plan:
    """Pairs every tensor of `source` with the variables of `target`, which may be abstract and is not changed.

    Args:
        source: A torch state dict, as NumPy arrays.
        target: The port.
        types: Reference module path -> the class names along its MRO.
        rename: Reference path -> port path, with a tuple for the parts of a fused layer. See `docs/transplant.md`.
        ignore: Globs of source keys to leave out. A variable that such a key would fill is left as it is.
        aliases: Key -> the key it is tied to. The source needs only one key of a tie.

    Raises:
        TransplantError: With every tensor that has no place, variable that has no tensor, and shape that differs.
    """
    _check_arguments(source, target)
    index = Source(source, types, aliases or {})
    globs = (ignore,) if isinstance(ignore, str) else tuple(ignore)

    def match(table: Table) -> Matching:
        return Matching(index, target, Renames(table), globs)

    matching = match(rename or {})
    problems = [*matching.problems, *ties.problems(matching), *_lost_kinds(matching), *leftovers(matching)]
    if problems:
        proposal = propose(matching, rename or {}, match)
        raise TransplantError(
            problems,
            proposal.table,
            alternatives=alternatives(proposal, match),
            unmatched=is_unmatched(matching),
            unused=unused_keys(matching),
        )
    formulas = _formulas(matching)
    return Plan(
        formulas=formulas,
        canonical=index.canonical,
        sources={path: formula.keys for path, formula in formulas.items()},
        modules=matching.modules,
        skipped=tuple(key for key in source if key in matching.skipped and split(key)[1] != "num_batches_tracked"),
        kept=tuple(dict.fromkeys(path for path, _ in matching.kept if path not in formulas)),
        untied=ties.untied(matching),
        notes=tuple(f"{_some(list(places))}: {text}" for text, places in matching.notes.items()),
    )


def _check_arguments(source: Arrays, target: nnx.Module) -> None:
    if not isinstance(target, nnx.Module):
        raise TypeError(f"The target must be a flax.nnx.Module, got {type(target).__module__}.{type(target).__name__}.")
    if not isinstance(source, Mapping):
        raise TypeError(
            f"The source must map names to arrays, got {type(source).__name__}. For a torch module, use "
            f"parity.transplant."
        )
    for key, value in source.items():
        if not (isinstance(key, str) and key and isinstance(getattr(value, "dtype", None), np.dtype)):
            raise TypeError(
                f"The source must map names to NumPy arrays, got {key!r}: {type(value).__name__}. For torch tensors, "
                f"use parity.transplant; for a checkpoint, pass the state dict inside it."
            )


def _lost_kinds(matching: Matching) -> Iterator[Problem]:
    """Complex values meant for a real variable, and fractions meant for an integer one."""
    for (path, _), fills in matching.fills.items():
        dtype = nodes.array_of(matching.leaves[path]).dtype
        for key in fills[0][1].keys:
            held = matching.source.arrays[key].dtype
            if isinstance(fills[0][1], Parts):
                held = np.finfo(held).dtype
            for kind in (jnp.complexfloating, jnp.inexact):
                if jnp.issubdtype(held, kind) and not jnp.issubdtype(dtype, kind):
                    message = f"{key} is {held}, which the port's {join(*path)} of {dtype} cannot hold."
                    yield Problem(split(key)[0], message)


def _formulas(matching: Matching) -> dict[nodes.Path, Formula]:
    layers: dict[nodes.Path, dict[tuple[int, ...], Formula]] = defaultdict(dict)
    for (path, index), fills in matching.fills.items():
        layers[path][index] = fills[0][1]
    return {path: _stacked(layers[path], ()) for path in matching.leaves if path in layers}


def _stacked(layers: Mapping[tuple[int, ...], Formula], at: tuple[int, ...]) -> Formula:
    if at in layers:
        return layers[at]
    count = 1 + max(index[len(at)] for index in layers)
    return Stack([_stacked(layers, (*at, index)) for index in range(count)])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
