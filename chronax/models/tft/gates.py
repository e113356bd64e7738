"""The gated blocks that every part of the model is made of."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, LayerNorm, Linear
from chronax.layers.activation_layers import FUNCTIONS
from chronax.layers.options import choose

EPSILON = 1e-3
ACTIVATIONS = {
    name: FUNCTIONS[name] for name in ("ELU", "GELU", "LeakyReLU", "ReLU", "SELU", "Sigmoid", "Softplus", "Tanh")
}


class GLU(nnx.Module):
    """(W₁x + b₁) ⊙ sigmoid(W₂x + b₂)."""

    def __init__(self, in_features: int, out_features: int, *, rngs: nnx.Rngs) -> None:
        self.lin = Linear(in_features, 2 * out_features, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.nn.glu(self.lin(x))


class OptionalNorm(nnx.Module):
    """Layer normalisation, except of a single feature, which it would erase."""

    def __init__(self, features: int, *, skip: bool) -> None:
        self.ln = None if skip else LayerNorm(features, epsilon=EPSILON)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x if self.ln is None else self.ln(x)


class GRN(nnx.Module):
    """The gated residual network: Norm(a + GLU(Wᵢ · activation(Wₐa + W꜀c))).

    `a` is `[B, ..., in_features]`. The context `c` is `[B, hidden_size]`, the same for each step of `a`. With
    `out_features`, the residual is a projection of `a`.
    """

    def __init__(
        self,
        in_features: int,
        hidden_size: int,
        *,
        out_features: int | None = None,
        context: bool = False,
        dropout: float = 0.0,
        activation: str = "ELU",
        rngs: nnx.Rngs,
    ) -> None:
        choose("grn_activation", activation, ACTIVATIONS)
        self.activation = activation
        self.lin_a = Linear(in_features, hidden_size, rngs=rngs)
        if context:
            self.lin_c = Linear(hidden_size, hidden_size, use_bias=False, rngs=rngs)
        self.lin_i = Linear(hidden_size, hidden_size, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.glu = GLU(hidden_size, out_features or hidden_size, rngs=rngs)
        self.out_proj = Linear(in_features, out_features, rngs=rngs) if out_features else None
        self.layer_norm = OptionalNorm(out_features or hidden_size, skip=out_features == 1)

    def __call__(self, a: jax.Array, c: jax.Array | None = None) -> jax.Array:
        x = self.lin_a(a) if c is None else self.lin_a(a) + self.lin_c(c)[:, None]
        x = self.glu(self.dropout(self.lin_i(ACTIVATIONS[self.activation](x))))
        return self.layer_norm(x + (a if self.out_proj is None else self.out_proj(a)))


class VariableSelection(nnx.Module):
    """Σᵥ wᵥ · GRNᵥ(xᵥ), where w = softmax(GRN(all variables, context)).

    `[B, ..., V, H]` -> the mixture `[B, ..., H]` and the weights `[B, ..., V]`.
    """

    def __init__(self, hidden_size: int, variables: int, *, dropout: float, activation: str, rngs: nnx.Rngs) -> None:
        self.joint_grn = GRN(
            variables * hidden_size, hidden_size, out_features=variables, context=True, activation=activation, rngs=rngs
        )
        self.var_grns = nnx.List(
            GRN(hidden_size, hidden_size, dropout=dropout, activation=activation, rngs=rngs) for _ in range(variables)
        )

    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        weights = jax.nn.softmax(self.joint_grn(jax.lax.collapse(x, x.ndim - 2), context))
        terms = zip(jnp.unstack(weights, axis=-1), self.var_grns, jnp.unstack(x, axis=-2), strict=True)
        first, *rest = (weight[..., None] * grn(variable) for weight, grn, variable in terms)
        return sum(rest, first), weights
