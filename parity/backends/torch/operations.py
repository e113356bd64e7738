"""Sees every operator that a torch call runs, to script its draws and selections, or to jitter its rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from parity.backends.torch.dispatch import EagerMode, described
from parity.backends.torch.flow import Recorder
from parity.backends.torch.jitter import Jitter
from parity.backends.torch.randomness import Randomness
from parity.backends.torch.watching import MaskedRows, Watch, is_plain
from parity.core.arrays import snapshot
from parity.core.errors import pass_on
from parity.core.runs import Choice, Script
from parity.core.trees import named_leaves
from parity.matching.ties import Offers


class Operations(EagerMode):
    """While active, torch follows `script`. Afterwards it holds the draws and selections that were made.

    With `widens`, a request for float32 gives float64. That is for TorchScript, whose calls only show here. `numbers`
    is where the floats that the code uses are being gathered.
    """

    def __init__(
        self,
        script: Script,
        seed: int,
        jitter: Jitter | None,
        where: Callable[[], str],
        *,
        widens: bool = False,
        numbers: set[float] | None = None,
    ) -> None:
        super().__init__()
        self.randomness = Randomness(script.variates, seed, where)
        self._offers = Offers(script.offers, script.margins)
        self.choices = self._offers.taken
        self._jitter, self._widens = jitter, widens
        self._repeating = False
        self.written: set[int] = set()  # the address of each memory that an operator wrote to
        self.recorder = Recorder(where, constants_only=script.flow == "constants") if script.flow else None
        self.watch = Watch() if script.watch else None
        self.masked_rows = MaskedRows(set() if numbers is None else numbers, script.moves_masked_rows)

    def repeat(self) -> None:
        """The backward pass starts. What a checkpoint computes again gets the same draws and selections."""
        self._repeating = self.randomness.repeating = True
        if self.recorder:
            self.recorder.is_backward = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = described(func)
        if operator.writes:
            tensors = (x for _, x in named_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and is_plain(x))
            self.written.update(tensor.untyped_storage().data_ptr() for tensor in tensors)
        jitter = self._jitter if self._jitter and (operator.draws or not self._jitter.spares((args, kwargs))) else None
        operands = self.recorder.operands(func, args) if self.recorder else []
        result = self._answer(func, args, kwargs or {}, jitter)
        if jitter:
            jitter.vary(result)
        if self.recorder:
            self.recorder.add(func, args, operands, result)
        return result

    def _answer(self, func: Any, args: Any, kwargs: Any, jitter: Jitter | None) -> Any:
        if self._widens and kwargs.get("dtype") is torch.float32:
            kwargs = kwargs | {"dtype": torch.float64}
        if described(func).draws:
            return self.randomness.answer(func, args, kwargs)
        follow = self.randomness.thresholds.before(func, args, kwargs)
        watch = None if self._repeating else self.watch
        if watch:
            watch.before(func, args)
        plain, args = args, jitter.before(func, args) if jitter else args
        result = pass_on(func, *args, **kwargs)
        if func is torch.ops.aten.topk.default:  # jitter may change which it picks, but it rounds none of them
            return self._top_k(result[1], *plain, **kwargs)
        if watch:
            watch.after(func, args, result)
        self.masked_rows.after(func, args, result)
        if follow:
            follow(result)
        if jitter:
            with torch._C.DisableTorchFunction():  # which is still hooked in a backward pass
                jitter.after(func, args, result)
        return result

    def _top_k(
        self, own: torch.Tensor, scores: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Any:
        rows = np.atleast_1d(snapshot((scores if largest else -scores).movedim(dim, -1)))
        choice = Choice(np.atleast_1d(own.movedim(dim, -1).numpy()), rows, sorted)
        if not own.numel():
            return scores.gather(dim, own), own
        choice = (self._offers.earlier(choice) or choice) if self._repeating else self._offers.take(choice)
        indices = torch.tensor(choice.indices).movedim(-1, dim).reshape(own.shape).contiguous()
        return scores.gather(dim, indices), indices
