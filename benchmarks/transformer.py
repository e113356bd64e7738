"""A transformer encoder of two layers that takes tokens and a mask, in stock torch layers and in stock NNX layers."""

import jax
import torch
from flax import nnx
from torch import nn

from chronax.layers import LayerNorm

TOKENS, WIDTH, HEADS, HIDDEN, DEPTH, RATE = 100, 32, 4, 64, 2, 0.1


class TorchEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, RATE, batch_first=True) for _ in range(DEPTH)
        )

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x: torch.Tensor = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=mask == 0)
        return x


class Layer(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.self_attn = nnx.MultiHeadAttention(
            HEADS, WIDTH, dropout_rate=RATE, broadcast_dropout=False, decode=False, rngs=rngs
        )
        self.linear1, self.linear2 = nnx.Linear(WIDTH, HIDDEN, rngs=rngs), nnx.Linear(HIDDEN, WIDTH, rngs=rngs)
        self.norm1, self.norm2 = LayerNorm(WIDTH), LayerNorm(WIDTH)
        self.dropout, self.dropout1, self.dropout2 = (nnx.Dropout(RATE, rngs=rngs) for _ in range(3))

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        x = self.norm1(x + self.dropout1(self.self_attn(x, mask=mask[:, None, None] != 0)))
        return self.norm2(x + self.dropout2(self.linear2(self.dropout(nnx.relu(self.linear1(x))))))


class Encoder(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(TOKENS, WIDTH, rngs=rngs)
        self.layers = nnx.List(Layer(rngs) for _ in range(DEPTH))

    def __call__(self, tokens: jax.Array, mask: jax.Array) -> jax.Array:
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, mask)
        return x


def pair() -> tuple[nn.Module, nnx.Module, list[torch.Tensor]]:
    """With an example, whose mask is all ones."""
    torch.manual_seed(0)
    return TorchEncoder(), Encoder(nnx.Rngs(0)), [torch.randint(TOKENS, (2, 8)), torch.ones(2, 8, dtype=torch.int64)]
