"""The kernels that work along rows: how each shares out a matrix among its threads, and how often it reads it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.threads import WARP, Grid, warp_of
from perfscope.models.runtime.family import Constants, Mask, Prior

# Instructions: a `row` constant is what each thread spends on a row however short, mostly to combine its result with
# the others'. An `element` constant is spent on each value. The measurements fit those of softmax and layer norm; the
# others were set from the development traces, or counted from the kernels' steps.
KERNEL_PRIORS = {
    "warp_softmax_row": Prior(70, 0.2),
    "warp_softmax_element": Prior(22, 0.2),
    "block_softmax_row": Prior(360, 0.1),
    "block_softmax_element": Prior(35, 0.2),
    "unaligned_softmax_row": Prior(1.2, 0.05),
    "amd_softmax_row": Prior(0.5, 0.3),
    "amd_softmax_element": Prior(2.0, 0.3),
    "layer_norm_row": Prior(280, 0.1),
    "rms_norm_row": Prior(110, 0.2),
    "norm_row_trips": Prior(1.5, 0.3),
    "norm_element": Prior(25, 0.2),
    "fused_row": Prior(60, 0.2),
    "fused_element": Prior(12, 0.2),
    "reduction_row": Prior(150, 0.2),
    "reduction_element": Prior(6, 0.2),
}
_VECTOR_BYTES = 16
_UNROLLED = 4
"""The loads that most of these kernels keep in flight in each thread."""
_MOST_THREADS, _USUAL_THREADS = 1024, 512
_SHARED_ROW_BYTES = 48 * 1024
"""The longest row that PyTorch's softmax keeps in shared memory."""
_FUSED_COLUMNS = 32768
"""The longest that a fused kernel keeps in one block's registers."""
_COMBINING_TRIPS = 2
"""Combining a block's results through shared memory, and writing them, takes about as long as these."""


@dataclass(frozen=True)
class Matrices:
    """The ops that one kernel runs."""

    rows: Floats
    cols: Floats
    backward: Mask
    cards: Cards


@dataclass(frozen=True)
class Plan:
    """How a kernel, or a few in a row, goes about its matrices."""

    grid: Grid
    rereads: Floats | float = 0
    """How many more times it reads its inputs, from wherever the first reading left them."""
    launches: Floats | float = 1
    """With more than one, the whole of the inputs is read before any is read again."""
    second_grid: Grid | None = None
    """Of a later kernel that applies the statistics, and makes all the traffic but the first reading."""


RowKernel = Callable[[Matrices, Constants], Plan]


def warp_softmax(matrices: Matrices, constants: Constants) -> Plan:
    """A warp, or a part of one, holds a row in registers. The row is padded to a power of two."""
    padded = _power_of_two(matrices.cols)
    lanes = np.minimum(padded, warp_of(matrices.cards))
    threads = 128
    each = constants["warp_softmax_element"] * np.where(matrices.cards.amd, constants["amd_softmax_element"], 1)
    rows_at_once = np.where(padded <= 128, 2, 1)
    instructions = rows_at_once * (constants["warp_softmax_row"] + padded / lanes * each)
    return Plan(Grid(matrices.rows * lanes / (threads * rows_at_once), threads, 1, instructions))


def block_softmax(matrices: Matrices, constants: Constants) -> Plan:
    """From PyTorch 2.4: the widest block for each row, which stays on the chip unless it is very long."""
    row_bytes = matrices.cols * matrices.cards.element_bytes
    stays_on_chip = (row_bytes < _SHARED_ROW_BYTES) & ~matrices.backward
    threads = np.where(matrices.backward, _narrow_softmax_threads(matrices), _MOST_THREADS)
    return _softmax_in_blocks(matrices, threads, stays_on_chip, constants)


def early_block_softmax(matrices: Matrices, constants: Constants) -> Plan:
    """Before PyTorch 2.4: a narrower block, and a reading each for the maximum, the sum and the result."""
    return _softmax_in_blocks(matrices, _narrow_softmax_threads(matrices), np.zeros_like(matrices.backward), constants)


def _narrow_softmax_threads(matrices: Matrices) -> Floats:
    vectors = matrices.cols * matrices.cards.element_bytes / _VECTOR_BYTES
    return np.clip(_power_of_two(vectors) / 2, WARP, _USUAL_THREADS)


def _softmax_in_blocks(matrices: Matrices, threads: Floats, stays_on_chip: Mask, constants: Constants) -> Plan:
    amd = matrices.cards.amd
    rereads = np.where(stays_on_chip, 0, np.where(matrices.backward, 1, 2))
    vectors = np.maximum(matrices.cols * matrices.cards.element_bytes / (_VECTOR_BYTES * threads), 1)
    row = constants["block_softmax_row"] * np.where(amd, constants["amd_softmax_row"], 1)
    # A row that starts or ends inside a vector has a loop for each end, in every reading.
    is_aligned = matrices.cols * matrices.cards.element_bytes % _VECTOR_BYTES == 0
    row = row * np.where(is_aligned, 1, constants["unaligned_softmax_row"])
    each = constants["block_softmax_element"] * np.where(amd, constants["amd_softmax_element"], 1)
    # The backward kernel combines one sum, where the forward one needs a maximum too.
    instructions = (row + matrices.cols / threads * each) * np.where(matrices.backward, 0.5, 1)
    return Plan(Grid(matrices.rows, threads, vectors * (1 + rereads) + _COMBINING_TRIPS, instructions), rereads)


def strided_softmax(matrices: Matrices, constants: Constants) -> Plan:
    """Neighbouring threads take neighbouring rows, and walk them a value at a time. Only long rows are shared."""
    lanes = np.clip(matrices.cols / 64, 1, WARP)
    values, readings = matrices.cols / lanes, np.where(matrices.backward, 2, 3)
    instructions = constants["warp_softmax_row"] + values * constants["block_softmax_element"]
    grid = Grid(matrices.rows * lanes / _USUAL_THREADS, _USUAL_THREADS, readings * values / _UNROLLED, instructions)
    return Plan(grid, readings - 1.0)


def layer_norm(matrices: Matrices, constants: Constants) -> Plan:
    """Four warps for each row, however short, which read it for its statistics and again to rescale it."""
    return _norm_in_blocks(matrices, constants["layer_norm_row"], constants)


def rms_norm(matrices: Matrices, constants: Constants) -> Plan:
    """Layer norm's kernel, with only a sum to combine."""
    return _norm_in_blocks(matrices, constants["rms_norm_row"], constants)


def _norm_in_blocks(matrices: Matrices, row_instructions: float, constants: Constants) -> Plan:
    threads = 4 * warp_of(matrices.cards)
    values = matrices.cols / threads
    # The backward kernel combines plain sums, as RMS norm does.
    row = np.where(matrices.backward, constants["rms_norm_row"], row_instructions)
    trips = constants["norm_row_trips"] + 2 * values / _UNROLLED
    return Plan(Grid(matrices.rows, threads, trips, row + values * constants["norm_element"]), rereads=1)


def fused(matrices: Matrices, constants: Constants) -> Plan:
    """A kernel of Triton or of a serving engine: a block as wide as the row needs, which reads it once."""
    threads = np.clip(matrices.cols / 8, WARP, _MOST_THREADS)
    instructions = constants["fused_row"] + matrices.cols / threads * constants["fused_element"]
    trips = 1 + np.maximum(matrices.cols / _FUSED_COLUMNS, 1)
    rereads = np.where(matrices.cols > _FUSED_COLUMNS, 1.0, 0.0)
    return Plan(Grid(matrices.rows, threads, trips, instructions), rereads)


def group_norm(matrices: Matrices, constants: Constants) -> Plan:
    """A block for each row finds its statistics a value at a time, and a strided elementwise kernel applies them.

    The backward pass sums each channel of a group apart, so it has blocks enough.
    """
    blocks = np.where(matrices.backward, np.maximum(matrices.rows, _blocks_to_fill(matrices)), matrices.rows)
    statistics = _statistics(matrices, blocks, 1, constants)
    return Plan(statistics, 1, np.where(matrices.backward, 4, 3), _applying(matrices, constants))


def native_batch_norm(matrices: Matrices, constants: Constants) -> Plan:
    """PyTorch's own: one block for each channel, a value at a time. Backward, that block writes the gradient too."""
    threads = np.where(matrices.cards.amd, _USUAL_THREADS / 2, _USUAL_THREADS)
    statistics = _statistics(matrices, matrices.rows, 1, constants, threads)
    spread = _applying(matrices, constants)
    applying = Grid(
        blocks=np.where(matrices.backward, statistics.blocks, spread.blocks),
        threads=np.where(matrices.backward, statistics.threads, spread.threads),
        trips=np.where(matrices.backward, statistics.trips, spread.trips),
        instructions=np.where(matrices.backward, statistics.instructions, spread.instructions),
    )
    return Plan(statistics, 1, np.where(matrices.backward, 1, 3), applying)


def vendor_batch_norm(matrices: Matrices, constants: Constants) -> Plan:
    """cuDNN's and MIOpen's: one block for each channel, which reads it twice with several loads in flight."""
    values = matrices.cols / _USUAL_THREADS
    instructions = constants["layer_norm_row"] + values * constants["norm_element"]
    return Plan(Grid(matrices.rows, _USUAL_THREADS, 2 * values / _UNROLLED + _COMBINING_TRIPS, instructions), rereads=1)


def strided_norm(matrices: Matrices, constants: Constants) -> Plan:
    """Channels-last: every block sums a slab of all the rows, so the card is full whatever their number."""
    statistics = _statistics(matrices, _blocks_to_fill(matrices), _UNROLLED, constants)
    return Plan(statistics, 1, 3, _applying(matrices, constants, in_flight=_UNROLLED))


def _statistics(
    matrices: Matrices, blocks: Floats, in_flight: int, constants: Constants, threads: Floats | float = _USUAL_THREADS
) -> Grid:
    threads = np.clip(matrices.rows * matrices.cols / blocks, WARP, threads)
    values = matrices.rows * matrices.cols / (blocks * threads)
    instructions = constants["layer_norm_row"] + values * constants["norm_element"]
    return Grid(blocks, threads, values / in_flight + _COMBINING_TRIPS, instructions)


def _applying(matrices: Matrices, constants: Constants, in_flight: int = 1) -> Grid:
    threads, values = 128, 4
    blocks = matrices.rows * matrices.cols / (threads * values)
    return Grid(blocks, threads, values / in_flight, values * constants["norm_element"])


def _blocks_to_fill(matrices: Matrices) -> Floats:
    """As many blocks as the card holds at once, if each thread then has a few values."""
    most = matrices.cards.sm_count * matrices.cards.threads_per_sm / _USUAL_THREADS
    return np.clip(matrices.rows * matrices.cols / (_USUAL_THREADS * _UNROLLED), 1, most)


def reduction(matrices: Matrices, constants: Constants) -> Plan:
    """A warp for a short row and a block for a longer one. Few, long rows are split until the card is full."""
    lanes = np.maximum(np.minimum(matrices.cols, WARP), matrices.cols / 32)
    return _reduction_by(matrices, lanes, constants)


def strided_reduction(matrices: Matrices, constants: Constants) -> Plan:
    """A thread loads one vector across neighbouring rows. Threads share rows only if each is left with many values."""
    return _reduction_by(matrices, np.maximum(matrices.cols / 64, 1), constants, rows_per_thread=4)


def _reduction_by(matrices: Matrices, wanted_lanes: Floats, constants: Constants, rows_per_thread: int = 1) -> Plan:
    cards, teams = matrices.cards, matrices.rows / rows_per_thread
    lanes = np.minimum(wanted_lanes, np.maximum(cards.sm_count * cards.threads_per_sm / teams, _USUAL_THREADS))
    values = matrices.cols / lanes
    instructions = constants["reduction_row"] + rows_per_thread * values * constants["reduction_element"]
    trips = values / _UNROLLED + _COMBINING_TRIPS
    return Plan(Grid(teams * lanes / _USUAL_THREADS, _USUAL_THREADS, trips, instructions))


def _power_of_two(sizes: Floats) -> Floats:
    """The smallest that is no less."""
    powers: Floats = np.exp2(np.ceil(np.log2(sizes)))
    return powers
