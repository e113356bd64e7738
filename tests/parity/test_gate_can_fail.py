"""The Informer's own suites turn red for the smallest of faults, and say where they are."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import parity
from parity.cases.depths import EXACT_VALUES
from parity.cases.profiles import Effort
from parity.checks.configured import PortAtConfig
from parity.core.case import Inputs
from parity.core.report import Status
from parity.diagnosis.methods import IN_FULL
from parity.suites import test_informer_layers as against_upstream
from parity.suites import test_informer_reference as against_reference
from parity.verdict.session import Session, Trial

SIZES = {"batch": 2, "length": 6, "hidden_size": 6, "n_head": 2, "factor": 1}
LAYER = SIZES | {"conv_hidden_size": 5, "dropout": 0.25, "activation": "gelu"}
VARIABLES = {"enc_in": 3, "dec_in": 2, "c_out": 3, "mark_size": 2, "embed": "timeF"}
MODEL = LAYER | VARIABLES | {"pred_len": 2, "cross_length": 3, "encoder_layers": 2}


def edited(declaration, edit):
    def port(config, rngs):
        module = declaration.port(config, rngs)
        edit(module)
        return module

    return replace(declaration, port=port)


def check(declaration, config):
    return parity.check(declaration, Effort(only=config))


def scale_output(layer, gain):
    """Makes `layer` multiply its output by `gain()`."""
    cls = type(layer)

    def call(self, *args, **kwargs):
        return cls.__call__(self, *args, **kwargs) * gain()

    object.__setattr__(layer, "__class__", type(cls)(cls.__name__, (cls,), {"__call__": call}))


def test_any_one_layer_of_the_model_scaled_by_1e_minus_8():
    """Which layer is scaled is an input, so that one compilation serves them all."""
    right, faulty = against_reference.model, {}
    abstract = nnx.eval_shape(lambda: right.port(MODEL, nnx.Rngs(0)))
    paths = [path for path, part in nnx.iter_modules(abstract) if callable(part)]

    def gain(number):
        return jnp.where(faulty["number"] == number, 1 + 1e-8, 1.0)

    def plant(model):
        for path, layer in nnx.iter_modules(model):
            if path in paths:
                scale_output(layer, partial(gain, paths.index(path)))

    def call_port(model, number, *args, key, train):
        faulty["number"] = number
        return model(*args, sample_key=key, deterministic=not train)

    declaration = replace(
        edited(right, plant),
        inputs=lambda c: [np.array(-1), *right.inputs(c)],
        call_reference=lambda model, number, *args: model(*args),
        call_port=call_port,
    )
    built = PortAtConfig.build(Session(IN_FULL), declaration, MODEL, seed=0)
    case = built.case("normal", "eval", gradients=False)

    def verdict(number):
        session = Session(IN_FULL)
        inputs = Inputs((np.array(number), *case.calls[0].args[1:]), {})
        session.run(built.judge.fork(), [Trial(replace(case, calls=(inputs,)), EXACT_VALUES)])
        return session.report().status, session.report().first_divergence

    assert len(paths) > 50
    assert verdict(-1) == (Status.PARITY, None)
    assert [verdict(n) for n in range(len(paths))] == [(Status.MISMATCH, ".".join(map(str, path))) for path in paths]


@pytest.mark.parametrize(
    ("edit", "where"),
    [
        pytest.param(lambda layer: scale_output(layer.conv2, lambda: 1 + 1e-8), "conv2", id="scaled by 1 + 1e-8"),
        pytest.param(
            lambda layer: setattr(layer, "activation", partial(jax.nn.gelu, approximate=True)), "", id="tanh GELU"
        ),
        pytest.param(lambda layer: setattr(layer.norm2, "epsilon", 1e-6), "norm2", id="epsilon 1e-6"),
    ],
)
def test_a_small_fault_in_a_layer(edit, where):
    report = check(edited(against_reference.trans_encoder_layer, edit), LAYER)
    assert (report.status, report.first_divergence) == (Status.MISMATCH, where), report


@pytest.mark.parametrize(
    ("declaration", "config"),
    [
        pytest.param(
            against_upstream.conv_layer, {"batch": 2, "length": 5, "c_in": 2}, id="the patch now does nothing"
        ),
        pytest.param(against_upstream.attention_layer, SIZES | {"mask_flag": True}, id="the patch now does harm"),
    ],
)
def test_a_deviation_that_upstream_has_fixed(declaration, config):
    pytest.importorskip("neuralforecast")
    deviation = declaration.deviations[0]

    def fixed_upstream(c):
        module = declaration.reference(c)
        deviation.patch(module, c)
        return module

    configs = parity.options(**{name: [value] for name, value in config.items()})
    report = parity.check(
        replace(declaration, reference=fixed_upstream, configs=configs, examples=(), deviations=[deviation])
    )
    assert report.status is Status.MISMATCH
    assert f"the deviation {deviation.name!r} is stale" in str(report)
