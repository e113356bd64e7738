import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import chronax.transplant
from chronax.transplant import TransplantError, export, load
from parity.weights_transfer import describe


@pytest.fixture
def port(box):
    return lambda dtype: box(a=nnx.Param(jnp.zeros(2)), b=nnx.Param(jnp.zeros(2, dtype)))


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (np.ones(3, "f"), "float32", r"b has shape \(3,\)"),
        (np.array([1j, 1], "complex64"), "float32", "b is complex64, which the port's b of float32 cannot hold"),
        (np.ones(2, "f"), "int32", "b is float32"),
        (np.array([1e6, 1], "f"), "float16", "values that float16 cannot hold"),
        (np.array([2**40, 1]), "int32", "values that int32 cannot hold"),
        (np.array([-1, 1], "int32"), "uint32", "values that uint32 cannot hold"),
    ],
)
def test_a_refused_load_changes_nothing(port, value, dtype, message):
    target = port(dtype)
    with pytest.raises(TransplantError, match=message) as caught:
        load({"a": np.ones(2, "f"), "b": value}, target)
    assert not target.a[...].any()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_rounding_warns_and_the_dtype_stays(port):
    target = port(jnp.bfloat16)
    with pytest.warns(UserWarning, match="rounds b from float32 to bfloat16"):
        load({"a": np.ones(2), "b": np.array([1.001, 2], "f")}, target)
    assert (target.a.dtype, target.b.dtype) == (jnp.float32, jnp.bfloat16)
    assert target.b[...].tolist() == [1, 2]


def test_the_port_shares_no_memory_with_the_source_and_keeps_its_variables(box):
    target = box(a=nnx.Param(jnp.zeros(64)), table=jnp.zeros(64), host=np.zeros(64, "f"))
    variable, source = target.a, {name: torch.ones(64).numpy() for name in ("a", "table", "host")}
    load(source, target)
    for array in source.values():
        array[:] = 2
    assert target.a is variable
    assert all((leaf == 1).all() for leaf in jax.tree.leaves(target))


def test_an_abstract_port_loads_but_does_not_export(abstract):
    target, source = abstract(lambda r: nnx.Linear(2, 3, rngs=r)), describe(nn.Linear(2, 3))[0]
    with pytest.raises(TypeError, match="bias is abstract"):
        export(target, source)
    load(source, target)
    np.testing.assert_array_equal(target.kernel[...], source["weight"].T)


@pytest.mark.parametrize(
    ("reference", "make", "undetermined"),
    [
        (nn.LSTMCell(2, 3), lambda r: nnx.LSTMCell(2, 3, rngs=r), {"bias_ih", "bias_hh"}),
        (
            nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)),
            lambda r: nnx.Linear(2, 3, rngs=r),
            {"parametrizations.weight.original0", "parametrizations.weight.original1"},
        ),
    ],
)
def test_new_values_run_backwards(planned, reference, make, undetermined):
    plan, like = planned(reference, make), describe(reference)[0]
    values = {path: 3 * value + 1 for path, value in plan.forward(like).items()}
    for value in values.values():
        value[..., 0] = 0
    assert like.keys() - plan.backward(values).keys() == undetermined
    for path, value in plan.forward(plan.backward(values, like)).items():
        np.testing.assert_allclose(value, values[path], rtol=1e-6, strict=True)


def test_part_of_a_packed_tensor_does_not_determine_it(abstract):
    source = describe(nn.MultiheadAttention(4, 2))[0]
    plan = chronax.transplant.plan(source, abstract(lambda r: nnx.MultiHeadAttention(2, 4, rngs=r)))
    values = {path: value for path, value in plan.forward(source).items() if path != ("key", "kernel")}
    assert source.keys() - plan.backward(values).keys() == {"in_proj_weight"}


def test_a_complex_tensor_as_its_two_parts(box, tbox):
    reference, target = tbox(w=nn.Parameter(torch.randn(3, dtype=torch.cfloat))), box(w=nnx.Param(jnp.zeros((3, 2))))
    source, cotangent = describe(reference)[0], torch.randn(3, 2)
    load(source, target)
    np.testing.assert_array_equal(target.w[...], torch.view_as_real(reference.w).detach())
    np.testing.assert_array_equal(export(target, source)["w"], source["w"], strict=True)
    torch.view_as_real(reference.w).backward(cotangent)
    pulled = chronax.transplant.plan(source, target).pull_back({("w",): cotangent.numpy()}, source)
    np.testing.assert_array_equal(pulled["w"], reference.w.grad, strict=True)
