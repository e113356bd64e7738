"""What the models of a folder expect of a frame."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from chronax.forecasting.frequency import Frequency
from chronax.forecasting.panel import MASK, WEIGHT
from chronax.forecasting.series_scalers import LocalScaling


@dataclasses.dataclass(frozen=True)
class Schema:
    """`categories` has the code of each known value, for the columns that the models embed."""

    id_col: str
    time_col: str
    target_col: str
    freq: Frequency
    futr: tuple[str, ...] = ()
    hist: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categories: Mapping[str, Mapping[Any, int]] = dataclasses.field(default_factory=dict)
    scaling: LocalScaling = dataclasses.field(default_factory=LocalScaling)

    @property
    def temporal(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.target_col, *self.futr, *self.hist]))

    @property
    def scaled(self) -> tuple[str, ...]:
        """The temporal columns that a local scaler applies to."""
        return tuple(name for name in self.temporal if name not in (MASK, WEIGHT, *self.categories))
