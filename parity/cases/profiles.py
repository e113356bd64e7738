"""How much a run of the gate checks. Every profile judges a case just as strictly."""

import ast
import secrets
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Profile:
    fewest_configs: int
    covers: bool = True  # whether to go on until every option's values have run
    pairs_up_to: int = 2  # and every pair of values of two options that have at most this many each
    pool: int = 120  # how many configs Hypothesis draws to choose from
    thorough_configs: int = 1  # these get gradients in every mode and precision
    full_size: bool = True
    explores: bool = False  # whether each run takes a new seed

    def seed(self, given: int | None) -> int:
        if given is not None and not 0 <= given < 2**32:
            raise ValueError(f"A seed must lie in [0, 2**32), got {given}.")
        return given if given is not None else secrets.randbelow(10**9) if self.explores else 0


PROFILES = {
    "quick": Profile(1, covers=False, full_size=False),
    "ci": Profile(2),
    "deep": Profile(20, pairs_up_to=sys.maxsize, pool=1500, thorough_configs=sys.maxsize, explores=True),
}


@dataclass(frozen=True)
class Effort:
    """`only` is the one config to run, to repeat a failure."""

    profile: Profile = PROFILES["ci"]
    seed: int = 0
    only: Any = None
    shrink: bool = True


def parse_config(literal: str | None) -> Any:
    """The config that a command line gives, if any."""
    try:
        return None if literal is None else ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError):
        raise ValueError(f"A config must be a Python literal, such as {{'width': 2}}, got {literal!r}.") from None


def is_literal(config: Any) -> bool:
    """Whether a command line can give `config`."""
    try:
        return bool(parse_config(repr(config)) == config)
    except ValueError:
        return False
