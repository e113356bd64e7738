"""A base class for a layer that computes something else in training."""

from flax import nnx


class Modal(nnx.Module):
    """`deterministic` is true in eval mode. It follows `.train()`, `.eval()` and `nnx.view`."""

    def __init__(self) -> None:
        self.deterministic = False

    def set_view(self, deterministic: bool | None = None) -> None:
        """Lets `nnx.view` set the mode."""
        if deterministic is not None:
            self.deterministic = deterministic
