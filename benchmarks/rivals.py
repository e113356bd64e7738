"""One model at its default width on each side, as jobs to time. Each side imports only its own libraries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

HORIZON = 24
SERIES = 7
MULTIVARIATE = (
    *("iTransformer", "MLPMultivariate", "RMoK", "SOFTS", "SOFTSSharp", "StemGNN", "TimeMixer", "TimeXer", "TSMixer"),
    *("TSMixerx", "XLinear"),
)

Job = Callable[[], object]


@dataclass(frozen=True)
class Work:
    """A forward pass in eval mode or, with `training`, a step of Adam on the mean absolute error with dropout on."""

    model: str
    windows: int
    steps: int = 96
    training: bool = False

    def __str__(self) -> str:
        return f"{self.model} {'training step' if self.training else 'forward'}, {self.windows} x {self.steps}"

    @property
    def options(self) -> dict[str, Any]:
        series = {"n_series": SERIES} if self.model in MULTIVARIATE else {}
        return {"h": HORIZON, "input_size": self.steps, "outputs": 3 if self.model == "DeepAR" else 1} | series

    def batch(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The windows and their targets."""
        shape = self.windows, self.steps + HORIZON, self.options.get("n_series", 1)
        y = np.random.default_rng(0).standard_normal(shape, np.float32)
        past = y[:, : self.steps].copy()
        return {"insample_y": past, "insample_mask": np.ones_like(past)}, y[:, self.steps :].copy()


def reference(work: Work) -> Any:
    from chronax_reference.neuralforecast import build

    return build(work.model, **work.options, loss="distribution" if work.model == "DeepAR" else None, random_seed=0)


def in_torch(work: Work) -> Job:
    import torch

    model, (arrays, y) = reference(work).train(work.training), work.batch()
    absent = dict.fromkeys(("futr_exog", "hist_exog", "stat_exog"))
    windows, target = absent | {key: torch.from_numpy(x) for key, x in arrays.items()}, torch.from_numpy(y)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def forward() -> None:
        with torch.inference_mode():
            model(windows)

    def step() -> None:
        optimizer.zero_grad()
        (model(windows) - target).abs().mean().backward()
        optimizer.step()

    return step if work.training else forward


def port(work: Work, weights: dict[str, np.ndarray], aliases: dict[str, str]) -> Any:
    """It holds `weights`, the reference's, in the dialect that computes what the reference does."""
    import inspect

    from chronax import models
    from chronax.forecasting.weights import fill

    kind = getattr(models, work.model)
    dialect = {"dialect": "neuralforecast"} if "dialect" in inspect.signature(kind.__init__).parameters else {}
    return fill(
        lambda rngs: kind(**work.options, **dialect, rngs=rngs), weights, aliases=aliases, ignore=["*loss.quantiles"]
    )


def losses(model: Any, batch: Any) -> Any:
    return abs(model(batch[0]) - batch[1]).mean((1, 2))


def in_jax(work: Work, model: Any, **options: int) -> Job:
    """`options` are those of the entry points."""
    import optax

    import chronax

    batch = work.batch()
    if not work.training:
        forward = chronax.Forward(model, **options)
        return lambda: forward(batch[0]).block_until_ready()
    trainer = chronax.Trainer(model, optax.adam(1e-4), losses, **options)
    return lambda: trainer.step(batch).block_until_ready()


def weights_of(work: Work) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The reference's weights, and which of them are tied."""
    from parity.weights_transfer import describe

    weights, _, aliases = describe(reference(work))
    return weights, aliases
