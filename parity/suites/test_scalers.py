"""The window scalers against neuralforecast's `TemporalNorm`."""

from typing import Any

import jax
import jax.numpy as jnp
import torch

import parity
from chronax.forecasting.scalers import KINDS, WindowScaler
from parity.suites.forecasters import ORACLE, Config


def temporal_norm(c: Config) -> Any:
    from neuralforecast.common._scalers import TemporalNorm

    return TemporalNorm(c["kind"], dim=1, num_features=c["columns"])


def there_and_back_in_torch(scaler: Any, x: Any, mask: Any, z: Any) -> Any:
    """The horizon is masked, and the last step of the history is not. The data takes no gradient, as in training."""
    seen = torch.cat([mask, torch.ones_like(mask[:, :1]), torch.zeros_like(z[:, :, None])], dim=1)
    scaled = scaler.transform(x.detach(), seen)
    return scaled, scaler.inverse_transform(z, scaler.x_shift[:, :, 0], scaler.x_scale[:, :, 0])


def there_and_back(scaler: WindowScaler, x: Any, mask: Any, z: Any) -> Any:
    scaled, scaling = scaler(jax.lax.stop_gradient(x), jnp.concatenate([mask, jnp.ones_like(mask[:, :1])], axis=1))
    return scaled, scaler.invert(z, scaler.for_outputs(jax.tree.map(lambda each: each[:, :, 0], scaling)))


window_scaler = parity.Port(
    configs=parity.options(
        kind=list(KINDS), batch=range(1, 4), past=range(1, 9), h=range(1, 3), columns=[1, 2], series=[1, 2]
    ),
    reference=temporal_norm,
    port=lambda c, rngs: WindowScaler(c["kind"], features=c["columns"]),
    inputs=lambda c: [
        parity.floats(c["batch"], c["past"] + 1 + c["h"], c["columns"], c["series"]),
        parity.mask(c["batch"], c["past"], 1, c["series"]),
        parity.floats(c["batch"], c["h"], c["series"]),
    ],
    call_reference=there_and_back_in_torch,
    call_port=there_and_back,
    examples=[{"kind": kind, "batch": 4, "past": 8, "h": 2, "columns": 2, "series": 2} for kind in KINDS],
    **ORACLE,
)
