"""DeepAR against neuralforecast."""

import torch

import parity
from chronax.layers.activation_layers import FUNCTIONS, activation_layer
from parity.suites.forecasters import configs, forecaster
from parity.suites.recurrent import stepwise

decoder_activation = parity.Port(
    configs=parity.options(name=["PReLU", "RReLU"]),
    examples=[{"name": name} for name in FUNCTIONS],
    reference=lambda c: getattr(torch.nn, c["name"])(),
    port=lambda c, rngs: activation_layer(c["name"], rngs=rngs),
    inputs=lambda c: [parity.floats(3, 8)],
    oracle="torch",
)

CONFIGS = configs(
    "futr",
    "hist",
    "stat",
    steps=range(1, 7),
    lstm_n_layers=[1, 2, 3],
    lstm_hidden_size=range(2, 7),
    lstm_dropout=[0.0, 0.3],
    decoder_hidden_layers=[0, 1, 2],
    decoder_hidden_size=range(2, 6),
    decoder_activation=[None, "GELU", "PReLU"],
)

model = forecaster(
    "DeepAR",
    configs=CONFIGS,
    vary_shapes=[0, 1],
    full_size={"h": 12, "input_size": 36, "steps": 37, "batch": 4, "loss": "distribution", "outputs": 3},
)
carried_state = stepwise("DeepAR", configs=CONFIGS)
