"""Finds the branches that a port's own code writes, among the many that JAX's functions use inside."""

import ast
import functools
import itertools
import linecache
from collections.abc import Sequence
from types import CodeType
from typing import Any

import jax.numpy as jnp

from parity.core.branches import COMPARISON, LOWER, SELECT, UPPER, Branch, Site, site_at
from parity.core.errors import is_users_file

_COMPARING = {"lt": jnp.less, "le": jnp.less_equal, "gt": jnp.greater, "ge": jnp.greater_equal}
_COMPARING |= {"eq": jnp.equal, "ne": jnp.not_equal}
_PRIMITIVES = {*_COMPARING, "max", "min", "clamp", "select_n"}
_JITTED = ("_where", "clip")  # jnp.where and jnp.clip are functions of their own in a jaxpr
# The functions that are a branch. `jnp.max` is not: it has its own primitive.
_WRITTEN = {"where", "select", "clip", "clamp", "maximum", "minimum", "max", "min", "isnan", *_COMPARING}
_WRITTEN |= {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}


def written_at(equation: Any) -> Site | None:
    """Where the user wrote `equation`, if it is a branch and they wrote it as one."""
    is_branch = equation.primitive.name in _PRIMITIVES or is_jitted_branch(equation)
    if not (is_branch and equation.source_info.traceback):
        return None
    for code, offset in zip(*equation.source_info.traceback.raw_frames(), strict=True):
        if is_users_file(code.co_filename):
            return site_at(code, offset) if _is_branch(code, offset) else None
    return None


def is_jitted_branch(equation: Any) -> bool:
    return "jaxpr" in equation.params and equation.params.get("name") in _JITTED


def observe(equation: Any, site: Site, operands: Sequence[Any]) -> list[tuple[Branch, bool, Any]]:
    """Each branch in `equation`, whether it compares integers, and `[taken, not taken, gap]`."""
    name = equation.primitive.name
    if name not in _PRIMITIVES or not all(jnp.size(x) and not jnp.iscomplexobj(x) for x in operands):
        return []
    if name == "select_n":
        tests: dict[str, Any] = {SELECT: (operands[0] > 0, None)}
    elif name == "clamp":
        low, x, high = operands
        tests = {LOWER: (x < low, (x, low)), UPPER: (x > high, (x, high))}
    else:
        x, other = sorted(operands, key=jnp.size, reverse=True) if name in ("max", "min") else operands
        kind, test = {"max": (LOWER, jnp.less), "min": (UPPER, jnp.greater)}.get(name) or (COMPARISON, _COMPARING[name])
        tests = {kind: (test(x, other), (x, other))}
    found = []
    for kind, (taken, pair) in tests.items():
        counts = bool(pair and jnp.issubdtype(jnp.result_type(pair[0]), jnp.integer))
        gap = jnp.abs(pair[0].astype(float) - pair[1]).min() if pair and counts and jnp.ndim(pair[0]) else jnp.inf
        found.append((Branch("port", site, kind), counts, (taken.any(), ~taken.all(), gap)))
    return found


@functools.cache
def _is_branch(code: CodeType, offset: int) -> bool:
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return False
    lines = [linecache.getline(code.co_filename, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    lines[0] = lines[0][start:]
    try:
        node = ast.parse(b"(" + b"".join(lines) + b")", mode="eval").body
    except SyntaxError:  # the source is not at hand, or has changed
        return False
    called = node.func if isinstance(node, ast.Call) else None
    return isinstance(node, ast.Compare) or getattr(called, "attr", getattr(called, "id", None)) in _WRITTEN
