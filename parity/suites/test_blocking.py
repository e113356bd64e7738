"""`Forward`, `Trainer` and `predict`'s blocks of windows, against neuralforecast.

Layers see other rows on the two sides, so they are unpaired here. Each model's own suite compares them.
"""

from typing import Any

import jax
import optax
import torch

from chronax import Forward, Trainer
from chronax.blocking import map_blocks
from chronax.inference import evaluate
from parity.suites.forecasters import configs, forecaster
from parity.suites.positions import POSITION_TABLE

BLOCK = 3
RATE = 0.125


def in_chunks(model: Any, windows: dict[str, Any]) -> Any:
    """What neuralforecast does with `inference_windows_batch_size`."""
    chunks = torch.arange(len(windows["insample_y"])).split(BLOCK)
    return torch.cat([model(jax.tree.map(lambda x, rows=rows: x[rows], windows)) for rows in chunks])


def after_a_step(model: Any, windows: dict[str, Any]) -> Any:
    """The forecast after a step of gradient descent on its own mean square."""

    def forecast(weights: dict[str, Any]) -> Any:
        statistics = {name: buffer.clone() for name, buffer in model.named_buffers()}  # a `Trainer` has its own too
        return torch.func.functional_call(model, weights | statistics, (windows,))

    weights = dict(model.named_parameters())
    with torch.enable_grad():
        free = {
            name: weight if weight.requires_grad else weight.detach().requires_grad_()
            for name, weight in weights.items()
        }
        slopes = torch.autograd.grad(forecast(free).square().mean(), list(free.values()), create_graph=True)
    return forecast(
        {name: weight - RATE * slope for (name, weight), slope in zip(weights.items(), slopes, strict=True)}
    )


def after_a_blocked_step(model: Any, windows: dict[str, Any]) -> Any:
    trainer = Trainer(model, optax.sgd(RATE), lambda m, w: (m(w) ** 2).mean((1, 2)), block=BLOCK, threads=1)
    trainer.step(windows)
    return trainer.model(windows)


padded = forecaster(
    "NHITS",
    configs=configs(
        batch=[2, 6, 7],
        h=[2],
        input_size=[4],
        loss=["point"],
        n_blocks=[[1, 0, 0]],
        mlp_units=[[[3, 3]]],
        futr_exog_size=[1],
    ),
    call_port=lambda model, windows: Forward(model, block=BLOCK, threads=1)(windows),
    modes=["eval"],
    unpaired=["*"],
)

# The encoder is long enough to score its sampled keys in turn, and the decoder short enough to score them all at once.
sampling = forecaster(
    "Informer",
    dialect="neuralforecast",
    configs=configs(
        batch=[2],
        h=[2],
        input_size=[84],
        loss=["point"],
        decoder_input_size_multiplier=[0.2],
        hidden_size=[4],
        n_head=[2],
        conv_hidden_size=[2],
        factor=[1],
        encoder_layers=[1],
    ),
    call_port=lambda model, windows, key: evaluate(model, windows, key),
    constants=POSITION_TABLE,
    modes=["eval"],
    unpaired=["*"],
)

training_step = forecaster(
    "DLinear",
    configs=configs(batch=[2, 7], h=[2], input_size=[4], loss=["point"], moving_avg_window=[3]),
    call_reference=after_a_step,
    call_port=after_a_blocked_step,
    modes=["train"],
    unpaired=["*"],
)

# With one BatchNorm, the model is cut there.
training_step_with_a_norm = forecaster(
    "DeepNPTS",
    configs=configs(batch=[7], h=[2], input_size=[4], loss=["point"], hidden_size=[3], n_layers=[1], dropout=[0.0]),
    call_reference=after_a_step,
    call_port=after_a_blocked_step,
    modes=["train"],
    unpaired=["*"],
)

# The entry points rewrite this model's products inside a loop, and its weights' gradients.
rewritten = forecaster(
    "GRU",
    configs=configs(
        batch=[4],
        h=[2],
        input_size=[3],
        loss=["point"],
        encoder_n_layers=[1],
        encoder_hidden_size=[3],
        decoder_layers=[1],
    ),
    call_reference=after_a_step,
    call_port=after_a_blocked_step,
    modes=["train"],
    unpaired=["*"],
)

mixing = forecaster(
    "TimesNet",
    configs=configs(
        batch=[4, 5],
        h=[2],
        input_size=[5],
        loss=["point"],
        hidden_size=[2],
        conv_hidden_size=[2],
        top_k=[1],
        num_kernels=[1],
        encoder_layers=[1],
        dropout=[0.0],
    ),
    call_reference=in_chunks,
    call_port=lambda model, windows: map_blocks(model, windows, BLOCK, pad=False),
    constants=POSITION_TABLE,
    unpaired=["*"],
)
