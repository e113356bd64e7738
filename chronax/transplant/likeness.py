"""How likely two paths are to name the same layer, going by their spelling and by what such names usually mean."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from chronax.transplant.names import split

FUSED_ROLES = (("query", "key", "value"), ("key", "value"), ("query", "key"), ("gate", "up"))

_FILLERS = {"w", "c", "to", "proj", "projection", "linear", "lin", "dense", "layer", "attn", "attention", "mlp", "ff"}
_SPELLINGS = {
    "query": "q wq query queries",
    "key": "k wk key keys",
    "value": "v wv val value values",
    "out": "o wo out output down fc2 w2",
    "gate": "gate wg w1 wi0",
    "up": "up fc fc1 wi w3 wi1",
    "first norm": "ln1 norm1 layernorm1 inputlayernorm layernormbefore attnnorm attentionnorm preattentionnorm",
    "second norm": "ln2 norm2 layernorm2 postattentionlayernorm layernormafter ffnnorm ffnorm mlpnorm preffwnorm",
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def likeness(first: str, second: str) -> float:
    """Larger for paths that are more alike. A shared role counts most, then the same layer numbers."""
    (first_parent, first_name), (second_parent, second_name) = split(first), split(second)
    role = _role(first_name)
    return (
        SequenceMatcher(None, first, second).ratio()
        + 1.5 * (role is not None and role == _role(second_name))
        + 2 * (_numbers(first_parent) == _numbers(second_parent))
        + (_numbers(first) == _numbers(second))
        + (_stem(first_name)[:1] == _stem(second_name)[:1]) / 2
    )


def roles(paths: Sequence[str]) -> tuple[str | None, ...]:
    """What each layer does in a transformer block, where its name tells."""
    return tuple(_role(split(path)[1]) for path in paths)


def in_fused_order(paths: tuple[str, ...]) -> tuple[str, ...]:
    """`paths` in the order in which such layers are usually fused, if their names tell. Otherwise as they are."""
    by_role = dict(zip(roles(paths), paths, strict=True))
    for order in FUSED_ROLES:
        if len(order) == len(paths) and set(order) == set(by_role):
            return tuple(by_role[role] for role in order)
    return paths


def _role(name: str) -> str | None:
    if name in ("proj", "c_proj"):
        return "out"
    return _ROLES.get(name.lower().replace("_", "")) or _ROLES.get(_stem(name))


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    """`name` without the words that any dense layer may have: `w_q`, `to_q` and `qProj` all give `q`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    return "".join(word for word in words if word not in _FILLERS) or name.lower()


def _numbers(path: str) -> list[str]:
    return re.findall(r"\d+", path)
