import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

from chronax.transplant import TransplantError


def dense(rngs, inputs=3, outputs=3):
    return nnx.Linear(inputs, outputs, rngs=rngs)


@pytest.fixture
def proposal(planned):
    """The table that the error proposes, which is shown to work."""

    def propose(reference, port, **options):
        with pytest.raises(TransplantError) as caught:
            planned(reference, port, **options)
        assert f"rename={caught.value.rename!r}" in str(caught.value)
        planned(reference, port, rename=caught.value.rename)
        return caught.value.rename

    return propose


def test_one_entry_serves_every_layer(proposal, box, tbox):
    reference = tbox(
        layers=nn.ModuleList(tbox(fc1=nn.Linear(3, 4), fc2=nn.Linear(4, 3), norm=nn.LayerNorm(3)) for _ in range(3))
    )

    def port(r):
        blocks = (box(up=dense(r, 3, 4), down=dense(r, 4, 3), norm=nnx.LayerNorm(3, rngs=r)) for _ in range(3))
        return box(blocks=nnx.List(blocks))

    table = {"layers": "blocks", "fc1": "up", "fc2": "down"}
    assert proposal(reference, port) == table
    assert proposal(reference, port, rename={"fc1": "up"}) == table


def test_a_list_without_its_activations(proposal, box, tbox):
    reference = tbox(net=nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)))
    table = proposal(reference, lambda r: box(net=nnx.List([dense(r) for _ in range(3)])))
    assert table == {"net.2": "net.1", "net.4": "net.2"}


def test_an_index_is_a_star(proposal, box, tbox):
    reference = nn.ModuleList(tbox(mlp=nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))) for _ in range(2))
    table = proposal(reference, lambda r: nnx.List([box(fc1=dense(r, 3, 4), fc2=dense(r, 4, 3)) for _ in range(2)]))
    assert table == {"*.mlp.0": "*.fc1", "*.mlp.2": "*.fc2"}


def test_a_prefix(proposal, box, tbox):
    reference = tbox(model=tbox(a=nn.Linear(3, 3), b=nn.Linear(3, 3)))
    assert proposal(reference, lambda r: box(a=dense(r), b=dense(r))) == {"model": ""}
    assert proposal(reference.model, lambda r: box(net=box(a=dense(r), b=dense(r)))) == {"": "net"}


def test_raw_tensors(proposal, tbox):
    reference = tbox(gamma=nn.Parameter(torch.ones(3)), beta=nn.Parameter(torch.ones(3)))
    assert proposal(reference, lambda r: nnx.LayerNorm(3, rngs=r)) == {"gamma": "scale", "beta": "bias"}


def test_packed_attention_as_four_dense_layers(proposal, box):
    table = proposal(nn.MultiheadAttention(3, 1), lambda r: box(**{f"{name}_proj": dense(r) for name in "kqvo"}))
    assert table == {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out_proj": "o_proj"}


def test_layers_whose_biases_differ_in_number(proposal, box, tbox):
    reference = tbox(lstm=nn.LSTM(3, 3), attn=nn.MultiheadAttention(4, 2))
    table = proposal(
        reference, lambda r: box(rnn=nnx.RNN(nnx.LSTMCell(3, 3, rngs=r)), mha=nnx.MultiHeadAttention(2, 4, rngs=r))
    )
    assert table == {"lstm": "rnn", "attn": "mha"}


def test_nothing_is_proposed_for_what_does_not_fit(planned, box, tbox):
    with pytest.raises(TransplantError) as caught:
        planned(tbox(a=nn.Linear(3, 4), s=torch.ones(5)), lambda r: box(b=dense(r, 4, 3), t=nnx.Param(jnp.ones(6))))
    assert "rename" not in str(caught.value)
