"""The example ports pass against transformers, and faults that are planted in their source are found."""

import pytest
import torch

from benchmarks.examples import FOLDER, NAMES, load
from benchmarks.faults import PLANTED
from benchmarks.more_faults import HELD_OUT
from benchmarks.planted import score, with_fault
from parity.core.report import Status


@pytest.mark.parametrize("name", NAMES)
def test_the_example_passes_in_float64(name):
    example = load(FOLDER / f"{name}.py")
    torch.manual_seed(0)
    report = example.check(example.tiny(), example.example())
    assert report.ok, report
    assert report.worst["float64"] < 1e-12
    assert "float32" not in report.excused


CAUSES = {
    "RoPE base of 10,000": "RoPE's base is 10000 in the port and 100000 in the reference",
    "RoPE pairs the two halves": "RoPE's pairing",
    "key and value heads tiled": "the order of repeated heads is 0 1 0 1 (jnp.tile) in the port",
    "token types ignored": "token_type_ids is ignored in the port",
    "new values put before the cached ones": "the order of a concatenation is reversed",
    "square kernel not transposed": "o_proj.weight is transposed",
    "Flax's default epsilon": "make it 1e-12 in the port",
    "cross-attention ignores the mask": "",
    "heads merged with no transpose": "heads are merged with no transpose",
    "positions frozen": "",
}
TILED = PLANTED[0]._replace(
    name="key and value heads tiled",
    old="k = jnp.repeat(k, group, axis=2)\n    v = jnp.repeat(v, group, axis=2)",
    new="k, v = jnp.tile(k, (1, 1, group, 1)), jnp.tile(v, (1, 1, group, 1))",
)
BY_NAME = {fault.name: fault for fault in (*PLANTED, *HELD_OUT, TILED)}


@pytest.mark.parametrize("name", CAUSES)
def test_a_planted_fault_is_one_fault_on_its_own_line(name):
    found, report = score(BY_NAME[name])
    assert (found.placed, found.single) == (True, True), report
    assert CAUSES[name] in (report.faults[0].cause or "")


def test_an_ignored_padding_mask_has_its_cause():
    _, report = score(BY_NAME["padding mask ignored"])
    assert "the mask attention_mask is ignored in the port" in report.faults[0].cause


def test_a_tie_in_a_table_does_not_hide_a_fault_in_it():
    """Some of T5's distances lie exactly on the edge of a bucket. They do in every case of that length."""
    found, report = score(BY_NAME["reach halved along with the buckets"])
    assert found.caught, report
    assert "260" in report.faults[0].seen


def test_every_planted_fault_fits_its_example():
    assert all((FOLDER / f"{fault.example}.py").read_text().count(fault.old) == 1 for fault in BY_NAME.values())


def llama(tmp_path, old="import sys", new="import sys"):
    return with_fault(PLANTED[0]._replace(old=old, new=new), tmp_path)[0]


def in_bfloat16(example):
    """As `from_pretrained` loads it: RoPE's frequencies stay in float32."""
    reference = example.tiny()
    for weight in reference.parameters():
        weight.data = weight.data.bfloat16()
    return reference


def test_a_right_llama_passes_in_bfloat16(tmp_path):
    example = llama(tmp_path)
    report = example.check(in_bfloat16(example), example.example(), modes=["eval"], vary_shapes=[1], gradients=False)
    assert report.ok, report
    assert list(report.worst) == ["float64", "bfloat16"]
    assert report.worst["float64"] < 1e-12 < 1e-3 < report.worst["bfloat16"]


DOWNCASTS = {
    "positions": ("positions.astype(jnp.float32)[:, None, None] *", "positions.astype(jnp.bfloat16)[:, None, None] *"),
    "frequencies": ("1.0 / base**exponents", "(1.0 / base**exponents).astype(jnp.bfloat16)"),
    "stored frequencies": (
        "[:, None, None] * frequencies",
        "[:, None, None] * (base ** -(np.arange(4) / 4)).astype(jnp.bfloat16)",
    ),
    "norm": ("jnp.mean(wide * wide,", "jnp.mean(x * x,"),
}


@pytest.mark.parametrize("name", DOWNCASTS)
def test_a_llama_that_rounds_too_soon_fails_on_that_line(name, tmp_path):
    example = llama(tmp_path, *DOWNCASTS[name])
    report = example.check(in_bfloat16(example), example.example(), modes=["eval"], vary_shapes=[1], gradients=False)
    assert report.status is Status.MISMATCH, report
    assert DOWNCASTS[name][1] in report.faults[0].line
    assert "bfloat16" in report.faults[0].message


def test_a_llama_that_computes_in_bfloat16_from_float32_weights(tmp_path):
    cast = "params = jax.tree.map(lambda w: w.astype(jnp.bfloat16), params)"
    example = llama(tmp_path, "batch, length = input_ids.shape", f"batch, length = input_ids.shape\n    {cast}")
    (fault,) = example.check(example.tiny(), example.example()).faults
    assert fault.line == cast
    assert "the mathematics agrees" in fault.message
    assert 'pass precision="bfloat16"' in fault.message
    report = example.check(example.tiny(), example.example(), precision="bfloat16", modes=["eval"], probes=False)
    assert report.ok, report
