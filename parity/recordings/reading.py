"""Reads a recording."""

import json
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import safetensors

from parity.baseline import Baseline
from parity.linking import Description
from parity.probes import looks_discrete
from parity.runs import Arrays, Case, Draw, Inputs, Kind, Run, Slot

# Format 1 does not store the order of its arguments.
_ARGUMENTS = ("x_enc", "x_mark_enc", "x_dec", "x_mark_dec")


class RecordingError(ValueError):
    """A file cannot be replayed."""


@dataclass(frozen=True)
class Recording:
    port: str
    config: Any
    reference: Description
    baselines: list[Baseline]


def read(file: str | PathLike[str]) -> Recording:
    try:
        with safetensors.safe_open(file, "np") as opened:
            metadata, tensors = opened.metadata() or {}, {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
        if metadata.get("format") != "1":
            raise RecordingError(f"{file} has format {metadata.get('format')!r}, and this version reads format '1'.")
        return _format_1(metadata, tensors)
    except KeyError as error:
        raise RecordingError(f"{file} is damaged: it lacks {error}.") from None
    except (OSError, safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise RecordingError(f"{file} is not a readable recording: {error}") from None


def _format_1(metadata: dict[str, str], tensors: Arrays) -> Recording:
    def under(prefix: str) -> dict[str, np.ndarray]:
        found = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        return found

    weights, gradients = under("state/"), under("train/grad/")
    inputs = Inputs(tuple(tensors[f"input/{name}"] for name in _ARGUMENTS), {})
    discrete = frozenset(f"args[{number}]" for number, x in enumerate(inputs.args) if looks_discrete(x))
    baselines = []
    for mode in ("eval", "train"):
        layers, count = under(f"{mode}/layer/"), len(under(f"{mode}/draw/"))
        run = Run({Slot(Kind.LAYER, path): value for path, value in layers.items()})
        run.calls.update(layers.keys())
        run.tensors[Slot(Kind.OUTPUT, "")] = tensors[f"{mode}/output"]
        run.tensors |= {Slot(Kind.STATE, key): value for key, value in under(f"{mode}/state/").items()}
        draws = [tensors[f"{mode}/draw/{number}"] for number in range(count)]
        run.draws = [Draw("integer", variate.shape, "", variate=variate) for variate in draws]
        if mode == "train":
            run.cotangents = [tensors["train/cotangent"]]
            run.tensors |= {Slot(Kind.GRADIENT, key): value for key, value in gradients.items()}
        case = Case(weights, inputs, "recorded", mode == "train", gradients=mode == "train", discrete=discrete)
        baselines.append(Baseline(case, run, Run()))
    if strays := [key for key in (*gradients, *under("train/state/")) if key not in weights]:
        raise KeyError(f"state/{strays[0]}")
    if lost := [key for key in weights if ".running_" in key and f"train/state/{key}" not in tensors]:
        raise KeyError(f"train/state/{lost[0]}")
    reference = Description(weights, {path: path for path in under("eval/layer/")}, set(gradients))
    return Recording(metadata["port"], json.loads(metadata["config"]), reference, baselines)
