"""Holds a candidate's counted work against the ``op`` that it says it does."""

from collections.abc import Iterator

from perfscope.analysis.units import percent, quantity
from perfscope.core.candidate import Candidate
from perfscope.core.ops import Collective, Kernel, Matmul, MatrixOp, Op
from perfscope.surrogate.verdicts.work import ABOUT_HALF, FEWEST_FLOPS, NEARLY_ALL, Flag, only_scales

_MOST_OF_THE_BYTES = 0.75
"""Half of a square product's grid still moves two thirds of its bytes."""


def op_of(candidate: Candidate, reference: Candidate) -> Op | None:
    """Its own, or that of a reference that the user named."""
    return candidate.op or (reference.op if reference.reference else None)


def short_of_op(op: Op | None, *, flops: float, moved_bytes: float, written_bytes: float) -> Iterator[Flag]:
    """Only a matrix product's FLOPs are a firm measure. A better algorithm has fewer, but still sees all the data."""
    if op is None or isinstance(op, Collective):
        return
    byte_share = moved_bytes / op.dram_bytes if op.dram_bytes else 1
    moves = f"moves {percent(byte_share)} of the {quantity(op.dram_bytes, 'B')} that its op needs"
    # Integer arithmetic outside the tensor cores is not among the FLOPs.
    if not (isinstance(op, MatrixOp | Kernel) and op.flops and op.dtype != "int8"):
        if byte_share < ABOUT_HALF:
            yield Flag("too little work", f"it {moves}")
        return
    if isinstance(op, Matmul) and only_scales(flops, written_bytes) and ABOUT_HALF < byte_share < NEARLY_ALL:
        return
    flop_share = flops / op.flops
    does = f"it does {percent(flop_share)} of the {quantity(op.flops, 'FLOP')}"
    if flop_share < ABOUT_HALF and byte_share < _MOST_OF_THE_BYTES:
        yield Flag("too little work", f"{does} and {moves}")
    elif flop_share < FEWEST_FLOPS:
        yield Flag("too little work", f"{does} that its op needs")
