"""Edits a call of a torch function, at one place in a module's code, while the module runs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from parity.core.branches import Site, site_at
from parity.core.errors import in_harness, pass_on
from parity.diagnosis.edits.edit import Flaw, Where

_TORCH = Path(torch.__file__).parent


@dataclass(frozen=True)
class Call:
    """A call that can be made as it is, or with other arguments. An argument is named by position and keyword."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @property
    def name(self) -> str:
        """The same for a function, its method, and its reflected and in-place forms."""
        name = getattr(self.function, "__name__", "").strip("_")
        return _SPELLINGS.get(name, name)

    @property
    def x(self) -> Any:
        return self.get(0, "input")

    def get(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)

    def set(self, position: int, keyword: str, value: Any) -> "Call":
        if position < len(self.args):
            return dataclasses.replace(self, args=(*self.args[:position], value, *self.args[position + 1 :]))
        return dataclasses.replace(self, kwargs=self.kwargs | {keyword: value})

    def on(self, x: torch.Tensor) -> Any:
        """The result for another first argument."""
        return self.set(0, "input", x)()


_SPELLINGS = {f"{form}{name}": name for name in ("add", "sub", "mul", "pow") for form in "ri"}
_SPELLINGS |= dict.fromkeys(("truediv", "itruediv", "rdiv", "idiv", "true_divide", "divide"), "div")
_SPELLINGS |= {"view": "reshape", "swapaxes": "transpose", "clip": "clamp", "concat": "cat", "concatenate": "cat"}


class Change(NamedTuple):
    """What a rule proposes for a call. `run(call, now)` takes the call's place."""

    flaw: Flaw
    what: str
    was: str | float
    now: str | float
    run: Callable[[Call, Any], Any]


# Given a call and its result, the ways in which a port could differ there.
Rule = Callable[[Call, Any], Iterator[Change]]


def setting(position: int, keyword: str, value: Any = None) -> Callable[[Call, Any], Any]:
    """Runs the call with one argument set to `value`, or else to `now`."""
    return lambda call, now: call.set(position, keyword, now if value is None else value)()


def shown(site: Site) -> str:
    """A line in one of torch's own layers would tell nothing."""
    return "" if Path(site.file).is_relative_to(_TORCH) else f"{site}:{site.column}"


def current_site() -> Site | None:
    """The expression that is calling torch, or `None` if it is the harness's own."""
    frame = inspect.currentframe()
    while frame and _only_passes_on(frame.f_code):
        frame = frame.f_back
    return _site(frame.f_code, frame.f_lasti) if frame else None


@functools.cache
def _only_passes_on(code: CodeType) -> bool:
    file = Path(code.co_filename)
    is_wrapper = file.parent == _TORCH or file == _TORCH / "nn" / "functional.py"
    return (
        is_wrapper or code.co_name in ("__torch_function__", pass_on.__name__) or file.parent == Path(__file__).parent
    )


@functools.cache
def _site(code: CodeType, offset: int) -> Site | None:
    return None if in_harness(code.co_filename) else site_at(code, offset)


class Intercept(TorchFunctionMode):
    """While active, `answer` makes each call of a torch function."""

    def __init__(self, answer: Callable[[Call], Any]) -> None:
        super().__init__()
        self._answer = answer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._answer(Call(func, tuple(args), kwargs or {}))


def rewriting(path: str, name: str, sites: Collection[Site], change: Change) -> Callable[..., Intercept]:
    """`Edit.make` for the calls of `name` that the module at `path` makes from `sites`."""

    def make(root: nn.Module, where: Where, now: Any) -> Intercept:
        def answer(call: Call) -> Any:
            is_meant = where() == path and call.name == name and current_site() in sites
            return change.run(call, now) if is_meant else call()

        return Intercept(answer)

    return make
