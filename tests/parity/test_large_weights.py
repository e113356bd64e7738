"""Large weights are held in ways that save memory. The verdicts are those that small weights get."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import parity
from parity.backends.jax import arguments
from parity.core import memory
from parity.core.report import Status
from parity.verdict import session
from tests.parity.kinds import EVAL, QUICK
from tests.twins import Flax, Torch, linear, normal, paths

WIDTH = 260
X = normal(3, WIDTH)
LEFT_OUT = "gradients were left out"


@pytest.fixture(autouse=True)
def all_weights_are_large(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL", 0)


def reference():
    block = Torch(lambda m, x: torch.tanh(m.fc(x)), fc=nn.Linear(WIDTH, WIDTH))
    return Torch(lambda m, x: m.out(m.block(x)), block=block, out=nn.Linear(WIDTH, WIDTH))


def slightly_off(x):
    return jnp.tanh(x) * (1 + 1e-9)


def wrong_gradient(x):
    return jax.lax.stop_gradient(jnp.tanh(x) - x) + x


def module(activation):
    block = Flax(lambda m, x: activation(m.fc(x)), fc=linear(WIDTH, WIDTH))
    return Flax(lambda m, x: m.out(m.block(x)), block=block, out=linear(WIDTH, WIDTH))


def function(activation):
    def port(weights, x):
        h = activation(x @ weights["block.fc.weight"].T + weights["block.fc.bias"])
        return h @ weights["out.weight"].T + weights["out.bias"]

    return port


def compare(style, activation, **options):
    convert = {"convert": dict} if style is function else {}
    return parity.compare(reference(), style(activation), X, **convert, **options)


STYLES = pytest.mark.parametrize("style", [module, function])


@STYLES
@pytest.mark.parametrize("weights", ["trained", "drawn"])
def test_a_right_port_passes_in_float64_with_weights_held_in_float32(monkeypatch, style, weights):
    held, of = [], arguments.Arguments.of
    monkeypatch.setattr(arguments.Arguments, "of", lambda *args: held.append(of(*args)) or held[-1])
    report = compare(style, jnp.tanh, **EVAL, **({"weights": weights} if weights == "trained" else {}))
    assert report.ok, report
    assert report.worst["float64"] < 1e-13
    assert any(isinstance(each, arguments.Compact) for given in held for each in given)
    assert LEFT_OUT not in str(report)


def test_a_converter_that_computes_is_not_rounded_to_float32():
    def port(weights, x):
        return x @ weights["third"].T * 3

    report = parity.compare(
        nn.Linear(WIDTH, WIDTH, bias=False), port, X, convert=lambda state: {"third": state["weight"] / 3}, **QUICK
    )
    assert report.ok, report
    assert report.worst["float64"] < 1e-13


@STYLES
@pytest.mark.parametrize("activation", [slightly_off, wrong_gradient])
def test_a_fault_has_the_place_that_it_has_in_a_small_model(monkeypatch, style, activation):
    large = compare(style, activation, **EVAL)
    monkeypatch.undo()
    small = compare(style, activation, **EVAL)
    assert [(f.path, f.source, bool(f.cause)) for f in large.faults] == [
        (f.path, f.source, bool(f.cause)) for f in small.faults
    ]
    assert (large.status, len(large.faults)) == (Status.MISMATCH, 1), large
    assert (LEFT_OUT in str(large), LEFT_OUT in str(small)) == (True, False)


def test_a_check_that_left_gradients_out_is_never_a_pass(monkeypatch):
    """A port could differ in one run and not in the next."""
    monkeypatch.setattr(session.Session, "_add_located", lambda *args: None)
    report = compare(module, wrong_gradient, **QUICK)
    assert report.status is Status.UNCHECKED, report
    assert "differed in one run and not in the next" in str(report)


@STYLES
@pytest.mark.parametrize("activation", [slightly_off, wrong_gradient])
def test_a_fault_stands_where_the_search_for_its_line_would_not_fit(monkeypatch, style, activation):
    free = iter([10**12])
    monkeypatch.setattr(memory, "available", lambda: next(free, 10**8))
    report = compare(style, activation, **EVAL)
    assert (report.status, len(report.faults)) == (Status.MISMATCH, 1), report
    assert "is the first to differ" in report.faults[0].message
    assert "0.5 GB more, and 0.1 GB are free" in str(report)


def test_a_weight_that_the_port_forgets_to_transpose_is_named():
    def port(weights, x):
        h = jnp.tanh(x @ weights["block.fc.weight"].T + weights["block.fc.bias"])
        return h @ weights["out.weight"].reshape(2, -1)[::1].reshape(WIDTH, WIDTH) + weights["out.bias"]

    report = parity.compare(reference(), port, X, convert=dict, **EVAL)
    assert paths(report) == ["out"], report
    assert "out.weight" in report.faults[0].tensors


@STYLES
def test_no_copy_of_the_weights_outlives_the_check(monkeypatch, style):
    """Python's collector may not run for a long time, so it is kept out of this."""
    copies, placed = [], arguments._placed

    def watched(value):
        if np.size(value := placed(value)) == WIDTH**2:
            copies.append(weakref.ref(value))
        return value

    monkeypatch.setattr(arguments, "_placed", watched)
    gc.disable()
    try:
        compare(style, slightly_off, **EVAL)
        assert {copy() is None for copy in copies} == {True}
    finally:
        gc.enable()
