"""Operators that order, select, search or count. Comparisons are not FLOPs, so their cost is in their passes."""

import math
from functools import partial

from perfscope.collectors.operators.algorithms import INDEX_BYTES, ROUND_TRIP_CYCLES, algorithm_work, atomic_cycles
from perfscope.collectors.operators.tensors import TensorArg, total_bytes
from perfscope.collectors.operators.work import UNRECORDED, Call, Rule, Work, axis, rules_for

_BLOCK_SORT_LENGTH = 4096
"""The longest row that PyTorch sorts inside one block."""
_BLOCK_THREADS = 1024
_SCAN_THREADS = 512


def sort_stages(key_bytes: int) -> int:
    """The launches of a radix sort across the GPU: a pass for each byte of the key, after three that prepare it."""
    return key_bytes + 3


def _row_length(call: Call, dim_at: int | None) -> int:
    """The length of the dimension that the operator works along: the last, unless an argument names another."""
    source = call.tensor(0)
    # The overload of `sort` that has a `stable` flag puts it before the dimension.
    dims = [value for value in call.inputs[dim_at:][:2] if type(value) is int] if dim_at else []
    return source.shape[axis(dims[0] if dims else -1, source)] if source.shape else 1


def _sorted(source: TensorArg, length: int, least_bytes: float, more_stages: int = 0) -> Work:
    """Rows of ``length`` sorted together with their indices."""
    key_bytes = source.element_bytes
    pass_bytes = 2 * source.elements * (key_bytes + INDEX_BYTES)
    if length <= _BLOCK_SORT_LENGTH:
        # The keys are copied and the indices filled in. A block then makes two rounds for each byte of the key.
        passes, stages, rounds = 2, 3, 2 * key_bytes
    else:
        # Several long rows are sorted as one, and then by the row that each value came from.
        sorts = 1 if length == source.elements else 2
        passes, stages, rounds = key_bytes + sorts, sorts * sort_stages(key_bytes), key_bytes
    return algorithm_work(
        0,
        least_bytes,
        source.dtype,
        traffic_bytes=passes * pass_bytes,
        stages=stages + more_stages,
        accesses=2 * rounds * source.elements,
        serial_cycles=2 * rounds * ROUND_TRIP_CYCLES,
    )


def _sort(call: Call) -> Work:
    source = call.tensor(0)
    return _sorted(source, _row_length(call, 1), source.bytes + source.dense_bytes + source.elements * INDEX_BYTES)


def _by_sorting(call: Call) -> Work:
    """Sorts everything, and then scans for the runs of equal values."""
    source = call.tensor(0)
    return _sorted(source, source.elements, total_bytes([call.inputs[:2], call.outputs]), more_stages=4)


def _permutation(call: Call) -> Work:
    """Sorts the positions by random keys."""
    positions = TensorArg((call.integer(0),), "int64")
    return _sorted(positions, positions.elements, positions.bytes, more_stages=2)


def _top(call: Call) -> Work:
    """Finds the k-th value one byte of the key at a time, collects those beyond it, and sorts them."""
    source, length = call.tensor(0), _row_length(call, 2)
    kept = source.elements // length * (1 if call.get(1) is UNRECORDED else call.integer(1))
    passes = source.element_bytes + 1
    return algorithm_work(
        0,
        source.bytes + kept * (source.element_bytes + INDEX_BYTES),
        source.dtype,
        traffic_bytes=passes * source.bytes,
        stages=2 * passes + 1 if length > _BLOCK_SORT_LENGTH else 2,
        accesses=passes * source.elements + 4 * source.element_bytes * kept,
        serial_cycles=4 * passes * ROUND_TRIP_CYCLES,
        adaptive=True,
    )


def _select(call: Call, dim_at: int) -> Work:
    """One block walks each row again for every two bits of the key."""
    if call.get(dim_at) is None and "median" in call.name:
        return _by_sorting(call)
    source, length = call.tensor(0), _row_length(call, dim_at)
    passes = 4 * source.element_bytes
    return algorithm_work(
        0,
        source.bytes + source.elements // length * (source.element_bytes + INDEX_BYTES),
        source.dtype,
        traffic_bytes=passes * source.bytes,
        accesses=passes * source.elements / 2,
        serial_cycles=passes * math.ceil(length / _BLOCK_THREADS) * ROUND_TRIP_CYCLES,
        adaptive=True,
    )


def _scan(call: Call, dim_at: int, flops_each: int, index_bytes: int) -> Work:
    """A block takes a row a piece at a time."""
    source, length = call.tensor(0), _row_length(call, dim_at)
    return algorithm_work(
        flops_each * source.elements,
        source.bytes + source.dense_bytes + source.elements * index_bytes,
        source.dtype,
        accesses=2 * source.elements,
        serial_cycles=math.ceil(length / _SCAN_THREADS) * ROUND_TRIP_CYCLES,
        adaptive=True,
    )


def _search(call: Call, sorted_at: int, values_at: int) -> Work:
    """A binary search for each value."""
    boundaries, values = call.tensor(sorted_at), call.tensor(values_at)
    probes = max(boundaries.shape[-1], 1).bit_length()
    probed_bytes = min(boundaries.bytes, values.elements * probes * boundaries.element_bytes)
    return algorithm_work(
        0,
        probed_bytes + values.bytes + values.elements * INDEX_BYTES,
        values.dtype,
        accesses=values.elements * probes / 4,  # a probe needs no address arithmetic beyond a shift
        serial_cycles=probes * ROUND_TRIP_CYCLES,
    )


def _histogram(call: Call) -> Work:
    """The range is found first. Each block then counts in shared memory, where equal values wait for each other."""
    source = call.tensor(0)
    least_bytes = total_bytes([call.inputs[:2], call.outputs])
    return algorithm_work(
        0,
        least_bytes,
        source.dtype,
        traffic_bytes=least_bytes + 2 * source.bytes,
        stages=4,
        accesses=source.elements,
        serial_cycles=atomic_cycles(source.elements, source.bytes),
        adaptive=True,
    )


def _multinomial(call: Call) -> Work:
    """Checks the weights in three reductions, divides them by exponential noise, and takes the largest."""
    weights = call.tensor(0)
    draws = weights.elements // weights.shape[-1] * call.integer(1)
    return algorithm_work(
        3 * weights.elements,
        weights.bytes + draws * INDEX_BYTES,
        weights.dtype,
        traffic_bytes=8 * weights.bytes,
        stages=12,
        accesses=weights.elements + draws,
    )


RULES: dict[str, Rule] = {
    **rules_for("sort mode", _sort),
    **rules_for("_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive", _by_sorting),
    "randperm": _permutation,
    "topk": _top,
    "kthvalue": partial(_select, dim_at=2),
    **rules_for("median nanmedian", partial(_select, dim_at=1)),
    **rules_for("cummax cummin", partial(_scan, dim_at=1, flops_each=1, index_bytes=INDEX_BYTES)),
    **rules_for("_cummax_helper _cummin_helper", partial(_scan, dim_at=3, flops_each=1, index_bytes=INDEX_BYTES)),
    **rules_for("logcumsumexp _logcumsumexp", partial(_scan, dim_at=1, flops_each=4, index_bytes=0)),
    "searchsorted": partial(_search, sorted_at=0, values_at=1),
    "bucketize": partial(_search, sorted_at=1, values_at=0),
    **rules_for("histc bincount histogram", _histogram),
    "multinomial": _multinomial,
}
