"""Reads `domains=`, in which a user pins an input or a buffer, or says what values it can have."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from chronax.transplant import matches
from parity.cases.inputs import Floats, Integers, Leaf, Mask
from parity.core.errors import WrongUse

FIXED = "fixed"
_NAMED: dict[str, dict[str, Any]] = {
    "real": {},
    "positive": {"low": 0},
    "symmetric": {"form": "symmetric"},
    "positive definite": {"form": "positive definite"},
}


def check_names(domains: Mapping[str, Any], inputs: Collection[str], keys: Collection[str]) -> None:
    for name, domain in domains.items():
        if not any(names_input(name, each) for each in inputs):
            if not any(matches(key, name) for key in keys):
                raise WrongUse(
                    f"domains has {name!r}, which is no state key and no input. The inputs are {list(inputs)}."
                )
            if domain != FIXED:
                raise WrongUse(f"The state key {name!r} can only be {FIXED!r}, got {domain!r}.")


def names_input(name: str, input_name: str) -> bool:
    """A keyword argument may go by its keyword, and a name also stands for all that is nested under it."""
    forms = (name, f"kwargs[{name!r}]")
    return any(input_name == form or input_name.startswith((f"{form}[", f"{form}.")) for form in forms)


def short_name(input_name: str) -> str:
    """The keyword alone, for a keyword argument."""
    return re.sub(r"^kwargs\['(\w+)'\]$", r"\1", input_name)


def domain_of(input_name: str, domains: Mapping[str, Any]) -> Any:
    return next((domain for name, domain in domains.items() if names_input(name, input_name)), None)


def is_pinned(key: str, domains: Mapping[str, Any]) -> bool:
    """Whether the state key `key` keeps its value."""
    return any(matches(key, name) for name in domains)


def declared(domain: Any, example: np.ndarray) -> Leaf | np.ndarray:
    """The description of an input that has this example and this domain."""
    match domain:
        case "fixed":
            return example
        case "mask":
            return Mask(example.shape, example.dtype, example=example)
        case str() if domain in _NAMED:
            leaf = dataclasses.replace(Floats(example.shape, example=example), **_NAMED[domain])
            if not leaf.fits_its_form:
                raise WrongUse(f"Only square matrices can be {domain!r}, and the example's shape is {example.shape}.")
            return leaf
        case (int() | float() as low, int() | float() as high) if low < high:
            if example.dtype.kind == "f":
                return Floats(example.shape, low, high, example)
            if math.isfinite(high - low):
                return Integers(example.shape, int(low), int(high), example.dtype, example=example)
    names = ", ".join(map(repr, (FIXED, "mask", *_NAMED)))
    raise WrongUse(f"A domain is a range (low, high), or one of {names}, got {domain!r}.")
