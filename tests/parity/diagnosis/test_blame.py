"""One fault is reported as one fault, in the module whose code is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx
from torch import nn

import parity
from chronax import layers
from tests.parity.kinds import EVAL, QUICK, Kind, assert_caught, assert_twin_passes
from tests.twins import Flax, Torch, inside, linear, normal, paths, rngs


def within(reference, port, where="", width=4, **fields):
    """The two inside a network, as its submodule `block`."""
    return Kind(
        lambda: inside(reference(), port(False), width)[0],
        lambda wrong: inside(reference(), port(wrong), width)[1],
        f"block{where}",
        **{"options": EVAL} | fields,
    )


class TorchPool(nn.Module):
    def forward(self, x, mask=None, scale=1.0):
        return scale * x.masked_fill(mask if mask is not None else torch.tensor(False), 0).cumsum(0)


class Pool(nnx.Module):
    """Its mask marks what to keep, where the reference's marks what to drop."""

    def __call__(self, x, mask=True, scale=1.0):
        return scale * jnp.where(mask, x, 0).cumsum(0)


def passing(theirs, right, wrong_way, says):
    return within(
        lambda: Torch(lambda m, x: m.pool(x, **theirs), pool=TorchPool()),
        lambda wrong: Flax(lambda m, x: m.pool(x, **(wrong_way if wrong else right)), pool=Pool()),
        says=says,
    )


DROPPED = np.triu(np.ones((3, 4), bool), 1)


def bert_layer():
    def attend(m, x):
        q, k, v = (layer(x).unflatten(-1, (2, 2)).transpose(1, 2) for layer in (m.query, m.key, m.value))
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def forward(m, x):
        x = m.norm(x + m.dense(m.attention(x)))
        return x + m.down(F.gelu(m.up(x)))

    dense = {name: nn.Linear(4, 4) for name in ("dense", "up", "down")}
    attention = Torch(attend, **{name: nn.Linear(4, 4) for name in ("query", "key", "value")})
    return Torch(forward, attention=attention, norm=nn.LayerNorm(4), **dense)


def bert_layer_port(wrong):
    def call(m, x):
        x = m.norm(x + m.attention(x))
        return x + m.down(jax.nn.gelu(m.up(x), approximate=wrong))

    attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs())
    return Flax(call, attention=attention, norm=layers.LayerNorm(4), up=linear(), down=linear())


def in_turn(m, x):
    return m.second(m.first(x))


def recurrence(m, x):
    state = torch.zeros(3, 4)
    for step in x.unbind(1):
        state = m.cell(step, state)
    return state


def scanned(wrong):
    cell = Flax(lambda m, x, h: (jax.nn.sigmoid if wrong else jnp.tanh)(m.wx(x) + m.wh(h)), wx=linear(), wh=linear())

    def call(m, x):
        return jax.lax.scan(lambda h, step: (m.cell(step, h), None), jnp.zeros((3, 4), x.dtype), x.swapaxes(0, 1))[0]

    return Flax(call, cell=cell)


def cell():
    return Torch(lambda m, x, h: torch.tanh(m.wx(x) + m.wh(h)), wx=nn.Linear(4, 4), wh=nn.Linear(4, 4))


def pooled(m, x):
    return m.conv2(m.pool(m.conv1(x)))


def convolutions():
    return {f"conv{n}": nnx.Conv(4, 4, (3, 3), padding=1, rngs=rngs()) for n in (1, 2)}


def torch_convolutions():
    return {f"conv{n}": nn.Conv2d(4, 4, 3, padding=1) for n in (1, 2)}


def pool(wrong):
    return lambda x: (nnx.avg_pool if wrong else nnx.max_pool)(x, (2, 2), (2, 2))


def in_place(m, x):
    y = m.first(x)
    return m.fc(m.act(y)) + y


def in_place_port(wrong):
    def call(m, x):
        y = m.first(x)
        activated = m.act(y)
        return m.fc(activated) + (y if wrong else activated)

    return Flax(call, first=linear(), act=Flax(lambda m, x: nnx.relu(x)), fc=linear())


def added_in_place(m, x):
    y = skip = m.first(x)
    y += 1
    return m.fc(y) + skip


KINDS = {
    "an offset left out of positions": within(
        lambda: Torch(lambda m, x: x + m.pos(torch.arange(3) + 2), pos=nn.Embedding(8, 4)),
        lambda wrong: Flax(
            lambda m, x: x + m.pos(jnp.arange(3) + (0 if wrong else 2)), pos=nnx.Embed(8, 4, rngs=rngs())
        ),
        says="its own code gives block.pos another `input`",
    ),
    "a wrong mask": passing(
        {"mask": torch.tensor(DROPPED)}, {"mask": ~DROPPED}, {"mask": ~DROPPED[::-1]}, "another `mask`"
    ),
    "a mask that is not passed on": passing({"mask": torch.tensor(DROPPED)}, {"mask": ~DROPPED}, {}, "another `mask`"),
    "a wrong scalar": passing({"scale": 0.5}, {"scale": 0.5}, {"scale": 0.25}, "another `scale`"),
    "a scalar that only the port passes": passing({}, {}, {"scale": 0.25}, "another `scale`"),
    "a wrong GELU beside an attention that includes its output layer": Kind(
        lambda: Torch(in_turn, first=bert_layer(), second=bert_layer()),
        lambda wrong: Flax(in_turn, first=bert_layer_port(False), second=bert_layer_port(wrong)),
        "second",
        (normal(2, 3, 4),),
        EVAL | {"rename": {"first.dense": "first.attention.out", "second.dense": "second.attention.out"}},
        "GELU is the tanh approximation in the port",
    ),
    "a wrong epsilon before a block whose residual is added outside it": Kind(
        lambda: Torch(
            lambda m, x: m.out(m.block(m.norm(x))),
            norm=nn.LayerNorm(4),
            block=Torch(lambda m, x: x + m.fc(x), fc=nn.Linear(4, 4)),
            out=nn.Linear(4, 4),
        ),
        lambda wrong: Flax(
            lambda m, x: m.out(m.block(y := m.norm(x)) + y),
            norm=layers.LayerNorm(4, epsilon=1e-6 if wrong else 1e-5),
            block=Flax(lambda m, x: m.fc(x), fc=linear()),
            out=linear(),
        ),
        "norm",
        options=EVAL,
    ),
    "a wrong activation in a cell that is scanned over 20 steps": Kind(
        lambda: Torch(recurrence, cell=cell()), scanned, "cell", (normal(3, 20, 4),), EVAL
    ),
    "the same over 100 steps": Kind(
        lambda: Torch(recurrence, cell=cell()), scanned, "cell", (normal(3, 100, 4),), QUICK
    ),
    "a wrong pool between convolutions, with every axis of size 4": Kind(
        lambda: Torch(pooled, pool=nn.MaxPool2d(2), **torch_convolutions()),
        lambda wrong: Flax(pooled, pool=Flax(lambda m, x: pool(wrong)(x)), **convolutions()),
        "pool",
        (normal(2, 4, 8, 8),),
        EVAL,
    ),
    "the same with the pool as a function": Kind(
        lambda: Torch(lambda m, x: m.conv2(F.max_pool2d(m.conv1(x), 2)), **torch_convolutions()),
        lambda wrong: Flax(lambda m, x: m.conv2(pool(wrong)(m.conv1(x))), **convolutions()),
        "",
        (normal(4, 4, 8, 8),),
        EVAL,
    ),
    "an in-place ReLU that also changes the skip connection": within(
        lambda: Torch(in_place, first=nn.Linear(4, 4), act=nn.ReLU(inplace=True), fc=nn.Linear(4, 4)),
        in_place_port,
        says="cause: the input of relu is left as it is in the port and overwritten",
    ),
    "a sum in place that also changes the skip connection": within(
        lambda: Torch(added_in_place, first=nn.Linear(4, 4), fc=nn.Linear(4, 4)),
        lambda wrong: Flax(lambda m, x: m.fc(m.first(x) + 1) + m.first(x) + (not wrong), first=linear(), fc=linear()),
    ),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_only_the_module_at_fault_is_blamed(kind):
    assert_caught(kind)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_its_twin_passes(kind):
    assert_twin_passes(kind)


def test_a_layer_that_gets_other_arguments_is_not_said_to_get_the_same():
    reference = Torch(lambda m, x: m.pool(x, torch.tensor(DROPPED)), pool=TorchPool())
    port = Flax(lambda m, x: m.pool(x, ~DROPPED), pool=Flax(lambda m, x, mask: jnp.where(mask, x, 0).cumsum(1)))
    (fault,) = parity.compare(reference, port, normal(3, 4), **QUICK).faults
    assert fault.path == "pool"
    assert "same inputs" not in fault.message
    assert "`mask`" in fault.message


def test_a_gradient_that_is_passed_straight_through_has_its_line():
    """It equals the right gradient of a later value, so only the layers show where it goes wrong."""

    def call(m, x):
        h = m.first(x)
        h = h + jax.lax.stop_gradient(jnp.tanh(h) - h)
        return m.second(h)

    reference = Torch(lambda m, x: m.second(m.first(x).tanh()), first=nn.Linear(4, 4), second=nn.Linear(4, 4))
    report = parity.compare(reference, Flax(call, first=linear(), second=linear()), normal(3, 4), **QUICK)
    assert paths(report) == [""], report
    assert "stop_gradient" in report.faults[0].line
