import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import linen
from torch import nn

from chronax.transplant import TransplantError, register
from chronax.transplant.linen import mirror


def mirror_of(port, x):
    return mirror(port, lambda: port.init(jax.random.key(0), x))


@pytest.fixture
def same(loaded):
    def check(reference, port, shape, theirs=lambda m, x: m(x), *, channels_first=False, **options):
        x = torch.randn(shape) if isinstance(shape, tuple) else shape
        plan, variables = loaded(reference, mirror_of(port, x.numpy()), **options)
        wanted = theirs(reference, x.movedim(-1, 1)).movedim(1, -1) if channels_first else theirs(reference, x)
        output = jax.jit(lambda x: port.apply(variables, x))(x.numpy())
        np.testing.assert_allclose(output.reshape(wanted.shape), wanted.detach(), rtol=1e-4, atol=1e-4)
        return plan

    return check


CHANNELS_LAST = {
    "dense": (nn.Linear(4, 4), linen.Dense(4)),
    "partitioned": (
        nn.Linear(4, 4),
        linen.Dense(4, kernel_init=linen.with_partitioning(jax.nn.initializers.ones, ("a", None))),
    ),
    "general": (nn.Linear(4, 4), linen.DenseGeneral((2, 2))),
    "general inputs": (
        nn.Sequential(nn.Flatten(), nn.Linear(12, 4)),
        linen.Sequential([jnp.asarray, linen.DenseGeneral(4, (1, 2))]),
    ),
    "einsum": (nn.Linear(4, 4), linen.Einsum((2, 4, 2), "btd,ndh->btnh")),
    "layer norm": (nn.LayerNorm(4), linen.LayerNorm(1e-5)),
    "layer norm of two axes": (nn.LayerNorm((3, 4)), linen.LayerNorm(1e-5, reduction_axes=(1, 2), feature_axes=(1, 2))),
    "rms norm": (nn.RMSNorm(4, 1e-6), linen.RMSNorm()),
    "prelu": (nn.PReLU(), linen.PReLU()),
    "sequential": (
        nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)),
        linen.Sequential([linen.Dense(4), linen.relu, linen.Dense(4)]),
    ),
}
CHANNELS_FIRST = {
    "conv": (nn.Conv2d(4, 4, 2, groups=2), linen.Conv(4, (2, 2), padding="VALID", feature_group_count=2)),
    "transposed": (nn.ConvTranspose2d(4, 4, 2, 2), linen.ConvTranspose(4, (2, 2), (2, 2), "VALID")),
    "transpose_kernel": (
        nn.ConvTranspose2d(4, 4, 2),
        linen.ConvTranspose(4, (2, 2), padding="VALID", transpose_kernel=True),
    ),
    "batch norm": (nn.BatchNorm2d(4), linen.BatchNorm(use_running_average=True)),
    "group norm": (nn.GroupNorm(2, 4), linen.GroupNorm(2, epsilon=1e-5)),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), linen.InstanceNorm(1e-5)),
}


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_layers(same, name):
    same(*CHANNELS_LAST[name], (2, 3, 4))


@pytest.mark.parametrize("name", CHANNELS_FIRST)
def test_layers_with_channels(same, name):
    same(*CHANNELS_FIRST[name], (2, 3, 3, 4), channels_first=True)


def test_embedding(same):
    same(nn.Embedding(4, 4), linen.Embed(4, 4), torch.tensor([3, 0, 1]))


def test_attention(same):
    reference = nn.MultiheadAttention(4, 2, batch_first=True)
    same(reference, linen.MultiHeadDotProductAttention(2), (2, 3, 4), lambda m, x: m(x, x, x)[0])


class Block(linen.Module):
    @linen.compact
    def __call__(self, x, _=None):
        x = linen.Einsum((4, 4), name="fc_1")(x, "bi,oi->bo")
        return jnp.tanh(x) * self.param("gain", linen.initializers.ones, (4,)), None


class Listed(linen.Module):
    block: type = Block

    def setup(self):
        self.layers = [self.block() for _ in range(2)]

    def __call__(self, x):
        return self.layers[1](self.layers[0](x)[0])[0]


class Numbered(linen.Module):
    pattern: str

    @linen.compact
    def __call__(self, x):
        for index in range(2):
            x, _ = Block(name=self.pattern.format(index))(x)
        return x


class Scanned(linen.Module):
    block: type = Block

    @linen.compact
    def __call__(self, x):
        stack = linen.scan(self.block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
        return stack(name="layers")(x, None)[0]


@pytest.fixture
def blocks(tbox):
    return nn.ModuleList(tbox(fc_1=nn.Linear(4, 4), gain=nn.Parameter(torch.ones(4))) for _ in range(2))


def through(layers, x):
    for layer in layers:
        x = layer.fc_1(x).tanh() * layer.gain
    return x


@pytest.mark.parametrize(
    "port",
    [
        Listed(),
        Listed(linen.remat(Block)),
        Numbered("layers_{}"),
        Numbered("layers.{}"),
        Scanned(),
        Scanned(linen.remat(Block)),
    ],
    ids=["setup", "remat", "named", "dotted", "scan", "scan of remat"],
)
def test_lists_of_layers(same, tbox, blocks, port):
    same(tbox(layers=blocks), port, (3, 4), lambda m, x: through(m.layers, x))


def test_a_list_is_renamed_as_a_whole(same, loaded, tbox, blocks):
    image = mirror_of(Listed(), jnp.ones((3, 4)))
    assert image.paths["layers", 1, "fc_1", "kernel"] == ("params", "layers_1", "fc_1", "kernel")
    with pytest.raises(TransplantError, match=r"port's layers\.0\.gain") as caught:
        loaded(tbox(h=blocks), image)
    assert caught.value.rename == {"h": "layers"}
    same(tbox(h=blocks), Listed(), (3, 4), lambda m, x: through(m.h, x), rename={"h": "layers"})


def test_a_sequential_from_setup(same, tbox):
    class Outer(linen.Module):
        def setup(self):
            self.net = linen.Sequential([linen.Dense(4), linen.relu, linen.Dense(4)])

        def __call__(self, x):
            return self.net(x)

    reference = tbox(net=nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)))
    assert same(reference, Outer(), (3, 4), lambda m, x: m.net(x)).modules["net", "layers", 2] == "net.2"


def test_a_dict_of_parts_of_a_split_layer(same, tbox):
    class Split(linen.Module):
        def setup(self):
            self.parts = {"q": linen.Dense(4), "k": linen.Dense(2)}

        def __call__(self, x):
            return jnp.concatenate([self.parts["q"](x), self.parts["k"](x)], -1)

    same(tbox(qk=nn.Linear(4, 6)), Split(), (3, 4), lambda m, x: m.qk(x), rename={"qk": ("parts.q", "parts.k")})


def test_a_rule_for_a_layer_of_ones_own(same):
    class Mine(linen.Module):
        @linen.compact
        def __call__(self, x):
            if self.is_initializing():
                self.variable("cache", "seen", jnp.zeros, (4,))
            return x @ self.param("w", linen.initializers.ones, (4, 4))

    with pytest.raises(TransplantError, match=r"If Mine holds .*register"):
        same(nn.Linear(4, 4, bias=False), Mine(), (3, 4))
    register(Mine)(lambda site: site.take("w", "weight", np.transpose))
    assert mirror_of(Mine(), jnp.ones((3, 4))).paths == {("w",): ("params", "w")}
    same(nn.Linear(4, 4, bias=False), Mine(), (3, 4))


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"must be a flax\.linen\.Module, got Linear"):
        mirror(nn.Linear(4, 4), dict)
    with pytest.raises(TypeError, match="variables by collection"):
        mirror(linen.Dense(4), lambda: {"kernel": jnp.ones(4)})
