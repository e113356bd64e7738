"""Sees each call of a torch function, so that the float64 run is the float32 run's function, only more exact."""

import contextlib
import functools
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from parity.backends.torch.jitter import Jitter
from parity.backends.torch.watching import MASKING, is_plain
from parity.core.arrays import to_numpy
from parity.core.errors import Refused, pass_on
from parity.core.numerics import Precision
from parity.matching.shared import digest

_GPUS = ("cuda", "mps", "xpu")
_HALVES = (torch.bfloat16, torch.float16)
# For a run in each precision, the types that it never works in, and what it takes for each.
_WIDER: dict[Precision, dict[Any, torch.dtype]] = {
    Precision.FLOAT64: dict.fromkeys((torch.float32, *_HALVES), torch.float64) | {torch.complex64: torch.complex128},
    Precision.FLOAT32: dict.fromkeys(_HALVES, torch.float32),
}
_CASTS = {torch.Tensor.float: torch.float32, torch.Tensor.cfloat: torch.complex64}  # type: ignore[attr-defined]
_CASTS |= {torch.Tensor.bfloat16: torch.bfloat16, torch.Tensor.half: torch.float16}
_RMS_NORMS = (torch.nn.functional.rms_norm, torch.rms_norm)  # their default epsilon is that of the dtype
_FLOAT32_EPSILON = torch.finfo(torch.float32).eps
_ORIGINAL = (
    "the reference reaches the caller's own module through a global variable, and the caller's module is never run. "
    "Make it use `self`"
)


class Functions(TorchFunctionMode):
    """While active, a request for a narrower type than `precision` gives that, and autocast is off.

    In a half-precision run both are left as they are. In any run, a request for a GPU gives the CPU.

    Args:
        where: Names the running submodule.
        numbers: Floats in the code, and what to use for each.
        constants: For each size, the digests of some constant tensors, and what to use for each.
        originals: The ids of the caller's own parameters, which must not be used.
    """

    def __init__(
        self,
        where: Callable[[], str],
        *,
        precision: Precision,
        numbers: Mapping[float, float] | None = None,
        constants: Mapping[int, Mapping[bytes, np.ndarray]] | None = None,
        originals: Container[int] = (),
        jitter: Jitter | None = None,
    ) -> None:
        super().__init__()
        self.casts: set[str] = set()  # the modules that asked for float32
        self.halves: set[Precision] = set()  # the types that casts or autocast asked for
        self.numbers: set[float] = set()
        self._jitter = jitter
        self.saw_no_grad = self.tracks_weights = False
        self.around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # for each call
        self.saw_rounded = False  # whether it met a float32 tensor in a float64 run
        self._where, self._replacements, self._originals = where, numbers or {}, originals
        self._wider, self._constants = _WIDER.get(precision, {}), constants or {}
        self._is_native = precision.is_half

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return pass_on(func, *args, **kwargs)
        if _CASTS.get(func) in self._wider:
            func, args = torch.Tensor.to, (args[0], _CASTS[func])
        if func is torch.Tensor.cuda:
            return args[0]
        written = args[0] if args and _writes(name) else kwargs.get("out")
        args = [self._argument(value, written) for value in args]
        kwargs = kwargs and {name: self._argument(value, written) for name, value in kwargs.items()}
        if func in _RMS_NORMS and kwargs.get("eps") is None and (*args[3:], None)[0] is None:
            args, kwargs = args[:3], kwargs | {"eps": _FLOAT32_EPSILON}
        self.saw_no_grad |= not torch.is_grad_enabled()
        with self.around(), self._autocast():
            result = pass_on(func, *args, **kwargs)
        return self._jitter.after_function(func, args, result) if self._jitter else result

    def _argument(self, value: Any, written: Any) -> Any:
        if (type(value) is torch.Tensor and value.requires_grad) or (type(value) is int and value > MASKING):
            return value  # most arguments are these
        if isinstance(value, torch.nn.Parameter):
            if id(value) in self._originals:
                raise Refused(_ORIGINAL)
            self.tracks_weights |= value.requires_grad and torch.is_grad_enabled()
        elif isinstance(value, torch.Tensor):
            return value if value is written or value.requires_grad else self._constant(value)
        elif isinstance(value, float):
            self.numbers.add(float(value))
            return self._replacements.get(value, value)
        elif type(value) is int and value <= MASKING:
            self.numbers.add(float(value))
        elif isinstance(value, torch.dtype) and value in self._wider:
            half = Precision.half_named(value)
            self.halves.add(half) if half else self.casts.add(self._where())
            return self._wider[value]
        elif isinstance(value, torch.device) or (isinstance(value, str) and value.partition(":")[0] in _GPUS):
            return torch.device("cpu") if torch.device(value).type in _GPUS else value
        elif type(value) in (list, tuple) and value and isinstance(value[0], torch.Tensor):
            return type(value)(self._argument(each, written) for each in value)
        return value

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """One that is kept outside the module's own tensors, as in a global variable, is still in its own type."""
        tensor = tensor.cpu() if not tensor.is_cpu and tensor.device.type in _GPUS else tensor
        if tensor.dtype in self._wider:
            self.saw_rounded, tensor = True, tensor.to(self._wider[tensor.dtype])
        if self._constants and tensor.is_floating_point() and is_plain(tensor) and tensor.numel() in self._constants:
            other = self._constants[tensor.numel()].get(digest(to_numpy(tensor)))
            return tensor if other is None else torch.tensor(other, dtype=tensor.dtype).reshape(tensor.shape)
        return tensor

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        """Autocast for a GPU is made that of the CPU."""
        if not (device := next(filter(torch.is_autocast_enabled, ("cpu", "cuda")), None)):
            return contextlib.nullcontext()
        dtype = torch.get_autocast_dtype(device)
        self.halves.update(filter(None, [Precision.half_named(dtype)]))
        return torch.autocast("cpu", dtype, enabled=self._is_native, cache_enabled=False)


@functools.cache
def _writes(name: str) -> bool:
    """Whether the function of this name changes its first argument."""
    is_augmented = name.startswith("__i") and name not in ("__index__", "__int__", "__invert__", "__iter__")
    return is_augmented or name.startswith("__set") or (name.endswith("_") and not name.endswith("__"))
