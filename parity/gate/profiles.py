"""How much a run of the gate checks. Every profile judges a case just as strictly."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Profile:
    fewest_configs: int
    most_configs: int  # between the two, as many as it takes to cover every option
    thorough_configs: int = 1  # these get gradients in every mode and precision
    full_size: bool = True
    explores: bool = False  # whether each run takes a new seed


PROFILES = {
    "quick": Profile(1, 1, full_size=False),
    "ci": Profile(2, 16),
    "deep": Profile(20, 40, thorough_configs=40, explores=True),
}


@dataclass(frozen=True)
class Effort:
    """`only` is the one config to run, to repeat a failure."""

    profile: Profile = PROFILES["ci"]
    seed: int = 0
    only: Any = None
    shrink: bool = True
