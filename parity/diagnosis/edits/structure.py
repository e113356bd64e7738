"""Edits which submodules are called, and what passes between them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from parity.core.arrays import is_float_tensor
from parity.core.runs import owner_of
from parity.diagnosis.edits.edit import Edit, Flaw, Where, on_first

_EXTRA: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "put through an extra layer norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "put through an extra layer norm with epsilon 1e-06": lambda x: functional.layer_norm(x, x.shape[-1:], eps=1e-6),
    "put through an extra relu": torch.relu,
    "put through an extra tanh": torch.tanh,
}


class Visit(NamedTuple):
    """How a module was called. It `keeps_shape` if it took one tensor and returned another like it."""

    caller: str
    keeps_shape: bool = False
    shapes: tuple[torch.Size | None, ...] = ()  # of the positional arguments that are real tensors


def module_edits(path: str, visit: Visit) -> Iterator[Edit]:
    """The edits to one submodule as a whole: to what it returns, and to whether it is called."""

    def at_output(flaw: Flaw, what: str, was: str | float, now: str | float, change: Callable[..., Any]) -> Edit:
        return Edit(flaw, what, was, now, (path,), functools.partial(_changing_output, path, change))

    def replaced(flaw: Flaw, now: str, build: Callable[[nn.Module], nn.Module]) -> Edit:
        def make(root: nn.Module, where: Where, now: Any) -> Any:
            return _replacing(root, {path: build(root.get_submodule(path))})

        return Edit(flaw, path, "applied", now, (path, visit.caller), make)

    yield at_output(Flaw.FACTOR, "the factor on the output", 1.0, 1.05, torch.mul)
    yield at_output(Flaw.GRADIENT, "the output's gradient", "let through", "stopped", lambda y, now: y.detach().clone())
    for extra in _EXTRA:
        yield at_output(Flaw.ADDED, "the output", "returned as it is", extra, lambda y, now: _EXTRA[now](y))
    if path and visit.keeps_shape:
        yield replaced(Flaw.LEFT_OUT, "left out", lambda module: nn.Identity())
        yield replaced(Flaw.ADDED, "applied twice", lambda module: nn.Sequential(module, module))


def edge_edits(path: str, visit: Visit) -> Iterator[Edit]:
    """The edits that the caller's own code can make to what goes into a submodule, and to what comes out."""
    for edge in ("input", "output"):

        def edit(flaw: Flaw, what: str, was: str | float, now: str | float, change: Any, edge: str = edge) -> Edit:
            return Edit(flaw, what, was, now, (visit.caller,), functools.partial(_changing_edge, path, edge, change))

        what = f"the {edge} of {path}"
        yield edit(Flaw.FACTOR, f"the factor on {what}", 1.0, 1.05, torch.mul)
        yield edit(Flaw.GRADIENT, f"the gradient at {what}", "let through", "stopped", lambda y, _: y.detach().clone())
        for extra in _EXTRA if edge == "input" else ():
            yield edit(Flaw.ADDED, what, "passed as it is", extra, lambda y, now: _EXTRA[now](y))
    for first, second in itertools.combinations(range(len(visit.shapes)), 2):
        if visit.shapes[first] and visit.shapes[first] == visit.shapes[second]:
            what = f"the order of arguments {first + 1} and {second + 1} of {path}"
            make = functools.partial(_crossing, path, {first: second, second: first})
            yield Edit(Flaw.SWAP, what, "as written", "swapped", (visit.caller,), make)


def swaps(root: nn.Module, visits: Mapping[str, Visit], caller: str) -> Iterator[Edit]:
    """Exchanges two modules that `caller` calls, and that could each stand where the other does."""

    def exchange(first: str, second: str, root: nn.Module, where: Where, now: Any) -> Any:
        return _replacing(root, {first: root.get_submodule(second), second: root.get_submodule(first)})

    modules = {path: root.get_submodule(path) for path, visit in visits.items() if path and visit.caller == caller}
    shapes = {path: [weight.shape for weight in module.parameters()] for path, module in modules.items()}
    for first, second in itertools.combinations(modules, 2):
        alike = type(modules[first]) is type(modules[second]) and shapes[first] and shapes[first] == shapes[second]
        if alike and owner_of(first) == owner_of(second):
            what, make = f"the order of {first} and {second}", functools.partial(exchange, first, second)
            yield Edit(Flaw.SWAP, what, "as written", "swapped", (caller, first, second), make)


@contextlib.contextmanager
def _replacing(root: nn.Module, replacements: Mapping[str, nn.Module]) -> Iterator[None]:
    originals = {path: root.get_submodule(path) for path in replacements}
    try:
        for path, module in replacements.items():
            root.set_submodule(path, module)
        yield
    finally:
        for path, module in originals.items():
            root.set_submodule(path, module)


@contextlib.contextmanager
def _changing_output(path: str, change: Callable[..., Any], root: nn.Module, where: Where, now: Any) -> Iterator[None]:
    """The hook comes before the harness's own, so the change is made inside the module."""
    with root.get_submodule(path).register_forward_hook(lambda _, __, y: _on_first(change, y, now), prepend=True):
        yield


@contextlib.contextmanager
def _changing_edge(
    path: str, edge: str, change: Callable[..., Any], root: nn.Module, where: Where, now: Any
) -> Iterator[None]:
    """The hooks lie outside the harness's own, so the change is made in the caller."""
    module = root.get_submodule(path)
    with (
        module.register_forward_pre_hook(lambda _, args: _on_first(change, args, now), prepend=True)
        if edge == "input"
        else module.register_forward_hook(lambda _, __, y: _on_first(change, y, now))
    ):
        yield


@contextlib.contextmanager
def _crossing(path: str, others: Mapping[int, int], root: nn.Module, where: Where, now: Any) -> Iterator[None]:
    def cross(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(args[others.get(number, number)] for number in range(len(args)))

    with root.get_submodule(path).register_forward_pre_hook(cross, prepend=True):
        yield


def _on_first(change: Callable[..., Any], value: Any, now: Any) -> Any:
    return on_first(lambda first: change(first, now) if is_float_tensor(first) else first, value)
