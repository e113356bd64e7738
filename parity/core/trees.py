"""Trees of arrays: tuples, lists, mappings and dataclasses, to any depth. Leaves are taken in written order."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf that is not `None`, with its place, such as `[0]['mean']`, or `.mean` in a named tuple."""
    kind: type = type(tree)
    if not _is_node(kind):
        if tree is not None:
            yield name, tree
        return
    if dataclasses.is_dataclass(tree) and not isinstance(tree, Mapping):
        tree = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, tuple) and (fields := getattr(tree, "__match_args__", ())) and len(fields) == len(tree):
        for field, value in zip(fields, tree, strict=True):
            yield from named_leaves(value, f"{name}.{field}")
    else:
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(value, f"{name}[{key!r}]")


@functools.lru_cache(maxsize=1024)
def _is_node(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, Mapping | tuple | list)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf of its tuples, lists and dicts."""
    if type(tree) is dict:
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if type(tree) in (tuple, list):
        return type(tree)(map_leaves(function, value) for value in tree)
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*(map_leaves(function, value) for value in tree))
    return function(tree)


def named_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What a call passes, by the names of `function`'s parameters. One that has no name goes by its position."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return {names[n] if n < len(names) else f"args[{n - len(names)}]": x for n, x in enumerate(args)} | dict(kwargs)
