"""More faults to plant in the example ports, six for each, under the same rules as those in `faults.py`.

They were chosen without reading or running the code that locates faults, so they show how it does on mistakes that
it was not built around.
"""

from benchmarks.faults import Planted

HELD_OUT = (
    Planted(
        "llama",
        "epsilon added outside the root",
        "wide * jax.lax.rsqrt(mean_square + eps)",
        "wide / (jnp.sqrt(mean_square) + eps)",
    ),
    Planted("llama", "RoPE exponents not doubled", "arange(0, config.head_dim, 2, ", "arange(config.head_dim // 2, "),
    Planted(
        "llama",
        "RoPE frequencies kept in bfloat16",
        "1.0 / base**exponents",
        "(1.0 / base**exponents).astype(jnp.bfloat16)",
    ),
    Planted(
        "llama",
        "cache keeps only the new tokens",
        "return x, Cache(k, v)",
        "return x, Cache(k[:, -x.shape[1] :], v[:, -x.shape[1] :])",
    ),
    Planted("llama", "residual taken from the block's normed input", "x = x + attend(", "x = h + attend("),
    Planted(
        "llama",
        "untied head loaded from the embedding",
        'state["lm_head.weight"]',
        'state["model.embed_tokens.weight"]',
        "lm_head.weight",
    ),
    Planted("bert", "one dropout mask for all heads and samples", "broadcast_dropout=False", "broadcast_dropout=True"),
    Planted("bert", "words scaled by the root of the width", "x = words + ", "x = words * config.hidden_size**0.5 + "),
    Planted(
        "bert",
        "mask guessed from the padding token",
        "attention_mask[:, None, None, :] != 0",
        "input_ids[:, None, None, :] != 0",
    ),
    Planted(
        "bert", "embeddings never told to drop", "(input_ids, segments, deterministic)", "(input_ids, segments, True)"
    ),
    Planted("bert", "pooler has no tanh", "jnp.tanh(pooled)", "pooled"),
    Planted(
        "bert",
        "position table passed through float16",
        'state["embeddings.position_embeddings.weight"]',
        'state["embeddings.position_embeddings.weight"].astype(np.float16).astype(np.float32)',
        "embeddings.position_embeddings.weight",
    ),
    Planted("t5", "reach halved along with the buckets", "half, self.reach)", "half, self.reach // 2)"),
    Planted(
        "t5",
        "memory normed like the queries",
        "if memory is None else memory",
        "if memory is None else self.norm(memory)",
    ),
    Planted(
        "t5",
        "offset bias in the first layer only",
        "layer.own(x, visible, bias)",
        "layer.own(x, visible, bias if layer is self.layers[0] else None)",
    ),
    Planted("t5", "decoder tokens do not see themselves", "shape[1], dtype=bool)", "shape[1], k=-1, dtype=bool)"),
    Planted("t5", "dropout after the residual sum", "x + self.drop(h)", "self.drop(x + h)"),
    Planted(
        "t5",
        "decoder gets the encoder's last norm",
        "{side}.final_layer_norm",
        "encoder.final_layer_norm",
        "decoder.final_layer_norm.weight",
    ),
    Planted("vit", "scores divided by the head size", "/ math.sqrt(size)", "/ size"),
    Planted("vit", "keys unpacked before the queries", "q, k, v = fused", "k, q, v = fused"),
    Planted("vit", "class token put last", "[self.summary_token, patches]", "[patches, self.summary_token]"),
    Planted(
        "vit",
        "last norm taken over all tokens together",
        "jax.vmap(self.norm)(x)",
        "jax.nn.standardize(x, axis=(0, 1), epsilon=self.norm.eps) * self.norm.weight + self.norm.bias",
    ),
    Planted("vit", "last block skipped", "in self.blocks:", "in self.blocks[:-1]:"),
    Planted(
        "vit",
        "every block gets the first block's second norm",
        'pair(f"{layer}.layernorm_after")',
        'pair("vit.layers.0.layernorm_after")',
        "vit.layers.[1-9]*.layernorm_after.*",
    ),
)
