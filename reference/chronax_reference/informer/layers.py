"""Attention, distilling, and the layers of the encoder and the decoder. Tensors are `[B, L, D]`."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


class AttentionLayer(nn.Module):
    """Full attention for every query. With a `factor`, all but the sparsest queries then get a summary instead."""

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        factor: int | None,
        mask_flag: bool,
        attention_dropout: float = 0.0,
        interleave_heads: bool = False,
    ) -> None:
        super().__init__()
        self.n_head, self.factor, self.masked, self.interleaved = n_head, factor, mask_flag, interleave_heads
        inner = hidden_size - hidden_size % n_head
        self.query_projection = nn.Linear(hidden_size, inner)
        self.key_projection = nn.Linear(hidden_size, inner)
        self.value_projection = nn.Linear(hidden_size, inner)
        self.out_projection = nn.Linear(inner, hidden_size)
        if factor is None:
            self.weight_dropout = nn.Dropout(attention_dropout)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.query_projection(queries), self.key_projection(keys), self.value_projection(values)
        q, k, v = (x.unflatten(2, (self.n_head, -1)).transpose(1, 2) for x in projected)
        products = q @ k.mT
        logits = products / math.sqrt(q.shape[3])
        if self.masked:
            logits = logits.where(torch.ones_like(logits, dtype=torch.bool).tril(), -math.inf)
        weights = logits.softmax(3)
        if self.factor is None:
            context = self.weight_dropout(weights) @ v
        else:
            summary = v.cumsum(2) if self.masked else v.mean(2, keepdim=True)
            context = torch.where(_is_active(products.detach(), self.factor)[..., None], weights @ v, summary)
        merged = context if self.interleaved else context.transpose(1, 2)
        return self.out_projection(merged.reshape(*queries.shape[:2], -1))


def _is_active(products: Tensor, factor: int) -> Tensor:
    """Which queries attend, as `[B, H, L_Q]`, from the products `[B, H, L_Q, L_K]` of all queries and keys."""
    n_queries, n_keys = products.shape[2:]
    u, sample_size = (min(max(factor * math.ceil(math.log(n)), 1), n) for n in (n_queries, n_keys))
    sample = torch.randint(n_keys, (n_queries, sample_size), device=products.device)
    seen = products.take_along_dim(sample[None, None], dim=3)
    sparsity = seen.amax(3) - seen.sum(3) / n_keys
    return torch.zeros_like(sparsity, dtype=torch.bool).scatter(2, sparsity.topk(u).indices, True)


class _RingConv(nn.Conv1d):
    """A circular convolution of `[B, C, L]`. Unlike torch's, it may go round the sequence more than once."""

    def forward(self, input: Tensor) -> Tensor:
        length, padding = input.shape[2], int(self.padding[0])
        return functional.conv1d(input[..., torch.arange(-padding, length + padding) % length], self.weight, self.bias)


class ConvLayer(nn.Module):
    """Distilling, which about halves the length."""

    def __init__(self, c_in: int, *, padding: int = 1) -> None:
        super().__init__()
        self.downConv = _RingConv(c_in, c_in, 3, padding=padding)
        self.norm = nn.BatchNorm1d(c_in)

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool1d(functional.elu(self.norm(self.downConv(x.mT))), 3, 2, 1).mT


class _Layer(nn.Module):
    """What the two kinds of layer share: dropout and the feed-forward part."""

    def __init__(self, hidden_size: int, conv_hidden_size: int, dropout: float, activation: str) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            nn.Conv1d(hidden_size, conv_hidden_size, 1),
            nn.Conv1d(conv_hidden_size, hidden_size, 1),
        )
        self.act = getattr(functional, activation)
        self.dropout = nn.Dropout(dropout)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.conv2(self.dropout(self.act(self.conv1(x.mT)))).mT)


class TransEncoderLayer(_Layer):
    """Self-attention and the feed-forward part, each added to its input and normalised."""

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        conv_hidden_size: int,
        factor: int | None,
        dropout: float,
        activation: str = "gelu",
        interleave_heads: bool = False,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation)
        attention = partial(AttentionLayer, hidden_size=hidden_size, n_head=n_head, attention_dropout=dropout)
        self.attention = attention(factor=factor, mask_flag=False, interleave_heads=interleave_heads)
        self.norm1, self.norm2 = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1(x + self.dropout(self.attention(x, x, x)))
        return self.norm2(x + self._feed_forward(x))


class TransDecoderLayer(_Layer):
    """Masked self-attention, cross-attention and the feed-forward part, each added to its input and normalised."""

    def __init__(
        self,
        *,
        hidden_size: int,
        n_head: int,
        conv_hidden_size: int,
        factor: int | None,
        dropout: float,
        activation: str = "gelu",
        full_cross_attention: bool = False,
        interleave_self: bool = False,
        interleave_cross: bool = False,
    ) -> None:
        super().__init__(hidden_size, conv_hidden_size, dropout, activation)
        attention = partial(AttentionLayer, hidden_size=hidden_size, n_head=n_head, attention_dropout=dropout)
        cross_factor = None if full_cross_attention else factor
        self.self_attention = attention(factor=factor, mask_flag=True, interleave_heads=interleave_self)
        self.cross_attention = attention(factor=cross_factor, mask_flag=False, interleave_heads=interleave_cross)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(hidden_size) for _ in range(3))

    def forward(self, x: Tensor, cross: Tensor) -> Tensor:
        x = self.norm1(x + self.dropout(self.self_attention(x, x, x)))
        x = self.norm2(x + self.dropout(self.cross_attention(x, cross, cross)))
        return self.norm3(x + self._feed_forward(x))
