"""TimesNet against neuralforecast."""

from parity.suites.forecasters import configs, fails_upstream, forecaster
from parity.suites.positions import POSITION_TABLE

model = forecaster(
    "TimesNet",
    configs=configs(
        "futr",
        input_size=range(5, 16),
        hidden_size=[4, 6],
        conv_hidden_size=[3, 4],
        dropout=[0.0, 0.3],
        top_k=[1, 2, 3],
        num_kernels=[1, 2, 4],
        encoder_layers=[1, 2],
    ),
    constants=POSITION_TABLE,
    unpaired=["model.*.conv*"],  # the port's images are flat, and it convolves all the periods in one call
    full_size={"h": 12, "input_size": 25, "batch": 2, "futr_exog_size": 2},
)

frequency_zero = fails_upstream(
    "TimesNet",
    reason="A top_k above (input_size + h) // 2 selects frequency 0, which has no period. The port refuses it.",
    configs=configs(h=[2], input_size=[4, 5], top_k=[4], hidden_size=[4], conv_hidden_size=[3], num_kernels=[1]),
    error=RuntimeError,
    match="0, 0, 4.* is invalid for input",
)
