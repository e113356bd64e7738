import pickle

import jax
import numpy as np
import pytest
import torch
from flax import nnx

from chronax import layers
from parity.weights_transfer import transplant


def doubled(port):
    return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype == np.float32 else leaf, port)


def assert_same(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b.detach(), rtol=0, atol=1e-13, strict=True), ours, theirs)


@pytest.mark.parametrize(
    ("kind", "options", "batch", "with_state"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 2}, (2,), True),
        ("LSTM", {"bias": False}, (2,), False),
        ("GRU", {"num_layers": 2, "bidirectional": True}, (2,), True),
        ("RNN", {"num_layers": 2, "nonlinearity": "relu"}, (), True),
        ("RNN", {}, (1,), False),
    ],
)
def test_equals_torch(kind, options, batch, with_state):
    torch.manual_seed(0)
    reference = getattr(torch.nn, kind)(3, 4, batch_first=True, **options).double()
    port = pickle.loads(pickle.dumps(getattr(layers, kind)(3, 4, **options, rngs=nnx.Rngs(0))))
    x = torch.randn(*batch, 5, 3, dtype=torch.float64)
    state = jax.tree.map(torch.randn_like, reference(x)[1]) if with_state else None
    with jax.enable_x64():
        port = doubled(port)
        transplant(reference, port)
        ours = jax.jit(lambda port, *args: port(*args))(port, *jax.tree.map(np.asarray, (x, state)))
        assert_same(ours, reference(x, state))


def test_a_cell_runs_inside_the_stock_rnn():
    torch.manual_seed(0)
    reference, x = torch.nn.GRU(3, 4, batch_first=True).double(), torch.randn(2, 5, 3, dtype=torch.float64)
    with jax.enable_x64():
        port = doubled(nnx.RNN(layers.GRUCell(3, 4, rngs=nnx.Rngs(0))))
        transplant(reference, port)
        assert_same(port(x.numpy()), reference(x)[0])


@pytest.mark.parametrize(("train", "masks"), [(True, [(5, 2, 8), (5, 2, 8)]), (False, [])])
def test_dropout_draws_one_time_major_mask_between_layers(monkeypatch, train, masks):
    drawn = []
    monkeypatch.setattr(jax.random, "bernoulli", lambda key, p, shape, **_: drawn.append(tuple(shape)) or True)
    port = nnx.eval_shape(lambda: layers.GRU(3, 4, 3, dropout=0.5, bidirectional=True, rngs=nnx.Rngs(0)))
    port.train() if train else port.eval()
    jax.eval_shape(lambda port: port(np.zeros((2, 5, 3), np.float32)), port)
    assert drawn == masks


def test_weights_start_uniform_within_the_root_of_the_hidden_size():
    for weight in jax.tree.leaves(layers.LSTMCell(3, 100, proj_size=3, rngs=nnx.Rngs(0))):
        assert 0.09 < np.abs(weight).max() <= 0.1


def test_bad_options_and_inputs_are_named():
    rngs = nnx.Rngs(0)
    with pytest.raises(ValueError, match=r"below hidden_size=4.*got 4"):
        layers.LSTM(3, 4, proj_size=4, rngs=rngs)
    with pytest.raises(ValueError, match="proj_size is for an LSTM"):
        layers.GRU(3, 4, proj_size=2, rngs=rngs)
    with pytest.raises(ValueError, match=r"nonlinearity.*'gelu'"):
        layers.RNN(3, 4, nonlinearity="gelu", rngs=rngs)
    port = layers.RNN(3, 4, rngs=rngs)
    with pytest.raises(ValueError, match=r"time >= 1, 3\], got \(2, 5, 4\)"):
        port(np.zeros((2, 5, 4)))
    with pytest.raises(ValueError, match=r"shape \(1, 2, 4\).*got \(2, 4\)"):
        port(np.zeros((2, 5, 3)), np.zeros((2, 4)))
