"""T5 in Flax NNX, returning only the logits. It covers the first T5, with ReLU and one embedding, such as t5-small."""

import functools
import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx
from jax.typing import DTypeLike
from transformers import T5Config, T5ForConditionalGeneration

import parity


def rms_norm(config: T5Config, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(config.d_model, epsilon=config.layer_norm_epsilon, rngs=rngs)


def distance_bucket(distance: jax.Array, buckets: int, reach: int) -> jax.Array:
    """Half of the buckets hold one distance each. The rest widen geometrically, and the last has no end."""
    near = buckets // 2
    ratio = jnp.maximum(distance, near).astype(jnp.float32) / near
    steps = jnp.log(ratio) / math.log(reach / near) * (buckets - near)
    far = near + steps.astype(jnp.int32)
    far = jnp.minimum(far, buckets - 1)
    return jnp.where(distance < near, distance, far)


class OffsetBias(nnx.Module):
    """A learned score for each head and each offset from query to key."""

    def __init__(self, config: T5Config, causal: bool, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.causal = causal
        self.buckets = config.relative_attention_num_buckets
        self.reach = config.relative_attention_max_distance
        self.table = nnx.Embed(self.buckets, config.num_heads, param_dtype=dtype, rngs=rngs)

    def __call__(self, length: int) -> jax.Array:
        positions = jnp.arange(length)
        ahead = positions[None, :] - positions[:, None]
        if self.causal:
            bucket = distance_bucket(jnp.maximum(-ahead, 0), self.buckets, self.reach)
        else:
            half = self.buckets // 2
            bucket = distance_bucket(jnp.abs(ahead), half, self.reach)
            bucket = bucket + half * (ahead > 0)
        return self.table(bucket).transpose(2, 0, 1)


class Attention(nnx.Module):
    """A residual attention step over the input itself, or over `memory`. T5 does not scale the scores."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        width, heads, size = config.d_model, config.num_heads, config.d_kv
        self.norm = rms_norm(config, rngs)
        self.query = nnx.Einsum("btm,mhd->bthd", (width, heads, size), rngs=rngs)
        self.key = nnx.Einsum("btm,mhd->bthd", (width, heads, size), rngs=rngs)
        self.value = nnx.Einsum("btm,mhd->bthd", (width, heads, size), rngs=rngs)
        self.merge = nnx.Einsum("bthd,hdm->btm", (heads, size, width), rngs=rngs)
        self.drop = nnx.Dropout(config.dropout_rate, rngs=rngs)

    def __call__(
        self, x: jax.Array, visible: jax.Array | None, bias: jax.Array | None = None, memory: jax.Array | None = None
    ) -> jax.Array:
        h = self.norm(x)
        source = h if memory is None else memory
        q = self.query(h)
        k = self.key(source)
        v = self.value(source)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
        if bias is not None:
            scores = scores + bias
        weights = jax.nn.softmax(scores, where=visible)
        weights = self.drop(weights)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v)
        update = self.merge(mixed)
        return x + self.drop(update)


class FeedForward(nnx.Module):
    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.norm = rms_norm(config, rngs)
        self.expand = nnx.Linear(config.d_model, config.d_ff, use_bias=False, rngs=rngs)
        self.shrink = nnx.Linear(config.d_ff, config.d_model, use_bias=False, rngs=rngs)
        self.drop = nnx.Dropout(config.dropout_rate, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        h = self.norm(x)
        h = self.expand(h)
        h = jax.nn.relu(h)
        h = self.drop(h)
        h = self.shrink(h)
        return x + self.drop(h)


class Layer(nnx.Module):
    def __init__(self, config: T5Config, has_memory: bool, rngs: nnx.Rngs) -> None:
        self.own = Attention(config, rngs)
        self.cross = Attention(config, rngs) if has_memory else None
        self.ffn = FeedForward(config, rngs)


class Tower(nnx.Module):
    """The encoder, or the decoder if it is causal. All layers share one offset bias."""

    def __init__(self, config: T5Config, depth: int, causal: bool, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.offsets = OffsetBias(config, causal, dtype, rngs)
        self.layers = nnx.List([Layer(config, causal, rngs) for _ in range(depth)])
        self.norm = rms_norm(config, rngs)
        self.drop = nnx.Dropout(config.dropout_rate, rngs=rngs)

    def __call__(
        self,
        x: jax.Array,
        visible: jax.Array | None,
        memory: jax.Array | None = None,
        memory_visible: jax.Array | None = None,
    ) -> jax.Array:
        bias = self.offsets(x.shape[1])
        x = self.drop(x)
        for layer in self.layers:
            x = layer.own(x, visible, bias)
            if layer.cross is not None:
                x = layer.cross(x, memory_visible, memory=memory)
            x = layer.ffn(x)
        x = self.norm(x)
        return self.drop(x)


class T5(nnx.Module):
    def __init__(self, config: T5Config, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(config.vocab_size, config.d_model, param_dtype=dtype, rngs=rngs)
        self.reader = Tower(config, config.num_layers, causal=False, dtype=dtype, rngs=rngs)
        self.writer = Tower(config, config.num_decoder_layers, causal=True, dtype=dtype, rngs=rngs)
        self.output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0

    def __call__(
        self, input_ids: jax.Array, decoder_input_ids: jax.Array, attention_mask: jax.Array | None = None
    ) -> jax.Array:
        present = None if attention_mask is None else attention_mask[:, None, None, :] != 0
        memory = self.reader(self.tokens(input_ids), present)
        earlier = jnp.tri(decoder_input_ids.shape[1], dtype=bool)
        y = self.writer(self.tokens(decoder_input_ids), earlier, memory, present)
        y = y * self.output_scale
        return self.tokens.attend(y)


def convert(state: dict[str, np.ndarray], config: T5Config) -> T5:
    """Build a `T5` that holds the weights of a transformers state dict, in their own dtype."""
    width, heads, size = config.d_model, config.num_heads, config.d_kv
    model = nnx.eval_shape(lambda: T5(config, dtype=state["shared.weight"].dtype, rngs=nnx.Rngs(0)))

    def put(param: nnx.Param, array: np.ndarray) -> None:
        param.set_value(jnp.asarray(array))

    def load_attention(step: Attention, prefix: str, kind: str) -> None:
        q, k, v, o = (state[f"{prefix}.{kind}.{letter}.weight"] for letter in "qkvo")
        put(step.norm.scale, state[f"{prefix}.layer_norm.weight"])
        put(step.query.kernel, q.T.reshape(width, heads, size))
        put(step.key.kernel, k.T.reshape(width, heads, size))
        put(step.value.kernel, v.T.reshape(width, heads, size))
        put(step.merge.kernel, o.T.reshape(heads, size, width))

    def load_feed_forward(step: FeedForward, prefix: str) -> None:
        put(step.norm.scale, state[f"{prefix}.layer_norm.weight"])
        put(step.expand.kernel, state[f"{prefix}.DenseReluDense.wi.weight"].T)
        put(step.shrink.kernel, state[f"{prefix}.DenseReluDense.wo.weight"].T)

    put(model.tokens.embedding, state["shared.weight"])
    for tower, side in [(model.reader, "encoder"), (model.writer, "decoder")]:
        table = state[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        put(tower.offsets.table.embedding, table)
        put(tower.norm.scale, state[f"{side}.final_layer_norm.weight"])
        for i, layer in enumerate(tower.layers):
            steps = f"{side}.block.{i}.layer"
            load_attention(layer.own, f"{steps}.0", "SelfAttention")
            if layer.cross is not None:
                load_attention(layer.cross, f"{steps}.1", "EncDecAttention")
            load_feed_forward(layer.ffn, f"{steps}.{1 if layer.cross is None else 2}")

    stream = nnx.Rngs(0).dropout  # eval_shape left the dropout keys abstract too
    for _, module in nnx.iter_modules(model):
        if isinstance(module, nnx.Dropout):
            module.rngs = stream.fork()
    return model


def predict(reference: T5ForConditionalGeneration, inputs: dict[str, torch.Tensor]) -> jax.Array:
    """The port's logits in eval mode, with the reference's own weights."""
    state = {key: np.asarray(jnp.from_dlpack(tensor)) for key, tensor in reference.state_dict().items()}
    model = convert(state, reference.config)
    model.eval()
    return model(**{name: jnp.asarray(tensor.numpy()) for name, tensor in inputs.items()})


def tiny() -> T5ForConditionalGeneration:
    return T5ForConditionalGeneration(T5Config(vocab_size=53, d_model=24, d_kv=6, d_ff=40, num_layers=2, num_heads=3))


def example() -> dict[str, torch.Tensor]:
    input_ids = torch.tensor([[13, 17, 42, 8, 30, 5, 1], [28, 9, 51, 36, 12, 47, 1]])
    return {
        "input_ids": input_ids,
        "decoder_input_ids": torch.tensor([[0, 21, 6, 44, 19], [0, 33, 50, 7, 25]]),
        "attention_mask": torch.ones_like(input_ids),
    }


def check(reference: T5ForConditionalGeneration, inputs: dict[str, torch.Tensor], **options: Any) -> parity.Report:
    return parity.compare(
        reference,
        T5(reference.config, rngs=nnx.Rngs(0)),
        kwargs=inputs,
        convert=functools.partial(convert, config=reference.config),
        **options,
    )


if __name__ == "__main__":
    report = check(tiny(), example())
    print(report)
    sys.exit(report.status)
