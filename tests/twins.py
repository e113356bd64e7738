"""Modules written in one line: `Torch(lambda m, x: m.fc(x), fc=nn.Linear(4, 4))` and the same with `Flax`."""

import numpy as np
from flax import nnx
from torch import nn


class Torch(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self._forward = forward
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *args):
        return self._forward(self, *args)


class Flax(nnx.Module):
    def __init__(self, call, **parts):
        self._call = call
        for name, part in parts.items():
            setattr(self, name, part)

    def __call__(self, *args):
        return self._call(self, *args)


def rngs(seed=0):
    return nnx.Rngs(seed)


def linear(inputs=4, outputs=4, **options):
    return nnx.Linear(inputs, outputs, **options, rngs=rngs())


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _through(m, x):
    return m.out(m.block(x))


def inside(reference, port, width=4):
    """The two as the submodule `block` of a network, so that a fault has a place to be found in."""
    return Torch(_through, block=reference, out=nn.Linear(width, 2)), Flax(_through, block=port, out=linear(width, 2))


def paths(report):
    return [fault.path for fault in report.faults]
