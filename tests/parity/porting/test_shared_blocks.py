"""Each layer that a skeleton uses for a block of neuralforecast's computes what that block does, and starts so too."""

import importlib

import pytest
from torch import nn

import parity
from parity.porting.formulas import Formulas
from parity.porting.shared_blocks import SHARED, upstream_name
from parity.porting.skeleton import Skeleton
from parity.suites.positions import POSITION_TABLE

common = pytest.importorskip("neuralforecast.common._modules")
X, Y = parity.floats(2, 5, 4), parity.floats(2, 7, 4)


def model(name):
    return importlib.import_module(f"neuralforecast.models.{name}")


def full(masked=False):
    return common.AttentionLayer(common.FullAttention(masked, attention_dropout=0.2), 4, 2)


def sparse(masked=False):
    return common.AttentionLayer(model("informer").ProbAttention(masked, 1), 4, 2)


def encoder(attention, distilling=None):
    layers = [common.TransEncoderLayer(attention(), 4, 3, 0.2, "relu") for _ in range(2)]
    return common.TransEncoder(layers, distilling, nn.LayerNorm(4))


def decoder(attention):
    layer = common.TransDecoderLayer(attention(True), attention(), 4, 3, 0.2, "gelu")
    return common.TransDecoder([layer], nn.LayerNorm(4), nn.Linear(4, 2))


SQUARES = {
    "call_reference": lambda norm, x: norm(norm(x, "norm") ** 2, "denorm"),
    "call_port": lambda norm, x: norm.around(lambda y: y**2, x),
}
FIRST = {"call_reference": lambda block, x: block(x)[0]}
NO_MARKS = {"call_reference": lambda block, x: block(x, None)}

# label -> the block, its inputs, and other fields of its Port
BLOCKS = {
    "attention": (
        full,
        [X, Y],
        {
            "call_reference": lambda block, x, y: block(x, y, y, None)[0],
            "call_port": lambda block, x, y: block(x, y, y, sample_key=None),
        },
    ),
    "calendar": (lambda: common.TemporalEmbedding(4, "learned", "t"), [parity.integers(2, 3, 5, high=4)], {}),
    "convolution": (lambda: model("bitcn").CustomConv1d(5, 3, 2, 2, 2, "forward"), [X], {"channels_last": True}),
    "decomposition": (lambda: common.SeriesDecomp(3), [X], {}),
    "embedding": (lambda: common.DataEmbedding(4, 4, 6, dropout=0.2), [X, X], {"constants": POSITION_TABLE}),
    "full decoder": (lambda: decoder(full), [X, Y], {}),
    "full encoder": (lambda: encoder(full), [X], FIRST),
    "head": (
        lambda: model("timexer").FlattenHead(2, 12, 5, 0.2),
        [parity.floats(2, 2, 3, 4)],
        {"call_port": lambda head, x: head(x.mT)},
    ),
    "MLP": (lambda: common.MLP(4, 2, "PReLU", 5, 3, 0.2), [X], {}),
    "multivariate RevIN": (lambda: common.RevINMultivariate(4, affine=True), [X], SQUARES),
    "RevIN": (lambda: common.RevIN(4, affine=True, subtract_last=True), [X], SQUARES),
    "seasonal norm": (lambda: model("autoformer").LayerNorm(4), [X], {}),
    "seasonal norm of FEDformer": (lambda: model("fedformer").LayerNorm(4), [X], {}),
    "series embedding": (lambda: common.DataEmbedding_inverted(5, 3), [X], NO_MARKS),
    "series embedding of SOFTS": (lambda: model("softs").DataEmbedding_inverted(5, 3), [X], NO_MARKS),
    "sparse decoder": (lambda: decoder(sparse), [X, Y], {}),
    "sparse encoder": (lambda: encoder(sparse, [model("informer").ConvLayer(4)]), [Y], FIRST),
}


def test_every_shared_block_is_tried():
    assert {upstream_name(part) for build, *_ in BLOCKS.values() for part in build().modules()} >= SHARED.keys()


@pytest.mark.parametrize("label", BLOCKS)
def test_a_shared_block_equals_neuralforecasts_and_starts_as_it_does(label):
    build, inputs, fields = BLOCKS[label]
    holder, written = nn.ModuleDict({"block": build()}), {}
    skeleton = Skeleton(holder, Formulas(holder, lambda options: holder, {}), [], [], ["block"])
    assert [block.name for block in skeleton.blocks] == ["ModuleDict"]
    exec(skeleton.source, written)
    declaration = parity.Port(
        reference=lambda c: build(),
        port=lambda c, rngs: written["ModuleDict"](rngs=rngs).block,
        inputs=lambda c: inputs,
        modes=["train"],
        **fields,
    )
    report = parity.check(declaration)
    assert report.ok, str(report)
