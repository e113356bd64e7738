"""Sorts a torch model's modules into the classes of a skeleton. Modules that differ only in settings share one."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from torch import nn

from parity.porting.constructors import Constructors
from parity.porting.formulas import Formulas, Place


@dataclass
class Block:
    """A class of the skeleton, and the paths of the modules that it stands for.

    `parameters` names each setting in which those modules differ, by its place in the first of them.
    """

    name: str
    paths: list[str] = field(default_factory=list)
    parameters: dict[Place, str] = field(default_factory=dict)

    def moved(self, place: Place, path: str) -> Place:
        """The place, in the module at `path`, that is `place` in the first one."""
        return (path + place[0].removeprefix(self.paths[0]), *place[1:])


def find_blocks(model: nn.Module, kept: Collection[str], formulas: Formulas) -> list[Block]:
    """Leaves first, and the model last."""
    blocks: dict[tuple[type, str], Block] = {}
    places: dict[str, list[Place]] = defaultdict(list)  # of all the settings in a module, its submodules' too

    def setting(owner: str, place: Place) -> str:
        places[owner].append(place)
        return "_"

    def instance(owner: str | None, path: str) -> str:
        kind, body = type(model.get_submodule(path)), constructors.body(path)
        taken = [block.name for block in blocks.values()] + [type(model).__name__] * bool(path)
        block = blocks.setdefault((kind, body), Block(_unused([kind.__name__], taken)))
        block.paths.append(path)
        if owner is not None:
            places[owner] += places[path]
        return block.name

    constructors = Constructors(model, kept, setting, instance)
    instance(None, "")
    for block in blocks.values():
        names: dict[tuple[str, ...], str] = {}  # settings that always go together are one parameter
        for place in places[block.paths[0]]:
            texts = tuple(formulas.formula(block.moved(place, path)).text for path in block.paths)
            if len(set(texts)) > 1:
                taken = [*names.values(), *formulas.options, "layers", "rngs"]
                block.parameters[place] = names.setdefault(texts, _unused(_spellings(model, place), taken))
    return list(blocks.values())


def _spellings(model: nn.Module, place: Place) -> list[str]:
    path, name, *indices = place
    if hasattr(getattr(model.get_submodule(path), name), "shape"):
        name += "_size" if indices else "_shape"
    holder = next(part for part in reversed(path.split(".")) if not part.isdigit())
    return [name, f"{holder}_{name}"]


def _unused(wanted: list[str], taken: Collection[str]) -> str:
    numbered: Iterable[str] = (f"{wanted[-1]}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain(wanted, numbered) if name not in taken)
