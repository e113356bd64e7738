"""Each name that we use and that its library does not promise to keep. docs/architecture.md lists them too."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch

from parity.backends.jax.randomness import SAMPLERS

KEY = jax.random.key(0)
CALLS = {
    "_bernoulli": lambda key: jax.random.bernoulli(key),
    "_uniform": lambda key: jax.random.uniform(key),
    "_normal": lambda key: jax.random.normal(key),
    "_exponential": lambda key: jax.random.exponential(key),
    "_gumbel": lambda key: jax.random.gumbel(key),
    "_randint": lambda key: jax.random.randint(key, (), 0, 2),
    "_shuffle": lambda key: jax.random.permutation(key, jnp.arange(2)),
}


def dispatch_mode():
    from torch.utils._python_dispatch import TorchDispatchMode

    return TorchDispatchMode


def traces_as(name):
    assert name in [equation.params.get("name") for equation in jax.make_jaxpr(CALLS[name])(KEY).eqns]


NAMES = {
    "_C": lambda: torch._C.DisableTorchFunction,
    "_DisableTorchDispatch": lambda: torch._C._DisableTorchDispatch,
    "_validate_args": lambda: torch.distributions.Distribution._validate_args,
    "_python_dispatch": dispatch_mode,
    "_should_skip_dynamo": lambda: dispatch_mode()._should_skip_dynamo,
    "_schema": lambda: torch.ops.aten.add.Tensor._schema.arguments,
    "_version": lambda: torch.ones(1)._version,
    "_backward_hooks": lambda: torch.ones(1)._backward_hooks,
    "_post_accumulate_grad_hooks": lambda: torch.ones(1)._post_accumulate_grad_hooks,
    "_parameters": lambda: torch.nn.Identity()._parameters,
    "_buffers": lambda: torch.nn.Identity()._buffers,
    "_src": lambda: __import__("jax._src.interpreters.partial_eval", fromlist=[""]).const_fold_rules,
    "_traceback_filter": lambda: pytest.Function._traceback_filter,
    "_pytree__": lambda: next(name for name in vars(__import__("flax.nnx").nnx.Dropout(0)) if "_pytree__" in name),
} | {name: lambda name=name: traces_as(name) for name in SAMPLERS}


@pytest.mark.parametrize("name", NAMES)
def test_the_private_name_is_still_there(name):
    try:
        NAMES[name]()
    except (AssertionError, AttributeError, ImportError, StopIteration) as error:
        pytest.fail(f"The private name {name} is gone ({error!r}). docs/architecture.md says what depends on it.")


def test_the_manual_lists_exactly_these():
    section = (
        (Path(__file__).parents[1] / "docs/architecture.md").read_text().split("## Private names")[1].split("\n## ")[0]
    )
    assert set(re.findall(r"[`.](_[A-Za-z_]+)", section)) == set(NAMES)
