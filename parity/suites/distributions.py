"""The parts of neuralforecast's distributions that need no samples. `arguments` is what `scale_decouple` returns."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch


def without_samples(loss: Any) -> None:
    """Makes `predict` return the exact mean and then the parameters, in the place of estimates from samples."""

    def sample(distr_args: tuple[Any, ...], num_samples: int | None = None) -> tuple[None, Any, Any]:
        loss.distr_mean = exact_mean(loss, distr_args)
        return None, loss.distr_mean[..., None], flat_parameters(loss, distr_args)

    loss.param_names = [*loss.param_names, *["-loc", "-scale"] * _is_spline(loss)]
    loss.sample, loss.return_params, loss.output_names = sample, False, ["", *loss.param_names]


def flat_parameters(loss: Any, arguments: tuple[Any, ...]) -> torch.Tensor:
    """`[B, h, N, P]`, in the order of the loss's `param_names`. A spline's are followed by its shift and scale."""
    if _is_spline(loss):
        knots, heights, left, right, values, _, shift, scale = arguments
        single = [x.expand_as(left)[..., None] for x in (left, right, shift, scale)]
        return torch.cat([knots.flatten(3), heights.flatten(3), *single[:2], values, *single[2:]], -1)
    return torch.stack([x for x in arguments if torch.is_tensor(x)], -1).flatten(3)


def exact_mean(loss: Any, arguments: tuple[Any, ...]) -> torch.Tensor:
    """`[B, h, N]`. neuralforecast samples a spline's, so that one is the area under its quantile function."""
    if not _is_spline(loss):
        return loss.get_distribution(arguments).mean
    curve, (shift, scale) = loss._base_distribution(*arguments).base_dist, arguments[-2:]
    middles = curve.quantile_spline(curve.sk_x + curve.delta_sk_x / 2, dim=-2)
    tails = curve.qk_x_l * (curve.qk_y_l - curve.tail_al) + (1 - curve.qk_x_r) * (curve.qk_y_r - curve.tail_ar)
    return shift + scale * ((middles * curve.delta_sk_x).sum((-2, -1)) + tails)


def float32_margins() -> AbstractContextManager[Any]:
    """torch keeps a probability one epsilon of its type from 0 and 1. In this context float64 has float32's epsilon."""
    margin = torch.finfo(torch.float32).eps
    return mock.patch("torch.distributions.utils.clamp_probs", lambda chance: chance.clamp(margin, 1 - margin))


def _is_spline(loss: Any) -> bool:
    return getattr(loss, "distribution", None) == "ISQF"
