"""torch's global settings for the length of a run."""

import contextlib
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from parity.core.isolation import float32_limits, quietly
from parity.core.numerics import Precision

SMALL = 50_000  # numbers in a run's parameters and inputs


@contextlib.contextmanager
def torch_settings(precision: Precision, seed: int) -> Iterator[None]:
    """Sets torch's default dtype and seed. It turns off oneDNN, which may multiply float32 numbers in bfloat16."""
    mkldnn, cuda = cast(Any, torch.backends.mkldnn), torch.backends.cuda
    dtype, random_state, enabled = torch.get_default_dtype(), torch.get_rng_state(), mkldnn.enabled
    reduces = cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.set_default_dtype(getattr(torch, str(precision.carrier)))
    torch.default_generator.manual_seed(seed)
    mkldnn.enabled = enabled and precision.is_half
    # Fused attention rebuilds its weights for the gradient from a rounded log-sum, so large scores make it inexact. In
    # half precision it keeps its scores in float32, which no port that spells attention out is held to.
    attention = sdpa_kernel(SDPBackend.MATH) if precision is not Precision.FLOAT32 else contextlib.nullcontext()
    cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with attention, quietly(), float32_limits(torch), torch.jit.optimized_execution(False):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_rng_state(random_state)
        mkldnn.enabled = enabled
        cuda.allow_fp16_bf16_reduction_math_sdp(reduces)


@contextlib.contextmanager
def threads_for(size: int) -> Iterator[None]:
    """Gives a small run one thread. The others would only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if size < SMALL else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
