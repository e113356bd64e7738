"""A Hugging Face model returns a *model output*, with many named fields. A port may return only some of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from parity.core.trees import named_leaves
from parity.matching.outputs import by_first_step

Shapes = list[tuple[int, ...]]
Fields = dict[str, Shapes | None]  # the shapes of the tensors in each; `None` for an object, such as a cache


class Chosen(NamedTuple):
    """What is not compared: fields of the reference's, and keys or positions in what the port returns."""

    reference: list[str]
    port: list[int | str]


def fields_of(result: Any) -> Fields:
    """Empty unless `result` is a model output, which is both a mapping and a dataclass."""
    if not (isinstance(result, Mapping) and dataclasses.is_dataclass(result)):
        return {}
    shapes = {name: [getattr(leaf, "shape", None) for _, leaf in named_leaves(x)] for name, x in result.items()}
    return {name: None if None in each else [tuple(shape or ()) for shape in each] for name, each in shapes.items()}


def choose_fields(fields: Fields, port: Mapping[str, tuple[int, ...]]) -> Chosen:
    """The port's keys pair by name. Its other outputs pair in order, each with the next field of its shapes."""
    left, unpaired = list(fields), list[int | str]()
    compared: set[object] = set()
    for place, shapes in by_first_step(port).items():
        tensors = [name for name in left if fields[name] is not None]
        objects = [name for name in left if fields[name] is None]
        fitting = [place] if place in left else [name for name in tensors if fields[name] == shapes]
        nearest = [] if compared else [name for name in tensors if fields[name] != [()]]
        if (name := next(iter([*fitting, *nearest, *objects, *tensors]), None)) is None:
            continue
        left.remove(str(name))
        if fields[str(name)] is None and place is not None:
            unpaired.append(place)
        else:
            compared.add(name)
    return Chosen([name for name in fields if name not in compared], unpaired)
