"""The Informer's peak memory on long windows, with each side in a fresh process that loads only its own libraries."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from safetensors.numpy import load_file, save_file

from benchmarks.duels import peak_resident
from benchmarks.processes import python
from benchmarks.rivals import Work, in_jax, in_torch, port, weights_of
from benchmarks.tables import against, header, row

WORKS = [Work("Informer", 32, 2880, training) for training in (False, True)]


def run() -> Iterator[str]:
    yield header("Peak of the whole process", "neuralforecast", "chronax", "Saving")
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.safetensors")
        save_file(weights_of(WORKS[0])[0], weights)
        for index, work in enumerate(WORKS):
            theirs, ours = (int(python("-m", __name__, str(index), *side).output) for side in ([], [str(weights)]))
            yield row(work, f"{theirs / 1e6:,.0f} MB", f"{ours / 1e6:,.0f} MB", against(theirs / ours, 2))


if __name__ == "__main__":
    work, weights_files = WORKS[int(sys.argv[1])], sys.argv[2:]
    job = in_jax(work, port(work, load_file(weights_files[0]), {})) if weights_files else in_torch(work)
    job()
    print(peak_resident())  # the system's figure for a child would start from its parent's peak
