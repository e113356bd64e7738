import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

from chronax.transplant import TransplantError

SPLIT, FUSED = {"c_attn": ("q", "k", "v")}, {("q", "k", "v"): "c_attn"}


def dense(rngs, outputs=4, inputs=4, **options):
    return nnx.Linear(inputs, outputs, rngs=rngs, **options)


def side_by_side(module, x):
    join = torch.cat if isinstance(x, torch.Tensor) else jnp.concatenate
    return join([layer(x).reshape(len(x), -1) for layer in (module.q, module.k, module.v)], -1)


def at_once(module, x):
    return module.c_attn(x).reshape(len(x), -1)


@pytest.mark.parametrize("inputs_first", [False, True])
def test_a_split_over_layers_of_three_types_and_sizes(agree, box, tbox, conv1d, inputs_first):
    def port(r):
        v = nnx.Einsum("bd,ndh->bnh", (1, 4, 2), (1, 2), rngs=r)
        return box(v=v, q=nnx.LinearGeneral(4, (2, 2), rngs=r), k=dense(r, 2))

    reference = tbox(c_attn=(conv1d if inputs_first else nn.Linear)(4, 8))
    plan = agree(reference, port, (3, 4), at_once, side_by_side, rename=SPLIT)
    assert (plan.modules, plan.untied) == ({(): ""}, ())


@pytest.mark.parametrize(
    "layer",
    [
        lambda r: dense(r, 12),
        lambda r: nnx.LinearGeneral(4, (3, 2, 2), rngs=r),
        lambda r: nnx.Einsum("bd,cndh->bcnh", (3, 2, 4, 2), (3, 2, 2), rngs=r),
    ],
)
def test_a_fusion(agree, box, tbox, conv1d, layer):
    reference = tbox(k=nn.Linear(4, 4), v=conv1d(4, 2), q=nn.Linear(4, 6))
    plan = agree(reference, lambda r: box(c_attn=layer(r)), (3, 4), side_by_side, at_once, rename=FUSED)
    assert (plan.modules, plan.untied) == ({(): ""}, ())


def test_a_split_into_attention(planned, box, tbox):
    reference = tbox(c_attn=nn.Linear(4, 12), c_proj=nn.Linear(4, 4))
    rename = {"c_attn": ("query", "key", "value"), "c_proj": "out"}
    plan = planned(reference, lambda r: nnx.MultiHeadAttention(2, 4, rngs=r), rename=rename)
    assert plan.sources["key", "kernel"] == ("c_attn.weight",)


@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("split", [False, True])
def test_in_every_layer(agree, box, tbox, split, stacked, by_path):
    sizes = {"q": 2, "k": 1, "v": 1}, {"c_attn": 4}
    theirs, ours = sizes[split], sizes[not split]
    their_call, our_call = (at_once, side_by_side) if split else (side_by_side, at_once)
    parts, whole = ("layers.*.q", "layers.*.k", "layers.*.v"), "layers.*.c_attn"
    rename = ({whole: parts} if split else {parts: whole}) if by_path else (SPLIT if split else FUSED)

    def block(r):
        return box(**{name: dense(r, size) for name, size in ours.items()})

    def port(r):
        return box(layers=nnx.vmap(block)(r.split(2)) if stacked else nnx.List([block(r), block(r)]))

    def run_port(m, x):
        if stacked:
            return nnx.scan(lambda h, layer: our_call(layer, h), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(
                x, m.layers
            )
        return our_call(m.layers[1], our_call(m.layers[0], x))

    blocks = nn.ModuleList(tbox(**{name: nn.Linear(4, size) for name, size in theirs.items()}) for _ in range(2))
    plan = agree(
        tbox(layers=blocks),
        port,
        (3, 4),
        lambda m, x: their_call(m.layers[1], their_call(m.layers[0], x)),
        run_port,
        rename=rename,
    )
    assert not any(path[-1] in ours for path in plan.modules if path)


def test_a_path_outranks_a_name(planned, box, tbox):
    reference = tbox(own=tbox(c_attn=nn.Linear(4, 12)), cross=tbox(c_attn=nn.Linear(4, 8), q=nn.Linear(4, 4)))
    plan = planned(
        reference,
        lambda r: box(**{name: box(q=dense(r), k=dense(r), v=dense(r)) for name in ("own", "cross")}),
        rename={**SPLIT, "cross.c_attn": ("cross.k", "cross.v")},
    )
    assert plan.sources["cross", "q", "bias"] == ("cross.q.bias",)
    assert plan.sources["cross", "k", "bias"] == ("cross.c_attn.bias",)


def test_an_ignored_layer_leaves_its_parts_alone(planned, box, tbox):
    reference = tbox(c_attn=nn.Linear(4, 12))
    plan = planned(reference, lambda r: box(q=dense(r), k=dense(r), v=dense(r)), rename=SPLIT, ignore="c_attn.*")
    assert (plan.sources, len(plan.kept)) == ({}, 6)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (
            lambda r: {"v": dense(r, 2)},
            r"c_attn has 4 inputs and 12 outputs.*v \(4, 2\), which give 4 \+ 4 \+ 2 outputs",
        ),
        (lambda r: {"v": dense(r, 2, 8)}, r"the port's v\.kernel has \(8, 2\)"),
        (lambda r: {"v": dense(r, use_bias=False)}, r"Only 8 of the 12 elements of c_attn\.bias"),
        (lambda r: {}, "splits c_attn over q, k, v, but the port has no layer v"),
    ],
)
def test_a_split_that_does_not_fit(planned, box, tbox, last, message):
    with pytest.raises(TransplantError, match=message) as caught:
        planned(tbox(c_attn=nn.Linear(4, 12)), lambda r: box(q=dense(r), k=dense(r), **last(r)), rename=SPLIT)
    assert not caught.value.unmatched


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"v": nn.Linear(4, 2)}, r"q with k with v has 4 inputs and 10 outputs.*c_attn \(4, 12\)"),
        ({"v": nn.Linear(3, 4)}, r"same inputs.*v\.weight \(4, 3\)"),
        ({"v": nn.Linear(4, 4, bias=False)}, r"all or none of them must give a bias, but v\.bias"),
        ({"v": nn.LayerNorm(4)}, "v, which is neither a dense layer nor a convolution"),
        ({}, "fuses q, k, v into c_attn, but the reference has no v"),
    ],
)
def test_a_fusion_that_does_not_fit(planned, box, tbox, last, message):
    with pytest.raises(TransplantError, match=message) as caught:
        planned(tbox(q=nn.Linear(4, 4), k=nn.Linear(4, 4), **last), lambda r: box(c_attn=dense(r, 12)), rename=FUSED)
    assert len(caught.value.problems) == 1


@pytest.mark.parametrize("rename", [{("a", "b"): ("c", "d")}, {"a": ()}, {"a": ("b", "b")}])
def test_bad_entries(planned, rename):
    with pytest.raises(ValueError, match="one path on one side"):
        planned(nn.Linear(4, 4), dense, rename=rename)
