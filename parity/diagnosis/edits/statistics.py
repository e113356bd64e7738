"""Rules for norms, dropout, variances and medians."""

from collections.abc import Iterator
from typing import Any

import torch

from parity.diagnosis.edits.calls import Call, Change, setting
from parity.diagnosis.edits.edit import Flaw

_EPSILON_AT = {"layer_norm": 4, "group_norm": 4, "batch_norm": 7, "instance_norm": 7, "rms_norm": 3, "normalize": 3}
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_MOMENTUM = "momentum (the share of the new statistics; Flax's is 1 minus that)"
_UNBIASED, _BIASED = "n - 1", "n"


def epsilon(call: Call, result: Any) -> Iterator[Change]:
    if position := _EPSILON_AT.get(call.name):
        was = call.get(position, "eps")
        was = torch.finfo(torch.float32).eps if was is None else float(was)
        yield Change(Flaw.EPSILON, "epsilon", was, 1e-5 if was == 1e-6 else 1e-6, setting(position, "eps"))


def layer_norm(call: Call, result: Any) -> Iterator[Change]:
    def run(call: Call, now: str) -> torch.Tensor:
        x, eps = call.x, call.get(4, "eps", 1e-5)
        axes = tuple(range(-len(call.get(1, "normalized_shape")), 0))
        variance = x.var(axes, keepdim=True, correction=int(now == _UNBIASED))
        y = (x - x.mean(axes, keepdim=True)) / ((variance + eps).sqrt() if now == _UNBIASED else variance.sqrt() + eps)
        weight, bias = call.get(2, "weight"), call.get(3, "bias")
        return y * (1 if weight is None else weight) + (0 if bias is None else bias)

    if call.name == "layer_norm":
        yield Change(Flaw.DDOF, "the variance's divisor", _BIASED, _UNBIASED, run)
        yield Change(Flaw.EPSILON, "epsilon", "inside the square root", "outside the square root", run)


def batch_norm(call: Call, result: Any) -> Iterator[Change]:
    def biased(call: Call, now: str) -> torch.Tensor:
        mean, variance = call.get(1, "running_mean"), call.get(2, "running_var")
        added = torch.zeros_like(variance)
        call.set(1, "running_mean", mean.clone()).set(2, "running_var", added)()
        y = call()
        variance.data -= added * len(added) / y.numel()
        return y

    def never_running(call: Call, now: str) -> torch.Tensor:
        if call.get(5, "training"):
            return call()
        return call.set(1, "running_mean", None).set(2, "running_var", None).set(5, "training", True)()

    if call.name != "batch_norm" or call.get(2, "running_var") is None:
        return
    if call.get(5, "training"):
        was = float(call.get(6, "momentum"))
        yield Change(Flaw.MODE, "the source of statistics in train mode", "the batch", "the running average", _off(5))
        yield Change(Flaw.RUNNING_VARIANCE, "the running variance", "unbiased", "biased", biased)
        yield Change(Flaw.MOMENTUM, _MOMENTUM, was, 0.01 if was == 0.5 else 1 - was, setting(6, "momentum"))
    else:
        what = "the source of statistics in eval mode"
        yield Change(Flaw.MODE, what, "the running average", "the batch", never_running)


def dropout(call: Call, result: Any) -> Iterator[Change]:
    def unscaled(call: Call, now: str) -> torch.Tensor:
        return call() * (1 - call.get(1, "p")) if call.get(2, "training") else call()

    if call.name == "scaled_dot_product_attention" and (rate := float(call.get(4, "dropout_p", 0))):
        yield Change(Flaw.MODE, "attention dropout in train mode", "on", "off", setting(4, "dropout_p", 0.0))
        yield Change(Flaw.DROPOUT_RATE, "the attention dropout rate", rate, rate / 2, setting(4, "dropout_p"))
    if call.name not in _DROPOUTS:
        return
    rate = float(call.get(1, "p"))
    if not call.get(2, "training"):
        yield Change(Flaw.MODE, "dropout in eval mode", "off", "on", setting(2, "training", True))
        return
    yield Change(Flaw.MODE, "dropout in train mode", "on", "off", _off(2))
    yield Change(Flaw.DROPOUT_RATE, "the dropout rate", rate, rate / 2 or 0.1, setting(1, "p"))
    yield Change(Flaw.FACTOR, "what dropout keeps", "scaled up", "not scaled", unscaled)


def _off(position: int) -> Any:
    return setting(position, "training", False)


def variance(call: Call, result: Any) -> Iterator[Change]:
    def run(call: Call, now: str) -> Any:
        axes = call.get(1, "dim")
        axes = None if isinstance(axes, bool) else axes
        return call.function(call.x, axes, correction=int(now == _UNBIASED), keepdim=call.get(3, "keepdim", False))

    if call.name in ("var", "std", "var_mean", "std_mean"):
        flag = next((arg for arg in call.args if isinstance(arg, bool)), call.kwargs.get("unbiased", True))
        was, now = (_UNBIASED, _BIASED) if call.kwargs.get("correction", flag) else (_BIASED, _UNBIASED)
        yield Change(Flaw.DDOF, "the variance's divisor", was, now, run)


def median(call: Call, result: Any) -> Iterator[Change]:
    def run(call: Call, now: str) -> Any:
        lower, negated = call(), call.on(-call.x)
        share = 0.5 if "mean" in now else 1.0
        if isinstance(lower, torch.Tensor):
            return torch.lerp(lower, -negated, share)
        return type(lower)((torch.lerp(lower.values, -negated.values, share), lower.indices))

    if call.name in ("median", "nanmedian") and call.x.is_floating_point():
        for now in ("the mean of the middle two", "the upper middle value"):
            yield Change(Flaw.MEDIAN, "the median of an even count", "the lower middle value", now, run)


RULES = (epsilon, layer_norm, batch_norm, dropout, variance, median)
