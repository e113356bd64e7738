"""Forecasting models in Flax NNX, each proved equal to its torch original."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chronax.forecasting.checkpoints import load_informer as load_informer
    from chronax.forecasting.forecaster import load as load
    from chronax.inference import Forward as Forward
    from chronax.models.base import ForecastModel as ForecastModel
    from chronax.training import Trainer as Trainer

_HOMES = {
    "ForecastModel": "chronax.models.base",
    "Forward": "chronax.inference",
    "Trainer": "chronax.training",
    "load": "chronax.forecasting.forecaster",
    "load_informer": "chronax.forecasting.checkpoints",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import chronax` loads neither JAX nor pandas."""
    if name not in _HOMES:
        raise AttributeError(f"module 'chronax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
