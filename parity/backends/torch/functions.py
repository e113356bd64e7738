"""Sees each call of a torch function, so that the float64 run is the float32 run's function, only more exact."""

import contextlib
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from parity.backends.torch.jitter import Jitter
from parity.backends.torch.watching import MASKING
from parity.core.errors import Refused, pass_on

_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_WIDER_METHODS = {
    getattr(torch.Tensor, narrow): getattr(torch.Tensor, wide)
    for narrow, wide in (("float", "double"), ("cfloat", "cdouble"))
}
_RMS_NORMS = (torch.nn.functional.rms_norm, torch.rms_norm)  # their default epsilon is that of the dtype
_FLOAT32_EPSILON = torch.finfo(torch.float32).eps
_ORIGINAL = (
    "the reference reaches the caller's own module through a global variable, and the caller's module is never run. "
    "Make it use `self`"
)


class Functions(TorchFunctionMode):
    """While active, autocast is off. If it `widens`, a request for float32 gives float64.

    Args:
        where: Names the running submodule.
        numbers: Floats in the code, and what to use for each.
        originals: The ids of the caller's own parameters, which must not be used.
    """

    def __init__(
        self,
        where: Callable[[], str],
        *,
        widens: bool,
        numbers: Mapping[float, float] | None = None,
        originals: Container[int] = (),
        jitter: Jitter | None = None,
    ) -> None:
        super().__init__()
        self.casts: set[str] = set()  # the modules that asked for float32
        self.autocast: set[str] = set()  # the modules that ran under autocast
        self.numbers: set[float] = set()
        self._jitter = jitter
        self.saw_no_grad = self.tracks_weights = False
        self.around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # for each call
        self._where, self._widens, self._replacements, self._originals = where, widens, numbers or {}, originals

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") == "__get__":
            return pass_on(func, *args, **kwargs)
        args = [self._argument(value) for value in args]
        kwargs = {name: self._argument(value) for name, value in kwargs.items()}
        if self._widens and func in _WIDER_METHODS:
            self.casts.add(self._where())
            func = _WIDER_METHODS[func]
        if func in _RMS_NORMS and kwargs.get("eps") is None and (*args[3:], None)[0] is None:
            args, kwargs = args[:3], kwargs | {"eps": _FLOAT32_EPSILON}
        self.saw_no_grad |= not torch.is_grad_enabled()
        with self.around(), self._without_autocast():
            result = pass_on(func, *args, **kwargs)
        return self._jitter.after_function(func, args, result) if self._jitter else result

    def _argument(self, value: Any) -> Any:
        if isinstance(value, float):
            self.numbers.add(float(value))
            return self._replacements.get(value, value)
        if type(value) is int and value <= MASKING:
            self.numbers.add(float(value))
        if isinstance(value, torch.nn.Parameter):
            if id(value) in self._originals:
                raise Refused(_ORIGINAL)
            self.tracks_weights |= value.requires_grad and torch.is_grad_enabled()
        elif self._widens and (value is torch.float32 or value is torch.complex64):
            self.casts.add(self._where())
            return _WIDER[value]
        return value

    def _without_autocast(self) -> contextlib.AbstractContextManager[Any]:
        if not torch.is_autocast_enabled("cpu"):
            return contextlib.nullcontext()
        self.autocast.add(self._where())
        return torch.autocast("cpu", enabled=False)
