"""Trains a model in neuralforecast, fine-tunes it in JAX with optax, and takes it back.

Run it with `python examples/fine_tune.py`. It needs the `nf` extra, and writes only to a temporary folder.
"""

import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from neuralforecast import NeuralForecast
from neuralforecast.models import NHITS
from neuralforecast.utils import AirPassengersDF as df

import chronax
from chronax.forecasting.trained import Batch, TrainedModel


@nnx.jit
def train_step(model: TrainedModel, optimizer: nnx.Optimizer, batch: Batch) -> jax.Array:
    loss, gradients = nnx.value_and_grad(TrainedModel.training_loss)(model, batch)
    optimizer.update(model, gradients)
    return loss


def main(folder: Path) -> tuple[float, float, float]:
    """The first and last training loss in JAX, and the largest difference between the two sides' forecasts."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    nhits = NHITS(h=12, input_size=24, mlp_units=[[32, 32]], scaler_type="robust", max_steps=5, **quiet)
    trained = NeuralForecast([nhits], freq="ME")
    trained.fit(df)
    trained.save(str(folder / "trained"))

    forecaster = chronax.load(folder / "trained")
    model, windows = forecaster.models["NHITS"], forecaster.windows(df)
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    rng = np.random.default_rng(0)
    model.train()
    losses = [train_step(model, optimizer, windows[rng.choice(len(windows), 64)]) for _ in range(100)]
    forecaster.save(folder / "tuned")

    in_jax = forecaster.predict(df)["NHITS"]
    in_torch = NeuralForecast.load(str(folder / "tuned")).predict(df)["NHITS"]
    return float(losses[0]), float(losses[-1]), float((in_jax - in_torch).abs().max())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        first, last, difference = main(Path(scratch))
    print(f"Fine-tuning took the loss from {first:.3f} to {last:.3f}.")
    print(f"neuralforecast's forecasts from the saved model are within {difference:.1e} passengers of chronax's.")
