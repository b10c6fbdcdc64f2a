"""What host code asks of cuBLAS, run as the PyTorch operators that would call the same routines."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, NamedTuple

import torch

from .. import internals
from ..blocks import CUDA
from ..custom_kernels import opaque
from .memory import GpuMemory


class _Matrix(NamedTuple):
    """As cuBLAS is given it: stored by columns. ``rows`` and ``columns`` are those after any transposition."""

    address: int
    dtype: Any
    rows: int
    columns: int
    leading: int
    batch_stride: int
    transposed: bool

    @property
    def is_valid(self) -> bool:
        return min(self.rows, self.columns) >= 0 and self.leading >= (self.columns if self.transposed else self.rows)


class Blas:
    """Each public method answers the request of its name."""

    def __init__(self, memory: GpuMemory) -> None:
        self._memory = memory

    def allows_tf32(self) -> bool:
        return internals.allows_tf32(convolution=False)

    def gemm(self, a: list[Any], b: list[Any], c: list[Any], batch: int, adds: bool, tensor_cores: bool) -> bool:
        """``C = A B``, or ``C += A B``. Returns whether cuBLAS accepts these sizes."""
        matrices = [_Matrix(*matrix) for matrix in (b, a, c)]  # by rows, it is the product of the transposes
        if not all(matrix.is_valid for matrix in matrices):
            return False
        left, right, result = (self._by_rows(matrix, batch) for matrix in matrices)
        if result.dtype != left.dtype:  # PyTorch's products keep their type
            opaque.doubt_contents([result])
            result = torch.empty(result.shape, dtype=left.dtype, device=CUDA)
        with _using_tf32(tensor_cores):
            if adds:
                (result.addmm_ if batch == 1 else result.baddbmm_)(left, right)
            else:
                (torch.mm if batch == 1 else torch.bmm)(left, right, out=result)
        return True

    def axpy(self, dtype: Any, length: int, x: int, y: int) -> None:
        self._memory.view_at(y, dtype, (length,)).add_(self._memory.view_at(x, dtype, (length,)))

    def scal(self, dtype: Any, length: int, x: int) -> None:
        self._memory.view_at(x, dtype, (length,)).mul_(1.0)

    def _by_rows(self, matrix: _Matrix, batch: int) -> Any:
        strides = (1, matrix.leading) if matrix.transposed else (matrix.leading, 1)
        shape = (batch, matrix.columns, matrix.rows)
        stack = self._memory.view_at(matrix.address, matrix.dtype, shape, (matrix.batch_stride, *strides))
        return stack[0] if batch == 1 else stack


@contextlib.contextmanager
def _using_tf32(allowed: bool) -> Iterator[None]:
    """A handle of the extension's own does not follow PyTorch's setting."""
    matmul = torch.backends.cuda.matmul
    name, on, off = (
        ("fp32_precision", "tf32", "ieee") if hasattr(matmul, "fp32_precision") else ("allow_tf32", True, False)
    )
    before = getattr(matmul, name)
    setattr(matmul, name, on if allowed else off)
    try:
        yield
    finally:
        setattr(matmul, name, before)
