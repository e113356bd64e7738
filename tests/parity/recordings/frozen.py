"""The Port of format2.safetensors. That file stands for those that users hold: never record it again."""

import torch
from torch import nn

import parity
from tests.twins import Torch


def network(config):
    def forward(m, x, more):
        return torch.fft.fft(m.drop(m.norm(m.fc(x))).topk(config["k"]).values * more["scale"])

    return Torch(forward, fc=nn.Linear(*config["sizes"]), norm=nn.BatchNorm1d(3), drop=nn.Dropout(0.25))


frozen = parity.Port(
    configs=parity.options(sizes=[(2, 3)], k=[2], layers=[1]),
    reference=network,
    port=lambda config, rngs: network(config),
    inputs=lambda config: [torch.tensor([[0.5, -1.25], [2.5, 0.75], [-0.5, 1.5]]), {"scale": 0.5}],
)
