"""Tools for the patches of deviations."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from torch.overrides import TorchFunctionMode


def named(model: Any, *names: str) -> list[Any]:
    """The submodules whose class has one of `names`."""
    return [module for module in model.modules() if type(module).__name__ in names]


def replace_calls(module: Any, function: Callable[..., Any], replacement: Callable[..., Any]) -> None:
    """Makes `module` call `replacement(module, its own arguments, ...)` wherever it calls torch's `function(...)`."""

    inner = module.forward.__func__

    def forward(module: Any, *arguments: Any) -> Any:
        class Edit(TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if func is function:
                    return replacement(module, arguments, *args, **kwargs or {})
                return func(*args, **kwargs or {})

        with Edit():
            return inner(module, *arguments)

    module.forward = MethodType(forward, module)
