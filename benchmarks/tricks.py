"""Each speed trick, on a job that it is meant for, beside the same job with that trick alone patched out."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

from flax import nnx

import chronax
from benchmarks import plain
from benchmarks.predict import fitted, series
from benchmarks.rivals import Job, Work, in_jax, port, weights_of
from benchmarks.tables import header, row
from benchmarks.timing import Timing, in_turn
from chronax import compiling, inference, rewriting
from chronax_reference.neuralforecast import isolated

Patches = Mapping[str, Any]  # a name within chronax -> what takes its place


@dataclasses.dataclass(frozen=True)
class Trick:
    """It is turned off by `patches`, or by the entry point's `options`."""

    name: str
    work: Work
    patches: Patches = dataclasses.field(default_factory=dict)
    options: Mapping[str, int] = dataclasses.field(default_factory=dict)


def _step(model: str, windows: int) -> Work:
    return Work(model, windows, training=True)


def _without_rule(rule: rewriting.Rule) -> Patches:
    return {"rewriting.RULES": tuple(other for other in rewriting.RULES if other is not rule)}


def _without_option(name: str) -> Patches:
    return {"compiling.CPU_OPTIONS": {key: value for key, value in compiling.CPU_OPTIONS.items() if key != name}}


_ATTENTION, _SPARSE, _FOURIER = _step("VanillaTransformer", 8), Work("Informer", 16), _step("FEDformer", 8)
_JAXS_KEYS = {f"{module}.fused": lambda key: key for module in ("inference", "training.objective", "training.blocks")}
TRICKS = (
    Trick("Blocks of windows", Work("Informer", 256), options={"block": 256}),
    Trick("Blocks of windows", _step("TCN", 256), options={"block": 256}),
    Trick("A block on each core", Work("Informer", 256), options={"threads": 1}),
    Trick("The cut at a BatchNorm", _step("Informer", 256), options={"block": 256}),
    Trick("Threefry in one pass", _ATTENTION, _JAXS_KEYS),
    Trick("Dropout masks stored", _ATTENTION, _without_rule(rewriting.masks_once)),
    Trick("Barriers kept", _ATTENTION, _without_option("xla_disable_hlo_passes")),
    Trick("512-bit vectors", _ATTENTION, _without_option("xla_cpu_prefer_vector_width")),
    Trick("Softmax's own derivative", _ATTENTION, {"layers.dot_product.softmax": plain.softmax}),
    Trick("Heads first in attention", _ATTENTION, {"layers.dot_product.dot_scores": plain.dot_scores}),
    Trick("Dense layers on flat rows", _ATTENTION, {"layers.linear.Linear.__call__": nnx.Linear.__call__}),
    Trick("The schedule for least memory", _step("iTransformer", 32), _without_option("xla_cpu_scheduler_type")),
    Trick("Weight gradients by rows", _step("LSTM", 256), _without_rule(rewriting.rows_first)),
    Trick("The recurrent loop's own derivative", _step("LSTM", 8), {"layers.recurrent.recur": plain.recur}),
    Trick("Two layouts of a cell's weights", _step("LSTM", 8), {"layers.cells.derived_as": lambda value, _: value}),
    Trick("Outer products stored", Work("GRU", 8), _without_rule(rewriting.outer_products_apart)),
    Trick("Sampled keys scored all at once", _SPARSE, {"layers.sparse_attention.DENSE_KEYS_A_SAMPLE": 0}),
    Trick(
        "Sampled keys scored in turn", Work("Informer", 4, 720), {"layers.sparse_attention.sparsity": plain.sparsity}
    ),
    Trick("Running sums in runs", _SPARSE, {"layers.sparse_attention.running_sum": plain.running_sum}),
    Trick("Pooling by slices", _step("Informer", 8), {"layers.circular._max_pool": plain.max_pool}),
    Trick(
        "Circular convolution as a product",
        _step("Informer", 8),
        {"layers.circular.circular_convolution": plain.circular_convolution},
    ),
    Trick(
        "Dilated convolution as a product",
        _step("TCN", 256),
        {"layers.dilated.DilatedConv.__call__": plain.dilated_convolution},
    ),
    Trick(
        "Moving average as a product", _FOURIER, {"layers.decomposition.MovingAverage.__call__": plain.moving_average}
    ),
    Trick(
        "Fourier transforms as products",
        _FOURIER,
        {"models.fedformer.frequency._spectrum": plain.spectrum, "models.fedformer.frequency._signal": plain.signal},
    ),
    Trick(
        "Complex products as real ones", _FOURIER, {"models.fedformer.frequency.complex_matmul": plain.complex_matmul}
    ),
)
IN_PREDICT: Mapping[str, tuple[str, Patches]] = {
    "Small blocks for few series": ("Informer", {"forecasting.inference.BLOCKS": (64,)}),
    "Future times by one addition": ("DLinear", {"forecasting.frequency.Frequency._length": lambda *_: None}),
}


def run() -> Iterator[str]:
    yield header("Trick", "Work", "With", "Without", "Gain")
    for trick in TRICKS:
        without = _compiled(trick.work, trick.patches, trick.options)
        yield _line(trick.name, trick.work, *in_turn(_as_shipped(trick.work), without, seconds=1))
    for name, (model, patches) in IN_PREDICT.items():
        with isolated(), tempfile.TemporaryDirectory() as folder:
            fitted(model, 1, folder)
            predict = functools.partial(chronax.load(folder).predict, series(1))
        (shipped,) = in_turn(predict, seconds=0.5)
        with _patched(patches):
            (without,) = in_turn(predict, seconds=0.5)
        yield _line(name, f"{model} `predict`, 1 series", shipped, without)


def _line(name: str, work: object, shipped: Timing, without: Timing) -> str:
    return row(name, work, shipped, without, f"{without.median / shipped.median:.2f}x")


@functools.cache
def _as_shipped(work: Work) -> Job:
    return _compiled(work, {}, {})


def _compiled(work: Work, patches: Patches, options: Mapping[str, int]) -> Job:
    """The patches need to hold only while the job is traced."""
    model = port(work, *weights_of(work))
    with _patched(patches):
        job = in_jax(work, model, **options)
        job()
    return job


@contextlib.contextmanager
def _patched(patches: Patches) -> Iterator[None]:
    """No compiled forward pass is shared between the inside and the outside."""
    with contextlib.ExitStack() as stack:
        inference._architecture.cache_clear()
        stack.callback(inference._architecture.cache_clear)
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"chronax.{name}", value))
        yield
