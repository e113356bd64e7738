"""What every network in `chronax.models` promises beyond parity."""

import inspect
import pickle

import numpy as np
import pytest
from flax import nnx

from chronax import models
from chronax.models.base import ForecastModel
from chronax_reference.neuralforecast import model_class

NAMES = [name for name, value in vars(models).items() if isinstance(value, type) and issubclass(value, ForecastModel)]
OWN = {"futr_exog_size", "hist_exog_size", "stat_exog_size", "outputs", "output_order", "dialect", "rngs"}


def options_of(kind):
    return inspect.signature(kind.__init__).parameters


def abstract(name, **options):
    kind = getattr(models, name)
    sizes = {"h": 4, "input_size": 16} | ({"n_series": 1} if "n_series" in options_of(kind) else {})
    return nnx.eval_shape(lambda: kind(**sizes | options, rngs=nnx.Rngs(0)))


def shape_of_call(model, length):
    windows = dict.fromkeys(("insample_y", "insample_mask"), np.ones((3, length, 1), np.float32))
    return nnx.eval_shape(lambda model: model(windows), model).shape


@pytest.mark.parametrize("name", NAMES)
def test_options_and_their_defaults_are_upstreams(name):
    base = pytest.importorskip("neuralforecast.common._base_model").BaseModel
    port, upstream = getattr(models, name), model_class(name)
    ours, theirs = options_of(port), options_of(upstream)
    assert theirs.keys() - options_of(base).keys() - ours.keys() == set(port.unread_options)
    for option in ours.keys() - OWN:
        np.testing.assert_array_equal(ours[option].default, theirs[option].default, err_msg=option)
    for kind in ("futr", "hist", "stat"):
        assert (f"{kind}_exog_size" in ours) == getattr(upstream, f"EXOGENOUS_{kind.upper()}"), kind


@pytest.mark.parametrize("name", NAMES)
def test_a_model_pickles(name):
    outputs = 1 if name == "DeepNPTS" else 5
    assert shape_of_call(pickle.loads(pickle.dumps(abstract(name, outputs=outputs))), 16) == (3, 4, outputs)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "DeepAR"])
def test_a_window_of_another_length_is_refused(name):
    with pytest.raises(ValueError, match=r"insample_y of shape \[any, 16, 1\], got \[3, 17, 1\]"):
        shape_of_call(abstract(name), 17)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Autoformer", {"factor": 7}, "selects 19 lags in a sequence of 16 steps"),
        ("Autoformer", {"factor": 0}, "selects 0 lags"),
        ("Autoformer", {"hidden_size": 3}, "n_head must be between 1 and hidden_size"),
        ("BiTCN", {"input_size": 1}, "input_size must be at least 2, got 1"),
        ("DeepNPTS", {"outputs": 3}, "point forecasts only"),
        ("DilatedRNN", {"cell_type": "lstm"}, "cell_type must be one of .*ResLSTM.*got 'lstm'"),
        ("DilatedRNN", {"dilations": [1, 2]}, "one or more lists"),
        ("DilatedRNN", {"dilations": [[1], []]}, "one or more lists"),
        ("KAN", {"hidden_size": [4, 4]}, "a width for each of 1 hidden layers"),
        ("KAN", {"grid_range": [1, 1]}, "a low and a higher value"),
        ("KAN", {"spline_order": 0}, "spline_order must be at least 1"),
        ("MLP", {"num_layers": 0}, "num_layers must be at least 1"),
        ("MLPMultivariate", {"n_series": 0}, "n_series must be at least 1"),
        ("NBEATSx", {"stack_types": ["trend", "exogenous"], "hist_exog_size": 1}, "needs future or static features"),
        ("RMoK", {"wavelet_function": "haar"}, "wavelet_function must be one of .*got 'haar'"),
        ("RNN", {"encoder_activation": "ReLU"}, "encoder_activation must be one of .*relu.*got 'ReLU'"),
        ("SOFTSSharp", {"pe_keep_prob": 1.5}, "pe_keep_prob must be between 0 and 1"),
        ("StemGNN", {"n_stacks": 3}, "n_stacks must be 2, got 3"),
        ("TCN", {"dilations": [1, 0]}, "numbers of at least 1"),
        ("TiDE", {"num_decoder_layers": 0}, "num_decoder_layers must be at least 1"),
        ("TimeMixer", {"down_sampling_window": 3}, "multiple of .* = 3, got 16"),
        ("TimeMixer", {"down_sampling_method": "min"}, "down_sampling_method must be one of"),
        ("TimeMixer", {"channel_independence": 2}, "must be 0 or 1, got 2"),
        ("TimeXer", {"patch_len": 17}, "patch_len must be between 1 and input_size=16, got 17"),
        ("xLSTM", {"backbone": "LSTM"}, "backbone must be one of"),
        ("xLSTM", {"backbone": "sLSTM", "encoder_hidden_size": 10}, "encoder_hidden_size of 8, 12, 16"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        abstract(name, **options)


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("NBEATSx", {"stack_types": ["identity"], "h": 1}, 16),
        ("SOFTSSharp", {"hidden_size": 5}, 16),
        ("TCN", {"kernel_size": 1}, 16),
        ("TimeMixer", {"d_model": 5, "decomp_method": "dft_decomp"}, 16),
        ("xLSTM", {"input_size": -1}, 12),
    ],
)
def test_options_at_the_edge_of_what_runs(name, options, length):
    assert shape_of_call(abstract(name, **options), length) == (3, options.get("h", 4), 1)
