"""Sees every operator that a torch call runs, to script its draws and selections, or to jitter its rounding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from parity.runs import Choice, Precision, Script, is_inexact
from parity.ties import take_offer
from parity.tolerance import scale_of
from parity.torch_side.dispatch import EagerMode
from parity.torch_side.randomness import Randomness

# They round nothing, and some find their gradient by looking for the result in the input.
_SELECTING = frozenset({"topk", "sort", "argmax", "argmin", "max", "min", "amax", "amin", "median", "kthvalue"})
_SATURATING = frozenset({"_softmax", "_safe_softmax", "sigmoid", "tanh", "erf"})
_SOFTPLUS = {torch.ops.aten.softplus.default: 2, torch.ops.aten.softplus_backward.default: 3}  # where the cut-off is
_JITTER_EPSILONS = 4


class Jitter:
    """Noise of a few roundings. What it does to the reference shows what rounding can do to a right port."""

    def __init__(self, seed: int, precision: Precision) -> None:
        self._generator = np.random.default_rng(abs(seed))
        self._size = np.sign(seed) * _JITTER_EPSILONS * precision.epsilon

    def nudge(self, array: np.ndarray) -> np.ndarray:
        """Moves every element, and so breaks exact ties. A zero moves by the rounding of the array's largest."""
        if not is_inexact(array):
            return array
        size = np.where(array == 0, scale_of(array) or 1, np.nan_to_num(np.abs(array), posinf=0))
        return np.asarray(array + size * self._noise(array.shape), array.dtype)

    def blur(self, result: Any, *, saturates: bool) -> None:
        """Rounds an operator's result anew, in place.

        Whole numbers may be indices or masks, and stay. But the 1 of an operator that `saturates` is a rounded value,
        and that its gradient then cancels exactly is luck.
        """
        for tensor in result if isinstance(result, tuple | list) else (result,):
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and 0 not in tensor.stride():
                noise = torch.as_tensor(self._noise(tensor.shape), dtype=tensor.dtype)
                blurred = tensor - tensor * noise.abs() if saturates else tensor * (1 + noise)
                tensor.copy_(blurred if saturates else torch.where(tensor == tensor.round(), tensor, blurred))

    def _noise(self, shape: Sequence[int]) -> np.ndarray:
        return self._size * self._generator.uniform(-1, 1, shape)


class Operations(EagerMode):
    """While active, torch follows `script`. Afterwards it holds the draws and selections that were made."""

    def __init__(self, script: Script, seed: int, jitter: Jitter | None, where: Callable[[], str]) -> None:
        super().__init__()
        self.randomness = Randomness(script.variates, seed, where)
        self.choices: list[Choice] = []
        self._offers = list(script.offers)
        self._margins = script.margins
        self._jitter = jitter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self.randomness.answer(func, args, kwargs)
        if self._jitter and _gives_indices(func) and args[0].is_floating_point():
            args = (torch.from_numpy(self._jitter.nudge(args[0].numpy(force=True))), *args[1:])
        if self._jitter and func in _SOFTPLUS:
            args = _without_cut_off(func, args)
        if func is torch.ops.aten.topk.default:
            return self._top_k(*args, **kwargs)
        result = func(*args, **kwargs)
        if self._jitter and func.overloadpacket.__name__ not in _SELECTING:
            name = func.overloadpacket.__name__
            saturates = name.removesuffix("_") in _SATURATING  # in place too, as inside torch's recurrent cells
            is_new = all(returned.alias_info is None for returned in func._schema.returns)
            if saturates or (is_new and name != "_unsafe_view"):  # a view that does not declare itself
                self._jitter.blur(result, saturates=saturates)
        return result

    def _top_k(self, scores: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        indices = torch.topk(scores, k, dim, largest, sorted).indices
        rows = np.atleast_1d((scores if largest else -scores).movedim(dim, -1).numpy(force=True)).copy()
        choice = Choice(np.atleast_1d(indices.movedim(dim, -1).numpy()), rows, sorted)
        if len(self.choices) < len(self._margins):
            choice = Choice(take_offer(choice, self._offers, self._margins[len(self.choices)]), rows, sorted)
            indices = torch.tensor(choice.indices).movedim(-1, dim).reshape(indices.shape).contiguous()
        self.choices.append(choice)
        return scores.gather(dim, indices), indices


def _gives_indices(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    return name in _SELECTING and (name.startswith("arg") or len(operator._schema.returns) > 1)


def _without_cut_off(softplus: Any, args: Sequence[Any]) -> Sequence[Any]:
    """Torch's softplus is the identity above 20, which is exact only in float32. That error counts as its rounding."""
    place = _SOFTPLUS[softplus]
    given = (*args, *(1, 20)[len(args) - place + 1 :])
    return (*given[:place], 40) if given[place] == 20 else args
