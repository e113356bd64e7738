"""DilatedRNN against neuralforecast."""

from typing import Any

import torch

from parity.suites.forecasters import FEATURES, Config, configs, fails_upstream, forecaster, reference
from parity.suites.recurrent import DECODER

model = forecaster(
    "DilatedRNN",
    configs=configs(
        "futr",
        "hist",
        "stat",
        **DECODER,
        input_size=range(4, 10),
        cell_type=["LSTM", "GRU", "RNN", "ResLSTM"],
        dilations=[[[2]], [[1, 3]], [[1], [2, 12]]],
        encoder_hidden_size=[3, 4],
    ),
    examples=[  # the first cell projects its shortcut, and the second does not
        {"h": 2, "input_size": 5, "batch": 2, "cell_type": "ResLSTM", "dilations": [[1], [2]], "encoder_hidden_size": 3}
    ],
    full_size={"h": 12, "input_size": 36, "batch": 4} | FEATURES,
)

ATTENTIVE = configs(
    h=[2],
    input_size=[5],
    batch=[2],
    loss=["point"],
    cell_type=["AttentiveLSTM"],
    dilations=[[[1, 2]]],
    encoder_hidden_size=[3],
    decoder_layers=[1],
)

attentive_cell = fails_upstream(
    "DilatedRNN",
    reason="The attentive layer splits its input into steps, and then uses it as one tensor. The port runs.",
    configs=ATTENTIVE,
    error=TypeError,
    match="expected Tensor as element 0 in argument 0, but got tuple",
)


def with_whole_inputs(c: Config) -> Any:
    """The reference, whose attentive layers get a tensor that stays whole when they split it."""

    def keep_whole(layer: Any, args: tuple[torch.Tensor, Any]) -> tuple[torch.Tensor, Any]:
        inputs: Any = args[0].clone()
        inputs.unbind = lambda dim: args[0]
        return inputs, args[1]

    model = reference("DilatedRNN")(c)
    for group in model.rnn_stack:
        for layer in group.cells:
            layer.register_forward_pre_hook(keep_whole)
    return model


mended_attentive_cell = forecaster("DilatedRNN", configs=ATTENTIVE, reference=with_whole_inputs)
