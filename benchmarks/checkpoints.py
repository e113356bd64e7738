"""Checks the example ports on real checkpoints from the Hugging Face hub, which this downloads."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.duels import peak_resident
from benchmarks.examples import FOLDER, load
from benchmarks.processes import python
from benchmarks.tables import header, row
from benchmarks.timing import duration

TEXTS = ["The ferry leaves at noon, if the fog lifts.", "Nobody had told her that the bridge was closed for repairs."]


class Checkpoint(NamedTuple):
    """`old` and `new` plant a fault in one middle layer, on the last line of `new`."""

    example: str
    model_class: str
    old: str
    new: str


CHECKPOINTS = {
    "google-bert/bert-base-uncased": Checkpoint(
        "bert", "BertModel", "nn.gelu(h, approximate=False)", 'nn.gelu(h, approximate=self.name.endswith("6"))'
    ),
    "google-t5/t5-small": Checkpoint(
        "t5",
        "T5ForConditionalGeneration",
        "x = layer.ffn(x)",
        "x = layer.ffn(x) * (1.0001 if layer is self.layers[3] and memory is None else 1)",
    ),
}


def run() -> Iterator[str]:
    yield header("Checkpoint", "Parameters", "Port", "Result", "Time", "Peak bytes a parameter")
    for name in CHECKPOINTS:
        for port in ("right", "faulty"):
            yield python("-m", __name__, name, port).output.splitlines()[-1]


def _check(name: str, port: str) -> str:
    import torch
    import transformers

    from benchmarks.faults import Planted
    from benchmarks.planted import with_fault

    checkpoint = CHECKPOINTS[name]
    with tempfile.TemporaryDirectory() as folder:
        fault = Planted(checkpoint.example, "", checkpoint.old, checkpoint.new)
        example, line = (
            with_fault(fault, Path(folder)) if port == "faulty" else (load(FOLDER / f"{fault.example}.py"), 0)
        )
        tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
        inputs: dict[str, Any] = dict(tokens)
        if checkpoint.example == "t5":
            inputs["decoder_input_ids"] = torch.nn.functional.pad(inputs["input_ids"][:, :6], (1, 0))
        before = peak_resident()
        reference = getattr(transformers, checkpoint.model_class).from_pretrained(name)
        start = time.perf_counter()
        report = example.check(reference, inputs, weights="trained", gradients=False)
        seconds = time.perf_counter() - start
    print(report)
    result = str(report).splitlines()[0]
    if report.faults:
        result += ", which is its line" if report.faults[0].source == f"{fault.example}.py:{line}" else f", not {line}"
    size = reference.num_parameters()
    return row(name, f"{size / 1e6:.0f}M", port, result, duration(seconds), f"{(peak_resident() - before) / size:.0f}")


if __name__ == "__main__":
    print(_check(*sys.argv[1:]))
