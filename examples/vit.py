"""A Vision Transformer classifier in Equinox, for one image. It covers models with exact GELU and no dropout."""

import functools
import math
import sys
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import ViTConfig, ViTForImageClassification

import parity


class Attention(eqx.Module):
    qkv: eqx.nn.Linear
    merge: eqx.nn.Linear
    heads: int = eqx.field(static=True)

    def __init__(self, config: ViTConfig, key: jax.Array) -> None:
        keys = jax.random.split(key)
        self.qkv = eqx.nn.Linear(config.hidden_size, 3 * config.hidden_size, key=keys[0])
        self.merge = eqx.nn.Linear(config.hidden_size, config.hidden_size, key=keys[1])
        self.heads = config.num_attention_heads

    def __call__(self, x: jax.Array) -> jax.Array:
        length, width = x.shape
        size = width // self.heads
        fused = jax.vmap(self.qkv)(x)
        q, k, v = fused.reshape(length, 3, self.heads, size).transpose(1, 2, 0, 3)
        scores = q @ k.mT / math.sqrt(size)
        weights = jax.nn.softmax(scores, axis=-1)
        mixed = weights @ v
        joined = mixed.swapaxes(0, 1).reshape(length, width)
        return jax.vmap(self.merge)(joined)


class Block(eqx.Module):
    norm1: eqx.nn.LayerNorm
    attn: Attention
    norm2: eqx.nn.LayerNorm
    expand: eqx.nn.Linear
    shrink: eqx.nn.Linear

    def __init__(self, config: ViTConfig, key: jax.Array) -> None:
        keys = jax.random.split(key, 3)
        self.norm1 = eqx.nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.attn = Attention(config, keys[0])
        self.norm2 = eqx.nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.expand = eqx.nn.Linear(config.hidden_size, config.intermediate_size, key=keys[1])
        self.shrink = eqx.nn.Linear(config.intermediate_size, config.hidden_size, key=keys[2])

    def __call__(self, x: jax.Array) -> jax.Array:
        h = jax.vmap(self.norm1)(x)
        x = x + self.attn(h)
        h = jax.vmap(self.norm2)(x)
        h = jax.vmap(self.expand)(h)
        h = jax.nn.gelu(h, approximate=False)
        return x + jax.vmap(self.shrink)(h)


@jax.checkpoint
def run_block(block: Block, x: jax.Array) -> jax.Array:
    """Apply a block, whose activations the backward pass recomputes to save memory."""
    return block(x)


class ViT(eqx.Module):
    patchify: eqx.nn.Conv2d
    summary_token: jax.Array
    positions: jax.Array
    blocks: list[Block]
    norm: eqx.nn.LayerNorm
    head: eqx.nn.Linear

    def __init__(self, config: ViTConfig, key: jax.Array) -> None:
        keys = jax.random.split(key, 4)
        width, patch = config.hidden_size, config.patch_size
        self.patchify = eqx.nn.Conv2d(config.num_channels, width, patch, stride=patch, key=keys[0])
        self.summary_token = jnp.zeros((1, width))
        self.positions = 0.02 * jax.random.normal(keys[1], (1 + (config.image_size // patch) ** 2, width))
        self.blocks = [Block(config, k) for k in jax.random.split(keys[2], config.num_hidden_layers)]
        self.norm = eqx.nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.head = eqx.nn.Linear(width, config.num_labels, key=keys[3])

    def __call__(self, pixel_values: jax.Array) -> jax.Array:
        """Return the logits of one image of shape (channels, height, width)."""
        grid = self.patchify(pixel_values)
        patches = grid.reshape(grid.shape[0], -1).T
        x = jnp.concatenate([self.summary_token, patches])
        x = x + self.positions
        for block in self.blocks:
            x = run_block(block, x)
        x = jax.vmap(self.norm)(x)
        summary = x[0]
        return self.head(summary)


def convert(state: dict[str, np.ndarray], config: ViTConfig) -> ViT:
    """Build a `ViT` that holds the weights of a transformers state dict, in their own dtype."""

    def pair(name: str) -> list[np.ndarray]:
        return [state[f"{name}.weight"], state[f"{name}.bias"]]

    def slots(model: ViT) -> list[jax.Array]:
        layers = [model.patchify, model.norm, model.head]
        for block in model.blocks:
            layers += [block.norm1, block.attn.qkv, block.attn.merge, block.norm2, block.expand, block.shrink]
        return [model.summary_token, model.positions, *(a for layer in layers for a in (layer.weight, layer.bias))]

    kernel, bias = pair("vit.embeddings.patch_embeddings.projection")
    arrays = [state["vit.embeddings.cls_token"][0], state["vit.embeddings.position_embeddings"][0]]
    arrays += [kernel, bias[:, None, None]]
    arrays += pair("vit.layernorm")
    arrays += pair("classifier")
    for i in range(config.num_hidden_layers):
        layer = f"vit.layers.{i}"
        weights = [state[f"{layer}.attention.{letter}_proj.weight"] for letter in "qkv"]
        biases = [state[f"{layer}.attention.{letter}_proj.bias"] for letter in "qkv"]
        arrays += pair(f"{layer}.layernorm_before")
        arrays += [np.concatenate(weights), np.concatenate(biases)]
        arrays += pair(f"{layer}.attention.o_proj")
        arrays += pair(f"{layer}.layernorm_after")
        arrays += pair(f"{layer}.mlp.fc1")
        arrays += pair(f"{layer}.mlp.fc2")
    skeleton = eqx.filter_eval_shape(lambda: ViT(config, jax.random.key(0)))
    return eqx.tree_at(slots, skeleton, [jnp.asarray(array) for array in arrays])


def predict(reference: ViTForImageClassification, inputs: dict[str, torch.Tensor]) -> jax.Array:
    """The port's logits for a batch, with the reference's own weights."""
    state = {key: np.asarray(jnp.from_dlpack(tensor)) for key, tensor in reference.state_dict().items()}
    model = convert(state, reference.config)
    return jax.vmap(model)(jnp.from_dlpack(inputs["pixel_values"].to(reference.dtype).contiguous()))


def tiny() -> ViTForImageClassification:
    config = ViTConfig(
        image_size=15,
        patch_size=5,
        hidden_size=24,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_labels=7,
    )
    return ViTForImageClassification(config)


def example() -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(2, 3, 15, 15, generator=torch.Generator().manual_seed(0))}


def check(reference: ViTForImageClassification, inputs: dict[str, torch.Tensor], **options: Any) -> parity.Report:
    return parity.compare(
        reference,
        ViT(reference.config, jax.random.key(0)),
        kwargs=inputs,
        convert=functools.partial(convert, config=reference.config),
        **options,
    )


if __name__ == "__main__":
    report = check(tiny(), example())
    print(report)
    sys.exit(report.status)
