"""A dialect says which of an upstream's bugs a model reproduces, so that weights trained there forecast the same."""

from collections.abc import Mapping
from typing import TypeVar

from chronax.layers.options import choose

Dialect = TypeVar("Dialect")


def dialect_named(name: str, dialects: Mapping[str, Dialect]) -> Dialect:
    """The entry of a model's table of dialects. In every table, "default" has none of the bugs."""
    return choose("dialect", name, dialects)
