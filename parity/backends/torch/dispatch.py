"""The base of every hook on torch's operators. A hook costs more than a small operator, so plain calls go past it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from parity.core.errors import pass_on

# Torch's functions that do not draw, select, branch or write to an argument.
_NAMES = (
    *("view", "view_as", "reshape", "flatten", "permute", "transpose", "t", "squeeze", "unsqueeze", "expand", "detach"),
    *("contiguous", "__getitem__", "chunk", "split", "unbind", "cat", "stack", "repeat", "pad", "arange", "zeros"),
    *("add", "sub", "mul", "div", "neg", "pow", "sqrt", "rsqrt", "exp", "sigmoid", "tanh", "gelu", "__rsub__"),
    *("sum", "mean", "var", "cumsum", "matmul", "bmm", "einsum", "linear", "conv1d", "conv2d", "layer_norm"),
    *("avg_pool1d", "max_pool1d"),
)
_OWNERS = (torch, torch.Tensor, torch.nn.functional)
PLAIN_FUNCTIONS = frozenset(getattr(owner, name) for owner in _OWNERS for name in _NAMES if hasattr(owner, name))


class Operator(NamedTuple):
    name: str  # the same for its in-place form
    draws: bool
    writes: bool
    is_fresh: bool  # whether its results have memory of their own
    defaults: Mapping[str, Any]  # of all its arguments, in order


@functools.cache
def described(operator: Any) -> Operator:
    name, schema = operator.overloadpacket.__name__.removesuffix("_"), operator._schema
    is_fresh = all(returned.alias_info is None for returned in schema.returns) and name != "_unsafe_view"
    defaults = {argument.name: argument.default_value for argument in schema.arguments}
    return Operator(name, torch.Tag.nondeterministic_seeded in operator.tags, schema.is_mutable, is_fresh, defaults)


class EagerMode(TorchDispatchMode):
    """A dispatch mode that does not make torch import its compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def is_innermost(self) -> bool:
        depth = torch._C._len_torch_dispatch_stack()
        return depth > 0 and torch._C._get_dispatch_stack_at(depth - 1) is self

    def past(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Makes a call that this mode does not see. It must be the innermost."""
        torch._C._pop_torch_dispatch_stack(None)
        try:
            return pass_on(function, *args, **kwargs)
        finally:
            torch._C._push_on_torch_dispatch_stack(self)
