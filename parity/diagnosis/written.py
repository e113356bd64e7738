"""Reads the port's source for the line that decides what an operation does, where that is not the line that runs it."""

import ast
import itertools
import linecache
import math
from collections.abc import Iterator
from typing import TypeVar

from parity.core.branches import Site

Node = TypeVar("Node", bound=ast.AST)
_MOST_STEPS = 6


def built_at(call: Site) -> Site | None:
    """For the call of a stock layer, such as `self.norm(x)`, the line that builds that layer."""
    tree = _parsed(call.file)
    calls = (
        node for node in _all(tree, ast.Call) if (node.end_lineno, node.end_col_offset) == (call.line, call.column)
    )
    node: ast.AST | None = next((each.func for each in calls), None)
    for _ in range(_MOST_STEPS):
        if node is None or (source := _source_of(node, tree)) is None:
            break
        node = source
    return Site(call.file, node.lineno, 0) if isinstance(node, ast.Call) else None


def written_near(site: Site, number: float) -> Site | None:
    """The line that writes `number`: in the function around `site`, or else in a constant that this function names."""
    tree = _parsed(site.file)
    around = [node for node in _all(tree, ast.FunctionDef) if node.lineno <= site.line <= (node.end_lineno or 0)][-1:]
    used = {getattr(node, "id", getattr(node, "attr", "")) for function in around for node in ast.walk(function)}
    bodies = (tree.body, *(kind.body for kind in _all(tree, ast.ClassDef)))
    constants = [
        node
        for node in itertools.chain(*bodies)
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target) in used
    ]
    for scopes in (around, constants):
        numbers = (node for scope in scopes for node in _all(scope, ast.Constant) if type(node.value) in (int, float))
        lines = {node.lineno for node in numbers if math.isclose(node.value, number, rel_tol=1e-5)}  # type: ignore[arg-type]
        if site.line in lines:
            return None
        if len(lines) == 1:
            return Site(site.file, lines.pop(), 0)
    return None


def _source_of(node: ast.AST, tree: ast.Module) -> ast.AST | None:
    """The expression whose value `node` has: what was assigned to it, what a helper returns, or what is mapped."""
    if isinstance(node, ast.Subscript):
        return node.value
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        helpers = (
            each for each in tree.body if isinstance(each, ast.FunctionDef) and ast.unparse(node.func) == each.name
        )
        returned = [each.value for helper in helpers for each in _all(helper, ast.Return)]
        is_wrapper = name.endswith(("vmap", "jit", "remat", "checkpoint")) and node.args
        return returned[0] if len(returned) == 1 else node.args[0] if is_wrapper else None
    kind = ast.ClassDef if isinstance(node, ast.Attribute) else ast.FunctionDef
    line = getattr(node, "lineno", 0)
    scopes = [each for each in _all(tree, kind) if each.lineno <= line <= (each.end_lineno or 0)]
    for assignment in _all(scopes[-1], ast.Assign) if scopes else ():
        target, value = assignment.targets[0], assignment.value
        is_pairwise = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        for each, assigned in zip(target.elts, value.elts, strict=False) if is_pairwise else [(target, value)]:  # type: ignore[attr-defined]
            if ast.unparse(each) == ast.unparse(node):
                return assigned
    return None


def _parsed(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the file has changed since it was imported
        return ast.parse("")


def _all(tree: ast.AST, kind: type[Node]) -> Iterator[Node]:
    return (node for node in ast.walk(tree) if isinstance(node, kind))
