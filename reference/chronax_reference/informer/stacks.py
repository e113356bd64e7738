"""Encoders and the decoder."""

from collections.abc import Iterable
from itertools import zip_longest

import torch
from torch import Tensor, nn


class Encoder(nn.Module):
    """Encoder layers with distilling layers, if any, between them, and a last norm."""

    def __init__(self, layers: Iterable[nn.Module], distillers: Iterable[nn.Module], hidden_size: int) -> None:
        super().__init__()
        self.attn_layers, self.conv_layers = nn.ModuleList(layers), nn.ModuleList(distillers)
        self.norm = nn.LayerNorm(hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        for layer, distil in zip_longest(self.attn_layers, self.conv_layers):
            x = layer(x) if distil is None else distil(layer(x))
        return self.norm(x)


class EncoderStack(nn.Module):
    """Each encoder reads a tail half as long as the one before. Their results are joined along time."""

    def __init__(self, encoders: Iterable[Encoder]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        return torch.cat([encoder(x[:, length - (length >> i) :]) for i, encoder in enumerate(self.encoders)], dim=1)


class Decoder(nn.Module):
    """Decoder layers, a last norm, and the projection if the dialect keeps it here."""

    def __init__(self, layers: Iterable[nn.Module], hidden_size: int, projection: nn.Module | None) -> None:
        super().__init__()
        self.layers, self.norm, self.projection = nn.ModuleList(layers), nn.LayerNorm(hidden_size), projection

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory)
        return self.norm(x) if self.projection is None else self.projection(self.norm(x))
