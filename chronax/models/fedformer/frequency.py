"""FEDformer's frequency-enhanced blocks, which stand where a transformer has attention.

They take queries `[B, L, H, E]` and keys `[B, S, H, E]`.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.layers.attention import Projections

HEADS = 8


def select_modes(length: int, count: int, generator: np.random.RandomState | None) -> tuple[int, ...]:
    """At most `count` of the frequencies below `length // 2`, in order: a random choice, or else the lowest."""
    candidates = np.arange(length // 2) if generator is None else generator.permutation(length // 2)
    return tuple(np.sort(candidates[:count]).tolist())


class ModeMixing(nnx.Module):
    """A base class with one complex E x E matrix for each head and mode, `weights1`: `[H, E, E, M, 2]`.

    The real and imaginary parts are held apart. JAX's gradient of a complex weight is the conjugate of the direction
    of ascent, so an optimiser handed one would push the imaginary parts uphill.
    """

    def __init__(self, hidden_size: int, modes: Sequence[int], *, rngs: nnx.Rngs) -> None:
        self.modes = tuple(modes)
        shape = (HEADS, hidden_size // HEADS, hidden_size // HEADS, len(modes), 2)
        self.weights1 = nnx.Param(jax.random.uniform(rngs.params(), shape, jnp.float32) / hidden_size**2)

    def mix(self, spectrum: jax.Array) -> jax.Array:
        """Multiplies each mode and head of `[B, M, H, E]` by its matrix."""
        return jnp.einsum("bmhe,heom->bmho", spectrum, jax.lax.complex(*jnp.unstack(self.weights1[...], axis=-1)))


class FourierBlock(ModeMixing):
    """irfft(weights · rfft(q) at `modes`). The keys are not used.

    With `packs_modes`, the M results are put at the M lowest frequencies instead of their own.
    """

    def __init__(self, hidden_size: int, modes: Sequence[int], *, packs_modes: bool, rngs: nnx.Rngs) -> None:
        super().__init__(hidden_size, modes, rngs=rngs)
        self.packs_modes = packs_modes

    def __call__(self, q: jax.Array, k: jax.Array) -> jax.Array:
        places = range(len(self.modes)) if self.packs_modes else self.modes
        return _signal(self.mix(_spectrum(q, self.modes)), places, q.shape[1])


class FourierCrossAttention(ModeMixing):
    """irfft(weights · tanh(Q·Kᵀ)·K) / D², where Q and K are the spectra of q at `modes` and of k at `key_modes`."""

    def __init__(self, hidden_size: int, modes: Sequence[int], key_modes: Sequence[int], *, rngs: nnx.Rngs) -> None:
        super().__init__(hidden_size, modes, rngs=rngs)
        self.hidden_size = hidden_size
        self.key_modes = tuple(key_modes)

    def __call__(self, q: jax.Array, k: jax.Array) -> jax.Array:
        queries, keys = _spectrum(q, self.modes), _spectrum(k, self.key_modes)
        scores = jnp.tanh(jnp.einsum("bmhe,bnhe->bhmn", queries, keys))
        attended = jnp.einsum("bhmn,bnhe->bmhe", scores, keys)
        return _signal(self.mix(attended), self.modes, q.shape[1]) / self.hidden_size**2


class FrequencyLayer(Projections):
    """Projections around a frequency block: x `[B, L, D]` and `source` `[B, S, D]` -> `[B, L, D]`.

    As in the authors' code, no block reads the values. Their projection is kept so that saved models load.

    With `interleave_heads`, a block's result is flattened from `[B, H, E, L]` straight to `[B, L, H·E]`, which mixes
    features with time steps.
    """

    def __init__(
        self, block: FourierBlock | FourierCrossAttention, hidden_size: int, *, interleave_heads: bool, rngs: nnx.Rngs
    ) -> None:
        super().__init__(hidden_size, HEADS, rngs=rngs)
        self.interleave_heads = interleave_heads
        self.inner_correlation = block

    def __call__(self, x: jax.Array, source: jax.Array) -> jax.Array:
        q, k = self.query_projection(x), self.key_projection(source)
        mixed = self.inner_correlation(self._split_heads(q), self._split_heads(k))
        if self.interleave_heads:
            mixed = jnp.moveaxis(mixed, 1, 3)
        return self.out_projection(mixed.reshape(q.shape))


def _spectrum(x: jax.Array, modes: Sequence[int]) -> jax.Array:
    """`[B, L, H, E]` -> `[B, M, H, E]`."""
    return jnp.fft.rfft(x, axis=1)[:, np.array(modes, int)]


def _signal(spectrum: jax.Array, modes: Sequence[int], length: int) -> jax.Array:
    """`[B, M, H, E]` -> `[B, L, H, E]`. The other frequencies are zero."""
    zeros = jnp.zeros((len(spectrum), length // 2 + 1, *spectrum.shape[2:]), spectrum.dtype)
    return jnp.fft.irfft(zeros.at[:, np.array(modes, int)].set(spectrum), length, axis=1)
