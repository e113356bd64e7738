"""The edits to a reference, against the values that their descriptions promise."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from parity.backends.torch.reference import LiveReference
from parity.cases.drawing import CaseSource
from parity.cases.inputs import floats
from parity.core.case import Inputs
from parity.core.numerics import Precision
from parity.core.runs import Kind
from parity.core.settings import Settings
from parity.diagnosis.edits.catalogue import Catalogue
from parity.diagnosis.edits.edit import Flaw, applied
from tests.twins import Torch

KERNEL = torch.arange(48.0).reshape(4, 4, 3).sin().double()


def prepared(module, mode="eval"):
    reference = LiveReference(module, Settings())
    case = CaseSource(reference.description, Settings()).draw(Inputs((floats(2, 4, 6),), {}), "normal", mode, 0)
    return reference.runner, case, Catalogue(reference.runner, case).edits()


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[slot], second[slot]) for slot in first)


def no_grad_mean(x):
    with torch.no_grad():
        mean = x.mean()
    return x - mean


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


# The reference, what an edit says of itself, and what it then has to compute.
PROMISES = [
    (
        lambda x: F.layer_norm(x, [6], eps=0.1),
        "outside",
        lambda x: (x - x.mean(2, True)) / (x.std(2, False, True) + 0.1),
    ),
    (lambda x: F.layer_norm(x, [6], eps=0), "-> n - 1", lambda x: (x - x.mean(2, True)) / x.std(2, keepdim=True)),
    (lambda x: x.var(1, False, True), "n -> n - 1", lambda x: x.var(1, True, True)),
    (lambda x: torch.std(x, dim=(1, 2), correction=1), "n - 1 -> n", lambda x: x.std((1, 2), correction=0)),
    (lambda x: x.median(), "upper", lambda x: x.flatten().sort().values[24]),
    (lambda x: F.pad(x, (2, 0)), "other side", lambda x: F.pad(x, (0, 2))),
    (lambda x: F.pad(x, (1, 1), "circular"), "-> the edge", lambda x: F.pad(x, (1, 1), "replicate")),
    (lambda x: F.conv1d(x, KERNEL, padding="same"), "left", lambda x: F.conv1d(F.pad(x, (2, 0)), KERNEL)),
    (lambda x: F.conv1d(x, KERNEL, padding=1), "reflect", lambda x: F.conv1d(F.pad(x, (1, 1), "reflect"), KERNEL)),
    (lambda x: F.max_pool1d(x, 3, 2, 1), "-> zeros", lambda x: F.max_pool1d(F.pad(x, (1, 1)), 3, 2)),
    (lambda x: F.avg_pool1d(x, 3, 1, 1), "-> not counted", lambda x: F.avg_pool1d(x, 3, 1, 1, False, False)),
    (lambda x: x.triu(1), "1 -> 0", torch.triu),
    (lambda x: x.masked_fill(x > 0, 0), "a mask", lambda x: x),
    (lambda x: attend(x, is_causal=True), "causal", attend),
    (lambda x: x.softmax(-1), "2 -> 1", lambda x: x.softmax(1)),
    (lambda x: x.mT.transpose(1, 2).transpose(0, 1), "every transpose", lambda x: x.mT.reshape(4, 2, 6)),
    (lambda x: x.view(2, 4, 2, 3), "2 and 3 in a split", lambda x: x.view(2, 4, 3, 2).mT),
    (lambda x: torch.cat([x, x.cos()], 1), "reversed", lambda x: torch.cat([x.cos(), x], 1)),
    (lambda x: 2 - x**2, "exponent: 2 -> 2.1", lambda x: 2 - x**2.1),
    (no_grad_mean, "no_grad", lambda x: x - x.mean()),
]


@pytest.mark.parametrize(("function", "description", "promised"), PROMISES, ids=[row[1] for row in PROMISES])
def test_an_edit_does_what_it_says(function, description, promised):
    side, case, edits = prepared(Torch(lambda m, x: function(x)))
    with applied(side, [next(edit for edit in edits if description in str(edit))]):
        actual = side.run(case, Precision.FLOAT64)
    expected = prepared(Torch(lambda m, x: promised(x)))[0].run(case, Precision.FLOAT64)
    for slot, value in expected.tensors.items():
        np.testing.assert_allclose(actual.tensors[slot], value, atol=1e-12)


def test_an_edit_keeps_to_its_own_place_in_the_code():
    side, case, edits = prepared(Torch(lambda m, x: (F.relu(x), F.relu(-x))))
    plain = side.run(case, Precision.FLOAT64).of(Kind.OUTPUT)
    changed = []
    for edit in (edit for edit in edits if edit.now == "tanh"):
        with applied(side, [edit]):
            outputs = side.run(case, Precision.FLOAT64).of(Kind.OUTPUT)
        changed.append([not np.array_equal(outputs[slot], plain[slot]) for slot in plain])
    assert changed == [[True, True], [True, False], [False, True]]


def test_every_edit_changes_a_run_and_leaves_no_trace():
    parts = {"a": nn.Linear(6, 6), "b": nn.Linear(6, 6), "norm": nn.BatchNorm1d(4), "drop": nn.Dropout(0.25)}
    side, case, edits = prepared(Torch(lambda m, x: x + m.drop(m.b(m.norm(m.a(x)))), **parts), "train")
    plain = side.run(case, Precision.FLOAT64, layers=parts).tensors
    for edit in edits:
        with applied(side, [edit]):
            assert not same(side.run(case, Precision.FLOAT64, layers=parts).tensors, plain), edit
    assert same(side.run(case, Precision.FLOAT64, layers=parts).tensors, plain)
    assert {Flaw.SWAP, Flaw.LEFT_OUT, Flaw.ADDED, Flaw.KERNEL, Flaw.MOMENTUM} <= {edit.flaw for edit in edits}
