import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import chronax.transplant
from chronax import layers
from chronax.transplant import TransplantError
from parity.weights_transfer import describe


def dense(rngs, inputs=3, outputs=3):
    return nnx.Linear(inputs, outputs, rngs=rngs)


def stacked(make, count, rngs):
    return nnx.vmap(lambda r: make(r))(rngs.split(count))


def test_containers(agree, box, tbox):
    plan = agree(
        tbox(
            layers=nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Dropout(), nn.Linear(3, 3)),
            heads=nn.ModuleDict({"a": nn.ModuleList([nn.Linear(3, 3)])}),
        ),
        lambda r: box(
            layers=nnx.Sequential(dense(r), jnp.tanh, nnx.Dropout(0.5, rngs=r), dense(r)),
            heads=nnx.Dict(a=nnx.data([dense(r)])),
            extra=nnx.Dropout(0.5),
        ),
        (2, 3),
        *[lambda m, x: m.heads["a"][0](m.layers(x))] * 2,
    )
    assert plan.modules == {
        (): "",
        ("layers",): "layers",
        **{("layers", "layers", index): f"layers.{index}" for index in (0, 2, 3)},
        ("heads",): "heads",
        ("heads", "a", 0): "heads.a.0",
    }


def test_a_sequential_stands_for_a_module_with_layers(planned, tbox):
    plan = planned(tbox(layers=nn.ModuleList([nn.Linear(3, 3)])), lambda r: nnx.Sequential(dense(r)))
    assert plan.sources["layers", 0, "kernel"] == ("layers.0.weight",)


def test_stacked_layers(agree, box, tbox):
    def theirs(m, x):
        for layer in m.layers:
            x = layer.fc(x).tanh()
        return x

    def ours(m, x):
        return nnx.scan(lambda x, layer: jnp.tanh(layer.linear(x)), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(
            x, m.layers
        )

    plan = agree(
        tbox(layers=nn.ModuleList(tbox(fc=nn.Linear(3, 3)) for _ in range(11))),
        lambda r: box(layers=stacked(lambda r: box(linear=dense(r)), 11, r)),
        (2, 3),
        theirs,
        ours,
        rename={"layers.*.fc": "layers.*.linear"},
    )
    assert plan.modules == {(): "", ("layers",): "layers.*", ("layers", "linear"): "layers.*.fc"}


def test_a_stack_must_be_whole(planned):
    reference = nn.ModuleList(nn.Linear(3, 3) for _ in range(2))
    with pytest.raises(TransplantError, match=r"1\.weight \(3, 3\) has no place"):
        planned(reference, lambda r: stacked(dense, 4, r))
    with pytest.raises(TransplantError, match="ignore all of them or none"):
        planned(reference, lambda r: stacked(dense, 2, r), ignore=["1.*"])


def test_a_width_that_equals_the_depth_is_no_stack(planned):
    reference = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3)) for _ in range(3)))
    plan = planned(reference, lambda r: nnx.Sequential(*(nnx.Sequential(dense(r)) for _ in range(3))))
    assert plan.sources["layers", 2, "layers", 0, "kernel"] == ("2.0.weight",)


def test_stacked_sequentials(planned):
    reference = nn.ModuleList(nn.Sequential(nn.Linear(3, 3), nn.ReLU()) for _ in range(2))
    plan = planned(reference, lambda r: stacked(lambda r: nnx.Sequential(dense(r), nnx.relu), 2, r))
    assert plan.sources["layers", 0, "kernel"] == ("0.0.weight", "1.0.weight")


@pytest.mark.parametrize("typed", [True, False])
def test_wrapper_prefixes(abstract, box, tbox, typed):
    compiled = type("OptimizedModule", (nn.Module,), {})()
    compiled._orig_mod = tbox(fc=nn.Linear(3, 3), pe=torch.ones(2))
    source, types, _ = describe(nn.DataParallel(tbox(block=compiled, head=nn.Linear(3, 3))))
    plan = chronax.transplant.plan(
        source,
        abstract(lambda r: box(block=box(), moved=dense(r), head=dense(r))),
        types=types if typed else None,
        rename={"block.fc": "moved"},
        ignore=["block.pe"],
    )
    assert plan.modules[("moved",)] == "module.block._orig_mod.fc"
    assert plan.modules[("block",)] == "module.block._orig_mod"
    assert plan.skipped == ("module.block._orig_mod.pe",)


def test_a_submodule_may_be_called_module(planned, box, tbox):
    plan = planned(tbox(module=nn.Linear(3, 3)), lambda r: box(module=dense(r)))
    assert plan.modules == {(): "", ("module",): "module"}


@pytest.mark.parametrize(
    ("rename", "pairs"),
    [
        ({"a": "b", "b": "a"}, {"a": "b", "b": "a", "inner.a": "inner.b", "inner.b": "inner.a"}),
        ({"inner.a": "a", "a": "inner.a"}, {"a": "inner.a", "b": "b", "inner.a": "a", "inner.b": "inner.b"}),
    ],
)
def test_a_rename_outranks_a_namesake(planned, box, tbox, rename, pairs):
    reference = tbox(a=nn.Linear(3, 3), b=nn.Linear(3, 3), inner=tbox(a=nn.Linear(3, 3), b=nn.Linear(3, 3)))
    plan = planned(reference, lambda r: box(a=dense(r), b=dense(r), inner=box(a=dense(r), b=dense(r))), rename=rename)
    assert {name: plan.modules[tuple(name.split("."))] for name in pairs} == pairs


def test_a_single_name_changes_only_where_the_port_has_the_new_one(planned, box, tbox):
    reference = tbox(norm=nn.Linear(3, 3), block=tbox(norm=nn.Linear(3, 3)))
    for port in (
        lambda r: box(last=dense(r), block=box(norm=dense(r))),
        lambda r: box(norm=dense(r), block=box(last=dense(r))),
    ):
        assert len(set(planned(reference, port, rename={"norm": "last"}).sources.values())) == 4


def test_what_is_renamed_does_not_also_fill_its_namesake(planned, box, tbox):
    with pytest.raises(TransplantError, match=r"port's a\.kernel.*a\.weight is renamed"):
        planned(tbox(a=nn.Linear(3, 3)), lambda r: box(a=dense(r), b=dense(r)), rename={"a": "b"})


def test_constants_and_other_state(planned, box, tbox):
    class Computing(box):
        computed_constants = ("position.p*",)

    def port(r):
        return box(
            block=Computing(position=box(pe=np.zeros(2))),
            basis=layers.Constant(jnp.zeros(2)),
            own=layers.Constant(jnp.zeros(2)),
            table=np.zeros(2),
            rngs=r,
            cache=nnx.Cache(jnp.zeros(2)),
            seen=nnx.Intermediate(jnp.zeros(2)),
        )

    reference = tbox(block=tbox(position=tbox(pe=torch.ones(2))), basis=torch.ones(2, 1), junk=torch.ones(1))
    plan = planned(reference, port, ignore=["junk", "own"])
    assert plan.sources == {("basis",): ("basis",)}
    assert set(plan.skipped) == {"junk", "block.position.pe"}
    assert plan.kept == (("own",),)
    with pytest.raises(TransplantError, match=r"port's own \(2,\).*ignore=\['own'\]"):
        planned(reference, port, ignore="junk")


def test_every_problem_is_listed(planned, box, tbox):
    reference = tbox(encoder=nn.Linear(3, 3, bias=False), wide=nn.Linear(4, 3), bare=nn.Linear(3, 3, bias=False))
    with pytest.raises(TransplantError, match="4 problems") as caught:
        planned(reference, lambda r: box(encodr=nnx.Linear(3, 3, use_bias=False, rngs=r), wide=dense(r), bare=dense(r)))
    messages = {problem.path: problem.message for problem in caught.value.problems}
    assert "Near: encoder.weight" in messages["encodr"]
    assert "Near: encodr.kernel" in messages["encoder"]
    assert (
        "wide.weight has shape (3, 4), which becomes (4, 3), but the port's wide.kernel has (3, 3)" in messages["wide"]
    )
    assert "bare.bias is not in the reference" in messages["bare"]


def test_bad_arguments(abstract):
    port, plan = abstract(dense), chronax.transplant.plan
    with pytest.raises(TypeError, match=r"must be a flax\.nnx\.Module, got torch"):
        plan({}, nn.Linear(3, 3))
    with pytest.raises(TypeError, match="'weight': Tensor"):
        plan(nn.Linear(3, 3).state_dict(), port)
    with pytest.raises(ValueError, match=r"as many \* in each"):
        plan({}, port, rename={"a.*": "b"})
    with pytest.raises(ValueError, match="in a loop"):
        plan({}, port, aliases={"a": "b", "b": "a"})
