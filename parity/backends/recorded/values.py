"""Configs and arguments as JSON. A class or function is kept by name, and sought only among the Port's own values."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from parity.backends.recorded.container import Tensors
from parity.backends.recorded.model import RecordingError
from parity.core.case import Returned

Lookup = Callable[[str], Any]


def encode(value: Any, name: str, tensors: Tensors) -> Any:
    """Arrays go into `tensors`, under names that start with `name`."""

    def each(values: Iterable[Any]) -> list[Any]:
        return [encode(inner, f"{name}/{number}", tensors) for number, inner in enumerate(values)]

    if isinstance(value, Returned):
        return {"returned": list(value.path)}
    if known_as := _name_of(value):
        return {"name": known_as}
    if (fields := _fields_of(value)) is not None:
        return {"object": [type(value).__qualname__, dict(zip(fields, each(fields.values()), strict=True))]}
    match value.item() if isinstance(value, np.generic) else value:
        case float(number) if not math.isfinite(number):
            return {"float": str(number)}
        case None | int() | float() | str() as plain:
            return plain
        case np.ndarray():
            return {"array": tensors.put(name, value)}
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case Mapping():
            return {"dict": each(map(list, value.items()))}
    raise RecordingError(
        "A recording holds numbers, strings, arrays, lists, tuples, dicts, dataclasses, enums, classes and named "
        f"functions, got {type(value).__name__}. Put a string in the config, and build the value from that."
    )


def decode(data: Any, tensors: Tensors, lookup: Lookup) -> Any:
    def inner(item: Any) -> Any:
        return decode(item, tensors, lookup)

    match data:
        case list():
            return list(map(inner, data))
        case {"tuple": list(items)}:
            return tuple(map(inner, items))
        case {"dict": list(pairs)}:
            return dict(map(inner, pairs))
        case {"float": str(number)}:
            return float(number)
        case {"array": str(name)}:
            return tensors.get(name)
        case {"returned": list(path)}:
            return Returned(tuple(path))
        case {"name": str(name)}:
            return lookup(name)
        case {"object": [str(name), dict(fields)]}:
            kind = lookup(name)
            if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
                return kind(**{key: inner(item) for key, item in fields.items()})
        case None | int() | float() | str():
            return data
    raise ValueError(f"{data!r:.80} is not a value")


def names_in(value: Any) -> Iterator[tuple[str, Any]]:
    """The classes, functions and enum members that `encode` would name in `value`."""
    if name := _name_of(value):
        yield name, value
    elif (fields := _fields_of(value)) is not None:
        yield type(value).__qualname__, type(value)
        yield from names_in(fields)
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.items() if isinstance(value, Mapping) else value:
            yield from names_in(inner)


def _name_of(value: Any) -> str | None:
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__}.{value.name}"
    return getattr(value, "__qualname__", None)


def _fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return value._asdict() if hasattr(value, "_asdict") else None
