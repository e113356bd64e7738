"""Encoders and decoders: transformer layers in turn. Full attention needs no `sample_key`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.circular import ConvLayer
from chronax.layers.linear import Linear
from chronax.layers.norms import LayerNorm
from chronax.layers.transformer import TransDecoderLayer, TransEncoderLayer


def split_key(key: jax.Array | None, count: int) -> list[jax.Array | None]:
    """`count` independent keys, or as many `None`."""
    return [None] * count if key is None else list(jax.random.split(key, count))


class TransEncoder(nnx.Module):
    """`attn_layers` in turn, with one of `conv_layers` (if any) between each two, and then `norm`."""

    def __init__(
        self, attn_layers: Sequence[TransEncoderLayer], conv_layers: Sequence[ConvLayer] = (), *, norm: LayerNorm
    ) -> None:
        if conv_layers and len(conv_layers) != len(attn_layers) - 1:
            raise ValueError(
                f"One ConvLayer goes between each two of the {len(attn_layers)} encoder layers, got {len(conv_layers)}."
            )
        self.attn_layers = nnx.List(attn_layers)
        self.conv_layers = nnx.List(conv_layers)
        self.norm = norm

    def __call__(
        self, x: jax.Array, *, sample_key: jax.Array | None = None, deterministic: bool | None = None
    ) -> jax.Array:
        for i, key in enumerate(split_key(sample_key, len(self.attn_layers))):
            x = self.attn_layers[i](x, sample_key=key, deterministic=deterministic)
            if i < len(self.conv_layers):
                x = self.conv_layers[i](x, use_running_average=deterministic)
        return self.norm(x)


class EncoderStack(nnx.Module):
    """Gives encoder i the last `L // 2**i` steps of `[B, L, D]`, and joins the results along time."""

    def __init__(self, encoders: Sequence[TransEncoder]) -> None:
        self.encoders = nnx.List(encoders)

    def __call__(
        self, x: jax.Array, *, sample_key: jax.Array | None = None, deterministic: bool | None = None
    ) -> jax.Array:
        count, length = len(self.encoders), x.shape[1]
        if length < 2 ** (count - 1):
            raise ValueError(f"A stack of {count} encoders needs at least {2 ** (count - 1)} steps, got {length}.")
        encoded = [
            self.encoders[i](x[:, -(length // 2**i) :], sample_key=key, deterministic=deterministic)
            for i, key in enumerate(split_key(sample_key, count))
        ]
        return jnp.concatenate(encoded, axis=1)


class TransDecoder(nnx.Module):
    """`layers` in turn, each attending to `cross`, then `norm` and, if there is one, `projection`."""

    def __init__(
        self, layers: Sequence[TransDecoderLayer], *, norm: LayerNorm, projection: Linear | None = None
    ) -> None:
        self.layers = nnx.List(layers)
        self.norm = norm
        self.projection = projection

    def __call__(
        self, x: jax.Array, cross: jax.Array, *, sample_key: jax.Array | None = None, deterministic: bool | None = None
    ) -> jax.Array:
        keys = split_key(sample_key, 2 * len(self.layers))
        for layer, self_key, cross_key in zip(self.layers, keys[::2], keys[1::2], strict=True):
            x = layer(x, cross, self_key=self_key, cross_key=cross_key, deterministic=deterministic)
        x = self.norm(x)
        return x if self.projection is None else self.projection(x)
