"""Pairs what the two sides return. Outputs go by names such as `[0]['mean']`, or `.mean` for a named tuple's field."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

_STEP = re.compile(r"""\[(?:'(?:[^'\\]|\\.)*'|"[^"]*"|[^\]]*)\]|\.\w+""")
T = TypeVar("T")
_Leaves = list[tuple[list[str], str]]  # the steps that are left of each name, and the whole name


def pair_outputs(reference: Sequence[str], port: Sequence[str]) -> dict[str, str] | None:
    """The reference's name for each output of the port's, in the port's order; `None` if they do not correspond.

    Keys and fields pair by name. Tuples pair by position, and so do named tuples whose fields have other names.
    """
    pairs = _pair(*([(_STEP.findall(name), name) for name in names] for names in (reference, port)))
    return None if pairs is None else {name: pairs[name] for name in port}


def by_first_step(outputs: Mapping[str, T]) -> dict[int | str | None, list[T]]:
    """`outputs` by the key, field or position in which each is returned. A single array has none."""
    groups: dict[int | str | None, list[T]] = defaultdict(list)
    for name, value in outputs.items():
        first = next(iter(_STEP.findall(name)), "")
        groups[first[1:] if first.startswith(".") else _key(first[1:-1]) if first else None].append(value)
    return groups


def _key(text: str) -> int | str:
    return int(text) if text.isdigit() else text.strip("'\"")


def _pair(theirs: _Leaves, ours: _Leaves) -> dict[str, str] | None:
    if len(theirs) != len(ours):
        return None
    if all(steps for steps, _ in (*theirs, *ours)) and theirs:
        groups = _grouped(theirs), _grouped(ours)
        by_name = groups[0].keys() == groups[1].keys()
        both_keyed = all(leaves[0][0][0].startswith("['") for leaves in (theirs, ours))
        if both_keyed and not by_name:
            return None
        keys = list(zip(groups[1] if by_name else groups[0], groups[1], strict=False))
        if by_name or all(len(groups[0][a]) == len(groups[1][b]) for a, b in keys):
            parts = [_pair(groups[0][a], groups[1][b]) for a, b in keys]
            return None if None in parts else {k: v for part in parts for k, v in (part or {}).items()}
    return {name: other for (_, name), (_, other) in zip(ours, theirs, strict=True)}


def _grouped(leaves: _Leaves) -> dict[str, _Leaves]:
    groups = defaultdict(list)
    for (first, *rest), name in leaves:
        groups[f"[{first[1:]!r}]" if first.startswith(".") else first].append((rest, name))
    return groups
