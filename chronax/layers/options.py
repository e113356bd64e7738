"""Checks of constructor options."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def choose(option: str, name: str, table: Mapping[str, T]) -> T:
    """`table[name]`, where `name` is the value given for `option`."""
    if name not in table:
        raise ValueError(f"{option} must be one of {sorted(table)}, got {name!r}.")
    return table[name]


def at_least(minimum: int, **sizes: int) -> None:
    """Refuses any of `sizes` that is below `minimum`."""
    for option, size in sizes.items():
        if size < minimum:
            raise ValueError(f"{option} must be at least {minimum}, got {size}.")
