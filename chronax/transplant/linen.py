"""The mirror of a Flax Linen module, and the rules for Linen's layers."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax import nnx

from chronax.transplant import layer_rules
from chronax.transplant.mirrors import Mirror, Weight, build, is_weight, plain_keys
from chronax.transplant.nodes import Foreign, Path
from chronax.transplant.rules import Site, register

_KINDS: dict[str, type[nnx.Variable]] = {"params": nnx.Param, "batch_stats": nnx.BatchStat}
_NOT_WEIGHTS = {"cache", "intermediates", "perturbations", "params_axes"}


def mirror(module: nn.Module, init: Callable[[], Any]) -> Mirror:
    """The mirror of `module`. `init()` calls `module.init` and returns the variables; it is traced and never run."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"The port must be a flax.linen.Module, got {type(module).__name__}.")
    calls = _Calls()
    with nn.intercept_methods(calls.record):
        tree = jax.eval_shape(lambda: nn.meta.unbox(init()))
    if not (isinstance(tree, Mapping) and all(isinstance(held, Mapping) for held in tree.values())):
        raise TypeError(f"init() must return the variables by collection, as module.init does, got {tree!r:.80}.")
    leaves = [(plain_keys(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]
    weights = [
        Weight(calls.mirrored(origin[1:]), origin, leaf, _KINDS.get(origin[0], nnx.Variable))
        for origin, leaf in sorted(leaves, key=lambda item: calls.rank(item[0][1:]))
        if origin[0] not in _NOT_WEIGHTS and is_weight(leaf)
    ]
    modules = {calls.mirrored(path): calls.foreign(path) for path in calls.modules}
    return build(tree, weights, {(): Foreign(module)} | modules)


class _Calls:
    """The submodules whose methods ran, by their paths in a collection, in the order in which they first ran."""

    def __init__(self) -> None:
        self.modules: dict[Path, nn.Module] = {}
        self._order: dict[Path, int] = {}
        self._items: dict[Path, Path] = {}  # An item of a list or dict -> the attribute and the keys that hold it.
        self._equations: dict[Path, str | None] = {}

    def record(self, method: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        """The interceptor."""
        module = context.module
        if module.scope is None:
            return method(*args, **kwargs)
        path = tuple(module.path)
        self.modules.setdefault(path, module)
        self._order.setdefault(path, len(self._order))
        if isinstance(module, nn.Einsum) and context.method_name == "__call__":
            self._equations[path] = module.einsum_str or (args[1] if len(args) > 1 else kwargs.get("einsum_str"))
        result = method(*args, **kwargs)
        for attribute, value in vars(module).items():
            if isinstance(value, list | tuple | Mapping):
                self._record_items(path, (attribute,), value)
        return result

    def mirrored(self, path: Path) -> Path:
        """`path` with the `layers_0` of a list as `layers`, 0, and with a dotted name as several."""
        keys: list[Any] = []
        for depth, key in enumerate(path, 1):
            keys += self._items.get(path[:depth]) or str(key).split(".")
        return tuple(keys)

    def rank(self, path: Path) -> list[int]:
        """Sorts variables as their modules ran, where JAX would sort them by name."""
        return [self._order.get(path[:depth], -1) for depth in range(1, len(path))]

    def foreign(self, path: Path) -> Foreign:
        """The module at `path`. A child that is named `layers_0` by hand may also be torch's `layers.0`."""
        module = self.modules[path]
        children = (other[-1] for other in self.modules if other and other[:-1] == path)
        names = {name: re.sub(r"_(\d+)$", r".\1", name) for name in children if re.fullmatch(r".+_\d+", name)}
        if isinstance(module, nn.MultiHeadDotProductAttention):
            names["out"] = "out_proj"
        if path in self._equations:
            module = module.clone(parent=None, einsum_str=self._equations[path])
        return Foreign(module, names, isinstance(module, nn.Sequential))

    def _record_items(self, path: Path, keys: Path, value: Any) -> None:
        if isinstance(value, nn.Module) and value.name == "_".join(map(str, keys)):
            self._items[*path, value.name] = keys
        elif isinstance(value, Mapping):
            for key, item in value.items():
                self._record_items(path, (*keys, str(key)), item)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._record_items(path, (*keys, index), item)


register(nn.Dense, nn.Conv)(layer_rules.dense_or_convolution)
register(nn.ConvTranspose)(layer_rules.transposed_convolution)
register(nn.Einsum)(layer_rules.einsum)
register(nn.PReLU)(layer_rules.prelu)


@register(nn.DenseGeneral)
def general_dense(site: Site) -> None:
    """Linen's does not know the size of its inputs, so that is read from the kernel."""
    shape, axes = site.shape("kernel") or (), np.size(site.module.features)
    layer_rules.fill_general_dense(site, math.prod(shape[:-axes]), math.prod(shape[-axes:]))


@register(nn.LayerNorm, nn.RMSNorm)
def norm(site: Site) -> None:
    """With several `feature_axes`, the variables have torch's shape and go by name."""
    if np.size(site.module.feature_axes) == 1:
        layer_rules.flat_norm(site)


@register(nn.BatchNorm)
def batch_norm(site: Site) -> None:
    """Its variables go by name."""
    site.note(
        "Linen's BatchNorm stores the biased variance and torch the unbiased one, so their running statistics part in "
        "training."
    )
