"""Copies a torch module so that nothing done to the copy reaches the original.

`copy.deepcopy` is not enough. It shares functions, so a lambda or a hook that closes over the module would go on
calling the original. It drops tensors' hooks and the ties between their memory. And it fails on a computed tensor, a
lock or an open file.
"""

import copy
import functools
import gc
import logging
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from parity.weights_transfer import memory_of

_OPAQUE = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType, logging.Logger, str, bytes, int, float)
_COPIED = (nn.Module, dict, list, tuple, set, types.FunctionType, types.MethodType, types.CellType, weakref.ref)
_HOOKS = ("_backward_hooks", "register_hook"), ("_post_accumulate_grad_hooks", "register_post_accumulate_grad_hook")


def private_copy(module: nn.Module) -> nn.Module:
    """Its parameters share their memory with the original's, so they must be given new `data` before it runs.

    A lazy or a scripted module gets memory of its own.
    """
    is_lazy = any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers())))
    shares = not is_lazy and not any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
    owned = list(reachable([module], through_functions=False))
    parts = {id(each): each for each in owned if isinstance(each, nn.Module | torch.Tensor)}
    everything = list(reachable([module], through_functions=True))
    memo: dict[int, Any] = {id(each): each for each in everything if _cannot_be_copied(each)}
    tensors = [each for each in owned if isinstance(each, torch.Tensor) and not nn.parameter.is_lazy(each)]
    firsts: dict[Any, torch.Tensor] = {}
    for tensor in tensors:
        if not tensor.is_leaf:
            memo[id(tensor)] = tensor.detach().clone()
        elif isinstance(tensor, nn.Parameter) and (first := firsts.setdefault(memory_of(tensor), tensor)) is not tensor:
            memo[id(tensor)] = copy.deepcopy(first, memo)
        elif shares and type(tensor) is nn.Parameter and tensor.layout == torch.strided:
            memo[id(tensor)] = nn.Parameter(tensor.detach().cpu(), tensor.requires_grad)

    def leads_back(value: Any) -> bool:
        return any(id(each) in parts for each in reachable([value], through_functions=True, stop_at=parts))

    def rebound(value: Any) -> Any:
        return copy.deepcopy(value, memo) if id(value) in memo or leads_back(value) else value

    functions = [each for each in everything if isinstance(each, types.FunctionType) and leads_back(each)]
    cells = {id(cell): types.CellType() for function in functions for cell in function.__closure__ or ()}
    memo |= {id(function): _shell(function, cells, parts) for function in functions}
    # A weak reference cannot be made before the copy of what it points to, so a function stands in for it.
    links = [each for each in everything if isinstance(each, weakref.ref) and id(each()) in parts]
    memo |= {id(link): functools.partial(memo.get, id(link())) for link in links}
    with torch.no_grad():  # or TorchScript's copy of a parameter would send its gradient to the original
        result = copy.deepcopy(module, memo)
    originals = dict(module.named_parameters(remove_duplicate=False))
    for key, parameter in result.named_parameters():
        parameter.requires_grad = originals[key].requires_grad
    for function in functions:
        shell = memo[id(function)]
        shell.__defaults__ = function.__defaults__ and tuple(map(rebound, function.__defaults__))
        shell.__kwdefaults__ = {name: rebound(value) for name, value in (function.__kwdefaults__ or {}).items()}
        shell.__globals__.update({name: rebound(value) for name, value in _globals_among(function, parts).items()})
        for cell in function.__closure__ or ():
            for value in gc.get_referents(cell):  # an empty cell has none
                cells[id(cell)].cell_contents = rebound(value)
    for tensor in (tensor for tensor in tensors if tensor.is_leaf and id(tensor) in memo):
        for stored, register in _HOOKS:
            for hook in (getattr(tensor, stored) or {}).values():
                getattr(memo[id(tensor)], register)(rebound(hook))
    return result


def reachable(roots: Iterable[Any], *, through_functions: bool, stop_at: Any = ()) -> Iterator[Any]:
    """All that `roots` hold, to any depth. A function holds its closure and defaults, and a tensor its hooks."""
    seen, left = dict[int, Any](), list(roots)
    while left:
        value = left.pop()
        if id(value) in seen or isinstance(value, _OPAQUE):
            continue
        seen[id(value)] = value
        yield value
        if id(value) in stop_at:
            continue
        if isinstance(value, torch.Tensor):
            left += [] if nn.parameter.is_lazy(value) else [getattr(value, stored) for stored, _ in _HOOKS]
        elif isinstance(value, types.FunctionType):
            inside = [value.__closure__, value.__defaults__, value.__kwdefaults__, _globals_among(value, stop_at)]
            left += inside if through_functions else []
        elif isinstance(value, weakref.ref):
            left += [value()] if through_functions else []
        elif not _cannot_be_copied(value):
            left += [*gc.get_referents(value), *(value.children() if isinstance(value, nn.Module) else ())]


def _cannot_be_copied(value: Any) -> bool:
    """A lock, an open file or a generator is shared with the original."""
    if hasattr(type(value), "__deepcopy__") or isinstance(value, _COPIED):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:  # whatever the user's object raises, it is saying that it cannot be copied
        return True
    return False


def _shell(function: types.FunctionType, cells: dict[int, types.CellType], parts: Any) -> types.FunctionType:
    """A function with the same code, whose closure is still to be filled in."""
    closure = tuple(cells[id(cell)] for cell in function.__closure__ or ())
    names = dict(function.__globals__) if _globals_among(function, parts) else function.__globals__
    shell = types.FunctionType(function.__code__, names, function.__name__, None, closure)
    vars(shell).update(vars(function))
    return shell


def _globals_among(function: types.FunctionType, parts: Any) -> dict[str, Any]:
    """The global variables that `function` names, and that hold a part of the module, as in a script or a notebook."""
    names = function.__globals__
    return {name: names[name] for name in function.__code__.co_names if name in names and id(names[name]) in parts}
