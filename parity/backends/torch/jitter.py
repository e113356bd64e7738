"""Jitter: noise of the size of rounding. What it does to the reference shows what rounding can do to a right port."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from parity.backends.torch.dispatch import described
from parity.backends.torch.watching import is_plain
from parity.core.numerics import Precision, is_inexact
from parity.core.tolerance import scale_of
from parity.core.trees import named_leaves

_EPSILONS = 4
_BLOCK = 2**16  # elements. A large weight is moved in parts, which takes little memory beside its own.
# They round nothing, and some find their gradient by looking for the result in the input.
_SELECTING = frozenset({"topk", "sort", "argmax", "argmin", "max", "min", "amax", "amin", "median", "kthvalue"})
_FIRST_WINS = frozenset({"argmax", "argmin", "max", "min"})  # torch promises which of equal values these pick
_SATURATING = frozenset({"_softmax", "_safe_softmax", "sigmoid", "tanh", "erf", "expm1"})
# These cancel inside, so their rounding is larger than their result's: GELU is x (1 + erf) / 2, and a log-softmax holds
# log(1 + a tiny sum). Each gives the size that is rounded, from its first argument and its result.
_CANCELLING: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "gelu": lambda x, result: x,
    "gelu_backward": lambda cotangent, result: cotangent,
    "elu_backward": lambda cotangent, result: cotangent,  # in JAX its slope is expm1(x) + 1
    "_log_softmax": lambda x, result: 1 - result,
}
_SOFTPLUS = {torch.ops.aten.softplus.default: 2, torch.ops.aten.softplus_backward.default: 3}  # where the cut-off is
# Their rounding is that of the matrix's largest element, in every element.
_FACTORING = ("eigh", "eig", "svd", "qr", "lu_factor_ex", "cholesky_ex", "inv_ex", "solve_ex", "det", "slogdet", "pinv")
_SPECTRAL = {torch.linalg.eigh: 0, torch.linalg.svd: 1, torch.svd: 1}  # where in the result the values are
# Each element of the result is an element of an operand, a constant, or decided by comparing operands.
_MOVING = _SELECTING | {
    *("clone", "copy", "_to_copy", "_unsafe_view", "_local_scalar_dense", "cat", "stack", "repeat", "flip", "roll"),
    *("index", "index_select", "index_put", "gather", "scatter", "embedding", "masked_select", "masked_fill", "where"),
    *("constant_pad_nd", "tril", "triu", "full", "full_like", "fill", "scalar_tensor", "new_full", "nan_to_num"),
    *("neg", "abs", "relu", "threshold", "hardtanh", "hardshrink", "clamp", "clamp_min", "clamp_max", "maximum"),
    *("minimum", "sign", "sgn", "heaviside", "floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "isin"),
    *("lt", "le", "gt", "ge", "eq", "ne", "bucketize", "searchsorted", "histc", "nonzero", "_unique2", "cummax"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices"),
}
# Every library rounds these alike. Division is not among them, since XLA turns it into a product.
_ALIKE = frozenset({"add", "sub", "rsub", "mul"})


class Jitter:
    """Moves weights, inputs and each operator's result by a few epsilons.

    Both sides get the weights and inputs bit for bit, and the same goes for what is merely moved or picked out of
    them. Such values are *given*. With `spares_given`, a given value is moved only where an operator that rounds reads
    it, so a comparison with it comes out as it does without jitter. Nor is a constant moved: a tie in one would be
    there in every case, so to set such a case aside would be never to judge it.
    """

    def __init__(self, seed: int, precision: Precision, spares_given: bool = False) -> None:
        self._generator = np.random.default_rng(abs(seed))
        self._size = np.sign(seed) * _EPSILONS * precision.epsilon
        self._largest_count = 1 / (128 * precision.epsilon)  # above that, a rounded number is often whole by chance
        self._spares = spares_given
        self._varying: dict[int, torch.Tensor] = {}  # all but the constants
        self._given: dict[int, torch.Tensor] = {}  # by the address of their memory, which is held so as to stay theirs

    def start(self, array: np.ndarray) -> np.ndarray:
        """What a run starts with in place of a weight or an input. Pass the tensor that holds it to `give`."""
        return array if self._spares else self.nudge(array)

    def give(self, tensor: torch.Tensor) -> None:
        if self._spares and tensor.layout == torch.strided:
            self._given[tensor.untyped_storage().data_ptr()] = tensor

    def vary(self, values: Any) -> None:
        """Tells it of tensors that are not constants."""
        for _, tensor in named_leaves(values) if self._spares else ():
            if isinstance(tensor, torch.Tensor) and is_plain(tensor):
                self._varying[tensor.untyped_storage().data_ptr()] = tensor

    def spares(self, args: Sequence[Any]) -> bool:
        """Whether an operator with these arguments only computes a constant, and is to be left alone."""
        tensors = (x for _, x in named_leaves(args) if isinstance(x, torch.Tensor))
        return self._spares and all(
            is_plain(x) and x.untyped_storage().data_ptr() not in self._varying for x in tensors
        )

    def nudge(self, array: np.ndarray) -> np.ndarray:
        """Moves every element, and so breaks exact ties. A zero moves by the rounding of the array's largest."""
        if not is_inexact(array):
            return array
        moved = np.array(array, order="C")
        blocks = np.array_split(moved.reshape(-1), 1 + moved.size // _BLOCK)
        scale = max(map(scale_of, blocks)) or 1
        for block in blocks:
            size = np.where(block == 0, scale, np.nan_to_num(np.abs(block), posinf=0))
            block[...] = block + size * self._noise(block.shape)
        return moved

    def before(self, operator: Any, args: Sequence[Any]) -> Sequence[Any]:
        """The arguments that `operator` is to get."""
        name = described(operator).name
        if operator in _SOFTPLUS:
            args = _without_cut_off(operator, args)
        if name.removeprefix("_").removeprefix("linalg_") in _FACTORING and args[0].is_floating_point():
            return args[0] + scale_of(args[0].numpy(force=True)) * self._noise_like(args[0]), *args[1:]
        if _gives_indices(operator) and args[0].is_floating_point():
            if (name in _FIRST_WINS or operator is torch.ops.aten.sort.stable) and self._is_given(args[0]):
                return args
            return torch.from_numpy(self.nudge(args[0].numpy(force=True))), *args[1:]
        if not self._spares or name in _MOVING | _ALIKE or operator.is_view:
            return args
        moved = [x * (1 + self._noise_like(x)) if self._is_given(x) else x for x in args]
        if described(operator).writes and moved[0] is not args[0]:
            moved[0] = args[0].copy_(moved[0])
        return moved

    def after(self, operator: Any, args: Sequence[Any], result: Any) -> None:
        """Rounds an operator's result anew, in place.

        Whole numbers may be indices or masks, and stay. But the 1 of an operator that saturates is a rounded value,
        and that its gradient then cancels exactly is luck.
        """
        name = described(operator).name
        tensors = [x for x in (result if isinstance(result, tuple | list) else (result,)) if _is_real(x)]
        operands = [x for arg in args for x in (arg if isinstance(arg, list) else (arg,))]
        if name in _MOVING | _ALIKE and any(map(self._is_given, operands)):
            for tensor in tensors:
                self.give(tensor)
        saturates = name in _SATURATING  # in place too, as inside torch's recurrent cells
        is_new = described(operator).is_fresh
        if name in (_MOVING if self._spares else _SELECTING) or not (saturates or is_new):
            return
        for tensor in (tensor for tensor in tensors if 0 not in tensor.stride()):
            noise = self._noise_like(tensor)
            if saturates:
                tensor.sub_(tensor * noise.abs())
                continue
            size = _CANCELLING[name](args[0], tensor) if name in _CANCELLING else tensor
            is_count = (tensor == tensor.round()) & (tensor.abs() < self._largest_count) & (name not in _CANCELLING)
            tensor.copy_(torch.where(is_count | tensor.isinf(), tensor, tensor + size * noise))

    def after_function(self, function: Any, args: Sequence[Any], result: Any) -> Any:
        """Adds the rounding in the derivative of eigenvectors and singular vectors, which grows as two values meet.

        Torch cancels the large terms before it divides by the gap, and JAX only afterwards. Where values repeat, the
        vectors have no derivative at all, which every second run shows by a NaN. The other runs take a gap far below
        the rounding, since the one that a port divides by is then luck.
        """
        if (place := _SPECTRAL.get(function)) is None or not (args and args[0].requires_grad):
            return result
        matrix, spectrum = args[0], result[place].detach()
        gap = float(spectrum.diff().abs().min()) if spectrum.shape[-1] > 1 else np.inf
        rounding = abs(self._size) * float(spectrum.abs().max())
        moved = matrix - matrix.detach()
        repeats = gap <= spectrum.shape[-1] * rounding
        gap = (rounding or 1) * abs(self._size) if repeats else gap
        zero = (moved * self._noise_like(matrix)).sum() / (gap * self._size)
        if repeats and self._size < 0:
            moved.register_hook(lambda gradient: gradient * np.nan)
        return type(result)([x if n == place else x + zero * self._noise_like(x) for n, x in enumerate(result)])

    def _is_given(self, value: Any) -> bool:
        return self._spares and _is_real(value) and value.untyped_storage().data_ptr() in self._given

    def _noise(self, shape: Sequence[int]) -> np.ndarray:
        return self._size * self._generator.uniform(-1, 1, shape)

    def _noise_like(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self._noise(tensor.shape), dtype=tensor.dtype)


def _is_real(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
    return is_dense and value.is_floating_point()


def _gives_indices(operator: Any) -> bool:
    name = described(operator).name
    return name in _SELECTING and (name.startswith("arg") or len(operator._schema.returns) > 1)


def _without_cut_off(softplus: Any, args: Sequence[Any]) -> Sequence[Any]:
    """Torch's softplus is the identity above 20, which is exact only in float32. That error counts as its rounding."""
    place = _SOFTPLUS[softplus]
    given = (*args, *(1, 20)[len(args) - place + 1 :])
    return (*given[:place], 40) if given[place] == 20 else args
