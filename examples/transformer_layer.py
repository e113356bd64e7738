"""Checks a port of `nn.TransformerEncoderLayer` that is made of stock NNX layers."""

import jax
import torch
from flax import nnx

import parity


class EncoderLayer(nnx.Module):
    """Its attributes are named as torch's, so the weights need no rename table."""

    def __init__(self, width: int, heads: int, hidden: int, rate: float, *, rngs: nnx.Rngs) -> None:
        self.self_attn = nnx.MultiHeadAttention(
            heads, width, dropout_rate=rate, broadcast_dropout=False, decode=False, rngs=rngs
        )
        self.linear1 = nnx.Linear(width, hidden, rngs=rngs)
        self.linear2 = nnx.Linear(hidden, width, rngs=rngs)
        self.norm1 = nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
        self.norm2 = nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.dropout1 = nnx.Dropout(rate, rngs=rngs)
        self.dropout2 = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.norm1(x + self.dropout1(self.self_attn(x)))
        return self.norm2(x + self.dropout2(self.linear2(self.dropout(nnx.relu(self.linear1(x))))))


if __name__ == "__main__":
    reference = torch.nn.TransformerEncoderLayer(16, 4, 32, dropout=0.1, batch_first=True)
    report = parity.compare(reference, EncoderLayer(16, 4, 32, 0.1, rngs=nnx.Rngs(0)), torch.randn(2, 5, 16))
    print(report)
    raise SystemExit(report.status)
