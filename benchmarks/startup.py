"""A new process, from its start to its first forecast of 10 series."""

import compileall
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import chronax
from benchmarks.predict import fitted, series
from benchmarks.processes import python
from benchmarks.tables import against, header, row
from benchmarks.timing import duration
from chronax_reference.neuralforecast import isolated

MODELS = ("NHITS", "LSTM", "Informer")
RUNS = 3
_SCRIPT = """
import logging, sys, time
logging.disable(logging.INFO)
{imports}
import pandas
imported = time.time()
forecaster = load(sys.argv[1])
loaded = time.time()
forecaster.predict(pandas.read_parquet(sys.argv[2]))
print(imported, loaded, time.time())
"""
_THEIRS = "from neuralforecast import NeuralForecast; load = NeuralForecast.load"
_OURS = "from chronax import load"
_CACHED = f"""{_OURS}
import jax
jax.config.update("jax_compilation_cache_dir", sys.argv[3])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)"""


def run() -> Iterator[str]:
    compileall.compile_dir(Path(chronax.__file__).parent, quiet=1)  # as an installation does
    yield header("Model", "neuralforecast", "chronax", "Import, load, forecast", "Speed-up", "With JAX's cache")
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{part}" for part in ("model", "series.parquet", "cache")]
            with isolated():
                fitted(name, 10, paths[0])
            series(10).to_parquet(paths[1])
            _stages(_CACHED, paths)  # fills the cache
            runs = [[_stages(imports, paths) for imports in (_THEIRS, _OURS, _CACHED)] for _ in range(RUNS)]
        theirs, ours, cached = (
            statistics.median_low((sum(each), each) for each in side) for side in zip(*runs, strict=True)
        )
        stages = " + ".join(f"{seconds:.2f}" for seconds in ours[1])
        ratios = (against(theirs[0] / side[0], 3) for side in (ours, cached))
        yield row(name, duration(theirs[0]), duration(ours[0]), stages, *ratios)


def _stages(imports: str, paths: list[str]) -> list[float]:
    """The seconds that it takes to start and import, to load, and to forecast."""
    start = time.time()
    imported, loaded, done = map(float, python("-c", _SCRIPT.format(imports=imports), *paths).output.split()[-3:])
    return [imported - start, loaded - imported, done - loaded]
