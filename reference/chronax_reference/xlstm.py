"""Lets neuralforecast build an sLSTM without CUDA."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch


@contextlib.contextmanager
def slstm_on_cpu() -> Iterator[None]:
    """Cells built meanwhile hold their weights as the xlstm package's CUDA cell does, and run its plain torch cell.

    The package converts between the two layouts. Its CUDA kernel, which computes in bfloat16, is not used.
    """
    cells = importlib.import_module("xlstm.blocks.slstm.cell")
    plain: Any = cells.sLSTMCell_vanilla

    class Cell(cells.sLSTMCell_cuda):  # type: ignore[name-defined]
        def __init__(self, config: Any) -> None:
            super().__init__(config, skip_backend_init=True)
            self.config.internal_input_shape = "SBGNH"

        def _impl(self, training: bool, gates: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
            kernel = plain._recurrent_kernel_ext2int(self, self._recurrent_kernel_int2ext(self._recurrent_kernel))
            bias = plain._bias_ext2int(self, self._bias_int2ext(self._bias))
            return cells.slstm_forward(gates, state, kernel, bias, cells.slstm_pointwise_function_registry["slstm"])[0]

    with mock.patch("xlstm.blocks.slstm.layer.sLSTMCell", Cell):
        yield
