"""xLSTM against neuralforecast. Its sLSTM blocks need CUDA there, so the xlstm package's plain cell stands in."""

from typing import Any

from chronax_reference.xlstm import slstm_on_cpu
from parity.suites.forecasters import FEATURES, Config, configs, fails_upstream, forecaster, reference

BLOCKS: dict[str, Any] = {"encoder_n_blocks": [1, 2], "encoder_dropout": [0.0, 0.3]}
FULL_SIZE = {"h": 12, "input_size": 36, "batch": 2}

matrix_memory = forecaster(
    "xLSTM",
    configs=configs(
        "futr",
        "hist",
        "stat",
        **BLOCKS,
        encoder_hidden_size=[4, 5],
        encoder_bias=[True, False],
        decoder_hidden_size=[3],
        decoder_layers=[1, 2],
        decoder_dropout=[0.0, 0.2],
        decoder_activation=[None, "Tanh"],
    ),
    full_size=FULL_SIZE | FEATURES,
    requires="xlstm",
)


def without_cuda(c: Config) -> Any:
    with slstm_on_cpu():
        return reference("xLSTM")(c)


scalar_memory = forecaster(
    "xLSTM",
    configs=configs(**BLOCKS, loss=["point"], backbone=["sLSTM"], encoder_hidden_size=[12, 16], decoder_layers=[1]),
    reference=without_cuda,
    full_size=FULL_SIZE | {"backbone": "sLSTM"},
    requires="xlstm",
)

default_input_size = fails_upstream(
    "xLSTM",
    reason="The default input_size of -1 reaches the blocks as their length. The port takes it for three horizons.",
    configs=configs(input_size=[-1], steps=[3], encoder_hidden_size=[4]),
    error=RuntimeError,
    match="negative dimension -1",
    requires="xlstm",
)
