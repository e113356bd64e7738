"""The Informer with both sides on one GPU. Each multiplies in full float32."""

from collections.abc import Iterator
from statistics import median

import jax
import optax
import torch

import chronax
from benchmarks.rivals import Job, Work, losses, port, reference, weights_of
from benchmarks.tables import header, row
from benchmarks.timing import duration, seconds_of

SIZES = ((1, 96), (256, 96), (32, 720))
_TURNS = 30


def run() -> Iterator[str]:
    if not torch.cuda.is_available() or jax.default_backend() != "gpu":
        yield "There is no GPU that both torch and JAX can use."
        return
    yield f"{torch.cuda.get_device_name()}\n"
    yield header("Work", "neuralforecast", "chronax", "Speed-up")
    for work in (Work("Informer", *size, training) for training in (False, True) for size in SIZES):
        with jax.default_matmul_precision("highest"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            jobs = _in_torch(work), _in_jax(work)
            turns = [[seconds_of(job) for job in jobs] for _ in range(_TURNS + 3)][3:]
        theirs, ours = map(median, zip(*turns, strict=True))
        yield row(work, duration(theirs), duration(ours), f"{theirs / ours:.2f}x")


def _in_torch(work: Work) -> Job:
    model, (arrays, y) = reference(work).train(work.training).cuda(), work.batch()
    windows = dict.fromkeys(("futr_exog", "hist_exog", "stat_exog")) | {
        k: torch.tensor(x).cuda() for k, x in arrays.items()
    }
    target, optimizer = torch.tensor(y).cuda(), torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def job() -> None:
        with torch.inference_mode(not work.training):
            forecast = model(windows)
        if work.training:
            optimizer.zero_grad()
            (forecast - target).abs().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()

    return job


def _in_jax(work: Work) -> Job:
    model, batch = port(work, *weights_of(work)), jax.device_put(work.batch())
    if work.training:
        trainer = chronax.Trainer(model, optax.adam(1e-4), losses)
        return lambda: trainer.step(batch).block_until_ready()
    forward = chronax.Forward(model)
    return lambda: forward(batch[0]).block_until_ready()
