import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn
from torch.nn.utils import parametrizations

from chronax import layers
from chronax.transplant import TransplantError, register

EPS = {"epsilon": 1e-5}

# Channel counts and taps are equal wherever they can be, so that a wrong layout still has the right shape.
CHANNELS_FIRST = {
    "conv1d": (lambda: nn.Conv1d(3, 3, 3), lambda r: nnx.Conv(3, 3, 3, padding="VALID", rngs=r), (2, 6, 3)),
    "conv2d grouped dilated": (
        lambda: nn.Conv2d(4, 4, 2, groups=2, dilation=2),
        lambda r: nnx.Conv(4, 4, (2, 2), padding="VALID", feature_group_count=2, kernel_dilation=2, rngs=r),
        (1, 4, 5, 4),
    ),
    "conv3d": (lambda: nn.Conv3d(2, 2, 2), lambda r: nnx.Conv(2, 2, (2,) * 3, padding=0, rngs=r), (1, 3, 3, 3, 2)),
    "1 tap as dense": (lambda: nn.Conv2d(3, 3, 1), lambda r: layers.Linear(3, 3, rngs=r), (1, 2, 2, 3)),
    "1 transposed tap as dense": (lambda: nn.ConvTranspose1d(3, 3, 1), lambda r: nnx.Linear(3, 3, rngs=r), (1, 2, 3)),
    "transposed1d dilated": (
        lambda: nn.ConvTranspose1d(3, 3, 3, stride=2, dilation=2),
        lambda r: nnx.ConvTranspose(3, 3, 3, 2, padding="VALID", kernel_dilation=2, rngs=r),
        (1, 4, 3),
    ),
    "transposed2d transpose_kernel": (
        lambda: nn.ConvTranspose2d(2, 2, 2),
        lambda r: nnx.ConvTranspose(2, 2, (2, 2), padding="VALID", transpose_kernel=True, rngs=r),
        (1, 3, 3, 2),
    ),
    "transposed3d": (
        lambda: nn.ConvTranspose3d(2, 2, 2),
        lambda r: nnx.ConvTranspose(2, 2, (2, 2, 2), padding="VALID", rngs=r),
        (1, 2, 2, 2, 2),
    ),
    "transposed grouped": (
        lambda: nn.ConvTranspose1d(4, 6, 2, stride=2, groups=2),
        lambda r: nnx.Conv(4, 6, 2, padding=1, input_dilation=2, feature_group_count=2, rngs=r),
        (1, 3, 4),
    ),
    "batch norm": (lambda: nn.BatchNorm1d(3), lambda r: nnx.BatchNorm(3, rngs=r), (2, 4, 3)),
    "our batch norm": (lambda: nn.BatchNorm1d(3), lambda r: layers.BatchNorm(3), (2, 4, 3)),
    "group norm": (lambda: nn.GroupNorm(2, 4), lambda r: nnx.GroupNorm(4, 2, **EPS, rngs=r), (2, 3, 4)),
    "instance norm": (
        lambda: nn.InstanceNorm1d(3, affine=True),
        lambda r: nnx.InstanceNorm(3, **EPS, rngs=r),
        (2, 4, 3),
    ),
    "prelu a channel": (lambda: nn.PReLU(3), lambda r: nnx.PReLU(np.zeros(3)), (2, 4, 3)),
    "weight norm folded": (
        lambda: parametrizations.weight_norm(nn.Conv1d(3, 3, 3)),
        lambda r: nnx.Conv(3, 3, 3, padding="VALID", rngs=r),
        (1, 5, 3),
    ),
    "weight norm": (
        lambda: parametrizations.weight_norm(nn.Conv1d(3, 3, 3)),
        lambda r: nnx.WeightNorm(nnx.Conv(3, 3, 3, padding="VALID", rngs=r), rngs=r),
        (1, 5, 3),
    ),
    "weight norm transposed": (
        lambda: parametrizations.weight_norm(nn.ConvTranspose1d(3, 3, 3)),
        lambda r: nnx.WeightNorm(nnx.ConvTranspose(3, 3, 3, padding="VALID", rngs=r), feature_axes=1, rngs=r),
        (1, 2, 3),
    ),
}


class Conv1D(nn.Module):
    """As Hugging Face's."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(3, 3)), nn.Parameter(torch.empty(3))

    def forward(self, x):
        return x @ self.weight + self.bias


class Dense(nnx.Module):
    def __init__(self):
        self.kernel, self.bias = nnx.Param(jnp.zeros((3, 3))), nnx.Param(jnp.zeros(3))

    def __call__(self, x):
        return x @ self.kernel + self.bias


class RawWeightNorm(nnx.Module):
    def __init__(self):
        self.weight_g, self.weight_v = nnx.Param(jnp.zeros((3, 1))), nnx.Param(jnp.zeros((3, 3)))

    def __call__(self, x):
        return x @ (self.weight_g * self.weight_v / jnp.linalg.norm(self.weight_v[...], axis=1, keepdims=True)).T


def old_weight_norm(module, dim=0):
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(module, dim=dim)


CHANNELS_LAST = {
    "dense": (lambda: nn.Linear(3, 3), lambda r: nnx.Linear(3, 3, rngs=r)),
    "dense as 1 tap": (lambda: nn.Linear(3, 3), lambda r: nnx.Conv(3, 3, 1, rngs=r)),
    "Conv1D": (Conv1D, lambda r: nnx.Linear(3, 3, rngs=r)),
    "raw kernel": (lambda: nn.Linear(3, 3), lambda r: Dense()),
    "raw kernel for Conv1D": (Conv1D, lambda r: Dense()),
    "layer norm": (lambda: nn.LayerNorm(3), lambda r: layers.LayerNorm(3)),
    "layer norm over two axes": (
        lambda: nn.LayerNorm((3, 3)),
        lambda r: nnx.LayerNorm(9, reduction_axes=(1, 2), feature_axes=(1, 2), **EPS, rngs=r),
    ),
    "rms norm": (lambda: nn.RMSNorm(3, eps=1e-5), lambda r: nnx.RMSNorm(3, **EPS, rngs=r)),
    "prelu": (nn.PReLU, lambda r: nnx.PReLU()),
    "old weight norm": (
        lambda: old_weight_norm(nn.Linear(3, 3)),
        lambda r: nnx.WeightNorm(nnx.Linear(3, 3, rngs=r), rngs=r),
    ),
    "one gain": (
        lambda: parametrizations.weight_norm(nn.Linear(3, 3), dim=None),
        lambda r: nnx.WeightNorm(nnx.Linear(3, 3, rngs=r), feature_axes=None, rngs=r),
    ),
    "one gain folded": (lambda: old_weight_norm(nn.Linear(3, 3), None), lambda r: nnx.Linear(3, 3, rngs=r)),
    "input gains folded": (lambda: old_weight_norm(nn.Linear(3, 3), 1), lambda r: nnx.Linear(3, 3, rngs=r)),
    "raw weight norm": (lambda: parametrizations.weight_norm(nn.Linear(3, 3, bias=False)), lambda r: RawWeightNorm()),
}


@pytest.mark.parametrize(("reference", "port", "shape"), CHANNELS_FIRST.values(), ids=CHANNELS_FIRST)
def test_layers_with_channels_first_in_torch(agree, reference, port, shape):
    agree(reference(), port, shape, channels_first=True)


@pytest.mark.parametrize(("reference", "port"), CHANNELS_LAST.values(), ids=CHANNELS_LAST)
def test_layers_with_channels_last(agree, reference, port):
    agree(reference(), port, (2, 3, 3))


def test_embedding(agree):
    ids = np.array([2, 0, 0])
    agree(
        nn.Embedding(3, 3),
        lambda r: nnx.Embed(3, 3, dtype=float, rngs=r),
        (),
        lambda m, x: m(torch.tensor(ids)),
        lambda m, x: m(ids),
    )


def attend(query, key, value, **_):
    """NNX's own takes the softmax in float32."""
    weights = nnx.softmax(jnp.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value)


@pytest.mark.parametrize("width", [4, 3], ids=["packed", "separate"])
def test_attention(agree, width):
    plan = agree(
        nn.MultiheadAttention(4, 2, kdim=width, vdim=width, batch_first=True),
        lambda r: nnx.MultiHeadAttention(2, 4, in_kv_features=width, decode=False, attention_fn=attend, rngs=r),
        (2, 3, 4),
        lambda m, x: m(x, x[..., :width] ** 2, x[..., :width])[0],
        lambda m, x: m(x, x[..., :width] ** 2, x[..., :width]),
    )
    assert plan.modules == {(): ""}
    assert plan.untied == ()


def test_attention_with_a_packed_third_left_over(planned, box):
    def port(r):
        return box(query=nnx.Linear(4, 4, rngs=r), key=nnx.Linear(4, 4, rngs=r), out_proj=nnx.Linear(4, 4, rngs=r))

    with pytest.raises(TransplantError, match="Only 32 of the 48 elements of in_proj_weight"):
        planned(nn.MultiheadAttention(4, 2), port)


def test_the_stock_batch_norm_gets_a_note(planned, box, tbox):
    (note,) = planned(tbox(bn=nn.BatchNorm1d(3)), lambda r: box(bn=nnx.BatchNorm(3, rngs=r))).notes
    assert note.startswith("bn: nnx.BatchNorm stores the biased variance")
    assert "chronax.layers.BatchNorm" in note
    assert planned(nn.BatchNorm1d(3), lambda r: layers.BatchNorm(3)).notes == ()


@pytest.mark.parametrize(
    ("reference", "port", "message"),
    [
        (nn.Linear(4, 1), lambda r: nnx.Linear(1, 4, rngs=r), r"\(1, 4\), which becomes \(4, 1\).*kernel has \(1, 4\)"),
        (nn.Conv1d(2, 2, 3), lambda r: nnx.Linear(6, 2, rngs=r), r"weight has shape \(2, 2, 3\)"),
        (nn.LayerNorm(3), lambda r: nnx.Linear(3, 3, rngs=r), r"weight has shape \(3,\)"),
        (nn.Linear(4, 6), lambda r: nnx.LinearGeneral(6, (2, 2), rngs=r), r"weight has shape \(6, 4\)"),
        (nn.PReLU(3), lambda r: nnx.PReLU(), r"weight has shape \(3,\)"),
        (
            parametrizations.weight_norm(nn.Linear(3, 3), dim=1),
            lambda r: nnx.WeightNorm(nnx.Linear(3, 3, rngs=r), rngs=r),
            "gain along kernel axis 0.*feature_axes=-1",
        ),
        (nn.Linear(3, 3), lambda r: nnx.WeightNorm(nnx.Linear(3, 3, rngs=r), rngs=r), "weight_v is not in the ref"),
    ],
)
def test_layers_that_cannot_be_equal_are_refused(planned, reference, port, message):
    with pytest.raises(TransplantError, match=message):
        planned(reference, port)


def test_a_raw_kernel_needs_a_known_layout(agree, planned, tbox):
    def reference():
        return tbox(weight=nn.Parameter(torch.empty(3, 3)), bias=nn.Parameter(torch.empty(3)))

    with pytest.raises(TransplantError, match=r"nothing says in which layout.*Dense"):
        planned(reference(), lambda r: Dense())
    agree(reference(), lambda r: Dense(), (2, 3), lambda m, x: x @ m.weight + m.bias, rename={"weight": "kernel"})

    class Mine(Dense):
        pass

    class Heir(Mine):
        pass

    register(Mine)(lambda site: site.take("kernel", "weight", np.transpose))
    agree(reference(), lambda r: Heir(), (2, 3), lambda m, x: x @ m.weight.T + m.bias)

    register(Mine)(lambda site: site.take("kernel", "weight", lambda weight: weight + 1))
    with pytest.raises(TypeError, match="must return a view"):
        planned(reference(), lambda r: Mine())


@pytest.mark.parametrize(
    ("equation", "kernel", "bias", "inputs", "flat"),
    [
        ("btd,dnh->btnh", (4, 2, 2), (2, 2), (4,), lambda y: y),
        ("btd,nhd->btnh", (2, 2, 4), (2, 2), (4,), lambda y: y),
        ("btnh,nhd->btd", (2, 2, 4), (4,), (2, 2), lambda y: y),
        ("btnh,hdn->btd", (2, 4, 2), (4,), (2, 2), lambda y: y),
        ("...d,ndh->...nh", (2, 4, 2), (2, 2), (4,), lambda y: y),
        ("btd,cndh->cbtnh", (3, 2, 4, 2), (3, 2, 2), (4,), lambda y: jnp.moveaxis(y, 0, 2)),
    ],
)
@pytest.mark.parametrize("inputs_first", [False, True])
def test_einsum(agree, conv1d, inputs_first, equation, kernel, bias, inputs, flat):
    agree(
        (conv1d if inputs_first else nn.Linear)(4, int(np.prod(bias))),
        lambda r: nnx.Einsum(equation, kernel, bias, rngs=r),
        (2, 3, 4),
        ours=lambda m, x: flat(m(x.reshape(2, 3, *inputs))).reshape(2, 3, -1),
    )


@pytest.mark.parametrize(("name", "shape"), [("weight", (4, 3)), ("w", (3, 4))])
def test_a_layer_of_ones_own_is_pointed_to_register(planned, box, name, shape):
    with pytest.raises(TransplantError, match=r"If Box holds .* chronax\.transplant\.register"):
        planned(nn.Linear(4, 3, bias=False), lambda r: box(**{name: nnx.Param(jnp.ones(shape))}))


def test_a_stock_layer_is_not_pointed_to_register(planned):
    with pytest.raises(TransplantError, match="has shape") as caught:
        planned(nn.Linear(4, 3, bias=False), lambda r: nnx.Linear(3, 3, rngs=r))
    assert "register" not in str(caught.value)
