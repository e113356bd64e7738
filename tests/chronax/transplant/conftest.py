import jax
import numpy as np
import pytest
import torch
from flax import nnx

import chronax.transplant
from chronax.transplant.mirrors import plain_keys
from parity.weights_transfer import describe, export, transplant


class Box(nnx.Module):
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


class Conv1D(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(inputs, outputs))
        self.bias = torch.nn.Parameter(torch.randn(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


def torch_box(**parts):
    box = torch.nn.Module()
    for name, part in parts.items():
        box.register_buffer(name, part) if type(part) is torch.Tensor else setattr(box, name, part)
    return box


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def box():
    """Makes an NNX module out of named parts."""
    return Box


@pytest.fixture
def tbox():
    """Makes a torch module out of named parts."""
    return torch_box


@pytest.fixture
def abstract():
    """Builds `make(rngs)` with no values, which compiles nothing."""
    return lambda make: nnx.eval_shape(lambda: make(nnx.Rngs(0)))


@pytest.fixture
def planned(abstract):
    def plan(reference, make, **options):
        source, types, aliases = describe(reference)
        return chronax.transplant.plan(source, abstract(make), types=types, aliases=aliases, **options)

    return plan


@pytest.fixture
def agree(abstract):
    """Draws the weights, transplants them, and checks outputs and gradients in float64, and then the round trip."""

    def widened(leaf):
        return jax.ShapeDtypeStruct(leaf.shape, float) if leaf.dtype == np.float32 else leaf

    def concrete(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.key(0) if is_key else jax.device_put(np.zeros(leaf.shape, leaf.dtype))

    def check(reference, make, shape, theirs=None, ours=None, *, channels_first=False, **options):
        theirs, ours = (call or (lambda module, x: module(x)) for call in (theirs, ours))
        reference = reference.double().eval()
        for tensor in reference.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.2, 1) if tensor.ndim < 2 else tensor.normal_(0, 0.5)
        x = torch.randn(shape, dtype=torch.float64)
        wanted = theirs(reference, x.movedim(-1, 1)).movedim(1, -1) if channels_first else theirs(reference, x)
        wanted.sin().sum().backward()
        port = abstract(make)
        with jax.enable_x64():
            port = jax.tree.map(concrete, jax.tree.map(widened, port))
            transplant(reference, port, **options)
            port.eval()
            graph, state = nnx.split(port)

            def loss(state):
                output = ours(nnx.merge(graph, state, copy=True), x.numpy())
                return jax.numpy.sin(output).sum(), output

            run = jax.jit(
                jax.grad(loss, has_aux=True, allow_int=True), compiler_options={"xla_backend_optimization_level": 0}
            )
            gradients, output = run(state)
        np.testing.assert_allclose(output, wanted.detach(), rtol=1e-10, atol=1e-10, strict=True)

        source, types, aliases = describe(reference)
        plan = chronax.transplant.plan(source, port, types=types, aliases=aliases, **options)
        flat = {path: leaf[...] for path, leaf in nnx.to_flat_state(gradients) if path in plan.sources}
        pulled = plan.pull_back(flat, source)
        for key, parameter in reference.named_parameters():
            np.testing.assert_allclose(pulled[key], parameter.grad, rtol=1e-9, atol=1e-9, strict=True, err_msg=key)

        before = {key: tensor.clone() for key, tensor in reference.state_dict().items()}
        after = export(port, reference, **options)
        torch.testing.assert_close(after, before, rtol=0, atol=0)
        reference.load_state_dict(after, strict=True)
        return plan

    return check


@pytest.fixture
def conv1d():
    """Makes a dense layer that is held as Hugging Face's `Conv1D` is."""
    return Conv1D


@pytest.fixture
def loaded():
    """Draws the reference's weights, and returns the plan for a mirror and the mirror's tree with those weights."""

    def load(reference, mirror, **options):
        for tensor in reference.eval().state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.2, 1) if tensor.ndim < 2 else tensor.normal_(0, 0.5)
        source, types, aliases = describe(reference)
        plan = chronax.transplant.plan(source, mirror.module, types=types, aliases=aliases, **options)
        values = {mirror.paths[path]: value for path, value in plan.forward(source).items()}
        assert set(values) == set(mirror.paths.values())
        np.testing.assert_equal(
            plan.backward(plan.forward(source), source),
            {key: value for key, value in source.items() if not key.endswith("num_batches_tracked")},
        )

        def fill(path, leaf):
            value = values.pop(plain_keys(path), None)
            assert value is None or value.shape == leaf.shape
            return leaf if value is None else jax.numpy.asarray(value)

        tree = jax.tree.map_with_path(fill, mirror.tree)
        assert not values
        return plan, tree

    return load
