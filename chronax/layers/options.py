"""Checks of constructor options."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def choose(option: str, name: str, table: Mapping[str, T]) -> T:
    """`table[name]`, where `name` is the value given for `option`."""
    if name not in table:
        raise ValueError(f"{option} must be one of {sorted(table)}, got {name!r}.")
    return table[name]


def only(option: str, value: Any, written_for: Any) -> None:
    """Refuses any `value` of `option` but the one that a port is written for. A list equals a tuple."""
    if json.loads(json.dumps(value)) != json.loads(json.dumps(written_for)):
        raise ValueError(f"The port is written for {option}={written_for!r} only, got {value!r}.")


def at_least(minimum: int, **sizes: int) -> None:
    """Refuses any of `sizes` that is below `minimum`."""
    for option, size in sizes.items():
        if size < minimum:
            raise ValueError(f"{option} must be at least {minimum}, got {size}.")
