"""Patches, their embedding, the head, and the model that joins them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.layers import Constant, Dropout, Linear
from chronax.layers.flatten_head import FlattenHead
from chronax.layers.initializers import Uniform
from chronax.layers.options import at_least
from chronax.layers.revin import EPSILON, RevIN
from chronax.models.base import Change, ForecastModel, Options
from chronax.models.dialects import dialect_named
from chronax.models.inputs import read
from chronax.models.patchtst.encoder import Encoder, EncoderLayer, PlainAttention, ResidualAttention, SelfAttention
from chronax.models.windows import Windows


@dataclass(frozen=True)
class Dialect:
    drops_in_eval: bool
    """Whether attention dropout stays on in eval mode when `res_attention` is off."""


DIALECTS = {"default": Dialect(drops_in_eval=False), "neuralforecast": Dialect(drops_in_eval=True)}


def patch_steps(length: int, patch_len: int, stride: int) -> np.ndarray:
    """`[P, patch_len]`: the steps in each patch. The series is extended by `stride` copies of its last step."""
    starts = np.arange(0, length + stride - patch_len + 1, stride)
    return np.minimum(starts[:, None] + np.arange(patch_len), length - 1)


class PatchEncoder(nnx.Module):
    """encoder(dropout(each patch's linear map + its position's vector)): `[B, N, P, patch_len]` -> `[B, N, P, D]`."""

    def __init__(self, embedding: Linear, positions: nnx.Variable, dropout: Dropout, encoder: Encoder) -> None:
        self.W_P = embedding
        self.W_pos = positions
        self.dropout = dropout
        self.encoder = encoder

    def __call__(self, patches: jax.Array) -> jax.Array:
        tokens = self.W_P(patches) + self.W_pos[...]
        return self.encoder(self.dropout(jax.lax.collapse(tokens, 0, 2))).reshape(tokens.shape)


class Network(nnx.Module):
    """Normalises, cuts patches, encodes them, and restores the scale: `[B, L, N]` -> `[B, size, N]`."""

    def __init__(self, revin: RevIN | None, backbone: PatchEncoder, head: FlattenHead, *, stride: int) -> None:
        self.stride = stride
        self.revin_layer = revin
        self.backbone = backbone
        self.head = head

    def __call__(self, y: jax.Array) -> jax.Array:
        return self._forecast(y) if self.revin_layer is None else self.revin_layer.around(self._forecast, y)

    def _forecast(self, y: jax.Array) -> jax.Array:
        patches = y.mT[..., patch_steps(y.shape[1], self.backbone.W_P.in_features, self.stride)]
        return self.head(self.backbone(patches)).mT


class PatchTST(ForecastModel):
    """Univariate windows -> `[B, h, outputs]`.

    Two options keep neuralforecast's names but do not do what they say. The norm is always a batch norm, and
    `batch_normalization` moves it from after each sublayer to before it. `fc_dropout` has no effect.

    With `res_attention=False`, the "neuralforecast" dialect applies `attn_dropout` in eval mode too.
    """

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        outputs: int = 1,
        encoder_layers: int = 3,
        n_heads: int = 16,
        hidden_size: int = 128,
        linear_hidden_size: int = 256,
        dropout: float = 0.2,
        fc_dropout: float = 0.2,
        head_dropout: float = 0.0,
        attn_dropout: float = 0.0,
        patch_len: int = 16,
        stride: int = 8,
        revin: bool = True,
        revin_affine: bool = False,
        revin_subtract_last: bool = True,
        activation: str = "gelu",
        res_attention: bool = True,
        batch_normalization: bool = False,
        learn_pos_embed: bool = True,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        at_least(1, h=h, input_size=input_size, outputs=outputs, patch_len=patch_len, stride=stride)
        at_least(1, n_heads=n_heads, hidden_size=hidden_size, linear_hidden_size=linear_hidden_size)
        at_least(0, encoder_layers=encoder_layers)
        if hidden_size % n_heads:
            raise ValueError(f"hidden_size must be a multiple of n_heads, got {hidden_size} and {n_heads}.")
        self.h, self.input_size, self.outputs = h, input_size, outputs
        drops_in_eval = dialect_named(dialect, DIALECTS).drops_in_eval
        patch_len = min(patch_len, input_size + stride)
        patches = (input_size + stride - patch_len) // stride + 1

        def layer() -> EncoderLayer:
            attention = (
                ResidualAttention(hidden_size // n_heads, dropout=attn_dropout, rngs=rngs)
                if res_attention
                else PlainAttention(dropout=attn_dropout, drops_in_eval=drops_in_eval, rngs=rngs)
            )
            return EncoderLayer(
                SelfAttention(attention, hidden_size, n_heads, dropout=dropout, rngs=rngs),
                hidden_size,
                linear_hidden_size,
                dropout=dropout,
                activation=activation.lower(),
                pre_norm=batch_normalization,
                rngs=rngs,
            )

        positions = Uniform(0.02)(rngs.params(), (patches, hidden_size), jnp.float32)
        self.model = Network(
            RevIN(1, affine=revin_affine, subtract_last=revin_subtract_last, guard=EPSILON**2) if revin else None,
            PatchEncoder(
                Linear(patch_len, hidden_size, rngs=rngs),
                nnx.Param(positions) if learn_pos_embed else Constant(positions),
                Dropout(dropout, rngs=rngs),
                Encoder([layer() for _ in range(encoder_layers)]),
            ),
            FlattenHead(patches * hidden_size, h * outputs, dropout=head_dropout, rngs=rngs),
            stride=stride,
        )

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["With res_attention=False, its attention dropout stays on in eval mode, so forecasts are random."]

    @classmethod
    def changes(cls, saved: Options) -> list[Change]:
        drops = saved["attn_dropout"] and not saved["res_attention"]
        return [Change("3.0.1", "its attention dropout was off in eval mode", {"dialect": "default"})] if drops else []

    def __call__(self, windows: Windows) -> jax.Array:
        y = read(windows, "insample_y", None, self.input_size, 1)
        return self.model(y).reshape(len(y), self.h, self.outputs)
