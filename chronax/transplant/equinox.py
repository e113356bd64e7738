"""The mirror of an Equinox module, and the rules for the layers that Equinox does not hold as torch does."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from chronax.transplant import layer_rules
from chronax.transplant.formulas import Formula, Joined, Sum, rows, span, whole
from chronax.transplant.mirrors import Mirror, Weight, build, is_weight, plain_keys
from chronax.transplant.names import join
from chronax.transplant.nodes import Foreign, Path
from chronax.transplant.recurrent_rules import one_bias
from chronax.transplant.rules import Site, register

_PROJECTIONS = {"query_proj": "query", "key_proj": "key", "value_proj": "value", "output_proj": "out_proj"}
_STATISTICS = ("ema_state_index", "batch_state_index")


def mirror(module: eqx.Module) -> Mirror:
    """The mirror of `module`, which may be abstract. One that has state is taken as built, before `make_with_state`."""
    if not isinstance(module, eqx.Module):
        raise TypeError(f"The port must be an equinox.Module, got {type(module).__name__}.")
    modules: dict[Path, Foreign] = {}
    weights = list(_weights(module, (), (), modules, stateful=False))
    return build(module, weights, modules)


def _weights(node: Any, path: Path, origin: Path, modules: dict[Path, Foreign], *, stateful: bool) -> Iterator[Weight]:
    """The weights at or below `node`, which is at `path` in the mirror. Adds the modules on the way to `modules`."""
    if is_weight(node):
        trained = not stateful and jnp.issubdtype(node.dtype, jnp.inexact)
        yield Weight(path, origin, node, nnx.Param if trained else nnx.Variable)
        return
    if isinstance(node, eqx.nn.StateIndex):
        yield from _weights(node.init, path, (*origin, "init"), modules, stateful=True)
        return
    if isinstance(node, eqx.Module):
        names = _PROJECTIONS if isinstance(node, eqx.nn.MultiheadAttention) else {}
        modules[path] = Foreign(node, names, isinstance(node, eqx.nn.Sequential))
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if not keys:
            continue
        (key,) = plain_keys(keys)
        if isinstance(node, eqx.nn.BatchNorm) and key in _STATISTICS and child is not None:
            yield from _statistics(child, path, (*origin, key))
        else:
            name = key if isinstance(keys[0], jax.tree_util.SequenceKey) else str(key).replace(".", "_")
            yield from _weights(child, (*path, name), (*origin, key), modules, stateful=stateful)


def _statistics(index: eqx.nn.StateIndex, path: Path, origin: Path) -> Iterator[Weight]:
    if not isinstance(index.init, tuple):
        raise ValueError(
            f"The port's {join(*origin)} no longer holds its running statistics. Pass the module as it is built, "
            f"without eqx.nn.make_with_state."
        )
    for at, name in enumerate(("running_mean", "running_var")):
        yield Weight((*path, name), (*origin, "init", at), index.init[at], nnx.BatchStat)


register(eqx.nn.PReLU)(layer_rules.prelu)


@register(eqx.nn.Linear)
def linear(site: Site) -> None:
    """`[out, in]`, as torch's. It also stands for Hugging Face's `Conv1D`, and for a 1-tap convolution."""
    weight = site.tensor("weight")
    taps = tuple(range(2, len(weight.shape))) if weight else ()
    inputs_first = any(kind == "Conv1D" or kind.startswith("ConvTranspose") for kind in site.types)
    layout = np.transpose if inputs_first else whole
    site.fill("weight", weight, "weight", lambda w: layout(w.squeeze(taps)))


@register(eqx.nn.ConvTranspose)
def transposed_convolution(site: Site) -> None:
    """`[in, out / groups, *taps]` -> `[out, in / groups, *taps reversed]`."""
    module, weight = site.module, site.tensor("weight")
    shape = (module.in_channels, module.out_channels // module.groups, *module.kernel_size)
    if weight and weight.shape != shape:
        reason = f"has shape {weight.shape}, but the port's {site.place.name or 'ConvTranspose'} needs {shape}."
        return site.refuse("weight", weight, reason)

    def layout(w: np.ndarray) -> np.ndarray:
        grouped = w.reshape(module.groups, -1, *w.shape[1:])
        return np.flip(grouped.swapaxes(1, 2), tuple(range(3, grouped.ndim)))

    site.fill("weight", weight, "weight", layout, reshape=True)


@register(eqx.nn.LSTMCell)
def lstm_cell(site: Site) -> None:
    """One bias, which is the sum of torch's two."""
    site.fill("bias", one_bias(site), "bias_ih")


@register(eqx.nn.GRUCell)
def gru_cell(site: Site) -> None:
    """The two gates get the sum of torch's biases. The candidate's hidden bias stays apart, as `bias_n`."""
    first, second = site.tensor("bias_ih"), site.tensor("bias_hh")
    bias: Formula | None = first
    if first and second and first.shape == second.shape:
        gates = first.shape[0] // 3 * 2
        bias = Joined([Sum(span(first, 0, gates), span(second, 0, gates)), rows(first, 2, 3)])
    site.fill("bias", bias, "bias_ih")
    site.fill("bias_n", second and rows(second, 2, 3), "bias_hh")


@register(eqx.nn.BatchNorm)
def batch_norm(site: Site) -> None:
    """Its variables go by name."""
    site.note(
        "Equinox's BatchNorm equals torch's in inference only. In training it updates its running statistics by "
        "another formula, and with mode='ema' it also normalises with them."
    )
