"""Torch's random operators, rebuilt on standard variates that can be handed to the port."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from parity.backends.torch.dispatch import described
from parity.backends.torch.thresholds import Thresholds
from parity.backends.torch.watching import current_site
from parity.cases.variates import new_variate
from parity.core.errors import pass_on
from parity.core.runs import Draw

# The share of a uniform draw's numbers that go beside its threshold. The rest stay, in case it has another use too.
_BESIDE = 0.8
_FAMILIES = {
    "uniform": ("bernoulli", "uniform", "rand", "rrelu_with_noise"),
    "normal": ("normal", "randn"),
    "exponential": ("exponential", "multinomial"),
    "integer": ("randint",),
    "permutation": ("randperm",),
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names}


class Randomness:
    """Answers each random operator from `variates`, in order, or else with new numbers. `draws` keeps what it gave."""

    def __init__(self, variates: Sequence[np.ndarray | None], seed: int, where: Callable[[], str]) -> None:
        self.draws: list[Draw] = []
        # A strong reference back would keep the whole run, through `where`, until Python collects its garbage.
        self.thresholds = Thresholds(functools.partial(Randomness._found, weakref.proxy(self)))
        self.repeating = False  # whether a draw may be one that was made before, as in a checkpoint's backward pass
        self._variates, self._where = variates, where
        self._generator = np.random.default_rng([seed, 1])
        self._numbers: dict[int, int] = {}  # a hash of the state of torch's generator -> the draw that was made in it
        self._number = 0  # of the draw that is being answered
        self._new: set[int] = set()  # the draws whose numbers were not given

    def answer(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        defaults = described(operator).defaults
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        name = described(operator).name.removesuffix("_like")
        if name == "rrelu_with_noise":
            given["self"] = given["self"].clone()  # the in-place form overwrites it
        state = hash(torch.get_rng_state().numpy().tobytes())
        result = pass_on(operator, *args, **kwargs)
        if given.get("dropout_p") == 0 or given.get("training") is False:
            return result  # a fused operator that can draw, and did not
        self._number = self._numbers.get(state, len(self.draws)) if self.repeating else len(self.draws)
        self._numbers[state] = self._number
        is_first = self._number == len(self.draws)
        if name not in _FAMILY_OF or given.get("num_samples", 1) != 1 or (self.repeating and is_first):
            self.draws += [Draw(f"torch's {name.lstrip('_')}", (), self._where())] if is_first else []
            return result
        result.copy_(self._values(name, given, tuple(result.shape)))
        low, high = given.get("from", 0), given.get("to", 1)
        if name in ("rand", "uniform") and is_first:
            self.thresholds.watch(self._number, result, high - low, low)
        return result

    def _found(self, number: int, rate: float) -> np.ndarray | None:
        """The uniform draw `number` is compared with `rate`, and so is a mask."""
        draw = self.draws[number] = dataclasses.replace(self.draws[number], rate=rate)
        if number not in self._new:
            return None
        beside = self._generator.random(draw.shape) < _BESIDE
        variate = np.where(beside, new_variate(draw, self._generator), np.asarray(draw.variate))
        self.draws[number] = dataclasses.replace(draw, variate=variate)
        return variate

    def _values(self, name: str, given: dict[str, Any], shape: tuple[int, ...]) -> torch.Tensor:
        family = _FAMILY_OF[name]
        if name == "bernoulli":
            rate = given.get("p", given["self"])
            return self._draw(family, shape, rate=None if isinstance(rate, torch.Tensor) else rate) < rate
        if name == "multinomial":
            return (given["self"] / self._draw(family, tuple(given["self"].shape))).argmax(-1, keepdim=True)
        if name == "randint":
            low = given.get("low", 0)
            return low + self._draw(family, shape, span=int(given["high"] - low))
        variate = self._draw(family, shape)
        if name == "rrelu_with_noise":  # its gradient reads the slopes from `noise`
            slopes = torch.where(given["self"] > 0, 1, given["lower"] + (given["upper"] - given["lower"]) * variate)
            return given["self"] * given["noise"].copy_(slopes)
        if family == "uniform":
            return given.get("from", 0) + (given.get("to", 1) - given.get("from", 0)) * variate
        if family == "normal":
            return given.get("mean", 0) + given.get("std", 1) * variate
        return variate / given["lambd"] if family == "exponential" else variate

    def _draw(self, family: str, shape: tuple[int, ...], rate: Any = None, span: Any = None) -> torch.Tensor:
        number = self._number
        if number == len(self.draws):
            variate = self._variates[number] if number < len(self._variates) else None
            if variate is None or variate.shape != shape:
                variate = new_variate(Draw(family, shape, "", rate, span), self._generator)
                self._new.add(number)
            self.draws.append(Draw(family, shape, self._where(), rate, span, variate, current_site()))
        numbers = np.asarray(self.draws[number].variate)
        return torch.from_numpy(numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64, order="C"))
