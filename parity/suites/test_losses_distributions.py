"""The distributions against neuralforecast's: their parameters, likelihoods and means."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import parity
from chronax.forecasting import losses
from chronax.forecasting.scalers import Scaling
from parity.suites.distributions import exact_mean, flat_parameters, float32_margins
from parity.suites.forecasters import Config
from parity.suites.losses import SIZES, STEPS, arguments, declare, inputs, upstream

MIXTURE: dict[str, Any] = SIZES | {"n_components": [1, 3], "weighted": [False, True]}
JOINT: dict[str, Any] = MIXTURE | {"batch_correlation": [False, True], "horizon_correlation": [False, True]}


def in_torch(loss: Any, y: Any, output: Any, mask: Any, weight: Any, shift: Any, scale: Any) -> Any:
    parameters = loss.scale_decouple(loss.domain_map(output), loc=shift.detach(), scale=scale.detach())
    with float32_margins():
        likelihood = loss(y.detach().to(output.dtype), parameters, mask * weight.detach())
        return likelihood, exact_mean(loss, parameters), *flat_parameters(loss, parameters).unbind(-1)


def in_jax(loss: Any, y: Any, output: Any, mask: Any, weight: Any, shift: Any, scale: Any) -> Any:
    y, weight, shift, scale = jax.lax.stop_gradient((y.astype(output.dtype), weight, shift, scale))
    parameters = loss.parameters(loss.read(output), Scaling(shift, scale))
    return loss(y, parameters, mask * weight), loss.mean(parameters), *jnp.unstack(parameters, axis=-1)


def counts(*shape: int) -> Any:
    return parity.integers(*shape, high=12)


def distribution(
    name: str,
    options: dict[str, Any],
    target: Callable[..., Any] = parity.floats,
    shift: Callable[..., Any] = parity.floats,
    **fields: Any,
) -> parity.Port:
    """`target` and `shift` draw what the distribution allows."""
    port = fields.setdefault("port", lambda c, rngs: getattr(losses, name)(**arguments(c)))

    def drawn(c: Config) -> list[Any]:
        y, *rest = inputs(c, port(c, None).outputs)
        return [target(*y.shape), *rest, *(kind(c["batch"], 1, c["series"]) for kind in (shift, parity.positive))]

    if not name.endswith("MM"):
        fields.setdefault("reference", lambda c: upstream("DistributionLoss")(name, **arguments(c)))
    shared = {"inputs": drawn, "call_reference": in_torch, "call_port": in_jax, "ignore": ["quantiles"]}
    shared["vary_shapes"] = [0, 1]  # upstream also splits an output whose width is no multiple of the series
    return declare(name, options, **shared | fields)


def spline_in_torch(loss: Any, y: Any, output: Any, *rest: Any) -> Any:
    """Its levels are outside the state dict, so they are given the run's type here."""
    loss.domain_map.keywords["quantiles"] = loss.quantiles.detach().sort().values.to(output.dtype)
    with mock.patch.object(upstream("ISQF"), "mean", None):  # which it would sample, and not use
        return in_torch(loss, y, output, *rest)


normal = distribution("Normal", STEPS)
student = distribution("StudentT", STEPS)
bernoulli = distribution("Bernoulli", STEPS, parity.mask)
poisson = distribution("Poisson", STEPS, counts)
negative_binomial = distribution("NegativeBinomial", STEPS, counts, parity.positive)
tweedie = distribution("Tweedie", STEPS | {"rho": [1.5, 1.2]}, parity.positive, parity.positive)
normal_mixture = distribution("GMM", JOINT)
poisson_mixture = distribution("PMM", JOINT, counts)
negative_binomial_mixture = distribution("NBMM", MIXTURE, counts, parity.positive)
spline = distribution(
    "ISQF",
    STEPS | {"quantiles": [[0.25, 0.5], [0.5, 0.0625, 0.875]], "num_pieces": [1, 3]},
    port=lambda c, rngs: losses.ISQF(c["quantiles"], **{k: v for k, v in arguments(c).items() if k != "quantiles"}),
    call_reference=spline_in_torch,
)
