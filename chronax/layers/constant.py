"""A stored value that is never trained."""

from flax import nnx


class Constant(nnx.Variable):
    """What torch keeps as a buffer or a frozen parameter: a transplant fills it, and training leaves it."""
