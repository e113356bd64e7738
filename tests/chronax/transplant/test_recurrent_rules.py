import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

from chronax import layers
from chronax.transplant import TransplantError

WIDE = {"dtype": float, "param_dtype": float}  # NNX's cells compute, and start their carry, in these.


def outputs(module, x):
    return module(x)[0]


def both_ways(cell, width, rngs):
    return nnx.Bidirectional(*(nnx.RNN(cell(width, 3, rngs=rngs, **WIDE)) for _ in range(2)))


@pytest.mark.parametrize(
    ("kind", "cell"), [(nn.LSTM, nnx.LSTMCell), (nn.LSTM, nnx.OptimizedLSTMCell), (nn.RNN, nnx.SimpleCell)]
)
def test_stock_cells_hold_the_sum_of_the_biases(agree, kind, cell):
    plan = agree(kind(3, 3, batch_first=True), lambda r: nnx.RNN(cell(3, 3, rngs=r, **WIDE)), (2, 4, 3), outputs)
    assert ("bias_ih_l0", "bias_hh_l0") in plan.sources.values()
    assert plan.untied == ()


def test_a_list_of_layers_stands_for_one_module(agree, box, tbox):
    plan = agree(
        tbox(rnn=nn.RNN(3, 3, 2, bidirectional=True, batch_first=True)),
        lambda r: box(rnn=nnx.List([both_ways(nnx.SimpleCell, 3, r), both_ways(nnx.SimpleCell, 6, r)])),
        (2, 4, 3),
        lambda m, x: m.rnn(x)[0],
        lambda m, x: m.rnn[1](m.rnn[0](x)),
    )
    assert plan.modules == {(): "", ("rnn",): "rnn"}


def test_layers_are_counted_past_dropout(planned, box):
    def port(r):
        first, second = (nnx.RNN(layers.GRUCell(3, 3, rngs=r)) for _ in range(2))
        return box(stack=nnx.Sequential(first, nnx.Dropout(0.1, rngs=r), second))

    assert planned(nn.GRU(3, 3, 2), port).sources["stack", "layers", 2, "cell", "bias_hh"] == ("bias_hh_l1",)


def test_layers_in_named_attributes_need_a_table(planned, box):
    def port(r):
        return box(**{name: nnx.RNN(nnx.LSTMCell(3, 3, rngs=r)) for name in ("rnn0", "rnn1")})

    with pytest.raises(TransplantError) as caught:
        planned(nn.LSTM(3, 3, 2), port)
    plan = planned(nn.LSTM(3, 3, 2), port, rename=caught.value.rename)
    assert plan.sources["rnn1", "cell", "ig", "kernel"] == ("weight_ih_l1",)


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (lambda: nn.GRUCell(3, 3), lambda r: layers.GRUCell(3, 3, rngs=r)),
        (lambda: nn.RNNCell(3, 3), lambda r: nnx.SimpleCell(3, 3, rngs=r, **WIDE)),
    ],
)
def test_cells(agree, reference, port):
    agree(reference(), port, (2, 3), lambda m, x: m(x, x**2), lambda m, x: m(x**2, x)[1])


def test_lstm_cells(agree):
    def theirs(m, x):
        return m(x, (x**2, -x))[0]

    agree(nn.LSTMCell(3, 3), lambda r: layers.LSTMCell(3, 3, rngs=r), (2, 3), theirs, lambda m, x: m((x**2, -x), x)[1])
    agree(nn.LSTMCell(3, 3), lambda r: nnx.LSTMCell(3, 3, rngs=r), (2, 3), theirs, lambda m, x: m((-x, x**2), x)[1])


def test_the_stock_gru_cell_is_refused_once(planned):
    with pytest.raises(
        TransplantError, match=r"bias_hh_l0 has no place in nnx\.GRUCell.*chronax\.layers\.GRU"
    ) as caught:
        planned(nn.GRU(3, 3), lambda r: nnx.RNN(nnx.GRUCell(3, 3, rngs=r)))
    assert [problem.path for problem in caught.value.problems] == [""]


def test_the_stock_gru_cell_with_a_hidden_bias_added(agree):
    def port(r):
        cell = nnx.GRUCell(3, 3, rngs=r)
        cell.dense_h = nnx.Linear(3, 9, rngs=r)
        return cell

    agree(nn.GRUCell(3, 3), port, (2, 3), lambda m, x: m(x, torch.sin(x)), lambda m, x: m(np.sin(x), x)[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_layers": 2}, "weight_ih_l1"),
        ({"bidirectional": True}, "weight_ih_l0_reverse"),
        ({"proj_size": 2}, "_hr_"),
    ],
)
def test_what_one_stock_layer_cannot_hold_is_reported(planned, options, message):
    with pytest.raises(TransplantError, match=f"{message}.* has no place"):
        planned(nn.LSTM(3, 3, **options), lambda r: nnx.RNN(nnx.OptimizedLSTMCell(3, 3, rngs=r)))


def test_a_problem_has_the_path_of_the_torch_module(planned, box, tbox):
    with pytest.raises(TransplantError, match=r"rnn\.bias_ih_l0 is not in the reference") as caught:
        planned(tbox(rnn=nn.GRU(3, 3, bias=False)), lambda r: box(rnn=layers.GRU(3, 3, rngs=r)))
    assert {problem.path for problem in caught.value.problems} == {"rnn"}
