"""NBEATSx (Olivares et al., 2023): NBEATS with exogenous features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from flax import nnx

from chronax.layers.options import at_least
from chronax.models.base import Options
from chronax.models.dialects import dialect_named
from chronax.models.nbeats.blocks import ExogenousBasis
from chronax.models.nbeats.model import BasisStacks
from chronax.models.residual_stacks import MLP_UNITS


@dataclass(frozen=True)
class Dialect:
    oldest_first: bool
    """Whether an exogenous stack's backcast runs in the opposite direction to the residual that it is taken from."""
    repeats_stack: bool
    """Whether an exogenous stack that has no features to weigh is built as the stack before it, and not refused."""


DIALECTS = {
    "default": Dialect(oldest_first=False, repeats_stack=False),
    "neuralforecast": Dialect(oldest_first=True, repeats_stack=True),
}


def _repeated(before: str, kind: str) -> str:
    return before if kind == "exogenous" else kind


class NBEATSx(BasisStacks):
    """Univariate windows -> `[B, h, outputs]`. Every block reads all the features.

    The stacks are those of `NBEATS`, with a polynomial trend of degree `n_polynomials`. The curves of an "exogenous"
    stack are the future and static features. In the "neuralforecast" dialect, its backcast is reversed in time.
    """

    degree_option = "n_polynomials"

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        n_harmonics: int = 2,
        n_polynomials: int = 2,
        stack_types: Sequence[str] = ("identity", "trend", "seasonality"),
        n_blocks: Sequence[int] = (1, 1, 1),
        mlp_units: Sequence[Sequence[int]] = MLP_UNITS,
        dropout_prob_theta: float = 0.0,
        activation: str = "ReLU",
        shared_weights: bool = False,
        dialect: str = "default",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(0, n_polynomials=n_polynomials)
        quirks, features = dialect_named(dialect, DIALECTS), futr_exog_size + stat_exog_size
        if quirks.repeats_stack and not features:
            stack_types = list(accumulate(stack_types, _repeated))

        def exogenous() -> ExogenousBasis:
            if not features:
                raise ValueError("An 'exogenous' stack needs future or static features, but the model has none.")
            return ExogenousBasis(input_size, h, features, oldest_first=quirks.oldest_first)

        bases = self._bases("polynomial", n_polynomials, n_harmonics) | {"exogenous": exogenous}
        self._add_blocks(bases, stack_types, n_blocks, shared_weights, mlp_units, activation, dropout_prob_theta, rngs)

    @classmethod
    def upstream_bugs(cls, options: Options) -> list[str]:
        return ["An exogenous stack's backcast is reversed in time, so each step loses another step's share."]
