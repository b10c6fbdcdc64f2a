"""Factorisations, solves, Fourier transforms and distances.

A factorisation finishes one column before it can start the next, so all but the largest wait more than they compute.
The FLOPs are the textbook's. The cycles for a column are judgements of their order of magnitude, not fits.
"""

import math
from functools import partial
from typing import NamedTuple

from perfscope.collectors.operators.algorithms import algorithm_work
from perfscope.collectors.operators.tensors import UnknownWorkError, broadcast, total_bytes
from perfscope.collectors.operators.work import UNRECORDED, Call, Rule, Work, axis, rules_for

_WARP_MATRIX_SIZE = 32
"""Every routine has a batched form for matrices up to this size."""
_WARP_COLUMN_CYCLES = 16_000
"""The most for a column of such a matrix, which stays on one SM throughout."""
_MATRICES_AT_ONCE = 1024
_PANEL_COLUMNS = 128
_BLOCK_FFT_LENGTH = 4096
"""The longest transform that one block does in shared memory."""
_LARGEST_RADIX = 127
"""cuFFT turns a length with a larger prime factor into a convolution of at least twice the length."""


class _Routine(NamedTuple):
    """What a routine costs for one matrix of m by n, where m is the longer side."""

    flops_per_mnn: float
    flops_per_nnn: float
    column_cycles: float
    is_batched: bool = True
    """Otherwise PyTorch takes the matrices of a batch one after another."""
    moves_per_mnn: float = 0
    """The elements moved by steps that cannot be grouped into matrix products."""
    vectors_at: int | None = None
    """The position of a flag that asks for vectors as well as values. Without them a third of the work remains."""


_TRIANGULAR = _Routine(0, 0, 400)
_TWO_TRIANGULAR = _Routine(0, 0, 800)
_LU = _Routine(1, -1 / 3, 4000)
_QR = _Routine(2, -2 / 3, 5000, is_batched=False)
_SVD = _Routine(6, 11, 60_000, is_batched=False, moves_per_mnn=2.5)

_FACTORISATIONS = {
    "cholesky linalg_cholesky_ex": _Routine(0, 1 / 3, 600),
    "cholesky_inverse": _Routine(0, 2 / 3, 800),
    "linalg_lu linalg_lu_factor_ex _linalg_det _linalg_slogdet": _LU,
    "linalg_ldl_factor_ex": _Routine(0, 1 / 3, 8000, is_batched=False),
    "linalg_inv_ex": _Routine(0, 2, 4800),
    "geqrf": _QR,
    "linalg_householder_product": _Routine(2, -2 / 3, 2000, is_batched=False),
    "linalg_qr": _Routine(4, -4 / 3, 7000, is_batched=False),
    "_linalg_eigh": _Routine(0, 4, 16_000, is_batched=False, moves_per_mnn=1 / 3, vectors_at=2),
    "_linalg_svd": _SVD._replace(vectors_at=2),
    "linalg_pinv": _SVD,
    "linalg_eig": _Routine(0, 25, 500_000, is_batched=False),
    "linalg_eigvals _linalg_eigvals": _Routine(0, 10, 300_000, is_batched=False),
    "linalg_matrix_exp": _Routine(0, 10, 100),
}
# The routine, the positions of the matrix and of the right-hand sides, and the FLOPs for each side over m times n.
_SOLVES = {
    "linalg_solve_triangular": (_TRIANGULAR, 0, 1, 1),
    "triangular_solve": (_TRIANGULAR, 1, 0, 1),
    "cholesky_solve _cholesky_solve_helper": (_TWO_TRIANGULAR, 1, 0, 2),
    "linalg_lu_solve linalg_ldl_solve": (_TWO_TRIANGULAR, 0, 2, 2),
    "_linalg_solve_ex": (_LU._replace(column_cycles=4800), 0, 1, 2),
    "linalg_lstsq": (_QR, 0, 1, 3),
    "ormqr": (_Routine(0, 0, 2000, is_batched=False), 0, 2, 2),
}


def _routine(
    call: Call, routine: _Routine, matrix_at: int = 0, sides_at: int | None = None, side_flops: int = 0
) -> Work:
    matrix = call.tensor(matrix_at)
    n, m = sorted(matrix.shape[-2:])
    matrices = math.prod(matrix.shape[:-2])
    share = 1 / 3 if routine.vectors_at and call.get(routine.vectors_at) is False else 1
    flops = share * matrices * (routine.flops_per_mnn * m + routine.flops_per_nnn * n) * n * n
    least_bytes = matrix.bytes + matrix.dense_bytes
    if sides_at is not None:
        sides = call.tensor(sides_at)
        flops += side_flops * n * sides.elements
        least_bytes = matrix.bytes + sides.bytes + sides.dense_bytes
    is_small = m <= _WARP_MATRIX_SIZE
    together = routine.is_batched or is_small
    column_cycles = min(routine.column_cycles, _WARP_COLUMN_CYCLES) if is_small else routine.column_cycles
    turns = math.ceil(matrices / _MATRICES_AT_ONCE) if together else matrices
    moves = flops / _PANEL_COLUMNS + routine.moves_per_mnn * matrices * m * n * n
    return algorithm_work(
        flops,
        least_bytes,
        matrix.dtype,
        traffic_bytes=least_bytes + moves * matrix.element_bytes,
        stages=4 * (1 if together else matrices),
        serial_cycles=turns * n * column_cycles,
        adaptive=True,
    )


def _fourier(call: Call) -> Work:
    """5 N log2 N FLOPs for complex values, and half of that if one side is real. Each axis takes its own passes."""
    source = call.tensor(0)
    dims = [axis(dim, source) for dim in ((-1,) if call.get(1) is UNRECORDED else call.integers(1))]
    shape, result_bytes = list(source.shape), source.dense_bytes
    if call.name == "_fft_c2r":
        shape[dims[-1]] = 2 * (shape[dims[-1]] - 1) if call.get(3) is UNRECORDED else call.integer(3)
        result_bytes = math.prod(shape) * source.element_bytes // 2
    elif call.name == "_fft_r2c":
        length = shape[dims[-1]]
        kept = length if call.get(3) is False else length // 2 + 1
        result_bytes = 2 * source.dense_bytes // length * kept
    lengths = [shape[dim] for dim in dims]
    flops = (5 if call.name == "_fft_c2c" else 2.5) * math.prod(shape) * math.log2(math.prod(lengths))
    passes = sum(map(_fourier_passes, lengths)) + (call.name == "_fft_c2r")  # which works on a copy of its input
    least_bytes = source.bytes + result_bytes
    real_dtype = "float64" if source.dtype in ("float64", "complex128") else "float32"
    return algorithm_work(flops, least_bytes, real_dtype, traffic_bytes=passes * least_bytes, stages=passes)


def _fourier_passes(length: int) -> int:
    rest = length
    for radix in range(2, _LARGEST_RADIX + 1):
        while rest > 1 and rest % radix == 0:
            rest //= radix
    passes = max(math.ceil(math.log(length) / math.log(_BLOCK_FFT_LENGTH)), 1)
    return passes if rest == 1 else 4 * passes


def _distances(call: Call, left_at: int, right_at: int | None, backward: bool) -> Work:
    """A block sums the differences of one pair of rows, with no reuse between pairs beyond what the caches give."""
    left = call.tensor(left_at)
    right = left if right_at is None else call.tensor(right_at)
    (rows, width), others = left.shape[-2:], right.shape[-2]
    if width != right.shape[-1]:
        raise UnknownWorkError
    batch = math.prod(broadcast([left.shape[:-2], right.shape[:-2]]))
    pairs = rows * (rows - 1) // 2 if right_at is None else batch * rows * others
    least_bytes = total_bytes(call.inputs) + (left.dense_bytes if backward else pairs * left.element_bytes)
    terms = pairs * width
    return algorithm_work(
        3 * terms,
        least_bytes,
        left.dtype,
        traffic_bytes=(3 if backward else 1) * terms * left.element_bytes,  # backward writes every term, then sums
        stages=1 + backward,
        accesses=pairs * max(width / 4, 64),  # a block's reduction costs the same however narrow the rows are
        adaptive=True,
    )


RULES: dict[str, Rule] = {
    **rules_for("_fft_c2c _fft_r2c _fft_c2r", _fourier),
    "_cdist_forward": partial(_distances, left_at=0, right_at=1, backward=False),
    "_cdist_backward": partial(_distances, left_at=1, right_at=2, backward=True),
    "_pdist_forward": partial(_distances, left_at=0, right_at=None, backward=False),
    "_pdist_backward": partial(_distances, left_at=1, right_at=None, backward=True),
}
for _names, _cost in _FACTORISATIONS.items():
    RULES |= rules_for(_names, partial(_routine, routine=_cost))
for _names, (_cost, _matrix_at, _sides_at, _side_flops) in _SOLVES.items():
    _rule = partial(_routine, routine=_cost, matrix_at=_matrix_at, sides_at=_sides_at, side_flops=_side_flops)
    RULES |= rules_for(_names, _rule)
