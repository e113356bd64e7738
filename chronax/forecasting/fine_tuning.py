"""Further training of a loaded model, through `chronax.Trainer`."""

import jax
import numpy as np
import optax
from flax import nnx

from chronax.forecasting.trained import TrainedModel
from chronax.forecasting.windows import WindowSet
from chronax.inference import reseed
from chronax.training import Trainer


def fine_tune(
    model: TrainedModel, windows: WindowSet, steps: int, optimizer: optax.GradientTransformation | None, seed: int
) -> np.ndarray:
    """Changes `model`, unless a step's loss is not finite. Returns the loss before each step.

    As in neuralforecast, a step draws `batch_size` series, and then `windows_batch_size` of their windows.
    """
    training, generator = model.settings.training, np.random.default_rng(seed % 2**32)
    start = nnx.clone(model)
    reseed(start, jax.random.key(seed % 2**32))
    trainer = Trainer(start, optimizer or optax.adam(training.learning_rate), TrainedModel.training_loss)
    _, firsts, counts = np.unique(windows.series[:, 0], return_index=True, return_counts=True)
    losses = np.empty(steps)
    for step in range(steps):
        chosen = generator.choice(len(firsts), min(training.series_a_batch, len(firsts)), replace=False)
        pool = np.concatenate([np.arange(firsts[series], firsts[series] + counts[series]) for series in chosen])
        batch = generator.choice(pool, training.windows_a_batch, replace=len(pool) < training.windows_a_batch)
        losses[step] = trainer.step(windows[batch])
        if not np.isfinite(losses[step]):
            raise ValueError(
                f"The loss is {losses[step]} at step {step + 1}, so the model keeps its old weights. Lower the "
                "learning rate, or check that the data suits the loss."
            )
    nnx.update(model, nnx.state(trainer.model))
    return losses
