"""NBEATS: each block's backcast and forecast are combinations of its stack's curves."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.options import at_least, choose
from chronax.models.base import Options
from chronax.models.nbeats.bases import seasonal_curves, trend_curves
from chronax.models.nbeats.blocks import Basis, CurveBasis, IdentityBasis, NBEATSBlock
from chronax.models.residual_stacks import MLP_UNITS, check_stacks, coefficient_network, doubly_residual
from chronax.models.sized import SizedModel
from chronax.models.windows import Windows


class BasisStacks(SizedModel):
    """What NBEATS and NBEATSx share. A subclass calls `_add_blocks`, and names its option for the trend's degree."""

    degree_option: ClassVar[str]

    def _bases(self, family: str, degree: int, n_harmonics: int) -> dict[str, Callable[[], Basis]]:
        """For each kind of stack, a function that builds a block's basis."""
        h, input_size, outputs = self.h, self.input_size, self.outputs

        def trend() -> CurveBasis:
            return CurveBasis(trend_curves(family, degree, input_size), trend_curves(family, degree, h), outputs)

        def seasonality() -> CurveBasis:
            at_least(1, n_harmonics=n_harmonics)
            past = seasonal_curves(n_harmonics, h, range(0, -input_size, -1))  # the residual is newest first
            return CurveBasis(past, seasonal_curves(n_harmonics, h, range(h)), outputs)

        return {"identity": lambda: IdentityBasis(input_size, h, outputs), "trend": trend, "seasonality": seasonality}

    def _add_blocks(
        self,
        bases: Mapping[str, Callable[[], Basis]],
        stack_types: Sequence[str],
        n_blocks: Sequence[int],
        shared_weights: bool,
        mlp_units: Sequence[Sequence[int]],
        activation: str,
        dropout: float,
        rngs: nnx.Rngs,
    ) -> None:
        check_stacks(stack_types, n_blocks)
        if self.h == 1 and {"trend", "seasonality"} & set(stack_types):
            raise ValueError("A trend or seasonality stack needs h of at least 2, got 1. Use 'identity' stack_types.")

        def block(kind: str) -> NBEATSBlock:
            basis = choose("Each of stack_types", kind, bases)()
            layers = coefficient_network(
                self.n_values, basis.n_theta, mlp_units=mlp_units, activation=activation, dropout=dropout, rngs=rngs
            )
            return NBEATSBlock(layers, basis)

        blocks: list[NBEATSBlock] = []
        for kind, count in zip(stack_types, n_blocks, strict=False):
            blocks += [block(kind)] * count if shared_weights else [block(kind) for _ in range(count)]
        self.blocks = nnx.List(blocks)

    @classmethod
    def table_sizes(cls, options: Options) -> dict[str, int]:
        steps = options["h"] + options["input_size"]
        curves = {"trend": (cls.degree_option, 1), "seasonality": ("n_harmonics", options["h"])}
        used = [curves[stack] for stack in curves if stack in options["stack_types"]]
        return {name: options[name] * each * steps for name, each in used if name in options}

    def __call__(self, windows: Windows) -> jax.Array:
        _, *features = self._read(windows)
        forecast = doubly_residual(self.blocks, windows, self.input_size, *features)
        return jnp.broadcast_to(forecast, (len(forecast), self.h, self.outputs))


class NBEATS(BasisStacks):
    """`Windows` -> `[B, h, outputs]`.

    A "trend" stack has `n_basis + 1` curves of the family `basis`, a "seasonality" stack has sinusoids, and an
    "identity" stack is free. With `shared_weights`, a stack applies one block `n_blocks[i]` times.
    """

    unread_options = ("n_polynomials",)
    degree_option = "n_basis"

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        outputs: int = 1,
        n_harmonics: int = 2,
        n_basis: int = 2,
        basis: str = "polynomial",
        stack_types: Sequence[str] = ("identity", "trend", "seasonality"),
        n_blocks: Sequence[int] = (1, 1, 1),
        mlp_units: Sequence[Sequence[int]] = MLP_UNITS,
        dropout_prob_theta: float = 0.0,
        activation: str = "ReLU",
        shared_weights: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs)
        bases = self._bases(basis, n_basis, n_harmonics)
        self._add_blocks(bases, stack_types, n_blocks, shared_weights, mlp_units, activation, dropout_prob_theta, rngs)
