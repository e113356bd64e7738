import pickle
from itertools import permutations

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
    assert caught.value.alternatives == []


@pytest.fixture
def error(planned):
    def fail(reference, port, **options):
        with pytest.raises(TransplantError) as caught:
            planned(reference, port, **options)
        return caught.value

    return fail


@pytest.mark.parametrize(
    "theirs",
    [
        ("query_projection", "key_projection", "value_projection", "out_projection"),
        ("q_proj", "k_proj", "v_proj", "o_proj"),
        ("to_q", "to_k", "to_v", "to_out"),
        ("query", "key", "value", "dense"),
    ],
)
@pytest.mark.parametrize("ours", [("w_q", "w_k", "w_v", "w_o"), ("wq", "wk", "wv", "wo"), ("Q", "K", "V", "proj")])
def test_projections_pair_by_role(proposal, box, tbox, theirs, ours):
    reference = tbox(**{name: nn.Linear(3, 3) for name in theirs})
    table = proposal(reference, lambda r: box(**{name: dense(r) for name in sorted(ours)}))
    assert table == dict(zip(theirs, ours, strict=True))


@pytest.fixture
def gpt2(tbox, conv1d):
    def block():
        attn, mlp = tbox(c_attn=conv1d(3, 9), c_proj=conv1d(3, 3)), tbox(c_fc=conv1d(3, 12), c_proj=conv1d(12, 3))
        return tbox(ln_1=nn.LayerNorm(3), attn=attn, ln_2=nn.LayerNorm(3), mlp=mlp)

    return tbox(wte=nn.Embedding(7, 3), h=nn.ModuleList(block() for _ in range(3)))


@pytest.mark.parametrize(("layers", "attn", "mlp"), [("h", "attn", "mlp"), ("blocks", "attention", "ffn")])
def test_a_split_layer_is_proposed(error, planned, gpt2, box, layers, attn, mlp):
    def block(r):
        parts = {attn: box(**{name: dense(r) for name in "okvq"}), mlp: box(up=dense(r, 3, 12), down=dense(r, 12, 3))}
        return box(norm1=nnx.LayerNorm(3, rngs=r), norm2=nnx.LayerNorm(3, rngs=r), **parts)

    def port(r):
        return box(embed=nnx.Embed(7, 3, rngs=r), **{layers: nnx.List([block(r) for _ in range(3)])})

    found = error(gpt2, port)
    assert len(found.rename) <= 10
    assert [[path.rpartition(".")[2] for path in new] for new in found.rename.values() if isinstance(new, tuple)] == [
        ["q", "k", "v"]
    ]
    sources = planned(gpt2, port, rename=found.rename).sources
    for i in range(3):
        assert sources[layers, i, attn, "o", "kernel"] == (f"h.{i}.attn.c_proj.weight",)
        assert sources[layers, i, attn, "k", "kernel"] == (f"h.{i}.attn.c_attn.weight",)
        assert sources[layers, i, "norm2", "scale"] == (f"h.{i}.ln_2.weight",)
    lines = str(found).splitlines()
    assert lines[1] == f"  rename={found.rename!r}"
    assert len(lines) == 16
    assert f"and {len(found.problems) - 12} more" in lines[-1]
    assert len(found.alternatives) == 24


@pytest.mark.parametrize("layers", ["h", "blocks"])
def test_a_stack_in_which_no_name_matches(proposal, planned, gpt2, box, layers):
    def block(r):
        norms = {name: nnx.LayerNorm(3, rngs=r) for name in ("norm1", "norm2")}
        return box(**{name: dense(r) for name in "qkvo"}, up=dense(r, 3, 12), down=dense(r, 12, 3), **norms)

    def port(r):
        return box(wte=nnx.Embed(7, 3, rngs=r), **{layers: nnx.vmap(block)(r.split(3))})

    sources = planned(gpt2, port, rename=proposal(gpt2, port)).sources
    assert sources[layers, "k", "bias"] == tuple(f"h.{i}.attn.c_attn.bias" for i in range(3))
    assert sources[layers, "o", "bias"] == tuple(f"h.{i}.attn.c_proj.bias" for i in range(3))


def test_norms_pair_by_role(proposal, box, tbox):
    reference = tbox(input_layernorm=nn.LayerNorm(3), post_attention_layernorm=nn.LayerNorm(3))
    table = proposal(reference, lambda r: box(**{name: nnx.LayerNorm(3, rngs=r) for name in ("ffn_norm", "attn_norm")}))
    assert table == {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}


def test_a_width_that_equals_the_depth_is_no_stack(proposal, box):
    reference = nn.Sequential(*(nn.Linear(3, 3) for _ in range(3)))
    assert proposal(reference, lambda r: box(**{name: dense(r) for name in "abc"})) == {"0": "a", "1": "b", "2": "c"}


def test_fused_layers_are_proposed(proposal, box, tbox):
    sizes = {"k_proj": (4, 2), "v_proj": (4, 2), "q_proj": (4, 4), "o_proj": (4, 4)}
    sizes |= {"up_proj": (4, 5), "gate_proj": (4, 5), "down_proj": (5, 4)}
    reference = tbox(**{name: nn.Linear(*size) for name, size in sizes.items()})
    table = proposal(
        reference, lambda r: box(qkv=dense(r, 4, 8), out=dense(r, 4, 4), wi=dense(r, 4, 10), wo=dense(r, 5, 4))
    )
    assert table == {
        ("q_proj", "k_proj", "v_proj"): "qkv",
        ("gate_proj", "up_proj"): "wi",
        "o_proj": "out",
        "down_proj": "wo",
    }


def test_packed_attention_as_a_fused_layer(proposal, box):
    table = proposal(nn.MultiheadAttention(3, 1), lambda r: box(qkv=dense(r, 3, 9), proj=dense(r)))
    assert table == {("query", "key", "value"): "qkv", "out_proj": "proj"}


def test_alternatives_are_every_other_assignment(error, planned, box, tbox):
    reference = tbox(packed=nn.Linear(3, 9), last=nn.Linear(3, 3), norm=nn.LayerNorm(3))

    def port(r):
        return box(**{name: dense(r) for name in "abcd"}, ln=nnx.LayerNorm(3, rngs=r))

    found = error(reference, port, rename={"norm": "ln"})
    tables = [found.rename, *found.alternatives]
    assert sorted((*table["packed"], table["last"]) for table in tables) == sorted(permutations("abcd"))
    for table in tables:
        assert planned(reference, port, rename=table).sources["ln", "scale"] == ("norm.weight",)


def test_alternatives_doubt_telling_names_last(error, box, tbox):
    reference = tbox(**{name: nn.Linear(3, 3) for name in ("query", "key")}, a=nn.Linear(3, 4), b=nn.Linear(3, 4))
    found = error(reference, lambda r: box(q=dense(r), k=dense(r), x=dense(r, 3, 4), y=dense(r, 3, 4)))
    assert [(table["query"], table["a"]) for table in found.alternatives] == [("q", "y"), ("k", "x"), ("k", "y")]


def test_alternatives_reorder_parts_of_different_sizes(error, box, tbox):
    found = error(tbox(a=nn.Linear(3, 2), b=nn.Linear(3, 5)), lambda r: box(both=dense(r, 3, 7)))
    assert (found.rename, found.alternatives) == ({("a", "b"): "both"}, [{("b", "a"): "both"}])
    assert pickle.loads(pickle.dumps(found)).alternatives == found.alternatives


@pytest.mark.parametrize(
    ("port", "unmatched", "unused"),
    [
        (lambda r: {"b": dense(r)}, True, ("a.weight", "a.bias")),
        (lambda r: {"a": nnx.Linear(3, 3, use_bias=False, rngs=r)}, False, ("a.bias",)),
        (lambda r: {"a": dense(r), "b": dense(r)}, False, ()),
        (lambda r: {"a": dense(r, 3, 4)}, False, ()),
    ],
)
def test_unmatched_means_leftovers_on_both_sides(error, box, tbox, port, unmatched, unused):
    found = error(tbox(a=nn.Linear(3, 3)), lambda r: box(**port(r)))
    assert (found.unmatched, found.unused) == (unmatched, unused)
