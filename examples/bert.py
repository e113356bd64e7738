"""BERT in Flax Linen, built from stock layers. It covers encoders with exact GELU, such as bert-base-uncased."""

import functools
import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import BertConfig, BertModel

import parity

Params = dict[str, Any]


def layer_norm(config: BertConfig, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=config.layer_norm_eps, use_fast_variance=False, name=name)


class Embedder(nn.Module):
    config: BertConfig

    @nn.compact
    def __call__(self, ids: jax.Array, segments: jax.Array, deterministic: bool) -> jax.Array:
        config = self.config
        words = nn.Embed(config.vocab_size, config.hidden_size, name="words")(ids)
        if config.pad_token_id is not None:  # torch does not train the padding token's row
            words = jnp.where((ids == config.pad_token_id)[..., None], jax.lax.stop_gradient(words), words)
        x = words + nn.Embed(config.type_vocab_size, config.hidden_size, name="segments")(segments)
        positions = jnp.arange(ids.shape[1])
        x = x + nn.Embed(config.max_position_embeddings, config.hidden_size, name="positions")(positions)
        x = layer_norm(config, "norm")(x)
        return nn.Dropout(config.hidden_dropout_prob)(x, deterministic)


class Block(nn.Module):
    config: BertConfig

    @nn.compact
    def __call__(self, x: jax.Array, visible: jax.Array | None, deterministic: bool) -> jax.Array:
        config = self.config
        attention = nn.MultiHeadDotProductAttention(
            num_heads=config.num_attention_heads,
            dropout_rate=config.attention_probs_dropout_prob,
            broadcast_dropout=False,
            name="mixer",
        )
        attended = attention(x, mask=visible, deterministic=deterministic)
        attended = nn.Dropout(config.hidden_dropout_prob)(attended, deterministic)
        x = layer_norm(config, "mixer_norm")(x + attended)

        h = nn.Dense(config.intermediate_size, name="expand")(x)
        h = nn.gelu(h, approximate=False)
        h = nn.Dense(config.hidden_size, name="shrink")(h)
        h = nn.Dropout(config.hidden_dropout_prob)(h, deterministic)
        return layer_norm(config, "ffn_norm")(x + h)


class Bert(nn.Module):
    config: BertConfig

    @nn.compact
    def __call__(
        self,
        input_ids: jax.Array,
        attention_mask: jax.Array | None = None,
        token_type_ids: jax.Array | None = None,
        deterministic: bool = True,
    ) -> tuple[jax.Array, jax.Array]:
        """Return the state of every token, and a summary made from the first."""
        config = self.config
        segments = jnp.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        visible = None if attention_mask is None else attention_mask[:, None, None, :] != 0
        hidden = Embedder(config, name="embedder")(input_ids, segments, deterministic)
        for i in range(config.num_hidden_layers):
            hidden = Block(config, name=f"block_{i}")(hidden, visible, deterministic)
        first = hidden[:, 0]
        pooled = nn.Dense(config.hidden_size, name="summary")(first)
        return hidden, jnp.tanh(pooled)


def convert(state: dict[str, np.ndarray], config: BertConfig) -> Params:
    """Turn a transformers state dict into the variables of `Bert`."""
    width, heads = config.hidden_size, config.num_attention_heads

    def dense(name: str) -> Params:
        return {"kernel": state[f"{name}.weight"].T, "bias": state[f"{name}.bias"]}

    def norm(name: str) -> Params:
        return {"scale": state[f"{name}.weight"], "bias": state[f"{name}.bias"]}

    def to_heads(name: str) -> Params:
        kernel = state[f"{name}.weight"].T.reshape(width, heads, -1)
        return {"kernel": kernel, "bias": state[f"{name}.bias"].reshape(heads, -1)}

    def from_heads(name: str) -> Params:
        kernel = state[f"{name}.weight"].T.reshape(heads, -1, width)
        return {"kernel": kernel, "bias": state[f"{name}.bias"]}

    params = {
        "embedder": {
            "words": {"embedding": state["embeddings.word_embeddings.weight"]},
            "segments": {"embedding": state["embeddings.token_type_embeddings.weight"]},
            "positions": {"embedding": state["embeddings.position_embeddings.weight"]},
            "norm": norm("embeddings.LayerNorm"),
        },
        "summary": dense("pooler.dense"),
    }
    for i in range(config.num_hidden_layers):
        layer = f"encoder.layer.{i}"
        params[f"block_{i}"] = {
            "mixer": {
                "query": to_heads(f"{layer}.attention.self.query"),
                "key": to_heads(f"{layer}.attention.self.key"),
                "value": to_heads(f"{layer}.attention.self.value"),
                "out": from_heads(f"{layer}.attention.output.dense"),
            },
            "mixer_norm": norm(f"{layer}.attention.output.LayerNorm"),
            "expand": dense(f"{layer}.intermediate.dense"),
            "shrink": dense(f"{layer}.output.dense"),
            "ffn_norm": norm(f"{layer}.output.LayerNorm"),
        }
    return {"params": jax.tree.map(jnp.asarray, params)}


def predict(reference: BertModel, inputs: dict[str, torch.Tensor]) -> jax.Array:
    """The port's hidden states in eval mode, with the reference's own weights."""
    state = {key: np.asarray(jnp.from_dlpack(tensor)) for key, tensor in reference.state_dict().items()}
    arrays = {name: jnp.asarray(tensor.numpy()) for name, tensor in inputs.items()}
    return Bert(reference.config).apply(convert(state, reference.config), **arrays)[0]


def tiny() -> BertModel:
    config = BertConfig(
        vocab_size=53,
        hidden_size=24,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=3,
    )
    return BertModel(config)


def example() -> dict[str, torch.Tensor]:
    input_ids = torch.tensor([[1, 17, 42, 8, 30, 5, 23], [1, 9, 51, 36, 12, 47, 4]])
    return {
        "input_ids": input_ids,
        "attention_mask": torch.ones_like(input_ids),
        "token_type_ids": torch.zeros_like(input_ids),
    }


def check(reference: BertModel, inputs: dict[str, torch.Tensor], **options: Any) -> parity.Report:
    return parity.compare(
        reference,
        Bert(reference.config),
        kwargs=inputs,
        convert=functools.partial(convert, config=reference.config),
        **options,
    )


if __name__ == "__main__":
    report = check(tiny(), example())
    print(report)
    sys.exit(report.status)
