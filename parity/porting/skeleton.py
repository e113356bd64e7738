"""Writes NNX classes with the submodules and shapes of a torch model. Their calls raise until they are written."""

import inspect
import re
from collections import defaultdict
from collections.abc import Collection

from torch import nn

from parity.porting.blocks import Block, find_blocks
from parity.porting.code import docstring, enclosed, indented, literal
from parity.porting.constructors import Constructors
from parity.porting.formulas import Formulas, Place, tensors_of

# Each import, under a pattern for the code that needs it.
_IMPORTS = [
    {r"jnp\.": "import jax.numpy as jnp", r"nnx\.": "from flax import nnx"},
    {
        r"[ (\[]layers\.[A-Z]": "from chronax import layers",
        r"activation_layer\(": "from chronax.layers.activation_layers import activation_layer",
        r"fan_in_uniform\(": "from chronax.layers.initializers import fan_in_uniform",
    },
]


class Skeleton:
    """`source` is the file, `blocks` its classes, and `options` what the last of them, the model, takes.

    The model takes the options in `required`, with no default, those in `wanted`, and any that enters a formula. Of
    its own attributes and children it has those in `kept`.
    """

    def __init__(
        self,
        model: nn.Module,
        formulas: Formulas,
        required: Collection[str],
        wanted: Collection[str],
        kept: Collection[str],
    ) -> None:
        self._model, self._formulas, self._required = model, formulas, required
        self.blocks = find_blocks(model, kept, formulas)
        self._block_at = {path: block for block in self.blocks for path in block.paths}
        self._used: dict[str, set[str]] = defaultdict(set, {"": {*required, *wanted}})
        self._doubts: dict[str, dict[str, None]] = defaultdict(dict)
        self._bodies: dict[str, str] = {}
        self._constructors = Constructors(model, kept, self._setting, self._instance)
        self._bodies[""] = self._constructors.body("")
        self.options = {name: formulas.options[name] for name in self._options_of("")}

    @property
    def source(self) -> str:
        classes = "\n\n\n".join(map(self._class, self.blocks))
        imports = ("\n".join(line for use, line in group.items() if re.search(use, classes)) for group in _IMPORTS)
        heading = docstring(
            f"A port of {type(self._model).__name__}.",
            "Submodules have the reference's names, so weights transplant as they are. NNX's convolutions and norms "
            "take channels last, where torch's take them on axis 1.",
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

    def _options_of(self, path: str) -> list[str]:
        return [name for name in self._formulas.options if name in self._used[path]]

    def _class(self, block: Block) -> str:
        path, values = block.paths[0], self._formulas.options
        module, options = self._model.get_submodule(path), self._options_of(path)
        optional = [] if path else [name for name in options if name not in self._required]
        parameters = [name for name in options if name not in optional]
        parameters += ["*", *(f"{name}={literal(values[name])}" for name in optional), *_parameters(block), "rngs"]
        fixed = [f"{name}={value!r}" for name, value in values.items() if not path and name not in options]
        about = docstring(
            f"The port of `{type(module).__module__}.{type(module).__name__}`.",
            f"Written for {', '.join(fixed)}." if fixed else "",
            f"Still to work out: {'; '.join(self._doubts[path])}." if self._doubts[path] else "",
            "Raw tensors start at zero here. Give them the reference's initial values." if tensors_of(module) else "",
        )
        methods = [
            enclosed("def __init__(", ["self", *parameters], "):") + "\n" + indented(self._bodies[path]),
            enclosed("def __call__(", ["self", *_call_parameters(module)], "):")
            + f'\n    raise NotImplementedError("{block.name} is not written yet")',
        ]
        return f"class {block.name}(nnx.Module):\n" + indented("\n\n".join([about, *methods]))


def _parameters(block: Block) -> list[str]:
    return list(dict.fromkeys(block.parameters.values()))


def _call_parameters(module: nn.Module) -> list[str]:
    def spelled(parameter: inspect.Parameter) -> str:
        bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if parameter.default is parameter.empty:
            return bare
        return f"{bare}={literal(parameter.default) if isinstance(parameter.default, int | float | str) else None}"

    return [spelled(parameter) for parameter in inspect.signature(module.forward).parameters.values()]
