"""The Informer, its encoder and its decoder against neuralforecast, which also certifies the torch reference."""

from typing import Any

import optax
import torch

import parity
from chronax import models
from chronax_reference import air_passengers, informer
from chronax_reference.neuralforecast import build
from parity.suites import informer_cases as cases
from parity.suites.forecasters import ORACLE, configs, forecaster
from parity.suites.informer_cases import FEED_FORWARD, HEADS, WINDOW
from parity.suites.informer_upstream import BATCH_LEAK, DISTILLING_PADDING, HEAD_TRANSPOSE
from parity.suites.positions import POSITION_TABLE

DEVIATIONS = [HEAD_TRANSPOSE, DISTILLING_PADDING, BATCH_LEAK]
SHALLOW: dict[str, Any] = {"encoder_layers": [2], "distil": [False, True], "decoder_layers": [1]}
ANY_DEPTH: dict[str, Any] = {"encoder_layers": [1, 2, 3], "distil": [False, True], "decoder_layers": [1, 2]}

encoder = parity.Port(
    configs=cases.configs(HEADS, FEED_FORWARD, length=range(5, 13), encoder_layers=[1, 2], distil=[True]),
    reference=lambda c: build("Informer", h=1, input_size=2, **cases.options(c)).encoder,
    port=lambda c, rngs: models.Informer(1, 2, **cases.options(c), rngs=rngs).encoder,
    inputs=cases.sequence("hidden_size"),
    deviations=DEVIATIONS,
    **ORACLE,
)

decoder = parity.Port(
    configs=cases.configs(HEADS, FEED_FORWARD, cross_length=range(3, 13), decoder_layers=[1, 2]),
    reference=lambda c: build("Informer", h=1, input_size=2, **cases.options(c)).decoder,
    port=lambda c, rngs: models.Informer(1, 2, **cases.options(c), rngs=rngs).decoder,
    inputs=cases.sequence_and_cross,
    deviations=[HEAD_TRANSPOSE, BATCH_LEAK],
    **ORACLE,
)

model = forecaster(
    "Informer",
    configs=configs(**WINDOW, **HEADS, **FEED_FORWARD, **SHALLOW),
    constants=POSITION_TABLE,
    deviations=DEVIATIONS,
    optimizers=(lambda parameters: torch.optim.Adam(parameters, lr=1e-3), optax.adam(1e-3)),
)

neuralforecast_dialect = forecaster(
    "Informer",
    dialect="neuralforecast",
    configs=configs(**WINDOW | {"batch": [2, 3]}, **HEADS, **FEED_FORWARD, **SHALLOW),
    constants=POSITION_TABLE,
    deviations=[BATCH_LEAK],
    full_size={"h": 24, "input_size": 96, "batch": 4, "futr_exog_size": 4, "n_head": 4},
)

trained_on_air_passengers = forecaster(
    "Informer",
    dialect="neuralforecast",
    configs=parity.options(h=[12], input_size=[24]),
    reference=lambda c: air_passengers.trained("Informer", steps=10, **c),
    inputs=lambda c: [air_passengers.windows(c["input_size"], 8)],
    constants=POSITION_TABLE,
    weights="trained",
)

reference = forecaster(
    "Informer",
    configs=configs(**WINDOW, **HEADS, **FEED_FORWARD, **ANY_DEPTH),
    port=lambda c, rngs: informer.Informer(**cases.options(c)),
    constants=POSITION_TABLE,
    deviations=DEVIATIONS,
)

reference_neuralforecast_dialect = forecaster(
    "Informer",
    configs=configs(**WINDOW, **HEADS, **FEED_FORWARD, **ANY_DEPTH),
    port=lambda c, rngs: informer.Informer(**cases.options(c), dialect="neuralforecast"),
    constants=POSITION_TABLE,
    deviations=[BATCH_LEAK],
)
