"""What TSMixerx, PatchTST, iTransformer, VanillaTransformer, TimesNet and FEDformer promise beyond parity."""

import jax
import numpy as np
import pytest
from flax import nnx

from chronax import models
from chronax.models.fedformer.frequency import FourierBlock
from chronax.models.timesnet import strongest_periods

MULTIVARIATE = ["TSMixerx", "iTransformer"]


def abstract(name, **options):
    sizes = {"h": 2, "input_size": 8} | ({"n_series": 1} if name in MULTIVARIATE else {})
    return nnx.eval_shape(lambda: getattr(models, name)(**sizes | options, rngs=nnx.Rngs(0)))


def drawn(name, **options):
    """The model in eval mode, with weights from NumPy, which compiles nothing."""
    rng = np.random.default_rng(0)
    model = jax.tree.map(lambda leaf: rng.normal(0.5, 0.2, leaf.shape).astype(leaf.dtype), abstract(name, **options))
    model.eval()
    return model


def run(model, *args):
    return jax.device_get(jax.jit(lambda *args: model(*args))(*args))


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("TSMixerx", {"n_series": 0}, "n_series must be at least 1, got 0"),
        ("TSMixerx", {"output_order": "quantile"}, "output_order must be one of .*series.*got 'quantile'"),
        ("iTransformer", {"dialect": "tslib"}, "dialect must be one of .*neuralforecast.*got 'tslib'"),
        ("PatchTST", {"n_heads": 3}, "multiple of n_heads, got 128 and 3"),
        ("PatchTST", {"stride": 0}, "stride must be at least 1, got 0"),
        ("VanillaTransformer", {"decoder_input_size_multiplier": 1}, "gives 8 of input_size=8"),
        ("TimesNet", {"top_k": 6}, "top_k must be at most .* = 5.*got 6"),
        ("FEDformer", {"n_head": 4}, "n_head must be 8, got 'Fourier' and 4"),
        ("FEDformer", {"version": "Wavelets"}, "version must be 'Fourier'.*got 'Wavelets'"),
        ("FEDformer", {"hidden_size": 7}, "hidden_size must be at least 8, got 7"),
        ("FEDformer", {"mode_select": "high"}, "mode_select must be one of .*low.*got 'high'"),
        ("FEDformer", {"MovingAvg_window": 4}, "must be odd"),
        ("FEDformer", {"input_size": 20, "decoder_input_size_multiplier": 0.35}, "9 steps do not hold frequency 5"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        abstract(name, **options)


def test_a_decoder_may_be_just_long_enough_for_its_modes():
    assert abstract("FEDformer", input_size=20, decoder_input_size_multiplier=0.4).label_len == 8


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("TSMixerx", {"ff_dim": 2, "n_block": 0}), ("iTransformer", {"hidden_size": 2, "e_layers": 0, "dropout": 0})],
)
@pytest.mark.parametrize(
    ("options", "thousands"),
    [
        ({}, [1, 1, 1, 2, 2, 2]),
        ({"output_order": "parameter"}, [1, 2, 1, 2, 1, 2]),
        ({"dialect": "neuralforecast"}, [1, 2, 1, 2, 1, 2]),
    ],
)
def test_each_column_has_the_level_of_its_series(name, sizes, options, thousands):
    model = drawn(name, n_series=2, outputs=3, **sizes, **options)
    forecast = run(model, {"insample_y": normal(1, 8, 2) + np.float32([1000, 2000])})
    np.testing.assert_array_equal(np.round(forecast[0, 0] / 1000), thousands)


@pytest.mark.parametrize(("dialect", "looks_ahead"), [("default", False), ("neuralforecast", True)])
def test_the_first_forecast_ignores_the_last_steps_features(dialect, looks_ahead):
    sizes = {"hidden_size": 4, "n_head": 1, "conv_hidden_size": 2, "encoder_layers": 0, "dropout": 0}
    model = drawn("VanillaTransformer", futr_exog_size=1, **sizes, dialect=dialect)
    future = normal(1, 10, 1).repeat(2, axis=0)
    future[1, -1] += 5
    first = run(model, {"insample_y": normal(1, 8, 1).repeat(2, axis=0), "futr_exog": future})[:, 0, 0]
    assert (abs(first[0] - first[1]) > 1e-4) == looks_ahead


@pytest.mark.parametrize(("packs_modes", "frequency"), [(False, 5), (True, 1)])
def test_a_mode_comes_out_at_its_own_frequency(packs_modes, frequency):
    block = FourierBlock(8, (2, 5), packs_modes=packs_modes, rngs=nnx.Rngs(0))
    wave = np.broadcast_to(np.cos(2 * np.pi * 5 * np.arange(16) / 16)[:, None, None], (1, 16, 8, 1))
    assert abs(np.fft.rfft(run(block, wave, wave)[0, :, 0, 0])).argmax() == frequency


def test_fedformer_has_no_complex_weight_for_an_optimiser_to_step_uphill():
    assert {leaf.dtype.name for leaf in jax.tree.leaves(nnx.state(abstract("FEDformer"), nnx.Param))} == {"float32"}


def test_a_sequence_of_zeros_has_valid_periods():
    periods, _ = run(lambda x: strongest_periods(x, 3), np.zeros((1, 12, 2), np.float32))
    assert set(periods) <= {12, 6, 4, 3, 2}
