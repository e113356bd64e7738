"""Models trained briefly on AirPassengers, with options that their suites do not list, through a saved folder."""

import functools

import jax
import numpy as np
import pytest
from flax import nnx

import chronax
from chronax.models.base import ForecastModel
from parity.core.report import Status
from parity.verify.verification import verify

neuralforecast = pytest.importorskip("neuralforecast")

HIST_STAT = {"hist_exog_list": ["y_[lag12]"], "stat_exog_list": ["airline1"]}
FUTR = {"futr_exog_list": ["trend"], "scaler_type": "standard"}
ALL = FUTR | HIST_STAT
MONTH = ALL | {"futr_exog_list": ["trend", "month"], "cat_exog_list": ["month"]}
MONTH["categorical_cardinalities"] = {"month": 12}
DECODER = {"encoder_hidden_size": 8, "decoder_hidden_size": 7}
QUANTILES = {"loss": neuralforecast.losses.pytorch.MQLoss(level=[80])}
TWO = {"n_series": 2}
STARS = TWO | {"hidden_size": 8, "d_core": 5, "d_ff": 6, "e_layers": 3, "dropout": 0.15}
MIXER = TWO | {"d_model": 6, "d_ff": 5, "e_layers": 1, "moving_avg": 5, "down_sampling_window": 4}

# label -> options. The label starts with the model's name.
RECIPES = {
    "Autoformer": FUTR | {"hidden_size": 12, "n_head": 3, "encoder_layers": 1, "MovingAvg_window": 7},  # 17 decoded
    "BiTCN": MONTH | {"hidden_size": 6, "dropout": 0.2},
    "DeepNPTS": ALL | {"hidden_size": 9, "n_layers": 3},
    "DilatedRNN": ALL | DECODER | {"cell_type": "ResLSTM", "dilations": [[1, 5], [7]], "context_size": 3},
    "KAN": ALL | {"hidden_size": [6], "grid_size": 4, "spline_order": 4, "enable_standalone_scale_spline": False},
    "MLP": MONTH | QUANTILES | {"hidden_size": 9, "num_layers": 4},
    "MLPMultivariate": ALL | TWO | QUANTILES | {"hidden_size": 9},
    "NBEATSx": ALL | {"stack_types": ["exogenous", "seasonality"], "mlp_units": [[7, 7]], "activation": "SELU"},
    "NLinear": QUANTILES | {"scaler_type": "minmax"},
    "RMoK": TWO | QUANTILES | {"taylor_order": 2, "jacobi_degree": 3, "wavelet_function": "morlet"},
    "RNN": ALL | DECODER | {"encoder_activation": "relu", "decoder_activation": "SiLU"},
    "RNN recurrent": ALL | DECODER | {"recurrent": True, "inference_input_size": 9},
    "SOFTS": STARS | QUANTILES,
    "SOFTSSharp": STARS | {"pe_keep_prob": 0.4},
    "StemGNN": TWO | {"multi_layer": 3, "dropout_rate": 0.1, "leaky_rate": 0.1, "input_size": 10},
    "TCN": ALL | DECODER | {"kernel_size": 4, "dilations": [2, 5], "encoder_activation": "ELU", "input_size": -1},
    "TiDE": FUTR | {"hidden_size": 8, "decoder_output_dim": 5, "temporal_decoder_dim": 6, "temporal_width": 2},
    "TiDE quantiles": ALL | QUANTILES | {"hidden_size": 8, "temporal_decoder_dim": 6, "num_encoder_layers": 3},
    "TimeMixer": MIXER | QUANTILES | {"down_sampling_method": "max"},
    "TimeMixer Fourier": MIXER | {"decomp_method": "dft_decomp", "top_k": 2, "channel_independence": 1},
    "TimeMixer convolution": MIXER | {"down_sampling_method": "conv"},
    "TimeXer": HIST_STAT | TWO | {"patch_len": 7, "hidden_size": 12, "n_heads": 3, "d_ff": 5, "e_layers": 1},
    "TSMixer": TWO | QUANTILES | {"n_block": 3, "ff_dim": 6, "dropout": 0.2},
    "XLinear": MONTH | TWO | {"hidden_size": 6, "temporal_ff": 7, "channel_ff": 6},
    "xLSTM": ALL | DECODER | {"encoder_n_blocks": 3, "decoder_activation": "Mish"},
}
# Those whose trained weights depend on a bug of neuralforecast's.
BUGGED = {"Autoformer", "KAN", "NBEATSx", "RMoK", "RNN", "SOFTS", "TiDE", "TSMixer"}
BUGGED |= {"TimeMixer Fourier", "TimeMixer convolution"}
RANDOM = ["TimeMixer convolution"]  # each side draws its own convolution


@pytest.fixture(scope="module")
def trained(nf, tmp_path_factory):
    """label -> (folder, the arguments of `predict`)."""
    panel = neuralforecast.utils.AirPassengersPanel.assign(month=lambda df: df["ds"].dt.month)
    ahead = panel["ds"] > "1960-07-31"

    @functools.cache
    def train(label):
        name, folder = label.split()[0], tmp_path_factory.mktemp("model")
        if name == "xLSTM":
            pytest.importorskip("xlstm")
        options = {"h": 5, "input_size": 24, "max_steps": 5, "start_padding_enabled": False} | RECIPES[label]
        frames = {"df": panel[~ahead], "static_df": neuralforecast.utils.AirPassengersStatic}
        nf.fit([(name, options)], **frames, freq="ME").save(str(folder))
        return folder, frames | {"futr_df": panel[ahead]}

    return train


@pytest.mark.parametrize("label", [label for label in RECIPES if label not in RANDOM])
def test_a_loaded_model_forecasts_the_same_before_and_after_it_is_changed_and_saved(
    label, trained, nf, assert_same_forecasts, tmp_path
):
    folder, frames = trained(label)
    loaded = chronax.load(folder)
    before = loaded.predict(**frames)
    assert_same_forecasts(before, nf.predict(folder, **frames))

    (model,) = loaded.models.values()
    nnx.update(
        model,
        jax.tree.map(lambda weight: np.asarray(np.multiply(weight, 0.9), np.float32), nnx.state(model, nnx.Param)),
    )
    loaded.save(tmp_path / "changed")
    after = loaded.predict(**frames)
    assert not np.allclose(after.iloc[:, 2], before.iloc[:, 2], rtol=1e-4)
    assert_same_forecasts(after, nf.predict(tmp_path / "changed", **frames))


@pytest.mark.parametrize("label", RANDOM)
def test_a_random_model_saves_the_weights_that_it_loaded(label, trained, nf, tmp_path):
    folder, _ = trained(label)
    chronax.load(folder).save(tmp_path / "again")
    saved, again = (nf.load(each).models[0].state_dict() for each in (folder, tmp_path / "again"))
    np.testing.assert_equal(*({key: value.numpy() for key, value in state.items()} for state in (saved, again)))


@pytest.mark.parametrize("label", RECIPES)
def test_a_saved_model_passes_parity_verify(label, trained):
    folder, frames = trained(label)
    result = verify(folder, frames["df"], frames["static_df"], cutoffs=2)
    assert result.status is Status.PARITY, result.models[0].report
    assert ("depend on an upstream bug" in str(result.models[0].report)) == (label in BUGGED)


def test_every_network_is_tried_here_or_in_a_shared_folder(saved):
    folders = [saved(name)[0] for name in ("direct", "recurrent", "multivariate", "informer")]
    shared = {file.stem.partition("_")[0] for folder in folders for file in folder.glob("*_0.safetensors")}
    classes = {name: kind for name, kind in vars(chronax.models).items() if isinstance(kind, type)}
    networks = {name for name, kind in classes.items() if issubclass(kind, ForecastModel)}
    assert shared | {label.split()[0] for label in RECIPES} == networks
