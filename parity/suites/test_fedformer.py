"""FEDformer against neuralforecast."""

from parity.suites.fedformer_deviations import MISPLACED_MODES, MISSING_TRANSPOSE
from parity.suites.forecasters import configs, fails_upstream, forecaster

model = forecaster(
    "FEDformer",
    configs=configs(
        "futr",
        input_size=range(6, 13),
        conv_hidden_size=[5],
        random_seed=[1, 7],
        decoder_input_size_multiplier=[0.5, 0.7],
        modes=[2, 64],
        mode_select=["random", "low"],
        hidden_size=[8, 17],
        dropout=[0.0, 0.3],
        activation=["gelu", "relu"],
        encoder_layers=[1, 2],
        decoder_layers=[1, 2],
        MovingAvg_window=[3, 25],
    ),
    examples=[  # the lowest modes, where there are more to choose from
        {"h": 2, "input_size": 8, "batch": 2, "hidden_size": 8, "modes": 2, "mode_select": "low", "random_seed": 1},
    ],
    deviations=[MISPLACED_MODES, MISSING_TRANSPOSE],
)

neuralforecast_dialect = forecaster(
    "FEDformer",
    dialect="neuralforecast",
    configs=configs(
        h=[3],
        input_size=[12],
        batch=[2],
        loss=["point"],
        random_seed=[1],
        modes=[3],
        hidden_size=[16],
        encoder_layers=[1],
    ),
    full_size={"h": 24, "input_size": 144, "batch": 2, "futr_exog_size": 2, "random_seed": 1},
)

short_decoder = fails_upstream(
    "FEDformer",
    reason="The decoder's modes are chosen for half the input, so a shorter one lacks some. The port refuses it.",
    configs=configs(input_size=[20, 24], decoder_input_size_multiplier=[0.2], hidden_size=[8]),
    error=IndexError,
    match="out of bounds for dimension 3",
)

even_window = fails_upstream(
    "FEDformer",
    reason="An even moving average comes out one step short. The port refuses it.",
    configs=configs(input_size=[8], MovingAvg_window=[2, 4], hidden_size=[8]),
    error=RuntimeError,
    match="must match the size of tensor b .* dimension 1",
)
