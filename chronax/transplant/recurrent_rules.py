"""Rules for NNX's recurrent cells, and for finding each cell's layer and direction in a torch RNN, GRU or LSTM."""

from typing import Any

import numpy as np
from flax import nnx
from flax.nnx.nn.recurrent import RNNCellBase

from chronax.transplant import nodes
from chronax.transplant.formulas import Formula, Sum, rows
from chronax.transplant.names import join, split
from chronax.transplant.places import Place
from chronax.transplant.rules import Site, register
from chronax.transplant.source import Source


@register(nnx.LSTMCell)
def lstm_cell(site: Site) -> None:
    """A dense layer for each gate, in torch's order: input, forget, cell, output."""
    packed = site.tensor("weight_ih"), site.tensor("weight_hh"), one_bias(site)
    for index, (from_input, from_hidden) in enumerate((("ii", "hi"), ("if_", "hf"), ("ig", "hg"), ("io", "ho"))):
        ih, hh, bias = (rows(part, index, 4) if part and part.shape[0] % 4 == 0 else part for part in packed)
        site.fill(f"{from_input}.kernel", ih, "weight_ih", np.transpose)
        site.fill(f"{from_hidden}.kernel", hh, "weight_hh", np.transpose)
        site.fill(f"{from_hidden}.bias", bias, "bias_hh")


@register(nnx.OptimizedLSTMCell, nnx.SimpleCell)
def packed_cell(site: Site) -> None:
    """Two dense layers, of which one has a bias."""
    _kernels(site)
    bias = one_bias(site)
    site.fill("dense_i.bias", bias, "bias_ih")
    site.fill("dense_h.bias", bias, "bias_hh")


@register(nnx.GRUCell)
def gru_cell(site: Site) -> None:
    """Torch's hidden bias is multiplied by the reset gate, so it cannot be added to the input's."""
    _kernels(site)
    hidden = site.tensor("bias_hh")
    if hidden and site.shape("dense_h.bias") is None:
        site.matching.claimed.update((site.tensor("bias_ih") or hidden).keys)
        site.refuse(
            "dense_i.bias",
            hidden,
            "has no place in nnx.GRUCell, which lacks a hidden bias and so cannot equal torch's GRU. "
            "Use chronax.layers.GRUCell or chronax.layers.GRU.",
        )
    else:
        site.take("dense_i.bias", "bias_ih")
        site.take("dense_h.bias", "bias_hh")


def cell_scopes(source: Source, place: Place, name: str) -> tuple[str, ...]:
    """Where the child `name` of a recurrent container finds its weights: `l0`, `l0_reverse`, `l1`, ... or nowhere.

    Layers are counted along a list. Nothing says in what order the attributes of another module run, so that must
    hold its cells in one attribute.
    """
    scope = next((scope for scope in place.scopes if "l0" in source.names(scope)), None)
    layered = scope is not None and any(key.startswith("weight_ih") for key in source.names(join(scope, "l0")))
    if scope is None or not layered:
        scope = place.scope
        if not any(key.startswith("weight_ih") for key in source.names(scope)):
            return ()
    layer = join(scope, "l0") if layered else scope
    if isinstance(place.node, nnx.Bidirectional):
        return (join(split(layer)[0], split(layer)[1] + "_reverse") if name == "backward_rnn" else layer,)
    holders = [key for key, (_, node) in place.children.items() if _has_cell(node)]
    if name not in holders:
        return ()
    if layered and nodes.is_sequence(place.node):
        return (join(scope, f"l{holders.index(name)}"),)
    if len(holders) > 1:
        return ()
    return (layer if _is_cell(place.children[name][1]) else scope,)


def _is_cell(node: Any) -> bool:
    return isinstance(node, RNNCellBase) or hasattr(node, "weight_ih")


def _has_cell(node: Any) -> bool:
    return any(_is_cell(inner) for _, inner in nnx.iter_graph(node) if isinstance(inner, nnx.Module))


def _kernels(site: Site) -> None:
    site.take("dense_i.kernel", "weight_ih", np.transpose)
    site.take("dense_h.kernel", "weight_hh", np.transpose)


def one_bias(site: Site) -> Formula | None:
    """The sum of a cell's two biases."""
    first, second = site.tensor("bias_ih"), site.tensor("bias_hh")
    return Sum(first, second) if first and second and first.shape == second.shape else first or second
