"""The windows that fine-tuning takes from ragged, masked series, and their loss, against neuralforecast's training.

The config decides the series' lengths, masks and weights. Their `y` numbers the rows, from 1, so that each side's
windows say which values of the input to take. A 0 is padding.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch
from flax import nnx

import parity
from chronax import models
from chronax.forecasting import frames, losses
from chronax.forecasting.encoding import decode
from chronax.forecasting.frequency import Frequency
from chronax.forecasting.schema import Schema
from chronax.forecasting.settings import read_settings
from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.windows import training_windows
from chronax_reference.neuralforecast import build
from parity.suites.forecasters import ORACLE, Config

NETWORKS: dict[str, dict[str, Any]] = {
    "DLinear": {"moving_avg_window": 1},
    "GRU": {"encoder_hidden_size": 2, "encoder_n_layers": 1, "recurrent": True},
    "TSMixerx": {"n_series": 3, "ff_dim": 2, "n_block": 0, "revin": False},
}
TRAINING = ("step_size", "start_padding_enabled", "training_data_availability_threshold", "h_train")


def series(c: Config) -> pd.DataFrame:
    """Only a series' first rows are ever masked or missing, so its last ones make windows under any option."""
    lengths, rng = [14, 14 - c["shorter"], 14 - c["shorter"] // 2], np.random.default_rng(0)
    steps = np.concatenate([np.arange(-length, 0) for length in lengths])
    df = pd.DataFrame({"unique_id": np.repeat([0, 1, 2], lengths), "ds": steps, "y": 1.0 + np.arange(len(steps))})
    df["available_mask"] = 1.0 * ((steps >= -8) | (rng.random(len(df)) >= c["masked"]))
    return df.assign(sample_weight=4.0 ** rng.integers(-1, 2, len(df))) if c["weighted"] else df


def reference(c: Config) -> Any:
    from neuralforecast.tsdataset import TimeSeriesDataset, TimeSeriesLoader

    options = {key: c[key] for key in ("h", "input_size", *TRAINING)} | NETWORKS[c["network"]]
    model: Any = build(c["network"], **options, windows_batch_size=None, scaler_type="identity")
    dataset = TimeSeriesDataset.from_df(series(c))[0]
    model.batch = TimeSeriesLoader(dataset, batch_size=3).collate_fn([dataset[index] for index in range(3)])
    model.batch["temporal"], model.log = model.batch["temporal"].numpy(), lambda *arguments, **options: None
    return model


def port(c: Config, rngs: nnx.Rngs) -> Any:
    from neuralforecast._serialization import encode_mapping

    network = getattr(models, c["network"])(c["h"], c["input_size"], **NETWORKS[c["network"]], rngs=rngs)
    settings = read_settings(decode(encode_mapping(dict(reference(c).hparams), inline=True)[0], {}), network)
    panel = frames.read_panel(Schema("unique_id", "ds", "y", Frequency("1", 1)), series(c), None, reach=None)
    batch = training_windows(panel, "y", settings)[:]
    network.training_set = lambda: (settings, batch)
    return network


def in_torch(model: Any, values: Any) -> Any:
    numbered = torch.tensor(model.batch["temporal"].tolist(), dtype=values.dtype)
    taken = torch.nn.functional.pad(values.detach(), (1, 0))[numbered[:, :1].long()]
    batch = model.batch | {"temporal": torch.cat([taken, numbered[:, 1:]], 1)}
    model.h = model.h_train if model.RECURRENT else model.h
    windows, _, _, kept, _, names = model._create_windows(batch, "train")
    return windows[kept, :, 0], windows[kept, :, names.get_loc("available_mask")], model.training_step(batch, 0)


def in_jax(network: Any, values: Any) -> Any:
    settings, numbered = network.training_set()
    batch = {key: jnp.asarray(x, values.dtype) for key, x in numbered.items()}
    batch["y"] = jnp.pad(jax.lax.stop_gradient(values), (1, 0))[numbered["y"].astype(int)]
    model: Any = TrainedModel(network, settings, losses.MAE(), "identity", rngs=nnx.Rngs(0))
    return batch["y"], batch["mask"], model.training_loss(batch)


training_windows_and_loss = parity.Port(
    configs=parity.options(
        network=list(NETWORKS),
        h=[1, 2, 4],
        input_size=[1, 3],
        h_train=[1, 2, 4],
        step_size=[1, 2, 3],
        start_padding_enabled=[False, True],
        training_data_availability_threshold=[0.0, 0.5, (0.7, 0.3)],
        shorter=[0, 5, 12],
        masked=[0.0, 0.5, 1.0],
        weighted=[False, True],
    ),
    reference=reference,
    port=port,
    inputs=lambda c: [parity.floats(len(series(c)))],
    call_reference=in_torch,
    call_port=in_jax,
    **ORACLE,
)
