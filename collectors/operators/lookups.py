"""Lookups and scatters. They are charged for the sectors that they touch, and never for more than the whole table.

Indices are values, which no recording has. They are taken to be spread evenly.
"""

import math
from functools import partial
from typing import NamedTuple

from perfscope.collectors.operators.algorithms import (
    INDEX_BYTES,
    ROUND_TRIP_CYCLES,
    SECTOR_BYTES,
    algorithm_work,
    atomic_cycles,
    in_sectors,
)
from perfscope.collectors.operators.sorting import sort_stages
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, broadcast, total_bytes
from perfscope.collectors.operators.work import UNRECORDED, Call, Rule, Work, axis, rules_for

_L1_BYTES = 2**16
_WIDE_LOAD_BYTES = 16
_UNSORTED_INDICES = 3072
"""PyTorch sums an embedding's gradients in one kernel up to this many indices, and sorts them first beyond it."""


class _Places(NamedTuple):
    """The elements of a table that an operator touches."""

    table: TensorArg
    elements: int
    run: int = 1
    """How many of them lie side by side."""

    @property
    def sector_bytes(self) -> int:
        """With a sector counted each time that it is touched."""
        run = max(self.run, 1)
        return self.elements // run * in_sectors(run * self.table.element_bytes)

    @property
    def distinct_bytes(self) -> int:
        return min(self.sector_bytes, self.table.bytes)

    @property
    def value_bytes(self) -> int:
        return self.elements * self.table.element_bytes


def _read(places: _Places, other_bytes: int, flops: int = 0, serial_cycles: float = 0) -> Work:
    """``other_bytes`` are those of the indices and the result. A small table stays in each SM's L1.

    A thread works out one address to read and one to write. Recent releases of PyTorch copy aligned rows in wide loads
    instead, so those are taken to cost half as much, with more doubt.
    """
    has_aligned_rows = places.run * places.table.element_bytes % _WIDE_LOAD_BYTES == 0
    table_traffic = 0 if places.table.bytes <= _L1_BYTES else places.sector_bytes
    return algorithm_work(
        flops,
        places.distinct_bytes + other_bytes,
        places.table.dtype,
        traffic_bytes=table_traffic + other_bytes,
        accesses=places.elements * (1 if has_aligned_rows else 2),
        adaptive=has_aligned_rows,
        serial_cycles=ROUND_TRIP_CYCLES + serial_cycles,  # the index must arrive before the value can be asked for
    )


def _write(call: Call, places: _Places, read_bytes: int, accumulate: bool, stages: int = 1) -> Work:
    """An update of the first argument, or of a copy of it. In a trace that copy is an operator of its own."""
    target = places.table
    is_copied = bool(call.outputs) and not call.in_place
    return algorithm_work(
        places.elements * accumulate,
        read_bytes + places.distinct_bytes * (1 + accumulate),
        target.dtype,
        traffic_bytes=read_bytes + (places.sector_bytes if target.bytes > _L1_BYTES else 0),
        stages=stages,
        accesses=2 * places.elements,
        serial_cycles=atomic_cycles(places.sector_bytes / SECTOR_BYTES, target.bytes) if accumulate else 0,
        cleared_bytes=target.bytes + target.dense_bytes if is_copied else 0,
    )


def _along(call: Call, index_at: int = 2) -> _Places:
    """Whole slices of the first argument, picked along the dimension that the second names."""
    table, index = call.tensor(0), call.tensor(index_at)
    dim = axis(0 if len(table.shape) <= 1 else call.integer(1), table)
    run = math.prod(table.shape[dim + 1 :])
    return _Places(table, math.prod(table.shape[:dim]) * index.elements * run, run)


def _one_by_one(call: Call) -> _Places:
    """One element for each of the index's. Where the index is expanded over the last dimensions, they are a run."""
    index, run = call.tensor(2), 1
    if index.strides and len(index.strides) == len(index.shape):
        for size, step in zip(reversed(index.shape), reversed(index.strides), strict=True):
            if step and size > 1:
                break
            run *= size
    return _Places(call.tensor(0), index.elements, run)


def _indexed(call: Call, indices_at: int = 1) -> _Places:
    """The elements that ``tensor[indices]`` names. With a mask, that depends on its values."""
    table, indices, tensors = call.tensor(0), call.get(indices_at), call.tensors(indices_at)
    if not isinstance(indices, list | tuple) or any(index.dtype not in ("int64", "int32") for index in tensors):
        raise UnknownWorkError
    skipped = [size for size, index in zip(table.shape, indices, strict=False) if index is None]
    last_indexed = max(dim for dim, index in enumerate(indices) if index is not None)
    picks = math.prod(broadcast(index.shape for index in tensors))
    elements = picks * math.prod(skipped) * math.prod(table.shape[len(indices) :])
    return _Places(table, elements, math.prod(table.shape[last_indexed + 1 :]))


def _rows(table: TensorArg, index: TensorArg) -> _Places:
    return _Places(table, index.elements * table.shape[-1], table.shape[-1])


def _gathered(places: _Places, indices: object) -> Work:
    return _read(places, total_bytes([indices]) + places.value_bytes)


def _embedding_bag(call: Call) -> Work:
    """One thread sums one column of one bag, so it waits for each of the bag's rows in turn."""
    table, index, offsets = call.tensor(0), call.tensor(1), call.tensor(2)
    places, bags = _rows(table, index), max(offsets.elements - (call.get(7) is True), 1)
    other_bytes = total_bytes([index, offsets, call.get(6)]) + bags * table.shape[-1] * table.element_bytes
    return _read(places, other_bytes, places.elements, index.elements / bags * ROUND_TRIP_CYCLES)


def _table_gradient(call: Call, rows_at: int) -> Work:
    """A table of zeros, to whose rows the gradients are added. Older traces lack its size, but show the zeroing."""
    gradient, index = call.tensor(0), call.tensor(1)
    has_rows = call.get(rows_at) is not UNRECORDED
    table = TensorArg((call.integer(rows_at) if has_rows else index.elements, gradient.shape[-1]), gradient.dtype)
    places = _rows(table, index)
    is_sorted = index.elements > _UNSORTED_INDICES or "bag" in call.name
    least_bytes = gradient.bytes + index.bytes + places.distinct_bytes
    return algorithm_work(
        places.elements,
        least_bytes,
        gradient.dtype,
        traffic_bytes=least_bytes + 2 * places.distinct_bytes,  # partial sums are written and read again
        stages=2 * sort_stages(index.element_bytes) if is_sorted else 1,
        accesses=places.elements,
        serial_cycles=0 if is_sorted else index.elements / 32 * 2 * ROUND_TRIP_CYCLES,  # a block takes 32 rows at once
        cleared_bytes=table.bytes if has_rows else 0,
    )


def _bag_weights_gradient(call: Call) -> Work:
    gradient, table, index = call.tensor(0), call.tensor(1), call.tensor(2)
    places = _rows(table, index)
    return _read(places, gradient.bytes + 2 * index.bytes + index.elements * table.element_bytes, 2 * places.elements)


def _renormalise_rows(call: Call) -> Work:
    table, index = call.tensor(0), call.tensor(1)
    return _write(call, _rows(table, index), index.bytes, accumulate=True, stages=2 * sort_stages(index.element_bytes))


def _index_put(call: Call, indices_at: int = 1) -> Work:
    """A trace records no indices, but the values show how many places there are. Sums are made by sorting."""
    target, values = call.tensor(0), call.tensor(indices_at + 1)
    try:
        places = _indexed(call, indices_at)
    except UnknownWorkError:
        if not values.shape:
            raise
        places = _Places(target, values.elements, values.shape[-1] if values.shape[-1:] == target.shape[-1:] else 1)
    accumulate = call.get(indices_at + 2) is True or call.name.endswith("accumulate")
    stages = 2 * sort_stages(INDEX_BYTES) if accumulate else 1
    return _write(call, places, total_bytes([call.get(indices_at), values]), accumulate, stages)


def _scatter(call: Call, accumulate: bool) -> Work:
    index, source = call.tensor(2), call.get(3)
    values = min(source.bytes, index.elements * source.element_bytes) if isinstance(source, TensorArg) else 0
    return _write(call, _one_by_one(call), index.bytes + values, accumulate)


def _update_slices(call: Call, accumulate: bool) -> Work:
    source = call.get(3)
    if call.get(1) is UNRECORDED and isinstance(source, TensorArg) and source.shape:
        places = _Places(call.tensor(0), source.elements, math.prod(source.shape[1:]))
    else:
        places = _along(call)
    return _write(call, places, total_bytes(call.inputs[2:4]), accumulate)


def _put(call: Call) -> Work:
    places = _Places(call.tensor(0), call.tensor(1).elements)
    return _write(call, places, total_bytes(call.inputs[1:3]), accumulate=call.get(3) is True)


def _masked(call: Call) -> Work:
    """A scan of the mask gives each chosen element its place. How many are chosen is known only from the result."""
    source, mask = call.tensor(0), call.tensor(1)
    elements = math.prod(broadcast([source.shape, mask.shape]))
    chosen_bytes = total_bytes(call.outputs)
    least_bytes = mask.bytes + 2 * chosen_bytes
    traffic_bytes = least_bytes + 2 * elements * INDEX_BYTES
    return algorithm_work(0, least_bytes, source.dtype, traffic_bytes=traffic_bytes, stages=4, accesses=elements)


def _nonzero(call: Call) -> Work:
    """One pass counts, and another writes the positions."""
    source = call.tensor(0)
    least_bytes = source.bytes + total_bytes(call.outputs)
    return algorithm_work(0, least_bytes, source.dtype, traffic_bytes=least_bytes + source.bytes, stages=4)


RULES: dict[str, Rule] = {
    "embedding": lambda call: _gathered(_rows(call.tensor(0), call.tensor(1)), call.get(1)),
    "index_select": lambda call: _gathered(_along(call), call.get(2)),
    "gather": lambda call: _gathered(_one_by_one(call), call.get(2)),
    "take": lambda call: _gathered(_Places(call.tensor(0), call.tensor(1).elements), call.get(1)),
    **rules_for("index _unsafe_index", lambda call: _gathered(_indexed(call), call.get(1))),
    "_unsafe_masked_index": lambda call: _gathered(_indexed(call, 2), call.inputs[1:3]),
    **rules_for("_embedding_bag _embedding_bag_forward_only", _embedding_bag),
    "embedding_dense_backward": partial(_table_gradient, rows_at=2),
    "_embedding_bag_backward": partial(_table_gradient, rows_at=6),
    "_embedding_bag_dense_backward": partial(_table_gradient, rows_at=5),
    "_embedding_bag_per_sample_weights_backward": _bag_weights_gradient,
    "embedding_renorm": _renormalise_rows,
    **rules_for("index_put _index_put_impl _unsafe_index_put", _index_put),
    "_unsafe_masked_index_put_accumulate": partial(_index_put, indices_at=2),
    "scatter": partial(_scatter, accumulate=False),
    **rules_for("scatter_add scatter_reduce", partial(_scatter, accumulate=True)),
    **rules_for("index_copy index_fill", partial(_update_slices, accumulate=False)),
    **rules_for("index_add index_reduce", partial(_update_slices, accumulate=True)),
    "put": _put,
    **rules_for("masked_select masked_scatter masked_scatter_backward", _masked),
    **rules_for("nonzero nonzero_static", _nonzero),
}
