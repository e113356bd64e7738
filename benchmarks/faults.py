"""Faults to plant in the example ports, one at a time, of kinds that real ports have had."""

from typing import NamedTuple


class Planted(NamedTuple):
    """An edit to one line of `examples/<example>.py`, in which file `old` occurs exactly once.

    For a fault in the converter, `tensor` is a glob of the state keys that it gets wrong.
    """

    example: str
    name: str
    old: str
    new: str
    tensor: str = ""


PLANTED = (
    Planted("llama", "norm epsilon of 1e-6", "mean_square + eps", "mean_square + 1e-6"),
    Planted("llama", "RoPE base of 10,000", 'base = config.rope_parameters["rope_theta"]', "base = 10_000.0"),
    Planted("llama", "RoPE pairs the two halves", "x[..., 0::2], x[..., 1::2]", "jnp.split(x, 2, axis=-1)"),
    Planted("llama", "key heads tiled", "jnp.repeat(k, group, axis=2)", "jnp.tile(k, (1, 1, group, 1))"),
    Planted("llama", "scores scaled by the whole width", "* size**-0.5", "* (heads * size) ** -0.5"),
    Planted(
        "llama",
        "RoPE restarts after the cache",
        "rope_angles(positions, config)",
        "rope_angles(jnp.arange(length), config)",
    ),
    Planted("llama", "causal mask ignores the cache", "<= positions[:, None]", "<= jnp.arange(length)[:, None]"),
    Planted("llama", "padding mask ignored", "visible & (attention_mask[:, None, None, :] != 0)", "visible"),
    Planted("llama", "gate and up swapped", "jax.nn.silu(gate) * up", "jax.nn.silu(up) * gate"),
    Planted("llama", "new values put before the cached ones", "[past.values, v]", "[v, past.values]"),
    Planted(
        "llama",
        "key columns not reordered",
        'interleave(stacked("self_attn.k_proj"))',
        'stacked("self_attn.k_proj")',
        "model.layers.*.self_attn.k_proj.weight",
    ),
    Planted(
        "llama",
        "square kernel not transposed",
        'stacked("self_attn.o_proj")',
        'stacked("self_attn.o_proj").swapaxes(1, 2)',
        "model.layers.*.self_attn.o_proj.weight",
    ),
    Planted("bert", "Flax's default epsilon", "epsilon=config.layer_norm_eps, ", ""),
    Planted("bert", "tanh GELU", "nn.gelu(h, approximate=False)", "nn.gelu(h)"),
    Planted("bert", "positions start at 2, as in RoBERTa", "jnp.arange(ids.shape[1])", "jnp.arange(ids.shape[1]) + 2"),
    Planted(
        "bert",
        "token types ignored",
        "jnp.zeros_like(input_ids) if token_type_ids is None else token_type_ids",
        "jnp.zeros_like(input_ids)",
    ),
    Planted("bert", "mask on the queries", "attention_mask[:, None, None, :]", "attention_mask[:, None, :, None]"),
    Planted("bert", "padding row is trained", "jax.lax.stop_gradient(words)", "words"),
    Planted("bert", "dropout rate of 0.2", "nn.Dropout(config.hidden_dropout_prob)(h, ", "nn.Dropout(0.2)(h, "),
    Planted("bert", "norm before the residual sum", '"ffn_norm")(x + h)', '"ffn_norm")(h) + x'),
    Planted("bert", "last token pooled", "hidden[:, 0]", "hidden[:, -1]"),
    Planted(
        "bert",
        "output kernel reshaped with no transpose",
        ".T.reshape(heads, -1, width)",
        ".reshape(heads, -1, width)",
        "encoder.layer.*.attention.output.dense.weight",
    ),
    Planted(
        "bert",
        "attention's norm loaded twice",
        'norm(f"{layer}.output.LayerNorm")',
        'norm(f"{layer}.attention.output.LayerNorm")',
        "encoder.layer.*.output.LayerNorm.*",
    ),
    Planted(
        "bert",
        "head axes of the biases swapped",
        ".reshape(heads, -1)}",
        ".reshape(-1, heads).T}",
        "encoder.layer.*.attention.self.*.bias",
    ),
    Planted("t5", "norm epsilon of 1e-5", "epsilon=config.layer_norm_epsilon", "epsilon=1e-5"),
    Planted("t5", "scores scaled", '"bqhd,bkhd->bhqk", q, k)', '"bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])'),
    Planted(
        "t5",
        "offsets have the wrong sign",
        "positions[None, :] - positions[:, None]",
        "positions[:, None] - positions[None, :]",
    ),
    Planted("t5", "far buckets rounded to nearest", "steps.astype(jnp.int32)", "jnp.round(steps).astype(jnp.int32)"),
    Planted("t5", "offset zero counted as ahead", "(ahead > 0)", "(ahead >= 0)"),
    Planted("t5", "cross-attention ignores the mask", "layer.cross(x, memory_visible, ", "layer.cross(x, None, "),
    Planted("t5", "no dropout on attention weights", "weights = self.drop(weights)", "weights = weights"),
    Planted("t5", "no gradient to the offset bias", "scores + bias", "scores + jax.lax.stop_gradient(bias)"),
    Planted("t5", "GELU for ReLU", "jax.nn.relu(h)", "jax.nn.gelu(h)"),
    Planted("t5", "output not scaled for the tied head", "y = y * self.output_scale", "y = y"),
    Planted(
        "t5",
        "decoder gets the encoder's offset bias",
        "{side}.block.0.layer.0",
        "encoder.block.0.layer.0",
        "decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
    ),
    Planted(
        "t5",
        "head axes of the values swapped",
        "v.T.reshape(width, heads, size)",
        "v.T.reshape(width, size, heads).swapaxes(1, 2)",
        "*Attention.v.weight",
    ),
    Planted(
        "vit",
        "Equinox's default epsilon in one norm",
        "self.norm2 = eqx.nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)",
        "self.norm2 = eqx.nn.LayerNorm(config.hidden_size)",
    ),
    Planted("vit", "sigmoid GELU, as in CLIP", "jax.nn.gelu(h, approximate=False)", "h * jax.nn.sigmoid(1.702 * h)"),
    Planted(
        "vit",
        "fused projection split by head first",
        "(length, 3, self.heads, size).transpose(1, 2, 0, 3)",
        "(length, self.heads, 3, size).transpose(2, 1, 0, 3)",
    ),
    Planted("vit", "heads merged with no transpose", "mixed.swapaxes(0, 1).reshape", "mixed.reshape"),
    Planted("vit", "softmax over the queries", "softmax(scores, axis=-1)", "softmax(scores, axis=1)"),
    Planted("vit", "residual taken after the norm", "x = x + self.attn(h)", "x = h + self.attn(h)"),
    Planted("vit", "patches in column order", "grid.reshape(grid.shape[0], -1).T", "grid.T.reshape(-1, grid.shape[0])"),
    Planted("vit", "positions frozen", "x + self.positions", "x + jax.lax.stop_gradient(self.positions)"),
    Planted("vit", "mean pooling", "summary = x[0]", "summary = x[1:].mean(axis=0)"),
    Planted("vit", "first norm used twice", "jax.vmap(self.norm2)(x)", "jax.vmap(self.norm1)(x)"),
    Planted(
        "vit",
        "kernel height and width swapped",
        "[kernel, bias[",
        "[kernel.swapaxes(2, 3), bias[",
        "vit.embeddings.patch_embeddings.projection.weight",
    ),
    Planted(
        "vit",
        "key and value biases swapped",
        '.bias"] for letter in "qkv"',
        '.bias"] for letter in "qvk"',
        "vit.layers.*.attention.[kv]_proj.bias",
    ),
)
