"""Writes NNX classes with the submodules and shapes of a torch model. Their calls raise until they are written."""

import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import nn

from parity.porting.blocks import Block, find_blocks
from parity.porting.code import docstring, enclosed, indented, literal
from parity.porting.constructors import Constructors
from parity.porting.depths import Run
from parity.porting.formulas import Formulas, Place, tensors_of
from parity.porting.shared_blocks import CALLS, SIMILAR, upstream_name

# Each import, under a pattern for the code that needs it.
_IMPORTS = [
    {r"jnp\.": "import jax.numpy as jnp", r"nnx\.": "from flax import nnx"},
    {
        r"[ (\[=]layers\.[A-Z]": "from chronax import layers",
        r"activation_layer\(": "from chronax.layers.activation_layers import activation_layer",
        r"fan_in_uniform\(": "from chronax.layers.initializers import fan_in_uniform",
        r"  only\(": "from chronax.layers.options import only",
        r"\(ForecastModel\)": "from chronax.models.base import ForecastModel",
    },
]


class Skeleton:
    """`source` is the file, `blocks` its classes, and `options` what a suite gives the last of them, the model.

    The model takes every option, and those in `required` have no default. It refuses other values of an option that it
    does not follow. `options` has those that it follows, and those in `wanted`. Of its own attributes and children it
    has those in `kept`. `restarted` has the weights, by key, that the reference starts otherwise than their layer does.
    """

    def __init__(
        self,
        model: nn.Module,
        formulas: Formulas,
        required: Collection[str],
        wanted: Collection[str],
        kept: Collection[str],
        restarted: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        self._model, self._formulas, self._required = model, formulas, required
        self.blocks = find_blocks(model, kept, formulas)
        self._block_at = {path: block for block in self.blocks for path in block.paths}
        self._used: dict[str, set[str]] = defaultdict(set, {"": set(required)})
        self._doubts: dict[str, dict[str, None]] = defaultdict(dict)
        self._bodies: dict[str, str] = {}
        self._looped: set[str] = set()
        self._constructors = Constructors(model, kept, self._setting, self._instance, self._repeats)
        self._bodies[""] = self._constructors.body("")
        unfollowed = {name for name, runs in formulas.depths.items() if not self._looped.issuperset(runs)}
        self._fixed = [name for name in formulas.options if name not in self._used[""] or name in unfollowed]
        self.options = {name: x for name, x in formulas.options.items() if name in wanted or name not in self._fixed}
        self._restarted: dict[str, list[str]] = defaultdict(list)
        for key, weight in (restarted or {}).items():
            if (owner := self._constructors.leaves.get(key.rpartition(".")[0])) is not None:
                self._restarted[owner].append(f"{key.removeprefix(owner).lstrip('.')} ({_spread(weight)})")

    @property
    def source(self) -> str:
        classes = "\n\n\n".join(map(self._class, self.blocks))
        imports = ("\n".join(line for use, line in group.items() if re.search(use, classes)) for group in _IMPORTS)
        calls = [name + call for name, call in CALLS.items() if f"layers.{name}(" in classes]
        heading = docstring(
            f"A port of {type(self._model).__name__}.",
            "Submodules have the reference's names, so weights transplant as they are. NNX's convolutions and norms "
            "take channels last, where torch's take them on axis 1.",
            f"Some of chronax's layers are called otherwise than the reference's: {'; '.join(calls)}." if calls else "",
        )
        return "\n\n".join(filter(None, [heading, *imports])) + f"\n\n\n{classes}\n"

    def _setting(self, owner: str, place: Place) -> str:
        if parameter := self._block_at[owner].parameters.get(place):
            return parameter
        formula = self._formulas.formula(place)
        self._used[owner].update(formula.options)
        self._doubts[owner].update(dict.fromkeys(formula.doubts))
        return formula.text

    def _instance(self, owner: str, path: str) -> str:
        block = self._block_at[path]
        self._bodies[path] = self._constructors.body(path)
        options = self._options_of(block.paths[0])
        self._used[owner].update(options)
        places = {name: place for place, name in reversed(block.parameters.items())}
        own = [f"{name}={self._setting(owner, block.moved(places[name], path))}" for name in _parameters(block)]
        return enclosed(f"{block.name}(", [*options, *own, "rngs=rngs"])

    def _repeats(self, owner: str, path: str, items: list[str]) -> Run | None:
        alike = [other + path.removeprefix(owner) for other in self._block_at[owner].paths]  # they share one class
        for name, runs in self._formulas.depths.items():
            run = runs.get(path)
            if run and all(runs.get(other) == run for other in alike) and len(set(items[run.start : run.stop])) == 1:
                self._used[owner].add(name)
                self._looped.add(path)
                return run
        return None

    def _options_of(self, path: str) -> list[str]:
        return [name for name in self._formulas.options if name in self._used[path]]

    def _class(self, block: Block) -> str:
        path, values = block.paths[0], self._formulas.options
        module, options = self._model.get_submodule(path), self._options_of(path) if path else list(values)
        optional = [] if path else [name for name in options if name not in self._required]
        parameters = [name for name in options if name not in optional]
        parameters += ["*", *(f"{name}={literal(values[name])}" for name in optional), *_parameters(block), "rngs"]
        fixed = [] if path else [f"only({literal(name)}, {name}, {literal(values[name])})" for name in self._fixed]
        recurrent = not path and getattr(module, "RECURRENT", False)
        similar, restarted = SIMILAR.get(upstream_name(module) or ""), ", ".join(self._restarted[path])
        about = docstring(
            f"The port of `{type(module).__module__}.{type(module).__name__}`.",
            f"{similar} may spare you writing it." if similar else "",
            "Each `only` marks an option that the port does not follow yet." if fixed else "",
            f"Still to work out: {'; '.join(self._doubts[path])}." if self._doubts[path] else "",
            "Raw tensors start at zero here. Give them the reference's initial values." if tensors_of(module) else "",
            f"These start as in torch's layers here, but not in the reference: {restarted}." if restarted else "",
        )
        body = "\n".join([*fixed, *["self.recurrent = True"] * recurrent, self._bodies[path]])
        unwritten = f'\n    raise NotImplementedError("{block.name} is not written yet")'
        methods = [
            enclosed("def __init__(", ["self", *parameters], "):") + "\n" + indented(body),
            enclosed("def __call__(", ["self", *_call_parameters(module)], "):") + unwritten,
            *[f"def step(self, windows, carry=None):{unwritten}"] * recurrent,
        ]
        base = "nnx.Module" if path else "ForecastModel"
        return f"class {block.name}({base}):\n" + indented("\n\n".join([about, *methods]))


def _spread(weight: torch.Tensor) -> str:
    if weight.min() == weight.max():
        return f"all {weight.max():.3g}"
    return f"standard deviation {weight.std():.2g}"


def _parameters(block: Block) -> list[str]:
    return list(dict.fromkeys(block.parameters.values()))


def _call_parameters(module: nn.Module) -> list[str]:
    def spelled(parameter: inspect.Parameter) -> str:
        bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if parameter.default is parameter.empty:
            return bare
        return f"{bare}={literal(parameter.default) if isinstance(parameter.default, int | float | str) else None}"

    return [spelled(parameter) for parameter in inspect.signature(module.forward).parameters.values()]
