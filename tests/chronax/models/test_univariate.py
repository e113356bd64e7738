"""What DLinear, NHITS, NBEATS, LSTM, GRU, DeepAR and TFT promise beyond parity."""

import jax
import numpy as np
import pytest
from flax import nnx

from chronax import models


def abstract(name, **options):
    return nnx.eval_shape(lambda: getattr(models, name)(**{"h": 2, "input_size": 4, **options}, rngs=nnx.Rngs(0)))


def windows(length=4, **exogenous):
    shapes = {"insample_y": (3, length, 1), "insample_mask": (3, length, 1), **exogenous}
    return {key: np.ones(shape, np.float32) for key, shape in shapes.items()}


def shape_of_call(model, given):
    return nnx.eval_shape(lambda model: model(given), model).shape


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DLinear", {"h": 0}, "h must be at least 1, got 0"),
        ("NHITS", {"stack_types": ["trend"]}, "must be 'identity'"),
        ("NHITS", {"n_freq_downsample": [2]}, "n_freq_downsample needs a value for each of the 3"),
        ("NHITS", {"n_pool_kernel_size": [2, 0, 1]}, "n_pool_kernel_size must be at least 1"),
        ("NHITS", {"n_blocks": [0, 0, 0]}, "at least one block"),
        ("NHITS", {"mlp_units": [[4, 5], [4, 4]]}, "must start at the width where the last ended"),
        ("NHITS", {"mlp_units": []}, "one or more"),
        ("NHITS", {"pooling_mode": "max"}, "pooling_mode must be one of .*MaxPool1d.*got 'max'"),
        ("NHITS", {"interpolation_mode": "area"}, "interpolation_mode must be one of"),
        ("NHITS", {"dialect": "tslib"}, "dialect must be one of .*neuralforecast.*got 'tslib'"),
        ("NBEATS", {"h": 1}, "needs h of at least 2"),
        ("NBEATS", {"basis": "spline"}, "n_basis must be at least 3 for the spline basis, got 2"),
        ("NBEATS", {"stack_types": ["exogenous"]}, "stack_types must be one of"),
        ("NBEATS", {"n_harmonics": 0}, "n_harmonics must be at least 1"),
        ("LSTM", {"recurrent": True, "outputs": 3, "encoder_hidden_size": 3}, "must exceed outputs=3, got 3"),
        ("GRU", {"decoder_activation": "GLU"}, "activation must be one of .*got 'GLU'"),
        ("DeepAR", {"decoder_hidden_layers": 1}, "decoder_hidden_size must be at least 1, got 0"),
        ("TFT", {"grn_activation": "relu"}, "grn_activation must be one of .*got 'relu'"),
        ("TFT", {"n_head": 3}, "multiple of n_head=3, got 128"),
        ("TFT", {"rnn_type": "rnn"}, "rnn_type must be one of"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        abstract(name, **options)


@pytest.mark.parametrize("name", ["NHITS", "LSTM", "DeepAR", "TFT"])
@pytest.mark.parametrize(
    ("size", "given", "message"),
    [
        (2, {}, "stat_exog of shape .*but the windows have none"),
        (2, {"stat_exog": (3, 1)}, r"stat_exog of shape \[\w+, 2\], got \[3, 1\]"),
        (0, {"stat_exog": (3, 1)}, "built without stat_exog"),
    ],
)
def test_features_that_do_not_fit_are_refused(name, size, given, message):
    with pytest.raises(ValueError, match=message):
        shape_of_call(abstract(name, stat_exog_size=size), windows(**given))


def test_an_unset_input_size_is_three_horizons():
    assert shape_of_call(abstract("GRU", input_size=-1), windows(6)) == (3, 2, 1)


def test_a_direct_model_cannot_step():
    with pytest.raises(ValueError, match="recurrent=True"):
        abstract("LSTM").step(windows())


def test_nbeats_has_dropout_in_training_only():
    model = models.NBEATS(2, 4, stack_types=["identity"], mlp_units=[[8, 8]], dropout_prob_theta=0.5, rngs=nnx.Rngs(0))
    twice = nnx.jit(lambda model: (model(windows()), model(windows())))
    assert not np.array_equal(*twice(model))
    model.eval()
    np.testing.assert_array_equal(*jax.device_get(twice(model)))
