"""Plain functions go past the hook on torch's operators. Nothing that the hook is there for may go with them."""

import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.nn import functional

import parity
from parity.backends.torch import operations
from parity.backends.torch.dispatch import PLAIN_FUNCTIONS, EagerMode, described
from parity.backends.torch.runner import TorchRunner
from parity.backends.torch.watching import _BRANCHING, _SOFTMAXES
from parity.core.case import Case, Inputs
from parity.core.numerics import Precision
from parity.core.runs import Kind, Script, Slot
from tests.twins import Flax, Torch, normal

X, KERNEL = torch.randn(2, 4, 4), torch.randn(4, 4, 3)
ARGUMENTS = {
    **dict.fromkeys(("view", "reshape"), (X, (8, 4))),
    **dict.fromkeys(("view_as", "add", "sub", "mul", "div", "pow", "__rsub__", "matmul", "bmm"), (X, X)),
    **dict.fromkeys(("unsqueeze", "chunk", "split", "cumsum", "avg_pool1d", "max_pool1d"), (X, 2)),
    **dict.fromkeys(("expand", "repeat"), (X, (2, 2, 4, 4))),
    **dict.fromkeys(("cat", "stack"), ([X, X],)),
    **dict.fromkeys(("arange", "zeros"), (3,)),
    "permute": (X, (2, 0, 1)),
    "transpose": (X, 0, 2),
    "t": (X[0],),
    "__getitem__": (X, X > 0),
    "pad": (X, (1, 1), "circular"),
    "einsum": ("bij,bjk->bik", X, X),
    "linear": (X, X[0], X[0, 0]),
    "conv1d": (X, KERNEL),
    "conv2d": (X[None], torch.randn(3, 2, 2, 2)),
    "layer_norm": (X, (4,)),
}
NAMES = {function: function.__name__ for function in PLAIN_FUNCTIONS} | {functional.max_pool1d: "max_pool1d"}


class Seen(EagerMode):
    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operators.append(described(func))
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("name", sorted(set(NAMES.values())))
def test_a_plain_function_does_not_draw_select_branch_or_write(name):
    for function in (each for each in NAMES if NAMES[each] == name):
        before = X._version
        with Seen() as seen:
            function(*ARGUMENTS.get(name, (X,)))
        assert not any(operator.draws for operator in seen.operators)
        assert not {operator.name for operator in seen.operators} & {*_BRANCHING, *_SOFTMAXES, "topk"}
        assert X._version == before


def mixed(m, x):
    keep = (torch.rand(x.shape).mul(2) - 1) < 0.4  # plain functions lie between this draw and its threshold
    hidden = functional.dropout(m.fc(x).transpose(0, 1).clamp(-1, 1), 0.3).t() * keep
    return hidden.topk(2).values.sum(-1) + hidden.mean()


def test_a_run_is_the_same_with_every_operator_seen(monkeypatch):
    runner = TorchRunner(Torch(mixed, fc=nn.Linear(4, 4)))
    case = Case(runner.state.weights, (Inputs((normal(3, 4),), {}),), "normal", train=True)
    quick = runner.run(case, Precision.FLOAT64, Script(watch=True), ["fc"])
    monkeypatch.setattr(operations, "PLAIN_FUNCTIONS", frozenset())
    full = runner.run(case, Precision.FLOAT64, Script(watch=True), ["fc"])
    assert "addmm" in full.operators - quick.operators
    assert [draw.rate for draw in quick.draws] == [0.7, 0.7]
    assert (quick.draws, quick.branches, len(quick.choices)) == (full.draws, full.branches, 1)
    assert {s: x.tolist() for s, x in quick.tensors.items()} == {s: x.tolist() for s, x in full.tensors.items()}


@pytest.mark.parametrize("size", [4, 2**15])
def test_a_weight_that_a_plain_function_is_told_to_write_counts_as_state(size):
    def doubling(m, x):
        torch.mul(m.weight.data, 2, out=m.weight.data)
        return x

    runner = TorchRunner(Torch(doubling, weight=nn.Parameter(torch.ones(size))))
    case = Case(runner.state.weights, (Inputs((normal(3),), {}),), "normal", gradients=False)
    for _ in range(2):
        assert (runner.run(case, Precision.FLOAT64).tensors[Slot(Kind.STATE, "weight")] == 2).all()


def test_a_hook_of_the_references_own_still_sees_plain_functions():
    class Negating(EagerMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            return -result if func is torch.ops.aten.exp.default else result

    def forward(m, x):
        with Negating():
            return x.exp()

    report = parity.compare(Torch(forward), Flax(lambda m, x: -jnp.exp(x)), normal(3), probes=False, gradients=False)
    assert report.ok, report
