"""Makes a float64 run of torch code that names float32 a true float64 run."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_WIDER_METHODS = {
    getattr(torch.Tensor, narrow): getattr(torch.Tensor, wide)
    for narrow, wide in (("float", "double"), ("cfloat", "cdouble"))
}


class Widening(TorchFunctionMode):
    """While active, a request for float32 gives float64. `places` collects the modules that made one."""

    def __init__(self, places: set[str], where: Callable[[], str]) -> None:
        super().__init__()
        self._places = places
        self._where = where

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _WIDER_METHODS or any(map(_is_narrow, (*args, *kwargs.values()))):
            self._places.add(self._where())
            func = _WIDER_METHODS.get(func, func)
            args = [_widen(value) for value in args]
            kwargs = {name: _widen(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _is_narrow(value: Any) -> bool:
    return value is torch.float32 or value is torch.complex64


def _widen(value: Any) -> Any:
    return _WIDER[value] if _is_narrow(value) else value
