import numpy as np
import pytest
from flax import nnx
from torch import nn

import chronax.transplant
from chronax.transplant import TransplantError


def dense(rngs):
    return nnx.Linear(3, 3, use_bias=False, rngs=rngs)


@pytest.fixture
def tied(tbox):
    reference = tbox(embed=nn.Embedding(3, 3), head=nn.Linear(3, 3, bias=False))
    reference.head.weight = reference.embed.weight
    return reference


def through_both(m, x):
    return m.head(x @ m.embed.weight)


def test_a_tie_on_both_sides(agree, box, tied):
    plan = agree(
        tied,
        lambda r: box(embed=nnx.Embed(3, 3, dtype=float, rngs=r)),
        (2, 3),
        through_both,
        lambda m, x: m.embed.attend(x @ m.embed.embedding),
    )
    assert plan.untied == ()


def test_a_port_that_unties_is_exposed(agree, box, tied):
    def port(r):
        return box(embed=nnx.Embed(3, 3, rngs=r), head=dense(r))

    plan = agree(tied, port, (2, 3), through_both, lambda m, x: m.head(x @ m.embed.embedding))
    assert plan.untied == (("embed.weight", (("embed", "embedding"), ("head", "kernel"))),)
    with pytest.raises(TransplantError, match=r"copies in the port's embed\.embedding and head\.kernel differ"):
        chronax.transplant.export(
            port(nnx.Rngs(0)), {"embed.weight": np.ones((3, 3), "f")}, aliases={"head.weight": "embed.weight"}
        )


def test_a_repeated_layer_has_its_path_in_the_state(planned, abstract, box, tbox):
    def port(r):
        shared = dense(r)
        return box(z=shared, a=nnx.List([dense(r), dense(r), *[shared] * 10]))

    layers = [nn.Linear(3, 3, bias=False) for _ in range(3)]
    plan = planned(tbox(z=layers[2], a=nn.ModuleList(layers + layers[2:] * 9)), port)
    assert list(plan.sources) == [path for path, _ in nnx.to_flat_state(nnx.state(abstract(port)))]
    assert plan.sources["a", 2, "kernel"] == ("z.weight",)
    assert plan.modules["a", 2] == "a.2"
    assert plan.untied == ()


def test_a_tie_that_only_the_port_has(planned):
    with pytest.raises(
        TransplantError, match=r"one variable, but the reference's 0\.weight and 1\.weight are not tied"
    ):
        planned(nn.Sequential(*(nn.Linear(3, 3, bias=False) for _ in "ab")), lambda r: nnx.Sequential(*[dense(r)] * 2))


def test_a_tie_that_forgets_the_transpose(planned, box, tied):
    def port(r):
        port = box(embed=nnx.Embed(3, 3, rngs=r), head=dense(r))
        port.head.kernel = port.embed.embedding
        return port

    with pytest.raises(TransplantError, match="in different layouts"):
        planned(tied, port)


@pytest.mark.parametrize("stored", ["a.weight", "b.weight"])
def test_a_source_may_hold_one_key_of_a_tie(abstract, box, stored):
    weight = np.arange(9.0).reshape(3, 3)
    port = abstract(lambda r: box(a=dense(r)))
    plan = chronax.transplant.plan({stored: weight}, port, aliases={"b.weight": "a.weight"})
    np.testing.assert_equal(plan.backward(plan.forward({stored: weight})), {"a.weight": weight, "b.weight": weight})


def test_aliases_must_hold_the_same_values(abstract, box):
    source = {"a.weight": np.ones((3, 3)), "b.weight": np.zeros((3, 3))}
    with pytest.raises(TransplantError, match="their values differ"):
        chronax.transplant.plan(source, abstract(lambda r: box(a=dense(r))), aliases={"b.weight": "a.weight"})
