"""Building a module around stored weights, without trusting the sizes that come with them."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

import chronax.transplant
from chronax.inference import reseed
from chronax.models.base import ForecastModel

Module = TypeVar("Module", bound=nnx.Module)

LONGEST = 10_000  # the most for a size that no tensor bears out, such as the window of a recurrent model
DEPTH = re.compile("layers|block")


def check_sizes(
    options: Mapping[str, Any], state: Mapping[str, np.ndarray], network: type[ForecastModel] = ForecastModel
) -> None:
    """Refuses options that would take long to build, or allocate far more than `state` holds."""
    widest = max([LONGEST, *(size for tensor in state.values() for size in tensor.shape)])
    for name, value in options.items():
        sizes = list(_numbers(value))
        if DEPTH.search(name) or name in network.depth_options:
            _at_most(name, value, sum(map(abs, sizes)), len(state), f"its {len(state)} tensors")
        elif name != "random_seed":
            _at_most(name, value, max([len(sizes), *sizes]), widest, f"its tensors (the limit is {widest:,})")
    stored = sum(tensor.size for tensor in state.values())
    for name, needed in network.table_sizes(options).items():
        _at_most(name, options[name], needed, 10 * stored + LONGEST, f"its {stored:,} values, at this window size")


def fill(build: Callable[[nnx.Rngs], Module], state: Mapping[str, np.ndarray], **options: Any) -> Module:
    """`build(rngs)` with the weights of `state`, in eval mode. Shapes are checked before any weight is allocated."""
    module = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    chronax.transplant.load(state, module, **options)
    reseed(module, jax.random.key(0))
    module.eval()
    return module


def first_not_finite(module: nnx.Module) -> str | None:
    """The path of a weight with NaN or infinity. A constant may hold infinity, as a mask does."""
    for path, variable in _weights(module):
        values = np.asarray(variable.get_value())
        if (~np.isfinite(values) if isinstance(variable, nnx.Param | nnx.BatchStat) else np.isnan(values)).any():
            return ".".join(map(str, path))
    return None


def digest(module: nnx.Module) -> bytes:
    """A hash of the weights."""
    hashed = hashlib.sha256()
    for _, variable in _weights(module):
        hashed.update(np.asarray(variable.get_value()).tobytes())
    return hashed.digest()


def _weights(module: nnx.Module) -> Any:
    return nnx.to_flat_state(nnx.state(module, nnx.All(nnx.Variable, nnx.Not(nnx.RngState))))


def architecture(module: nnx.Module) -> dict[str, Any]:
    """Every plain attribute that decides what `module` computes in eval mode, by its dotted path."""
    found: dict[str, Any] = {}
    for path, node in nnx.iter_modules(module):
        found[".".join([*map(str, path), "class"])] = type(node).__name__
        if isinstance(node, nnx.Dropout):
            continue
        for name, value in vars(node).items():
            if name.startswith("_") or name in ("deterministic", "use_running_average", "training"):
                continue
            if isinstance(value, nnx.Variable | nnx.Pytree | np.ndarray | jax.Array):
                continue
            kind = getattr(value, "__qualname__", type(value).__qualname__)
            found[".".join([*map(str, path), name])] = kind if callable(value) else value
    return found


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _numbers(item) if isinstance(item, list | tuple | int | float) else [0]
    elif isinstance(value, int | float):
        yield math.inf if value != value else value


def _at_most(name: str, value: Any, size: float, limit: int, held: str) -> None:
    if size > limit:
        raise ValueError(f"{name}={str(value)[:80]} would allocate far more than the file holds in {held}.")
