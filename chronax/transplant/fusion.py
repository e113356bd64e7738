"""Layers that one side holds fused and the other split: their outputs lie end to end in the fused layer."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

import numpy as np

from chronax.transplant.formulas import Formula, Joined, Rearranged, span
from chronax.transplant.names import join
from chronax.transplant.places import Place
from chronax.transplant.source import Source

TENSORS = ("weight", "bias")
_UNFUSABLE = {"Embedding", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}


class Misfit(Exception):
    """The layers cannot be split or fused. The text says why."""


def shares(
    source: Source, scopes: Sequence[str], places: Sequence[Place], wanted: Collection[str]
) -> list[dict[str, Formula]]:
    """For each of the port's layers `places`, its weight and bias out of the reference's layers `scopes`.

    They are laid out as the first of `scopes` holds its own, so the port layer's usual rule applies. Only the tensors
    at the paths `wanted` are used.
    """
    axis = _output_axis(source, scopes[0])
    weight = _joined_weight(source, scopes, axis)
    tensors = {"weight": (weight, axis)} if _has_all(scopes, "weight", wanted) else {}
    if _has_all(scopes, "bias", wanted):
        tensors["bias"] = _joined_bias(source, scopes), 0
    ends = pairwise(accumulate(_output_sizes(scopes, weight, axis, places), initial=0))
    return [{name: span(tensor, *end, along) for name, (tensor, along) in tensors.items()} for end in ends]


def _output_axis(source: Source, scope: str) -> int:
    return int("Conv1D" in source.type_of(scope))  # Hugging Face's Conv1D is a dense layer held as [in, out].


def _joined_weight(source: Source, scopes: Sequence[str], axis: int) -> Formula:
    weights = []
    for scope in scopes:
        weight = source.tensors.get(join(scope, "weight"))
        if weight is None or len(weight.shape) < 2 or _UNFUSABLE.intersection(source.type_of(scope)):
            raise Misfit(f"rename splits or fuses {scope}, which is neither a dense layer nor a convolution.")
        weights.append(weight if _output_axis(source, scope) == axis else Rearranged(weight, np.transpose))
    if len({weight.shape[:axis] + weight.shape[axis + 1 :] for weight in weights}) > 1:
        shapes = ", ".join(f"{scope}.weight {source.tensors[join(scope, 'weight')].shape}" for scope in scopes)
        raise Misfit(f"Layers can be fused only if they take the same inputs, but the reference has {shapes}.")
    return weights[0] if len(weights) == 1 else Joined(weights, axis)


def _joined_bias(source: Source, scopes: Sequence[str]) -> Formula:
    biases = [source.tensors[join(scope, "bias")] for scope in scopes]
    for scope, bias in zip(scopes, biases, strict=True):
        outputs = source.tensors[join(scope, "weight")].shape[_output_axis(source, scope)]
        if bias.shape != (outputs,):
            raise Misfit(
                f"{scope}.bias has shape {bias.shape}, but the weight has {outputs} outputs. A state dict is read as "
                f"torch's own layers: pass the module if it has Hugging Face's Conv1D."
            )
    return biases[0] if len(biases) == 1 else Joined(biases)


def _has_all(scopes: Sequence[str], name: str, wanted: Collection[str]) -> bool:
    absent = [join(scope, name) for scope in scopes if join(scope, name) not in wanted]
    if 0 < len(absent) < len(scopes):
        raise Misfit(
            f"{', '.join(scopes)} are fused, so all or none of them must give a {name}, but {absent[0]} is absent "
            f"or ignored."
        )
    return not absent


def _output_sizes(scopes: Sequence[str], weight: Formula, axis: int, places: Sequence[Place]) -> list[int]:
    """A port layer's largest variable is its kernel, and in any layout that has one number an input and output."""
    outputs = weight.shape[axis]
    inputs = math.prod(weight.shape[:axis] + weight.shape[axis + 1 :])
    kernels = [max((held.shape for held in place.variables()), key=math.prod, default=(0,)) for place in places]
    counts = [math.prod(kernel) for kernel in kernels]
    if not all(counts) or sum(counts) != inputs * outputs or any(count % inputs for count in counts):
        ours = ", ".join(f"{place.name} {kernel}" for place, kernel in zip(places, kernels, strict=True))
        if inputs and not any(count % inputs for count in counts):
            ours += f", which give {' + '.join(str(count // inputs) for count in counts)} outputs"
        raise Misfit(
            f"The reference's {' with '.join(scopes)} has {inputs} inputs and {outputs} outputs, which do not fit the "
            f"weights of the port's {ours}."
        )
    return [count // inputs for count in counts]
