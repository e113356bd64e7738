"""Torch's random operators, rebuilt on standard variates that can be handed to the port."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from parity.runs import Draw

# How far from the rate a mask's variates are put. A port with another rate, or another threshold, gets another mask.
_GAP = 1e-6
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
        self._variates = variates
        self._generator = np.random.default_rng([seed, 1])
        self._where = where

    def answer(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        schema = operator._schema.arguments
        given = {a.name: a.default_value for a in schema} | dict(zip((a.name for a in schema), args, strict=False))
        given |= kwargs
        name = operator.overloadpacket.__name__.rstrip("_").removesuffix("_like")
        if name == "rrelu_with_noise":
            given["self"] = given["self"].clone()  # the in-place form overwrites it
        result = operator(*args, **kwargs)
        if given.get("dropout_p") == 0 or given.get("training") is False:
            return result  # a fused operator that can draw, and did not
        if name not in _FAMILY_OF or given.get("num_samples", 1) != 1:
            self.draws.append(Draw(name, (), self._where()))
            return result
        return result.copy_(self._values(name, given, tuple(result.shape)))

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
        number = len(self.draws)
        variate = self._variates[number] if number < len(self._variates) else None
        if variate is None or variate.shape != shape:
            variate = new_variate(Draw(family, shape, "", rate, span), self._generator)
        self.draws.append(Draw(family, shape, self._where(), rate, span, variate))
        return torch.tensor(variate, dtype=torch.float64 if variate.dtype.kind == "f" else torch.int64)


def new_variate(draw: Draw, generator: np.random.Generator) -> np.ndarray:
    """New numbers for `draw`. They are float32 values, so that both precisions get the same ones."""
    if draw.family == "integer":
        return np.asarray(generator.integers(draw.span or 1, size=draw.shape))
    if draw.family == "permutation":
        return generator.permutation(draw.shape[0])
    sample: Any = generator.random if draw.family == "uniform" else getattr(generator, f"standard_{draw.family}")
    variate = np.asarray(sample(draw.shape, dtype=np.float32))
    if draw.rate is None:
        return variate
    # Whatever the rate, even a small mask gets both values, so that where it lands shows.
    share = draw.rate if draw.certain else np.clip(draw.rate, 0.3, 0.7)
    return np.where(variate < share, np.float32(draw.rate - _GAP), np.float32(draw.rate + _GAP))
