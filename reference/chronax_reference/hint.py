"""neuralforecast's HINT as a torch module, around a model whose samples are given."""

import importlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch


class Reconciliation(torch.nn.Module):
    """Samples `[N, windows, h, K]` -> what `HINT.predict` makes of them: a mean and `quantiles` on the last axis.

    HINT computes in NumPy, so the result has no gradient. Its draws are made by torch here, so that they can be seen.
    """

    def __init__(self, S: Sequence[Sequence[float]], reconciliation: str, quantiles: Sequence[float]) -> None:
        super().__init__()
        self.S, self.reconciliation, self.quantiles = S, reconciliation, quantiles

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        series, _, h, count = samples.shape
        rows = np.array(samples.tolist()).reshape(-1, count)
        loss = SimpleNamespace(
            is_distribution_output=True, num_samples=count, quantiles=self.quantiles, output_names=[]
        )
        model = SimpleNamespace(h=h, loss=loss, early_stop_patience_steps=-1, val_monitor=None)
        model.predict = lambda **arguments: np.column_stack([rows.mean(1), rows])
        hint = importlib.import_module("neuralforecast.models").HINT(h, np.array(self.S), model, self.reconciliation)
        with mock.patch("numpy.random.choice", _choice):
            forecast = hint.predict(SimpleNamespace(n_groups=series))
        return torch.tensor(forecast, dtype=samples.dtype).reshape(*samples.shape[:-1], -1)


def _choice(count: int, size: tuple[int, ...], replace: bool) -> Any:
    assert replace
    return np.array(torch.randint(count, size).tolist())
