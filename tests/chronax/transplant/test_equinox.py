import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

from chronax.transplant import TransplantError
from chronax.transplant.equinox import mirror
from parity.weights_transfer import describe


def built(kind, *args, **options):
    """The abstract module, which compiles nothing."""
    return eqx.filter_eval_shape(lambda: kind(*args, **options, key=jax.random.key(0)))


def call(module, x):
    return module(x)


@pytest.fixture
def same(loaded):
    def check(reference, port, shape, theirs=call, ours=call, **options):
        x = torch.randn(shape) if isinstance(shape, tuple) else shape
        plan, port = loaded(reference, mirror(port), **options)
        output = jax.jit(jax.vmap(lambda x: ours(port, x), axis_name="batch"))(x.numpy())
        np.testing.assert_allclose(output, theirs(reference, x).detach(), rtol=1e-4, atol=1e-4, strict=True)
        return plan

    return check


LAYERS = {
    "linear": (nn.Linear(4, 4), lambda: built(eqx.nn.Linear, 4, 4), (2, 4)),
    "conv": (nn.Conv2d(4, 4, 2, groups=2), lambda: built(eqx.nn.Conv2d, 4, 4, 2, groups=2), (2, 4, 3, 3)),
    "transposed": (nn.ConvTranspose1d(3, 3, 3, 2), lambda: built(eqx.nn.ConvTranspose1d, 3, 3, 3, 2), (2, 3, 4)),
    "transposed in groups": (
        nn.ConvTranspose2d(4, 6, 2, groups=2),
        lambda: built(eqx.nn.ConvTranspose2d, 4, 6, 2, groups=2),
        (2, 4, 3, 3),
    ),
    "layer norm": (nn.LayerNorm((3, 4)), lambda: eqx.nn.LayerNorm((3, 4)), (2, 3, 4)),
    "rms norm": (nn.RMSNorm(4, 1e-5), lambda: eqx.nn.RMSNorm(4, use_bias=False), (2, 4)),
    "group norm": (nn.GroupNorm(2, 4), lambda: eqx.nn.GroupNorm(2, 4), (2, 4, 3)),
    "prelu": (nn.PReLU(), eqx.nn.PReLU, (2, 4)),
    "sequential": (
        nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)),
        lambda: eqx.nn.Sequential([built(eqx.nn.Linear, 4, 4), eqx.nn.Lambda(jax.nn.relu), built(eqx.nn.Linear, 4, 4)]),
        (2, 4),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(same, name):
    reference, port, shape = LAYERS[name]
    same(reference, port(), shape)


def test_what_else_a_linear_stands_for(same, conv1d):
    same(conv1d(4, 4), built(eqx.nn.Linear, 4, 4), (2, 4))
    same(nn.Conv1d(4, 4, 1), built(eqx.nn.Linear, 4, 4), (2, 4), lambda m, x: m(x[..., None])[..., 0])


def test_embedding(same):
    same(nn.Embedding(4, 4), built(eqx.nn.Embedding, 4, 4), torch.tensor([3, 0, 1]))


def test_attention(same):
    biases = {f"use_{name}_bias": True for name in ("query", "key", "value", "output")}
    port = built(eqx.nn.MultiheadAttention, 2, 4, **biases)
    reference = nn.MultiheadAttention(4, 2, batch_first=True)
    same(reference, port, (2, 3, 4), lambda m, x: m(x, x, x)[0], lambda m, x: m(x, x, x))


@pytest.mark.parametrize("bias", [True, False])
def test_cells(same, bias):
    def gru(m, x):
        return m(x, x * x)

    def lstm(m, x):
        return m(x, (x * x, -x))[0]

    assert same(nn.GRUCell(3, 3, bias), built(eqx.nn.GRUCell, 3, 3, bias), (2, 3), gru, gru).untied == ()
    assert same(nn.LSTMCell(3, 3, bias), built(eqx.nn.LSTMCell, 3, 3, bias), (2, 3), lstm, lstm).untied == ()


def test_the_gradients_of_a_gru_cells_biases(loaded):
    reference = nn.GRUCell(1, 1)
    plan, _ = loaded(reference, mirror(built(eqx.nn.GRUCell, 1, 1)))
    pulled = plan.pull_back({("bias",): np.array([1.0, 2, 3]), ("bias_n",): np.array([4.0])}, describe(reference)[0])
    np.testing.assert_equal(pulled, {"bias_ih": [1, 2, 3], "bias_hh": [1, 2, 4]})


@pytest.mark.parametrize("mode", ["ema", "batch"])
def test_batch_norm(same, mode):
    port = eqx.nn.BatchNorm(4, "batch", inference=True, mode=mode)
    same(nn.BatchNorm1d(4), port, (2, 4, 3), ours=lambda m, x: m(x, eqx.nn.State(m))[0])
    assert mirror(port).paths["running_var",] == (f"{mode}_state_index", "init", 1)
    with pytest.raises(ValueError, match=r"without eqx\.nn\.make_with_state"):
        mirror(eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "batch", mode=mode)[0])


class Holder(eqx.Module):
    layers: object
    heads: dict
    gain: jax.Array
    rate: float = 0.5
    steps: eqx.nn.StateIndex = eqx.field(default_factory=lambda: eqx.nn.StateIndex(jnp.array(0)))
    key: jax.Array = eqx.field(default_factory=lambda: jax.random.key(0))


@pytest.mark.parametrize("container", [list, tuple, "stacked"])
def test_containers_and_plain_arrays(same, tbox, container):
    def theirs(m, x):
        return m.heads["a"](m.layers[1](m.layers[0](x))) * m.gain

    def ours(m, x):
        for i in range(2):
            x = (jax.tree.map(lambda leaf, i=i: leaf[i], m.layers) if container == "stacked" else m.layers[i])(x)
        return m.heads["a"](x) * m.gain

    layer = built(eqx.nn.Linear, 2, 2)
    stack = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), layer)
    port = Holder(stack if container == "stacked" else container([layer, layer]), {"a": layer}, jnp.ones(2))
    layers, heads = nn.ModuleList(nn.Linear(2, 2) for _ in range(2)), nn.ModuleDict({"a": nn.Linear(2, 2)})
    same(tbox(layers=layers, heads=heads, gain=nn.Parameter(torch.ones(2))), port, (3, 2), theirs, ours)


def test_an_mlp_gets_a_table(same):
    reference, port = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)), built(eqx.nn.MLP, 3, 3, 3, 1)
    with pytest.raises(TransplantError, match=r"port's layers\.1\.weight") as caught:
        same(reference, port, (2, 3))
    same(reference, port, (2, 3), rename=caught.value.rename)


@pytest.mark.parametrize(
    ("reference", "port", "message"),
    [
        (nn.Linear(4, 1), (eqx.nn.Linear, 1, 4), r"shape \(1, 4\), but the port's weight has \(4, 1\)"),
        (nn.ConvTranspose1d(2, 3, 2), (eqx.nn.ConvTranspose1d, 3, 2, 2), r"shape \(2, 3, 2\).*needs \(3, 2, 2\)"),
        (nn.MultiheadAttention(4, 2), (eqx.nn.MultiheadAttention, 2, 4), r"in_proj_bias \(12,\) has no place"),
    ],
)
def test_layers_that_cannot_be_equal_are_refused(loaded, reference, port, message):
    with pytest.raises(TransplantError, match=message):
        loaded(reference, mirror(built(*port)))


def test_only_a_module_is_mirrored():
    with pytest.raises(TypeError, match=r"must be an equinox\.Module, got dict"):
        mirror({})
