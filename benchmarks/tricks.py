"""Each speed trick, on a job that it is meant for, beside the same job with that trick alone patched out."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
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


def _in_layers(name: str, plainly: Any) -> Patches:
    return {f"layers.{name}": plainly}


_ATTENTION, _LONG = _step("VanillaTransformer", 32), Work("VanillaTransformer", 2, 720, training=True)
_SPARSE, _LONG_SPARSE, _FOLDING = Work("Informer", 64), Work("Informer", 4, 720), Work("TimesNet", 8)
_JAXS_KEYS = {f"{module}.fused": lambda key: key for module in ("inference", "training.objective", "training.blocks")}
TRICKS = (
    Trick("Blocks of windows", Work("Informer", 256), options={"block": 256}),
    Trick("Blocks of windows", _step("TCN", 256), options={"block": 256}),
    Trick("Two blocks for a small batch", Work("TFT", 8), options={"block": 8}),
    Trick("Large blocks for large weights", _step("TiDE", 256), options={"block": 64}),
    Trick("A block on each core", Work("Informer", 256), options={"threads": 1}),
    Trick("The cut at a BatchNorm", _step("Informer", 256), options={"block": 256}),
    Trick("Threefry in one pass", _ATTENTION, _JAXS_KEYS),
    Trick("Draws stored", _ATTENTION, _without_rule(rewriting.draws_once)),
    Trick("Weight gradients by rows", _step("LSTM", 256), _without_rule(rewriting.rows_first)),
    Trick("Outer products stored", Work("GRU", 64), _without_rule(rewriting.outer_products_apart)),
    Trick("Cumulative sums stored", Work("xLSTM", 32), _without_rule(rewriting.cumulative_sums_once)),
    Trick("Barriers kept by XLA", _ATTENTION, _without_option("xla_disable_hlo_passes")),
    Trick("512-bit vectors", Work("TimeMixer", 32), _without_option("xla_cpu_prefer_vector_width")),
    Trick("The schedule for least memory", _step("TimeMixer", 32), _without_option("xla_cpu_scheduler_type")),
    Trick("The recurrent loop's own derivative", _step("LSTM", 8), _in_layers("recurrent.recur", plain.recur)),
    Trick("Two layouts of a cell's weights", _step("LSTM", 8), _in_layers("cells.derived_as", lambda value, _: value)),
    Trick("Dense layers on flat rows", _ATTENTION, _in_layers("linear.Linear.__call__", nnx.Linear.__call__)),
    Trick("GELU through erf", Work("BiTCN", 256), {"models.bitcn.gelu": plain.gelu}),
    Trick("Softmax's own derivative", _LONG, _in_layers("dot_product.softmax", plain.softmax)),
    Trick("Heads first in attention", _LONG, _in_layers("dot_product.dot_scores", plain.dot_scores)),
    Trick("Sampled keys scored all at once", _SPARSE, _in_layers("sparse_attention.DENSE_KEYS_A_SAMPLE", 0)),
    Trick("Sampled keys scored in turn", _LONG_SPARSE, _in_layers("sparse_attention.sparsity", plain.sparsity)),
    Trick("Heads summed by a product", _LONG_SPARSE, _in_layers("sparse_attention.sum_by_head", plain.sum_by_head)),
    Trick("Running sums in runs", Work("Informer", 256), _in_layers("sparse_attention.running_sum", plain.running_sum)),
    Trick(
        "Circular convolution as a product",
        _step("Informer", 32),
        _in_layers("circular.circular_convolution", plain.circular_convolution),
    ),
    Trick(
        "Dilated convolution as a product",
        _step("TCN", 32),
        _in_layers("dilated.DilatedConv.__call__", plain.dilated_convolution),
    ),
    Trick("Folded images as spectra", _FOLDING, {"models.timesnet.folded_convolution": plain.folded_convolution}),
    Trick("One kernel for six", _FOLDING, {"models.timesnet.Inception.__call__": plain.inception}),
    Trick("Splines with the long axis last", Work("KAN", 256), {"models.kan.b_splines": plain.b_splines}),
)
# These act on every call, so they are timed one side after the other: a model, its series, and the patches.
IN_PREDICT: Mapping[str, tuple[str, int, Patches]] = {
    "Small blocks for few series": ("Informer", 1, {"forecasting.inference.BLOCKS": (64,)}),
    "Future times by one addition": ("DLinear", 1, {"forecasting.frequency.Frequency._length": lambda *_: None}),
    "Helper threads kept": ("DLinear", 10, {"blocking._helpers": ThreadPoolExecutor}),
}


def run() -> Iterator[str]:
    yield header("Trick", "Work", "With", "Without", "Gain")
    for trick in TRICKS:
        without = _compiled(trick.work, trick.patches, trick.options)
        yield _line(trick.name, trick.work, *in_turn(_as_shipped(trick.work), without, seconds=2))
    for name, (model, count, patches) in IN_PREDICT.items():
        with isolated(), tempfile.TemporaryDirectory() as folder:
            fitted(model, count, folder)
            predict = functools.partial(chronax.load(folder).predict, series(count))
        (shipped,) = in_turn(predict, seconds=0.5)
        with _patched(patches):
            (without,) = in_turn(predict, seconds=0.5)
        yield _line(name, f"{model} `predict`, {count} series", shipped, without)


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
