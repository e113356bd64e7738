"""A saved model's hyperparameters. Each is honoured, known to leave forecasts alone, or refused by name."""

import dataclasses
import inspect
import math
from collections.abc import Mapping
from typing import Any

import chronax.models
from chronax.forecasting import losses
from chronax.layers.options import at_least, choose
from chronax.models.base import ForecastModel

EXOGENOUS = ("futr", "hist", "stat")

# What chronax reads outside the network.
HONOURED = """
    h input_size inference_input_size n_series loss scaler_type exclude_insample_y random_seed alias
    futr_exog_list hist_exog_list stat_exog_list cat_exog_list categorical_cardinalities cat_emb_dim
    batch_size valid_batch_size windows_batch_size inference_windows_batch_size
    learning_rate start_padding_enabled training_data_availability_threshold h_train step_size
"""
# What only neuralforecast's own training, or Lightning's choice of hardware, precision and logs, reads.
TRAINING = """
    valid_loss max_steps val_check_steps num_lr_decays early_stop_patience_steps val_monitor drop_last_loader
    dataloader_kwargs precision plugins
    optimizer optimizer_kwargs lr_scheduler lr_scheduler_kwargs
    accelerator strategy devices num_nodes logger callbacks max_epochs min_epochs min_steps max_time overfit_batches
    limit_train_batches limit_val_batches limit_test_batches val_check_interval check_val_every_n_epoch fast_dev_run
    num_sanity_val_steps log_every_n_steps enable_checkpointing enable_progress_bar enable_model_summary profiler
    accumulate_grad_batches gradient_clip_val gradient_clip_algorithm deterministic benchmark inference_mode barebones
    use_distributed_sampler detect_anomaly sync_batchnorm reload_dataloaders_every_n_epochs default_root_dir
    enable_autolog_hparams model_registry
"""
# A number of samples, where chronax computes their limit.
UNREAD = "n_samples"
KNOWN = frozenset(f"{HONOURED} {TRAINING} {UNREAD}".split())
# Settings that are honoured at these values only.
ONLY = {"limit_predict_batches": (None, 1.0)}
_USUAL_WINDOWS_A_BATCH = 1024


@dataclasses.dataclass(frozen=True)
class Stream:
    """One kind of exogenous columns, in the order that the network reads them."""

    continuous: tuple[str, ...]
    categorical: tuple[str, ...]
    tables: tuple[tuple[int, int], ...]  # the rows and width of each categorical column's embedding

    @property
    def names(self) -> tuple[str, ...]:
        return self.continuous + self.categorical

    @property
    def width(self) -> int:
        return len(self.continuous) + sum(width for _, width in self.tables)


@dataclasses.dataclass(frozen=True)
class Training:
    """How neuralforecast makes the windows that it trains on, and its steps."""

    history: int
    h: int
    step: int  # between windows
    start_padding: bool  # whether a history may begin before the longest series does
    least_shares: tuple[float, float]  # of a window's history, and of its horizon, that must be available
    series_a_batch: int
    windows_a_batch: int
    learning_rate: float


@dataclasses.dataclass(frozen=True)
class Settings:
    """How windows are made for a network, and how its outputs are named."""

    h: int
    history: int  # steps before the forecast
    n_series: int | None  # of a multivariate network
    futr: Stream
    hist: Stream
    stat: Stream
    exclude_insample_y: bool
    seed: int
    series_a_batch: int  # neuralforecast loads this many series at a time,
    windows_a_call: int  # and calls the network with this many of them
    suffixes: tuple[str, ...]  # of the forecast's columns
    quantiles: tuple[float, ...]
    training: Training
    reads_last: bool = True  # if not, a recurrent network reads its own forecast of the last observation


def model_class(name: str, ports: Mapping[str, type[ForecastModel]]) -> type[ForecastModel]:
    """The port of the torch class `name`: the user's, or else chronax's."""
    classes = {key: value for key, value in vars(chronax.models).items() if inspect.isclass(value)}
    ported = {key: value for key, value in classes.items() if issubclass(value, ForecastModel)}
    if (port := ports.get(name, ported.get(name))) is None:
        raise ValueError(
            f"its model, {name}, is not ported. chronax has {', '.join(sorted(ported))}. Give your own port with "
            f"load(..., ports={{{name!r}: YourPort}}), or leave the model out with models=[...]."
        )
    if not (inspect.isclass(port) and issubclass(port, ForecastModel)):
        raise ValueError(f"the port of {name} must be a subclass of chronax.ForecastModel, got {port!r}.")
    return port


def network_options(network: type[ForecastModel], saved: Mapping[str, Any], loss: losses.Loss) -> dict[str, Any]:
    """The arguments that build `network` as it was trained, in neuralforecast's dialect."""
    accepted = inspect.signature(network.__init__).parameters
    sizes = {f"{kind}_exog_size": _stream(kind, saved).width for kind in EXOGENOUS}
    refused = {
        name: value
        for name, value in saved.items()
        if (value not in ONLY[name] if name in ONLY else name not in {*KNOWN, *accepted, *network.unread_options})
    }
    for kind in EXOGENOUS:
        if sizes[f"{kind}_exog_size"] and f"{kind}_exog_size" not in accepted:
            refused[f"{kind}_exog_list"] = saved[f"{kind}_exog_list"]
    if refused:
        listed = ", ".join(f"{name}={value!r}" for name, value in refused.items())
        raise ValueError(f"the port {network.__name__} cannot honour {listed}.")
    derived = {"input_size": input_size(saved), "outputs": loss.outputs, "output_order": loss.order, **sizes}
    derived["dialect"] = "neuralforecast"
    return {name: value for name, value in {**saved, **derived}.items() if name in accepted}


def read_settings(saved: Mapping[str, Any], network: ForecastModel) -> Settings:
    history = input_size(saved)
    if network.recurrent:  # its first input is the step before the window
        history = (saved["inference_input_size"] if (saved["inference_input_size"] or 0) > 0 else history) + 1
    series_a_batch = saved["valid_batch_size"] or saved["batch_size"]
    windows_a_call = saved["inference_windows_batch_size"] or saved["windows_batch_size"] or -1
    at_least(1, h=saved["h"], valid_batch_size=series_a_batch)
    loss = saved["loss"]
    futr, hist, stat = (_stream(kind, saved) for kind in EXOGENOUS)
    return Settings(
        h=saved["h"],
        history=history,
        n_series=network.n_series,
        futr=futr,
        hist=hist,
        stat=stat,
        exclude_insample_y=bool(saved["exclude_insample_y"]),
        seed=saved["random_seed"] or 0,
        series_a_batch=series_a_batch,
        windows_a_call=series_a_batch if windows_a_call < 0 else min(windows_a_call, series_a_batch),
        suffixes=("_ql0.5",) if loss["cls"].endswith("IQLoss") else tuple(loss["state"]["output_names"]),
        quantiles=tuple(map(float, loss["state"].get("quantiles", ()))),
        training=_training(saved, network.recurrent),
    )


def _training(saved: Mapping[str, Any], recurrent: bool) -> Training:
    shares = saved["training_data_availability_threshold"]
    past, future = shares if isinstance(shares, list) else (shares, shares)
    has_step_weights = saved["loss"]["args"].get("horizon_weight") is not None
    at_least(1, step_size=saved["step_size"], batch_size=saved["batch_size"])
    return Training(
        history=input_size(saved) + recurrent,
        h=saved["h_train"] if recurrent and not has_step_weights else saved["h"],
        step=saved["step_size"],
        start_padding=bool(saved["start_padding_enabled"]),
        least_shares=(past, future),
        series_a_batch=saved["batch_size"],
        windows_a_batch=saved["windows_batch_size"] or _USUAL_WINDOWS_A_BATCH,
        learning_rate=saved["learning_rate"],
    )


def input_size(saved: Mapping[str, Any]) -> int:
    """Values are saved as they were passed, and one below 1 stands for three horizons."""
    return saved["input_size"] if saved["input_size"] > 0 else 3 * saved["h"]


def _stream(kind: str, saved: Mapping[str, Any]) -> Stream:
    names, embedded = saved[f"{kind}_exog_list"] or [], saved["cat_exog_list"] or []
    categorical = tuple(name for name in embedded if name in names)
    counts = [saved["categorical_cardinalities"][name] for name in categorical]
    tables = tuple((count + 1, _embedding_width(saved["cat_emb_dim"], count)) for count in counts)
    return Stream(tuple(name for name in names if name not in embedded), categorical, tables)


def _embedding_width(rule: int | str, count: int) -> int:
    if isinstance(rule, int):
        return rule
    widths = {"fastai": 1.6 * count**0.56, "sqrt": count**0.5, "half": count / 2}
    return min(math.ceil(choose("cat_emb_dim", rule, widths)), 50)
