"""Trains a model in neuralforecast, fine-tunes it in JAX, measures new intervals for it, and takes it back.

Run it with `python examples/fine_tune.py`. It needs the `nf` extra, and writes only to a temporary folder.
"""

import tempfile
from pathlib import Path

import optax
from neuralforecast import NeuralForecast
from neuralforecast.models import NHITS
from neuralforecast.utils import AirPassengersDF as df

import chronax


def main(folder: Path) -> tuple[float, float, float]:
    """The first and last training loss in JAX, and the largest difference between the two sides' forecasts."""
    past = df[:-24]  # the last two years are kept for the intervals
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    sizes = {"h": 12, "input_size": 24, "mlp_units": [[32, 32]], "windows_batch_size": 64}
    trained = NeuralForecast([NHITS(**sizes, scaler_type="robust", max_steps=5, **quiet)], freq="ME")
    trained.fit(past)
    trained.save(str(folder / "trained"))

    forecaster = chronax.load(folder / "trained")
    losses = forecaster.fine_tune(past, steps=100, optimizer=optax.adam(3e-3))["NHITS"]
    forecaster.calibrate(df, n_windows=13)
    forecaster.save(folder / "tuned")

    columns = ["NHITS", "NHITS-lo-80", "NHITS-hi-80"]
    in_jax = forecaster.predict(df, level=[80])[columns]
    in_torch = NeuralForecast.load(str(folder / "tuned")).predict(df, level=[80])[columns]
    return float(losses[0]), float(losses[-1]), float((in_jax - in_torch).abs().max(axis=None))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        first, last, difference = main(Path(scratch))
    print(f"Fine-tuning took the loss from {first:.3f} to {last:.3f}.")
    print(f"neuralforecast's forecasts from the saved model are within {difference:.1e} passengers of chronax's.")
