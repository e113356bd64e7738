"""BiTCN (Sprangers et al., 2023): one convolutional network looks back, and another ahead at the future features."""

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers import Dropout, Linear
from chronax.layers.activations import gelu
from chronax.layers.dilated import DilatedConv
from chronax.layers.options import at_least
from chronax.models.sized import SizedModel, by_step
from chronax.models.windows import Windows


class TemporalCell(nnx.Module):
    """Joins each step with the one `dilation` steps back, or ahead, and adds the result to a state and an output."""

    def __init__(self, width: int, dilation: int, *, ahead: bool, dropout: float, rngs: nnx.Rngs) -> None:
        padding = (0, dilation) if ahead else (dilation, 0)
        self.conv1 = DilatedConv(width, width, 2, padding=padding, dilation=dilation, rngs=rngs)
        self.conv2 = Linear(width, 2 * width, rngs=rngs)
        self.drop = Dropout(dropout, rngs=rngs)

    def __call__(self, state: jax.Array, output: jax.Array | float = 0) -> tuple[jax.Array, jax.Array]:
        to_state, to_output = jnp.split(self.conv2(self.drop(gelu(self.conv1(state)))), 2, axis=-1)
        return state + to_state, output + to_output


class BiTCN(SizedModel):
    """Univariate windows -> `[B, h, outputs]`. Each network has as many cells as it needs to span its input."""

    def __init__(
        self,
        h: int,
        input_size: int,
        *,
        futr_exog_size: int = 0,
        hist_exog_size: int = 0,
        stat_exog_size: int = 0,
        outputs: int = 1,
        hidden_size: int = 16,
        dropout: float = 0.5,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(h, input_size, outputs, futr=futr_exog_size, hist=hist_exog_size, stat=stat_exog_size)
        at_least(2, input_size=input_size)
        at_least(1, hidden_size=hidden_size)

        def network(steps: int, *, ahead: bool) -> nnx.Sequential:
            dilations = [2**depth for depth in range((steps - 1).bit_length())]
            return nnx.Sequential(
                *(TemporalCell(hidden_size, each, ahead=ahead, dropout=dropout, rngs=rngs) for each in dilations)
            )

        self.lin_hist = Linear(self.n_features, hidden_size, rngs=rngs)
        self.drop_hist = Dropout(dropout, rngs=rngs)
        self.net_bwd = network(input_size, ahead=False)
        if futr_exog_size:
            self.lin_futr = Linear(futr_exog_size, hidden_size, rngs=rngs)
            self.drop_futr = Dropout(dropout, rngs=rngs)
            self.net_fwd = network(input_size + h, ahead=True)
        self.temporal_lin1 = Linear(input_size, hidden_size, rngs=rngs)
        self.drop_temporal = Dropout(dropout, rngs=rngs)
        self.temporal_lin2 = Linear(hidden_size, h, rngs=rngs)
        self.output_lin = Linear((3 if futr_exog_size else 1) * hidden_size, outputs, rngs=rngs)

    def __call__(self, windows: Windows) -> jax.Array:
        y, hist, futr, stat = self._read(windows)
        future = None if futr is None else self.net_fwd(self.drop_futr(self.lin_futr(futr)))[1]
        _, past = self.net_bwd(self.drop_hist(self.lin_hist(by_step(y, hist, stat, futr))))
        hidden = self.drop_temporal(gelu(self.temporal_lin1(by_step(past, future).mT)))
        return self.output_lin(by_step(self.temporal_lin2(hidden).mT, self._ahead(future)))
