import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

from chronax import layers
from parity.weights_transfer import describe, export, transplant


class Holder(nnx.Module):
    def __init__(self, shape, dtype):
        self.w = nnx.Param(jnp.zeros(shape, dtype))


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "complex64", "int32"])
def test_every_bit_pattern_crosses_and_returns(name):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    state = {"w": bits.view(getattr(torch, name))}
    port = Holder(state["w"].shape, getattr(jnp, name))
    transplant(state, port)
    assert np.asarray(port.w[...]).tobytes() == bits.numpy().tobytes()
    back = export(port, {"w": torch.zeros_like(state["w"])})["w"]
    assert back.dtype == state["w"].dtype
    assert torch.equal(back.view(torch.int16), bits)


def test_a_scalar_stays_a_scalar():
    port = Holder((), jnp.bfloat16)
    transplant({"w": torch.tensor(1e30, dtype=torch.bfloat16)}, port)
    torch.testing.assert_close(export(port, {"w": torch.tensor(0.0)})["w"], torch.tensor(1e30).bfloat16().float())


def test_describe_gives_views_types_and_ties():
    shared = nn.Linear(2, 2, bias=False)
    module = nn.Sequential(shared, nn.ReLU(), shared)
    source, types, aliases = describe(module)
    assert np.shares_memory(source["2.weight"], shared.weight.detach().numpy())
    assert types["2"][:2] == ("Linear", "Module")
    assert list(types) == ["", "0", "1", "2"]
    assert aliases == {"2.weight": "0.weight"}
    assert describe(module.state_dict())[1:] == (None, aliases)


def test_slices_of_one_storage_and_empty_tensors_are_not_ties():
    flat = torch.zeros(4)
    assert describe({"a": flat[:2], "b": flat[2:], "c": flat, "d": torch.zeros(0), "e": torch.zeros(0)})[2] == {}


def test_like_supplies_only_what_the_port_lacks():
    like, port = nn.BatchNorm1d(2), layers.BatchNorm(2)
    like.register_buffer("pe", torch.full((1,), 3.0))
    like.num_batches_tracked += 7
    port.mean[...] = jnp.array([4.0, 5.0])
    state = export(port, like, ignore=["pe"])
    assert (state["running_mean"].tolist(), state["pe"].item(), state["num_batches_tracked"].item()) == ([4, 5], 3, 7)
    assert not like.running_mean.any()
    like.load_state_dict(state, strict=True)


def test_bad_references():
    port = Holder((), jnp.float32)
    with pytest.raises(TypeError, match="arguments swapped"):
        transplant(port, nn.Linear(2, 2))
    with pytest.raises(ValueError, match="weight has no values yet"):
        transplant(nn.LazyLinear(2), port)
    with pytest.raises(TypeError, match=r"'model': dict.*state dict inside"):
        transplant({"model": {"w": torch.zeros(())}}, port)
