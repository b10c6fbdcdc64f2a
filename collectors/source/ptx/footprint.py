"""The distinct bytes of global memory that a block, a wave of blocks and the whole launch touch.

Each buffer is taken by itself. A block's bytes come from the addresses that were kept for a few traced blocks, with
skipped iterations filled in at each request's stride. A wave's are the union of one block's addresses, shifted to where
each block of the wave starts. The launch's are the blocks' sum, or the span of all addresses if that is less.
"""

from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.counts import MOST_PASSES, Footprint
from perfscope.collectors.source.ptx.accesses import AccessKind, MemoryAccess
from perfscope.collectors.source.ptx.address_sets import NO_REPEAT, distinct_share, join_neighbours, sectors_of
from perfscope.collectors.source.ptx.address_space import buffer_number
from perfscope.collectors.source.ptx.coalescing import SECTOR_BYTES
from perfscope.collectors.source.ptx.loop_skipping import Iteration, LoopRun
from perfscope.collectors.source.ptx.memory import BufferAccesses, GlobalRequest, MemoryCounter
from perfscope.collectors.source.ptx.probes import FirstAddresses, first_addresses
from perfscope.collectors.source.ptx.program import PtxProgram
from perfscope.collectors.source.ptx.sampling import BlockSample, consecutive
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.values import WARP, Array, ceil_div

_MAX_PROBED_BLOCKS = 4096
_STRIDE_TOLERANCE = 0.25
"""An address that lands further than this share of its move from where its stride points moves unevenly."""
_MAX_LANES = 1_000_000
"""Of one block's recorded requests to one buffer. Past this, its footprint is taken from the first ones."""
_DISTINCTLY_LESS = 0.9
"""A traced block is measured only if it asks for less than this share of the bytes of those measured so far."""
_SPARSE_SHARE, _ALIKE_BLOCKS = 0.8, 1.1


class Footprints(NamedTuple):
    """`Counts` describes all but the last."""

    block: Footprint
    wave: Footprint
    launch: Footprint
    buffers: dict[int, Footprint]
    wave_passes: float
    hottest_atomic: float
    estimated: set[Instruction]
    """Accesses whose addresses move unevenly in a loop that skipped."""


class _BufferBytes(NamedTuple):
    """The distinct bytes that one kind of access touches in one buffer."""

    block: float
    wave: float
    launch: float


class _TracedBlock(NamedTuple):
    """Where a traced block is along the first axis of an array."""

    in_sample: int
    """For arrays of the whole sample, such as an iteration's index."""
    in_trace: int
    """For the addresses and masks of requests, which are kept only for the traced blocks."""


class _BlockSectors(NamedTuple):
    ranges: Array
    """Rows of a start and an end address."""
    scale: float
    """How many times more bytes the block touches than ``ranges`` hold."""
    uneven: set[MemoryAccess]


def footprints(program: PtxProgram, sample: BlockSample, memory: MemoryCounter, wave_blocks: int) -> Footprints:
    estimator = _Estimator(program, sample, memory, wave_blocks)
    sizes: dict[tuple[int, AccessKind], _BufferBytes] = {}
    hottest_atomic = reread_bytes = 0.0
    for (region, kind), buffer in memory.buffers.items():
        size = sizes[region, kind] = estimator.distinct_bytes(buffer)
        if kind == "load" and size.block:
            loaded_bytes = estimator.total(buffer, "global_load_ideal_sectors") * SECTOR_BYTES
            passes = loaded_bytes / program.launch.blocks / size.block
            if 1 < passes <= MOST_PASSES:
                reread_bytes += size.wave * (passes - 1)
        if kind == "atomic":
            widest = max(access.width for access in buffer.asked_bytes)
            addresses = min(size.launch, buffer.high - buffer.low) / widest
            per_address = estimator.total(buffer, "global_atomic_operations") / max(addresses, 1)
            hottest_atomic = max(hottest_atomic, per_address, 1)
    block, wave, launch = _added_up(sizes)
    buffers = {
        buffer_number(region): _added_up({key: size for key, size in sizes.items() if key[0] == region})[-1]
        for region, _ in sorted(sizes)
        if 0 <= buffer_number(region) < program.launch.argument_count
    }
    wave_passes = 1 + reread_bytes / max(wave.read_bytes, 1)
    estimated = {access.instruction for access in estimator.uneven}
    return Footprints(block, wave, launch, buffers, wave_passes, hottest_atomic, estimated)


def _added_up(sizes: dict[tuple[int, AccessKind], _BufferBytes]) -> list[Footprint]:
    """The footprints of a block, a wave and the launch."""
    return [
        Footprint(read_bytes=round(read), written_bytes=round(written))
        for read, written in zip(_sum_of_buffers(sizes, "load"), _sum_of_buffers(sizes, "store"), strict=True)
    ]


def _sum_of_buffers(sizes: dict[tuple[int, AccessKind], _BufferBytes], kind: AccessKind) -> Array:
    """Atomics both read and write, most often the same bytes as the buffer's other accesses."""
    largest: dict[int, Array] = {}
    for (region, own_kind), size in sizes.items():
        if own_kind in (kind, "atomic"):
            largest[region] = np.maximum(largest.get(region, 0), size)
    return sum(largest.values(), np.zeros(3))


class _Estimator:
    """Scales what the sample did in a buffer to a block, a wave and the launch."""

    def __init__(self, program: PtxProgram, sample: BlockSample, memory: MemoryCounter, wave_blocks: int) -> None:
        self._launch, self._sample, self._memory, self._wave_blocks = program.launch, sample, memory, wave_blocks
        self.uneven: set[MemoryAccess] = set()
        """The accesses met so far whose addresses move unevenly."""
        self._probed_blocks = min(wave_blocks, _MAX_PROBED_BLOCKS)
        self._first_addresses: FirstAddresses = {}
        if wave_blocks > 1 and memory.buffers:
            middle_wave = (self._launch.blocks // wave_blocks - 1) // 2
            probed = consecutive(self._launch.grid, middle_wave * wave_blocks, self._probed_blocks)
            self._first_addresses = first_addresses(program, probed)

    def total(self, buffer: BufferAccesses, name: str) -> float:
        """The launch's total of one count, over the accesses to a buffer."""
        counts, weights = self._memory.counts, self._sample.weights
        return float(sum(self._by_block(counts[access][name]) @ weights for access in buffer.asked_bytes))

    def distinct_bytes(self, buffer: BufferAccesses) -> _BufferBytes:
        blocks, wave_blocks = self._launch.blocks, self._wave_blocks
        asked = {access: self._by_block(values) for access, values in buffer.asked_bytes.items()}
        span = (ceil_div(buffer.high, SECTOR_BYTES) - buffer.low // SECTOR_BYTES) * SECTOR_BYTES

        by_block, busiest_ranges, uneven = self._bytes_by_block(buffer, np.sum(list(asked.values()), axis=0))
        self.uneven |= uneven
        by_block = np.minimum(by_block, span)
        block = float(by_block @ self._sample.weights) / blocks
        launch = min(block * blocks, span)

        wave = block * wave_blocks
        shifts = self._shifts_in_wave(sorted(asked, key=lambda access: -asked[access].sum()))
        if shifts is not None and busiest_ranges is not None:
            wave *= distinct_share(busiest_ranges, shifts)

        if wave_blocks == blocks:
            # The two estimate the same thing. The wave's is better only where like blocks leave gaps in the span.
            leaves_gaps = not uneven and wave < _SPARSE_SHARE * launch and by_block.max() < _ALIKE_BLOCKS * block
            launch = wave = wave if leaves_gaps else launch
        wave = min(max(wave, block, launch * wave_blocks / blocks), launch)
        return _BufferBytes(block, float(wave), launch)

    def _by_block(self, by_warp: Array) -> Array:
        totals: Array = np.broadcast_to(by_warp, (len(self._sample.blocks), self._launch.warps_per_block)).sum(1)
        return totals

    def _bytes_by_block(self, buffer: BufferAccesses, asked: Array) -> tuple[Array, Array | None, set[MemoryAccess]]:
        """Each sampled block's distinct bytes, the ranges of the busiest traced one, and the uneven accesses.

        The traced blocks are measured. The others are interpolated between those, by the bytes that they ``asked`` for.
        """
        traced = [_TracedBlock(block, n) for n, block in enumerate(self._memory.traced_blocks)]
        distinct_by_asked: dict[float, float] = {}
        busiest_ranges, uneven = None, set()
        for block in sorted(traced, key=lambda block: -asked[block.in_sample]):
            asked_bytes = asked[block.in_sample]
            if 0 < asked_bytes < _DISTINCTLY_LESS * min(distinct_by_asked, default=np.inf):
                sectors = _sectors_touched(buffer, block, self._launch.warps_per_block)
                uneven |= sectors.uneven
                starts, ends = sectors.ranges.T
                distinct_by_asked[asked_bytes] = float((ends - starts).sum()) * sectors.scale
                if busiest_ranges is None:
                    busiest_ranges = sectors.ranges
        if not distinct_by_asked:
            return np.ceil(asked / SECTOR_BYTES) * SECTOR_BYTES, None, uneven
        known_asked, known_distinct = np.transpose(sorted({0.0: 0.0, **distinct_by_asked}.items()))
        beyond_busiest = np.maximum(asked / max(distinct_by_asked), 1)
        return np.interp(asked, known_asked, known_distinct) * beyond_busiest, busiest_ranges, uneven

    def _shifts_in_wave(self, accesses: list[MemoryAccess]) -> Array | None:
        """How far each block of a wave is from its first, in the first of ``accesses`` that the probes made."""
        access = next((access for access in accesses if access in self._first_addresses), None)
        if access is None:
            return None
        every_block = np.empty((self._probed_blocks, 1, 1))
        address, mask, _ = np.broadcast_arrays(*self._first_addresses[access], every_block)
        most_active_thread = mask[:, 0].sum(0).argmax()
        active_blocks = mask[:, 0, most_active_thread]
        starts = address[active_blocks, 0, most_active_thread]
        return np.asarray(starts - starts[0])


def _of_block(values: Array, index: int) -> Array:
    """One block's part of an array, which has a single row if all blocks agree."""
    chosen: Array = values[index if len(values) > 1 else 0]
    return chosen


class _Motion(NamedTuple):
    """How an access moves through a loop, as far as it has been followed."""

    iteration: Iteration
    request: GlobalRequest
    """The access's first request in that iteration."""
    stride: Array
    """Bytes per iteration, by (warp, lane)."""
    has_stride: Array
    """The lanes that took part in both of the last two iterations."""


def _find_strides(
    requests: list[GlobalRequest], block: _TracedBlock
) -> tuple[list[list[Array]], set[tuple[LoopRun, MemoryAccess]]]:
    """Each request's stride in each loop around it, and the accesses whose stride changed within a run of a loop."""
    motions: dict[tuple[LoopRun, MemoryAccess], _Motion] = {}
    strides: list[list[Array]] = []
    uneven = set()
    no_stride, no_lanes = np.zeros((1, 1), "i8"), np.zeros((1, 1), bool)
    for request in requests:
        strides.append([])
        for iteration in request.iterations:
            key = iteration.run, request.access
            if key not in motions:
                motions[key] = _Motion(iteration, request, no_stride, no_lanes)
            elif motions[key].iteration is not iteration:
                motions[key], changed = _follow(motions[key], iteration, request, block)
                if changed:
                    uneven.add(key)
            strides[-1].append(motions[key].stride)
    return strides, uneven


def _follow(last: _Motion, iteration: Iteration, request: GlobalRequest, block: _TracedBlock) -> tuple[_Motion, bool]:
    """The motion up to a later iteration, and whether its stride has changed."""
    apart = _of_block(iteration.index, block.in_sample) - _of_block(last.iteration.index, block.in_sample)
    apart = np.maximum(apart, 1)
    moved = _of_block(request.address, block.in_trace) - _of_block(last.request.address, block.in_trace)
    was_active = _of_block(last.request.mask, block.in_trace)
    active_in_both = was_active & _of_block(request.mask, block.in_trace)
    off_course = np.abs(moved - last.stride * apart) > _STRIDE_TOLERANCE * np.abs(moved)
    changed = bool((active_in_both & last.has_stride & off_course).any())
    return _Motion(iteration, request, np.where(was_active, moved // apart, last.stride), active_in_both), changed


def _sectors_touched(buffer: BufferAccesses, block: _TracedBlock, warps: int) -> _BlockSectors:
    """The sectors of one traced block.

    A request in a skipping loop repeats at its stride. Where it has none, the skipped iterations are taken to bring as
    many new sectors as those that ran.
    """
    requests = buffer.requests[: _MAX_LANES // (WARP * warps)]
    depth = max(
        len(request.repeats) + sum(iteration.count is not None for iteration in request.iterations)
        for request in requests
    )
    strides, uneven_in_loop = _find_strides(requests, block)
    tables, uneven = [], set()
    requests_placed = requests_made = 0.0
    for request, own_strides in zip(requests, strides, strict=True):
        start, mask = _of_block(request.address, block.in_trace), _of_block(request.mask, block.in_trace)
        width = request.access.width if request.row_bytes is None else _of_block(request.row_bytes, block.in_trace)
        repeats = [
            (_of_block(stride, block.in_trace), _of_block(count, block.in_trace)) for stride, count in request.repeats
        ]
        even_repeats = uneven_repeats = float(mask.any())
        for iteration, stride in zip(request.iterations, own_strides, strict=True):
            if iteration.count is None or iteration.before is None:
                continue
            count, before = _of_block(iteration.count, block.in_sample), _of_block(iteration.before, block.in_sample)
            if (iteration.run, request.access) in uneven_in_loop:
                uneven.add(request.access)
                uneven_repeats *= count.max()
            else:
                iterations_to_lowest = np.where(stride < 0, count - before - 1, -before)
                start = start + stride * iterations_to_lowest
                repeats.append((np.abs(stride), count))
                even_repeats *= count.max()
        requests_placed += even_repeats
        requests_made += even_repeats * uneven_repeats
        tables.append(_address_columns(start, width, repeats, mask, depth, warps))
    address_set = join_neighbours(np.concatenate(tables, axis=1).T)
    if not len(address_set):  # The block's requests all came later than those that were kept.
        return _BlockSectors(np.array([[0, SECTOR_BYTES]]), (buffer.high - buffer.low) / SECTOR_BYTES, uneven)
    ranges, scale = sectors_of(address_set)
    return _BlockSectors(ranges, scale * len(buffer.requests) / len(requests) * requests_made / requests_placed, uneven)


def _address_columns(
    start: Array, width: int | Array, repeats: list[tuple[Array, Array]], mask: Array, depth: int, warps: int
) -> Array:
    """A request as a transposed table of `address_sets`, with an entry for each active lane and ``depth`` repeats."""
    padded = [*repeats, *[NO_REPEAT] * (depth - len(repeats))]
    columns = [start, start + width, *(values for repeat in padded for values in repeat)]
    table = np.empty((len(columns), warps, WARP), "i8")
    for column, values in enumerate(columns):
        table[column] = values
    return table.reshape(len(columns), -1) if mask.all() else table[:, np.broadcast_to(mask, (warps, WARP))]
