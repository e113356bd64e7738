"""Works out how each size and setting in a torch model follows from its options, by building it with others."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import nn

from parity.porting.code import literal
from parity.porting.depths import Run, remove_repeats

Options = Mapping[str, Any]
Place = tuple[Any, ...]  # a module's path, the name of its attribute or tensor, and indices into that
# Each option is changed alone by the first factor, and a formula must then hold with all changed by the second.
# Odd factors keep a size odd, and keep one size a multiple of another.
_FACTORS = {int: (3, 5), float: (0.5, 0.25)}


def settings_of(module: nn.Module) -> dict[str, Any]:
    """The attributes that are plain values."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple | list):
            return bool(value) and all(map(is_plain, value))
        return isinstance(value, str) or (isinstance(value, numbers.Real) and math.isfinite(value))

    return {k: v for k, v in vars(module).items() if not k.startswith("_") and k != "training" and is_plain(v)}


def tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    """The module's own entries in the state dict."""
    stored = module.state_dict(keep_vars=True)
    return {name: value for name, value in stored.items() if "." not in name and name != "num_batches_tracked"}


class Formula(NamedTuple):
    """Source code for a value, the options in it, and what it may get wrong for other options."""

    text: str
    options: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


class Formulas:
    """`model` is what `build(options)` gave. An option that changes which modules there are enters no size."""

    def __init__(self, model: nn.Module, build: Callable[[Options], nn.Module], options: Options) -> None:
        self.options, self._model, self._build, self._numbers = options, model, build, _numbers(model)
        self._copies: dict[Place, str] = {}  # settings that hold the value of an option in `depths`
        self._device = "meta"  # where weights cost nothing
        if self._try({}) is None:
            self._device = "cpu"
        changes = {name: _FACTORS[type(x)] for name, x in options.items() if type(x) in _FACTORS and x > 0}
        alone = {name: self._try({name: options[name] * factors[0]}) for name, factors in changes.items()}
        self._alone = {name: found for name, found in alone.items() if found is not None}
        self._others = {name: options[name] * changes[name][1] for name in self._alone}
        self._together = self._try(self._others) or {}
        self.depths = {name: self._runs(name) for name in changes if name not in self._alone}
        """For an option that only says how often layers are repeated, the run of them in each list, by its path."""

    def formula(self, place: Place) -> Formula:
        value = getattr(self._model.get_submodule(place[0]), place[1])
        value = functools.reduce(operator.getitem, place[2:], value.shape if torch.is_tensor(value) else value)
        if isinstance(value, tuple | list):
            parts = [self.formula((*place, index)) for index in range(len(value))]
            text = f"({', '.join(part.text for part in parts)}{',' * (len(parts) == 1)})"
            return Formula(text, sum((part.options for part in parts), ()), sum((part.doubts for part in parts), ()))
        return self._solve(place) if place in self._numbers else Formula(literal(value))

    def _solve(self, place: Place) -> Formula:
        if name := self._copies.get(place):
            return Formula(name, (name,))
        value = self._numbers[place]
        moved = {name: found[place] for name, found in self._alone.items() if found.get(place, value) != value}
        # A width that is rounded down to a multiple of the heads moves a little with their number.
        mainly = {name: new for name, new in moved.items() if abs(new - value) > abs(value) / 4}
        for causes in filter(None, (moved, mainly)):
            for text, result in self._guesses(value, causes):
                if result == self._together.get(place):
                    doubts = [f"{text} is rounded by {name}" for name in moved if name not in causes]
                    return Formula(text, tuple(causes), tuple(doubts))
        return Formula(repr(value), (), (f"{value:.6g} depends on {', '.join(moved)}",) * bool(moved))

    def _guesses(self, value: float, moved: Mapping[str, float]) -> Iterator[tuple[str, Any]]:
        """Formulas that fit the changes made one at a time, each with its result when all are made together."""
        options, others = self.options, self._others
        if len(moved) == 1 and value == options[name := next(iter(moved))]:
            yield name, others[name]
        if not all(type(number) is int for number in (value, *moved.values(), *map(options.get, moved))):
            return
        factor = _FACTORS[int][0]
        slopes = {name: Fraction(int(new - value), (factor - 1) * options[name]) for name, new in moved.items()}
        if all(slope.denominator == 1 for slope in slopes.values()):
            rest = value - sum(slope * options[name] for name, slope in slopes.items())
            terms = [name if slope == 1 else f"{slope} * {name}" for name, slope in slopes.items()]
            text = " + ".join([*terms, *([str(rest)] if rest else [])]).replace("+ -", "- ")
            yield text, rest + sum(slope * others[name] for name, slope in slopes.items())
        above = [name for name, new in moved.items() for power in (1, 2) if new >= value * factor**power]
        below = [name for name in moved if name not in above]

        def product(values: Options) -> Fraction:
            return Fraction(math.prod(map(values.__getitem__, above)), math.prod(map(values.__getitem__, below)))

        share = int(value) / product(options)
        top = [str(share.numerator)] * (share.numerator != 1 or not above) + above
        bottom = below + [str(share.denominator)] * (share.denominator != 1)
        if not bottom or all(new * factor == value for name, new in moved.items() if name in below):
            yield " // ".join([" * ".join(top), *bottom]), share * product(others)

    def _runs(self, name: str) -> dict[str, Run]:
        value = self.options[name]
        model, deeper = self._built({}), self._built({name: value + 2})
        if model is None or deeper is None or type(value) is not int:
            return {}
        runs = remove_repeats(model, deeper, name, value, _outline)
        # What is left must be the model as it was, but for copies of the option itself.
        before, after = _numbers(model), _numbers(deeper)
        copies = [place for place in after if before.get(place) != after[place]]
        if _paths(model) != _paths(deeper) or any((before.get(p), after[p]) != (value, value + 2) for p in copies):
            return {}
        self._copies |= dict.fromkeys(copies if runs else (), name)
        return runs

    def _built(self, changes: Options) -> nn.Module | None:
        try:
            with torch.device(self._device):
                return self._build({**self.options, **changes})
        except Exception:  # the model refuses this value
            return None

    def _try(self, changes: Options) -> dict[Place, float] | None:
        model = self._built(changes)
        return _numbers(model) if model is not None and _paths(model) == _paths(self._model) else None


def _outline(model: nn.Module) -> tuple[list[str], dict[Place, float]]:
    return _paths(model), _numbers(model)


def _paths(model: nn.Module) -> list[str]:
    return [path for path, _ in model.named_modules(remove_duplicate=False)]


def _numbers(model: nn.Module) -> dict[Place, float]:
    def within(value: Any, place: Place) -> Iterator[tuple[Place, float]]:
        if isinstance(value, tuple | list):
            for index, inner in enumerate(value):
                yield from within(inner, (*place, index))
        elif not isinstance(value, bool | str):
            yield place, int(value) if isinstance(value, numbers.Integral) else float(value)

    return {
        place: number
        for path, module in model.named_modules(remove_duplicate=False)
        for name, value in (settings_of(module) | {k: v.shape for k, v in tensors_of(module).items()}).items()
        for place, number in within(value, (path, name))
    }
