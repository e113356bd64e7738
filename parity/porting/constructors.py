"""Writes the body of the NNX constructor that stands for a torch module."""

import keyword
from collections.abc import Callable, Collection
from typing import Any

from torch import nn

from parity.porting.code import enclosed, literal
from parity.porting.depths import Run
from parity.porting.formulas import Place, settings_of, tensors_of
from parity.porting.leaves import ready_made
from parity.porting.shared_blocks import Parts, shared_block


class Constructors:
    """Goes through `model` once. `kept` names the attributes and children of the model itself that are written.

    `setting(owner, place)` gives the source of a value in the class of the module at `owner`, and
    `instance(owner, path)` that of a submodule which needs a class of its own. `repeats(owner, path, items)` gives
    the run of equal layers that an option counts, if any, in the list at `path`, whose layers are written as `items`.
    """

    def __init__(
        self,
        model: nn.Module,
        kept: Collection[str],
        setting: Callable[[str, Place], str],
        instance: Callable[[str, str], str],
        repeats: Callable[[str, str, list[str]], Run | None] = lambda owner, path, items: None,
    ) -> None:
        self._model, self._kept, self._setting, self._instance = model, kept, setting, instance
        self._repeats = repeats
        self.leaves: dict[str, str] = {}  # the path of each of torch's layers that is written -> its owner's
        self._first = {id(module): path for path, module in model.named_modules()}
        self._ties: dict[str, str] = {}  # path -> the first path of the same module
        self._written: set[str] = set()

    def body(self, path: str) -> str:
        module = self._model.get_submodule(path)
        values = {name: self._setting(path, (path, name)) for name in settings_of(module) if path or name in self._kept}
        for name, tensor in tensors_of(module).items():
            dtype = str(tensor.dtype).removeprefix("torch.").replace("64", "64" if tensor.is_complex() else "32")
            kind = "nnx.Param" if tensor.requires_grad else "layers.Constant"
            values[name] = f"{kind}(jnp.zeros({self._setting(path, (path, name))}, jnp.{dtype}))"
        for name, child in _children(module):
            if path or name in self._kept:
                values[name] = self._expression(child, f"{path}.{name}".lstrip("."), path)
        lines = [
            f"self.{name} = {value}" if _is_name(name) else f"setattr(self, {literal(name)}, {value})"
            for name, value in values.items()
        ]
        for tied, first in self._ties.items():
            if tied not in self._written and tied != path and _within(tied, path) and _within(first, path):
                lines += ["# One module, in two places.", f"{self._access(tied, path)} = {self._access(first, path)}"]
                self._written.add(tied)
        return "\n".join(lines) or "pass"

    def _expression(self, module: Any, path: str, owner: str) -> str:
        first = self._first[id(module)]
        if first != path and module.state_dict() and not any(_within(path, tied) for tied in self._ties):
            if _within(first, owner) and _names(first, owner)[0] != _names(path, owner)[0]:
                return self._access(first, owner)
            self._ties[path] = first
        if type(module) not in (nn.Sequential, nn.ModuleList) or not all(n.isdigit() for n, _ in _children(module)):
            return self._ready_made(module, path, owner) or self._instance(owner, path)
        items = [self._expression(child, f"{path}.{name}", owner) for name, child in _children(module)]
        if run := self._repeats(owner, path, items):
            items[run.start : run.stop] = [_repeated(items[run.start], run.length)]
        elif len(items) > 1 and len(set(items)) == 1:
            items = [_repeated(items[0], str(len(items)))]
        if type(module) is nn.Sequential:
            return enclosed("nnx.Sequential(", items)
        return enclosed("nnx.List([", items, "])")

    def _ready_made(self, module: nn.Module, path: str, owner: str) -> str | None:
        def setting(name: str, *indices: int) -> str:
            holder, _, attribute = f"{path}.{name}".rpartition(".")
            return self._setting(owner, (holder, attribute, *indices))

        def child(name: str) -> str:
            return self._expression(module.get_submodule(name), f"{path}.{name}", owner)

        if leaf := ready_made(module, setting):
            self.leaves[path] = owner
        return leaf or shared_block(module, Parts(setting, child))

    def _access(self, path: str, owner: str) -> str:
        """The expression for the module at `path`, in the class of the module at `owner`."""
        text, module = "self", self._model.get_submodule(owner)
        for name in _names(path, owner):
            steps = {nn.Sequential: f".layers[{name}]", nn.ModuleList: f"[{name}]"}
            text, module = text + steps.get(type(module), f".{name}"), module.get_submodule(name)
        return text


def _repeated(item: str, count: str) -> str:
    return f"*[{item} for _ in range({count})]"


def _children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Unlike `named_children`, with a module that is held twice listed twice."""
    return [(name, child) for name, child in module.named_modules(remove_duplicate=False) if name and "." not in name]


def _within(path: str, outer: str) -> bool:
    return not outer or f"{path}.".startswith(f"{outer}.")


def _names(path: str, owner: str) -> list[str]:
    return path.removeprefix(owner).lstrip(".").split(".")


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
