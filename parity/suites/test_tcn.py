"""TCN against neuralforecast."""

from parity.suites.forecasters import FEATURES, FULL_SIZE, configs, fails_upstream, forecaster
from parity.suites.recurrent import DECODER

model = forecaster(
    "TCN",
    configs=configs(
        "futr",
        "hist",
        "stat",
        **DECODER,
        kernel_size=[2, 3],
        dilations=[[1], [1, 2], [3, 1, 8]],
        encoder_hidden_size=[3, 4],
        encoder_activation=["ReLU", "Tanh", "PReLU"],
    ),
    full_size=FULL_SIZE | FEATURES,
)

one_tap = fails_upstream(
    "TCN",
    reason="With no padding to cut off, the whole sequence is cut off. The port takes a kernel of one step.",
    configs=configs(kernel_size=[1], encoder_hidden_size=[3]),
    error=RuntimeError,
    match="Kernel size can't be greater than actual input size",
)
