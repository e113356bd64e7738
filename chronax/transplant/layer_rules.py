"""Rules for dense, convolution, embedding and normalisation layers, and for variables in users' own modules."""

import re
from collections.abc import Sequence

import numpy as np
from flax import nnx

from chronax.transplant.formulas import Formula, Layout, Parts, Rearranged, WeightNormed, whole
from chronax.transplant.rules import Site, register

_TORCH_NAMES = {"scale": "weight", "embedding": "weight", "mean": "running_mean", "var": "running_var"}
_CONVOLUTIONS = {"Conv1d", "Conv2d", "Conv3d"}
_TRANSPOSED = {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}
_INPUTS_FIRST = {"Conv1D", "Embedding", *_TRANSPOSED}  # Hugging Face's Conv1D is a dense layer held as [in, out].


def plain_array(site: Site, name: str) -> None:
    """An array that is no variable is filled only if the reference has its namesake."""
    if tensor := site.tensor(name):
        site.note("A plain array is overwritten by the reference's tensor, so the values it starts with go unchecked.")
        _fill_squeezed(site, name, tensor, name)


def by_name(site: Site, variable: str) -> None:
    """Fills a variable that no rule speaks of from its namesake, or from what torch calls such a variable."""
    other = _TORCH_NAMES.get(variable, variable)
    if other in site.place.children:
        other = variable
    tensor = site.tensor(variable, other)
    if variable == "kernel" and "weight" not in site.place.children and (weight := site.tensor("weight", "kernel")):
        if {"Linear", "Conv1D", *_CONVOLUTIONS}.intersection(site.types):
            return site.fill(variable, weight, "weight", _kernel_layout(site))
        if tensor is None:
            return site.refuse(
                variable,
                weight,
                f"may be the port's kernel, but nothing says in which layout. Give {type(site.module).__name__} a rule "
                f"with chronax.transplant.register, or pass rename={{'weight': 'kernel'}} if the layouts are the same.",
            )
    if tensor and site.shape(variable) == (*tensor.shape, 2) and _is_complex(site, tensor):
        tensor = Parts(tensor)
    _fill_squeezed(site, variable, tensor, other)


@register(nnx.Linear, nnx.Conv)
def dense_or_convolution(site: Site) -> None:
    """`[out, in, *taps]` -> `[*taps, in, out]`. A dense layer and a 1-tap convolution stand for each other."""
    weight, shape = site.tensor("weight", "kernel"), site.shape("kernel")
    if weight and shape and len(shape) > 2 and _TRANSPOSED.intersection(site.types):
        return _transposed_as_convolution(site, weight, site.module.feature_group_count)
    if weight and shape and len(shape) != len(weight.shape) and set(shape[:-2] + weight.shape[2:]) == {1}:
        layout = _kernel_layout(site)
        ones = (1,) * (len(shape) - 2)
        return site.fill("kernel", weight, "weight", lambda w: layout(w).reshape(ones + layout(w).shape[-2:]))
    site.fill("kernel", weight, "weight", _kernel_layout(site))


@register(nnx.ConvTranspose)
def transposed_convolution(site: Site) -> None:
    """`[in, out, *taps]` -> `[*taps, out, in]` with `transpose_kernel`; otherwise `[*taps reversed, in, out]`."""
    site.take("kernel", "weight", _taps_first if site.module.transpose_kernel else lambda w: _flipped(w, 2))


@register(nnx.LinearGeneral)
def general_dense(site: Site) -> None:
    """A dense layer whose inputs or outputs are split over several axes, as attention's heads are."""
    fill_general_dense(site, int(np.prod(site.module.in_features)), int(np.prod(site.module.out_features)))


def fill_general_dense(site: Site, inputs: int, outputs: int) -> None:
    """Fills a kernel whose axes are those of the inputs and then those of the outputs, and its bias."""
    layout, sizes = _kernel_layout(site), (inputs, outputs)
    weight = site.tensor("weight", "kernel")
    site.fill("kernel", weight, "weight", layout, reshape=_shape_after(layout, weight) == sizes)
    site.take("bias", "bias", reshape=True)


@register(nnx.Einsum)
def einsum(site: Site) -> None:
    """A dense layer. Its equation says which axes of the kernel are inputs and which are outputs, and in what order."""
    weight, shape = site.tensor("weight", "kernel"), site.shape("kernel")
    if not (weight and shape) or (site.types and not {"Linear", "Conv1D"}.intersection(site.types)):
        return None
    operand, kernel, result = re.split(",|->", site.module.einsum_str.replace(" ", ""))
    inputs = [kernel.index(axis) for axis in operand if axis in kernel and axis not in result]
    outputs = [kernel.index(axis) for axis in result if axis in kernel and axis not in operand]
    if len(inputs + outputs) != len(shape):
        reason = (
            f"is a dense layer's, but {site.module.einsum_str!r} has a kernel axis that is neither input nor output."
        )
        return site.refuse("kernel", weight, reason)
    dense, sizes = _kernel_layout(site), [shape[axis] for axis in inputs + outputs]

    def layout(w: np.ndarray) -> np.ndarray:
        return dense(w).reshape(sizes).transpose(np.argsort(inputs + outputs))

    fits = _shape_after(dense, weight) == (np.prod(sizes[: len(inputs)]), np.prod(sizes[len(inputs) :]))
    if not fits:
        reason = f"has shape {weight.shape}, which does not fit the kernel {shape} of {site.module.einsum_str!r}."
        return site.refuse("kernel", weight, reason)
    site.fill("kernel", weight, "weight", layout)
    site.take("bias", "bias", reshape=True)


@register(nnx.LayerNorm, nnx.RMSNorm)
def flat_norm(site: Site) -> None:
    """NNX holds one flat vector, also when it normalises over several axes."""
    site.take("scale", "weight", np.ravel)
    site.take("bias", "bias", np.ravel)


@register(nnx.BatchNorm)
def batch_norm(site: Site) -> None:
    """Its variables go by name."""
    site.note(
        "nnx.BatchNorm stores the biased variance and torch the unbiased one, so their running statistics part in "
        "training. chronax.layers.BatchNorm equals torch's."
    )


@register(nnx.PReLU)
def prelu(site: Site) -> None:
    """One slope, or one a channel."""
    _fill_squeezed(site, "negative_slope", site.tensor("weight", "negative_slope"), "weight")


@register(nnx.WeightNorm)
def weight_norm(site: Site) -> None:
    """`weight_v` is the inner layer's kernel, and `weight_g` its scale."""
    weight = site.tensor("weight")
    inner = site.module.layer_instance
    if site.module.epsilon:
        site.note(f"nnx.WeightNorm adds epsilon={site.module.epsilon} to the norm and torch adds none. Pass epsilon=0.")
    layout = _kernel_layout(site)
    if isinstance(inner, nnx.ConvTranspose):
        layout = _taps_first if inner.transpose_kernel else lambda w: _flipped(w, 2)
    g, v = (weight.g, weight.v) if isinstance(weight, WeightNormed) else (None, None)
    site.fill("layer_instance.kernel", v, "weight_v", layout)
    scale, axes = f"scales.{('kernel',)}", site.module.feature_axes
    if g and v and g.shape and (moved := _shape_after(layout, g)):
        theirs = {axis for axis, size in enumerate(moved) if size > 1}
        ours = {int(axis) % len(moved) for axis in np.atleast_1d(axes)}
        if theirs - ours:
            reason = (
                f"has a gain along kernel axis {min(theirs)}, but the port's nnx.WeightNorm has feature_axes={axes}."
            )
            return site.refuse(scale, g, reason)
    site.fill(scale, g, "weight_g", layout if g and g.shape else whole, reshape=True)


def _transposed_as_convolution(site: Site, weight: Formula, groups: int) -> None:
    """A convolution over a dilated input, which is the one way to group a transposed convolution in NNX.

    `[in, out / groups, *taps]` -> `[*taps reversed, in / groups, out]`.
    """

    def layout(w: np.ndarray) -> np.ndarray:
        return _flipped(w.reshape(groups, -1, *w.shape[1:]).swapaxes(0, 1), 3)

    split = _shape_after(layout, weight)
    merged = Rearranged(weight, layout, (*split[:-2], -1)) if split else weight
    site.fill("kernel", merged, "weight", whole if split else layout)


def _kernel_layout(site: Site) -> Layout:
    return (lambda w: _taps_first(w.swapaxes(0, 1))) if _INPUTS_FIRST.intersection(site.types) else _taps_first


def _taps_first(weight: np.ndarray) -> np.ndarray:
    return weight.transpose(*range(2, weight.ndim), 1, 0)


def _flipped(weight: np.ndarray, channel_axes: int) -> np.ndarray:
    taps = tuple(range(channel_axes, weight.ndim))
    return np.flip(weight, taps).transpose(*taps, *range(channel_axes))


def _shape_after(layout: Layout, tensor: Formula | None) -> tuple[int, ...] | None:
    try:
        return Rearranged(tensor, layout).shape if tensor else None
    except ValueError:
        return None


def _fill_squeezed(site: Site, variable: str, tensor: Formula | None, name: str) -> None:
    """Axes of size 1 may differ, as `[C, 1]` does from a channels-last `[C]`: no element moves."""
    shape = site.shape(variable) or ()
    differs = tensor is not None and tensor.shape != shape and _squeezed(tensor.shape) == _squeezed(shape)
    site.fill(variable, tensor, name, reshape=differs)


def _is_complex(site: Site, tensor: Formula) -> bool:
    return any(np.iscomplexobj(site.matching.source.arrays[key]) for key in tensor.keys)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
