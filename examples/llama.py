"""Llama as one function of its parameters, with stacked layers, fused projections and cached decoding.

It covers models with plain RoPE, SiLU, no biases and no dropout, such as SmolLM2.
"""

import functools
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import parity

Params = dict[str, Any]


class Cache(NamedTuple):
    """The rotated keys and the values so far, each (layers, batch, tokens, key heads, head size)."""

    keys: jax.Array
    values: jax.Array


def rms_norm(x: jax.Array, gain: jax.Array, eps: float) -> jax.Array:
    wide = x.astype(jnp.float32)
    mean_square = jnp.mean(wide * wide, axis=-1, keepdims=True)
    unit = wide * jax.lax.rsqrt(mean_square + eps)
    return gain * unit.astype(x.dtype)


def rope_angles(positions: jax.Array, config: LlamaConfig) -> jax.Array:
    """The angle of each pair of features, as (tokens, 1, head size / 2) in float32."""
    base = config.rope_parameters["rope_theta"]
    exponents = jnp.arange(0, config.head_dim, 2, dtype=jnp.float32) / config.head_dim
    frequencies = 1.0 / base**exponents
    return positions.astype(jnp.float32)[:, None, None] * frequencies


def rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    """Turn each pair of neighbouring features by its angle."""
    cos = jnp.cos(angles).astype(x.dtype)
    sin = jnp.sin(angles).astype(x.dtype)
    real, imaginary = x[..., 0::2], x[..., 1::2]
    new_real = real * cos - imaginary * sin
    new_imaginary = imaginary * cos + real * sin
    return jnp.stack([new_real, new_imaginary], axis=-1).reshape(x.shape)


def attend(q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array) -> jax.Array:
    """Grouped-query attention. A query that sees no key, as in left padding, gives zeros."""
    batch, length, heads, size = q.shape
    group = heads // k.shape[2]
    k = jnp.repeat(k, group, axis=2)
    v = jnp.repeat(v, group, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * size**-0.5
    weights = jax.nn.softmax(scores.astype(jnp.float32), where=visible).astype(q.dtype)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v)
    return mixed.reshape(batch, length, heads * size)


def block(
    x: jax.Array, layer: Params, past: Cache, angles: jax.Array, visible: jax.Array, config: LlamaConfig
) -> tuple[jax.Array, Cache]:
    heads, key_heads = config.num_attention_heads, config.num_key_value_heads
    h = rms_norm(x, layer["attn_gain"], config.rms_norm_eps)
    qkv = (h @ layer["w_qkv"]).reshape(*x.shape[:2], -1, config.head_dim)
    q, k, v = jnp.split(qkv, [heads, heads + key_heads], axis=2)
    q = rotate(q, angles)
    k = rotate(k, angles)
    k = jnp.concatenate([past.keys, k], axis=1)
    v = jnp.concatenate([past.values, v], axis=1)
    x = x + attend(q, k, v, visible) @ layer["w_out"]

    h = rms_norm(x, layer["ffn_gain"], config.rms_norm_eps)
    gate, up = jnp.split(h @ layer["w_gate_up"], 2, axis=-1)
    h = jax.nn.silu(gate) * up
    x = x + h @ layer["w_down"]
    return x, Cache(k, v)


def llama(
    params: Params,
    input_ids: jax.Array,
    attention_mask: jax.Array | None = None,
    past_key_values: Cache | None = None,
    *,
    config: LlamaConfig,
) -> tuple[jax.Array, Cache]:
    """Return the logits and the grown cache. A mask covers the cached tokens and then the new ones."""
    batch, length = input_ids.shape
    x = params["tokens"][input_ids]
    if config.pad_token_id is not None:  # torch does not train the padding token's row
        x = jnp.where((input_ids == config.pad_token_id)[..., None], jax.lax.stop_gradient(x), x)

    if past_key_values is None:
        empty = jnp.zeros((config.num_hidden_layers, batch, 0, config.num_key_value_heads, config.head_dim), x.dtype)
        past_key_values = Cache(empty, empty)
    seen = past_key_values.keys.shape[2]
    positions = seen + jnp.arange(length)
    angles = rope_angles(positions, config)
    visible = jnp.arange(seen + length) <= positions[:, None]
    if attention_mask is not None:
        visible = visible & (attention_mask[:, None, None, :] != 0)

    def step(x: jax.Array, layer_and_past: tuple[Params, Cache]) -> tuple[jax.Array, Cache]:
        return block(x, *layer_and_past, angles, visible, config)

    x, cache = jax.lax.scan(step, x, (params["layers"], past_key_values))
    x = rms_norm(x, params["final_gain"], config.rms_norm_eps)
    head = params["tokens"].T if config.tie_word_embeddings else params["head"]
    return x @ head, cache


def convert(state: dict[str, np.ndarray], config: LlamaConfig) -> Params:
    """Turn a transformers state dict into the parameters of `llama`."""

    def stacked(name: str) -> np.ndarray:
        return np.stack([state[f"model.layers.{i}.{name}.weight"].T for i in range(config.num_hidden_layers)])

    def interleave(w: np.ndarray) -> np.ndarray:
        """Make neighbours of columns i and i + head size / 2 of each head, which transformers rotates together."""
        halves = w.reshape(*w.shape[:2], -1, 2, config.head_dim // 2)
        return halves.swapaxes(-1, -2).reshape(w.shape)

    q = interleave(stacked("self_attn.q_proj"))
    k = interleave(stacked("self_attn.k_proj"))
    v = stacked("self_attn.v_proj")
    gate = stacked("mlp.gate_proj")
    up = stacked("mlp.up_proj")
    params = {
        "tokens": state["model.embed_tokens.weight"],
        "layers": {
            "attn_gain": stacked("input_layernorm"),
            "w_qkv": np.concatenate([q, k, v], axis=-1),
            "w_out": stacked("self_attn.o_proj"),
            "ffn_gain": stacked("post_attention_layernorm"),
            "w_gate_up": np.concatenate([gate, up], axis=-1),
            "w_down": stacked("mlp.down_proj"),
        },
        "final_gain": state["model.norm.weight"],
    }
    if not config.tie_word_embeddings:
        params["head"] = state["lm_head.weight"].T
    return jax.tree.map(jnp.asarray, params)


def predict(reference: LlamaForCausalLM, inputs: dict[str, torch.Tensor]) -> jax.Array:
    """The port's logits, with the reference's own weights."""
    state = {key: np.asarray(jnp.from_dlpack(tensor)) for key, tensor in reference.state_dict().items()}
    arrays = {name: jnp.asarray(tensor.numpy()) for name, tensor in inputs.items()}
    return llama(convert(state, reference.config), **arrays, config=reference.config)[0]


def tiny() -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=53,
        hidden_size=48,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
    )
    return LlamaForCausalLM(config)


def example() -> dict[str, torch.Tensor]:
    input_ids = torch.tensor([[1, 17, 42, 8, 30, 5, 23], [1, 9, 51, 36, 12, 47, 4]])
    return {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}


def check(reference: LlamaForCausalLM, inputs: dict[str, torch.Tensor], **options: Any) -> parity.Report:
    """Compare on the prompt, and then on two steps of decoding from the cache."""
    token = inputs["input_ids"][:, -1:]
    return parity.compare(
        reference,
        functools.partial(llama, config=reference.config),
        kwargs=inputs,
        convert=functools.partial(convert, config=reference.config),
        then=[
            parity.call(input_ids=token, past_key_values=parity.returned(1)),
            parity.call(input_ids=token, past_key_values=parity.returned(1)),
        ],
        **options,
    )


if __name__ == "__main__":
    report = check(tiny(), example())
    print(report)
    sys.exit(report.status)
