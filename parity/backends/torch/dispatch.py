"""The base of every hook on torch's operators, and what the hooks need to know of an operator."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode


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
