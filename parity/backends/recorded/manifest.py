"""Formats 2 and 3: a JSON manifest that names every tensor. docs/recordings.md specifies them."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from parity.backends.recorded.container import Tensors
from parity.backends.recorded.model import Foresight, RecordedExpected, RecordedReference, Recording
from parity.backends.recorded.values import Lookup, decode, encode
from parity.core.case import Arrays, Case, Inputs, Returned
from parity.core.flows import Held
from parity.core.numerics import Half, Precision
from parity.core.reference import Description, Expected, Rounding, Unjudged
from parity.core.runs import Choice, Draw, Kind, Run, Slot


def dump(recording: Recording, **provenance: str) -> tuple[dict[str, str], Tensors]:
    tensors = Tensors()
    parts = [_dump_part(part, str(number), tensors) for number, part in enumerate(recording.parts)]
    manifest = {"deviations": recording.deviations, "finding": recording.finding, "parts": parts}
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
    metadata = {"format": "3", "port": recording.port, **provenance, "manifest": text}
    return metadata | {"sha256": tensors.checksum(metadata)}, tensors


def parse(metadata: Mapping[str, str], tensors: Tensors, lookup: Lookup) -> Recording:
    manifest = json.loads(metadata["manifest"])
    parts = [_parse_part(part, tensors, lookup) for part in manifest["parts"]]
    return Recording(metadata["port"], parts, list(manifest["deviations"]), manifest["finding"])


def _dump_state(weights: Arrays, prefix: str, tensors: Tensors) -> dict[str, str]:
    return {key: tensors.put(f"{prefix}/state/{key}", value) for key, value in weights.items()}


def _parse_state(data: Any, tensors: Tensors) -> Arrays:
    return {key: tensors.get(name) for key, name in data.items()}


def _dump_part(part: RecordedReference, prefix: str, tensors: Tensors) -> dict[str, Any]:
    reference = part.description
    return {
        "config": encode(part.config, f"{prefix}/config", tensors),
        "state": _dump_state(reference.weights, prefix, tensors),
        "layers": reference.layers,
        "trainable": sorted(reference.trainable),
        "types": reference.types,
        "aliases": reference.aliases,
        "constants": sorted(reference.exact),
        "frozen": sorted(reference.frozen),
        "half": part.half and _dump_half(part.half),
        "cases": [_dump_case(expected, f"{prefix}/{n}", tensors) for n, expected in enumerate(part.answers)],
    }


def _parse_part(data: Any, tensors: Tensors, lookup: Lookup) -> RecordedReference:
    reference = Description(
        _parse_state(data["state"], tensors),
        dict(data["layers"]),
        set(data["trainable"]),
        {path: tuple(names) for path, names in data["types"].items()},
        dict(data["aliases"]),
        list(data["constants"]),
        set(data.get("frozen", ())),
    )
    answers = [_parse_case(case, tensors, lookup) for case in data["cases"]]
    return RecordedReference(decode(data["config"], tensors, lookup), reference, answers, _parse_half(data.get("half")))


def _dump_half(half: Half) -> dict[str, Any]:
    return vars(half) | {
        "precision": str(half.precision),
        "weights": sorted(half.weights),
        "inputs": sorted(half.inputs),
    }


def _parse_half(data: Any) -> Half | None:
    if not data:
        return None
    names = {name: frozenset(data[name]) for name in ("weights", "inputs")}
    return Half(**data | names | {"precision": Precision[data["precision"].upper()]})


def _dump_case(expected: Expected, prefix: str, tensors: Tensors) -> dict[str, Any]:
    assert isinstance(expected, RecordedExpected)
    case, exact, foresight = expected.case, expected.exact, expected.foresight

    def put(name: str, array: Any) -> str | None:
        return None if array is None else tensors.put(f"{prefix}/{name}", np.asarray(array))

    def dump_run(run: Run, precision: Precision) -> dict[str, Any]:
        spreads, singular, refused, _ = foresight.rounding[precision]
        return {
            "tensors": [put(f"{precision}/{n}", run.tensors.get(slot)) for n, slot in enumerate(exact.tensors)],
            "choices": [
                [put(f"{precision}/indices/{n}", c.indices), put(f"{precision}/scores/{n}", c.scores), c.ordered]
                for n, c in enumerate(run.choices)
            ],
            "spreads": put(f"{precision}/spreads", [spreads.get(slot, 0.0) for slot in exact.tensors]),
            "singular": [number for number, slot in enumerate(exact.tensors) if slot in singular],
            "refused": refused,
        }

    draws = zip(exact.draws, foresight.draws_matter, strict=True)
    return {
        "case": {name: getattr(case, name) for name in ("probe", "train", "gradients", "seed", "remark")},
        "state": _dump_state(case.weights, prefix, tensors),
        "args": encode(list(case.calls[0].args), f"{prefix}/args", tensors),
        "kwargs": encode(case.calls[0].kwargs, f"{prefix}/kwargs", tensors),
        "later": [
            encode([list(call.args), call.kwargs], f"{prefix}/later/{n}", tensors)
            for n, call in enumerate(case.calls[1:])
        ],
        "passed_back": [each.path for each in case.passed_back],
        "discrete": sorted(case.discrete),
        "draws": [
            [d.family, d.shape, d.path, d.rate, d.span, put(f"draw/{n}", d.variate), matters]
            for n, (d, matters) in enumerate(draws)
        ],
        "cotangents": [put(f"cotangent/{n}", cotangent) for n, cotangent in enumerate(exact.cotangents)],
        "calls": exact.calls,
        "slots": list(exact.tensors),
        "float64": dump_run(exact, Precision.FLOAT64),
        "float32": dump_run(expected.rough, Precision.FLOAT32),
        "unjudged": [
            [[n, put(f"{what}/{n}", where[slot])] for n, slot in enumerate(exact.tensors) if slot in where]
            for what, where in expected.unjudged._asdict().items()
        ],
        "rounded_constants": foresight.rounded_constants,
        "half_errors": [
            put(f"half/{n}", [each.get(slot, np.nan) for slot in exact.tensors])
            for n, each in enumerate(foresight.half_errors)
        ],
        "held": foresight.held,
    }


def _parse_case(data: Any, tensors: Tensors, lookup: Lookup) -> RecordedExpected:
    slots = [Slot(Kind(kind), name, call, leaf) for kind, name, call, leaf in data["slots"]]
    draws = [
        Draw(family, tuple(shape), path, rate, span, variate and tensors.get(variate))
        for family, shape, path, rate, span, variate, _ in data["draws"]
    ]
    cotangents = list(map(tensors.get, data["cotangents"]))
    runs, rounding = [], {}
    for precision in (Precision.FLOAT64, Precision.FLOAT32):
        own = data[str(precision)]
        values = {slot: tensors.get(name) for slot, name in zip(slots, own["tensors"], strict=True) if name}
        choices = [Choice(tensors.get(i), tensors.get(scores), ordered) for i, scores, ordered in own["choices"]]
        runs.append(Run(values, Counter(data["calls"]), draws, choices, [c.indices for c in choices], cotangents))
        spreads = dict(zip(slots, tensors.get(own["spreads"]).tolist(), strict=True))
        rounding[precision] = Rounding(
            spreads, {slots[number] for number in own["singular"]}, own.get("refused", False)
        )
    inputs = Inputs(tuple(decode(data["args"], tensors, lookup)), decode(data["kwargs"], tensors, lookup))
    later = (decode(call, tensors, lookup) for call in data.get("later", ()))
    case = Case(
        _parse_state(data["state"], tensors),
        (inputs, *(Inputs(tuple(args), kwargs) for args, kwargs in later)),
        discrete=frozenset(data["discrete"]),
        passed_back=tuple(Returned(tuple(path)) for path in data.get("passed_back", ())),
        **data["case"],
    )
    errors = (zip(slots, tensors.get(name).tolist(), strict=True) for name in data.get("half_errors", ()))
    foresight = Foresight(
        rounding,
        [draw[-1] for draw in data["draws"]],
        list(data["rounded_constants"]),
        [{slot: error for slot, error in each if not np.isnan(error)} for each in errors],
        [Held(*each) for each in data.get("held", ())],
    )
    unjudged = ({slots[n]: tensors.get(name) for n, name in each} for each in data.get("unjudged", ((), ())))
    return RecordedExpected(case, runs[0], runs[1], foresight, Unjudged(*unjudged))
