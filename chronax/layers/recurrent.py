"""Torch's multi-layer RNN, GRU and LSTM, batch first."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from chronax.layers.cells import Cell, GRUCell, LSTMCell, RNNCell
from chronax.layers.dropout import Dropout
from chronax.layers.options import at_least
from chronax.layers.recurrence import recur


class Recurrent(nnx.Module):
    """Layers of cells, named as torch's weights end: `l0`, `l0_reverse`, `l1`, ...

    Dropout acts between layers, with one mask a layer over the whole sequence.
    """

    cell_type: ClassVar[type[Cell]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        dropout: float = 0.0,
        bidirectional: bool = False,
        rngs: nnx.Rngs,
        **cell_options: Any,
    ) -> None:
        at_least(1, num_layers=num_layers)
        self.input_size, self.num_layers = input_size, num_layers
        self.directions = ("", "_reverse") if bidirectional else ("",)
        self.dropout = Dropout(dropout, rngs=rngs)
        for layer in range(num_layers):
            for direction in self.directions:
                cell = self.cell_type(input_size, hidden_size, rngs=rngs, **cell_options)
                setattr(self, f"l{layer}{direction}", cell)
            input_size = cell.output_size * len(self.directions)

    def __call__(self, x: jax.Array, state: Any = None, *, deterministic: bool | None = None) -> tuple[jax.Array, Any]:
        """`x: [B, T, input_size]` -> the last layer's outputs `[B, T, directions · H]`, and the final state.

        A state is `[num_layers · directions, B, H]`, for an LSTM the pair `(h, c)` of them, and zero if not given.
        B may be any number of axes.
        """
        if x.ndim < 2 or x.shape[-1] != self.input_size or not x.shape[-2]:
            raise ValueError(f"The input must be [batch, time >= 1, {self.input_size}], got {x.shape}.")
        x = jnp.moveaxis(x, -2, 0)
        starts = iter(self._starts(state, x.shape[1:]))
        finals = []
        for layer in range(self.num_layers):
            if layer:
                x = self.dropout(x, deterministic=deterministic)
            runs = [_run(getattr(self, f"l{layer}{way}"), next(starts), x, bool(way)) for way in self.directions]
            finals += [final for final, _ in runs]
            x = jnp.concatenate([outputs for _, outputs in runs], axis=-1)
        return jnp.moveaxis(x, 0, -2), jax.tree.map(lambda *parts: jnp.stack(parts), *finals)

    def _starts(self, state: Any, step_shape: tuple[int, ...]) -> list[Any]:
        """The first carry of each cell."""
        count = self.num_layers * len(self.directions)
        zeros = vars(self)["l0"].initialize_carry(step_shape)
        if state is None:
            return [zeros] * count
        state = tuple(state) if isinstance(state, list) else state
        wanted, given = jax.tree.map(lambda z: (count, *z.shape), zeros), jax.tree.map(jnp.shape, state)
        if given != wanted:
            raise ValueError(f"The state must have shape {wanted}, [layers · directions, batch, size], got {given}.")
        return [jax.tree.map(lambda part, index=index: part[index], state) for index in range(count)]


class RNN(Recurrent):
    """`torch.nn.RNN`. It also takes `bias` and `nonlinearity`."""

    cell_type = RNNCell


class GRU(Recurrent):
    """`torch.nn.GRU`. It also takes `bias`."""

    cell_type = GRUCell


class LSTM(Recurrent):
    """`torch.nn.LSTM`. It also takes `bias` and `proj_size`."""

    cell_type = LSTMCell


def _run(cell: Cell, carry: Any, x: jax.Array, reverse: bool) -> tuple[Any, jax.Array]:
    """One pass over `x: [T, ..., C]`."""
    dtype = jnp.result_type(x, cell.weight_hh.dtype, *jax.tree.leaves(carry))
    carry = jax.tree.map(lambda part: jnp.asarray(part, dtype), carry)
    order = slice(None, None, -1 if reverse else 1)
    carry, outputs = recur(cell.products, cell.update, cell.weights(), carry, x[order])
    return carry, outputs[order]
