"""Builds the installed neuralforecast's models from the options that their ports take."""

import contextlib
import importlib
import inspect
import logging
import os
import random
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch

_DISTRIBUTION_OF_WIDTH = {1: "Poisson", 2: "Normal", 3: "StudentT"}


def build(
    model_name: str,
    *,
    futr_exog_size: int = 0,
    hist_exog_size: int = 0,
    stat_exog_size: int = 0,
    outputs: int = 1,
    loss: str | None = None,
    random_seed: int | None = None,
    **options: Any,
) -> torch.nn.Module:
    """neuralforecast's model `model_name`, with `outputs` values a step and series.

    `loss` is the kind of loss that reads them: "point", "quantile", "distribution" or "mixture". The default is
    "point" for one output and "quantile" for more. `random_seed` defaults to a draw from torch's generator, so
    `torch.manual_seed` decides the weights. That draw is the only trace that the call leaves.
    """
    if random_seed is None:
        random_seed = int(torch.randint(2**31, ()))
    with isolated():
        model = model_class(model_name)
        sizes = {"futr": futr_exog_size, "hist": hist_exog_size, "stat": stat_exog_size}
        columns = {f"{kind}_exog_list": [f"{kind}_{i}" for i in range(size)] for kind, size in sizes.items() if size}
        _check_names(model, options)
        criterion = _loss(loss or ("point" if outputs == 1 else "quantile"), outputs)
        return model(**columns, **options, loss=criterion, valid_loss=None, random_seed=random_seed)


def model_class(model_name: str) -> type[torch.nn.Module]:
    """The class that `neuralforecast.models` exports as `model_name`."""
    models = importlib.import_module("neuralforecast.models")
    if model_name not in models.__all__:
        raise ValueError(f"neuralforecast has no model {model_name!r}. Choose from {sorted(models.__all__)}.")
    return getattr(models, model_name)


def _check_names(model: type, options: dict[str, Any]) -> None:
    """neuralforecast keeps unknown keywords for its trainer, so a misspelt option would be dropped in silence."""
    constructors = [vars(base)["__init__"] for base in model.__mro__ if "__init__" in vars(base)]
    known = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"neuralforecast's {model.__name__} has no option {', '.join(unknown)}. Check the spelling.")


def _loss(kind: str, outputs: int) -> torch.nn.Module:
    losses = importlib.import_module("neuralforecast.losses.pytorch")
    if kind == "point" and outputs == 1:
        return losses.MAE()
    if kind == "quantile" and outputs >= 1:
        return losses.MQLoss(quantiles=[(i + 1) / (outputs + 1) for i in range(outputs)])
    if kind == "distribution" and outputs in _DISTRIBUTION_OF_WIDTH:
        return losses.DistributionLoss(_DISTRIBUTION_OF_WIDTH[outputs])
    if kind == "mixture" and outputs >= 1:
        return losses.PMM(n_components=outputs) if outputs % 2 else losses.GMM(n_components=outputs // 2)
    raise ValueError(
        "loss must be 'point' (1 output), 'distribution' (1 to 3), 'quantile' or 'mixture' (1 or more), "
        f"got {kind!r} with outputs={outputs}."
    )


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """A constructor warns, logs, reseeds three generators and sets environment variables. None of that gets out."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        logging.disable(logging.INFO)
        yield
