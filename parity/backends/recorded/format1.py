"""Format 1: one eval and one train call of an encoder-decoder forecaster, in float64. It is only read."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from parity.backends.recorded.model import RecordedReference, Recording
from parity.cases.probes import looks_discrete
from parity.core.case import Arrays, Case, Inputs
from parity.core.numerics import is_inexact
from parity.core.reference import Description, Expected
from parity.core.runs import Draw, Kind, Run, Slot

# The format stores neither the order of its arguments, nor which tensors are trained.
_ARGUMENTS = ("x_enc", "x_mark_enc", "x_dec", "x_mark_dec")
_STATISTICS, _FIXED_TABLE = (".running_mean", ".running_var"), ".emb.weight"


def parse(metadata: Mapping[str, str], tensors: Arrays) -> Recording:
    config, weights = json.loads(metadata["config"]), _under("state/", tensors)
    inputs = Inputs(tuple(tensors[f"input/{name}"] for name in _ARGUMENTS), {})
    discrete = frozenset(f"args[{number}]" for number, x in enumerate(inputs.args) if looks_discrete(x))
    draws = max(len(_under(f"{mode}/draw/", tensors)) for mode in ("eval", "train"))
    runs = {train: _run("train" if train else "eval", draws, tensors) for train in (False, True)}
    runs[True].cotangents = [tensors["train/cotangent"]]
    runs[True].tensors |= {Slot(Kind.GRADIENT, key): value for key, value in _under("train/grad/", tensors).items()}
    if flaw := next(_flaws(weights, tensors), None):
        raise ValueError(flaw)
    answers = [
        Expected(Case(weights, (inputs,), "recorded", train, gradients=train, discrete=discrete), run, Run())
        for train, run in runs.items()
    ]
    layers = {path: path for path in _under("eval/layer/", tensors)}
    trained = _trained(config, weights) | _under("train/grad/", tensors).keys()
    return Recording(metadata["port"], [RecordedReference(config, Description(weights, layers, trained), answers)])


def _under(prefix: str, tensors: Arrays) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _run(mode: str, draws: int, tensors: Arrays) -> Run:
    layers = _under(f"{mode}/layer/", tensors)
    run = Run({Slot(Kind.LAYER, path): value for path, value in layers.items()})
    run.calls.update(layers.keys())
    run.tensors[Slot(Kind.OUTPUT, "")] = tensors[f"{mode}/output"]
    run.tensors |= {Slot(Kind.STATE, key): value for key, value in _under(f"{mode}/state/", tensors).items()}
    variates = [tensors[f"{mode}/draw/{number}"] for number in range(draws)]
    run.draws = [Draw("integer", variate.shape, "", variate=variate) for variate in variates]
    return run


def _trained(config: Any, weights: Arrays) -> set[str]:
    untrained = (*_STATISTICS, _FIXED_TABLE) if config.get("embed") == "fixed" else _STATISTICS
    return {key for key, value in weights.items() if is_inexact(value) and not key.endswith(untrained)}


def _flaws(weights: Arrays, tensors: Arrays) -> Iterator[str]:
    if not _under("eval/layer/", tensors):
        yield "it lacks the outputs of its layers"
    for key in weights:
        if key.endswith(_STATISTICS) and f"train/state/{key}" not in tensors:
            yield f"it lacks 'train/state/{key}'"
    for key in ["output", *(f"draw/{number}" for number in _under("eval/draw/", tensors))]:
        if tensors[f"eval/{key}"].shape != tensors[f"train/{key}"].shape:
            yield f"'eval/{key}' and 'train/{key}' differ in shape"
