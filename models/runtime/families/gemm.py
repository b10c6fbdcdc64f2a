"""The physics of a tiled matrix product, which matmul and conv2d share.

A library picks a tile, and perhaps splits the contracted size, to finish soonest. Tiles run in waves over the SMs, each
at the pace of its arithmetic or of its loads. The power limit and the memory set two more floors under the time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.throttle import at_top_clock, sustained_share
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, soft_max

_TILES = np.array([(128, 256), (128, 128), (64, 128), (64, 64), (32, 64), (16, 64), (8, 32)], float)
_NARROW, _WIDE = _TILES[:, :1], _TILES[:, 1:]
_AREA, _EDGES = _NARROW * _WIDE, _NARROW + _WIDE
_SCALE_BLOCK = _MISALIGNED_TILE = 128
MOST_SPLITS = 32
VECTOR_BYTES = 16
_USUAL_CLOCK_HZ = 2e9
_DEEP = 16384

# No microbenchmark bears on these, so they are set, not fitted.
COLD_START_S = 1.5e-6
"""What a library's large kernel takes longer inside a program than in a loop. From the development traces."""
_NARROW_ACCESSES_PER_CLOCK = 3.7
"""Of one SM, in a kernel for misaligned rows. From the development traces, where an H100 and an MI300X agree."""
_TINY_TILE, _BLOCK_DISPATCH_CLOCKS = 16, 1.4
"""A batch of tiny products is bound by how fast the whole GPU starts blocks. From a development trace."""
_AMD_TILE_CLOCKS = 6000
"""A tile fills a compute unit's shared memory, so nothing hides its start and end. From the development traces."""
_SYNCHRONOUS_SHARE = 0.93
"""Of the tensor cores' usual share, where operands reach shared memory through registers."""
_AMD_SHARE = 0.85
"""The same on AMD's matrix cores. From the development traces."""

PRIORS = {
    "launch_s": Prior(2.3e-6, 0.3),
    "launch_per_clock": Prior(0.7, 0.3),
    "ramp_clocks": Prior(1500, 0.6),
    "tensor_share": Prior(0.92, 0.06),
    "plain_share": Prior(0.97, 0.02),
    "dual_issue_share": Prior(0.92, 0.1),
    "tensor_demand": Prior(1.25, 0.3),
    "plain_demand": Prior(1.6, 0.3),
    "demand_per_rate": Prior(0.5, 0.2),
    "demand_per_process": Prior(0.35, 0.3),
    "throttle_exponent": Prior(0.85, 0.2),
    "throttle_delay_s": Prior(5e-4, 0.7),
    "padding_throttle": Prior(0.4, 0.4),
    "pascal_cost": Prior(0.25, 0.7),
    "pascal_depth_cost": Prior(1.1, 0.7),
    "load_bytes_per_clock": Prior(28, 0.4),
    "load_per_rate": Prior(0.5, 0.4),
    "store_bytes_per_clock": Prior(20, 0.5),
    "step_clocks": Prior(140, 0.7),
    "plain_tile_edge": Prior(20, 0.7),
    "batched_tile_edge": Prior(20, 0.7),
    "plain_least_side": Prior(12, 0.5),
    "batched_least_side": Prior(40, 0.5),
    "tensor_tile_clocks": Prior(300, 0.7),
    "plain_tile_clocks": Prior(750, 0.7),
    "split_s": Prior(3e-6, 0.4),
    "block_scaled_s": Prior(1.5e-6, 0.3),
    "wave_rounding": Prior(0.6, 0.25),
    "hbm_share": Prior(0.85, 0.08),
    "gddr_share": Prior(0.85, 0.08),
    "ecc_share": Prior(0.9, 0.08),
    "plain_bandwidth_share": Prior(0.8, 0.2),
    "l2_bytes_per_clock": Prior(30, 0.4),
    "reread_share": Prior(1.0, 0.5),
    "plain_reread_share": Prior(1.5, 0.5),
    "tensor_overlap": Prior(2.5, 0.3),
    "plain_overlap": Prior(2, 0.3),
}


@dataclass(frozen=True)
class Product:
    """``batch`` products of m x k by k x n, and what limits the choice of their kernel."""

    m: Floats
    n: Floats
    k: Floats
    batch: Floats
    dram_bytes: Floats
    l2_bytes: Floats
    """How much of the operands can still be in L2 from the call before."""
    cold_bytes: Floats
    """The part of ``dram_bytes`` that is never in L2, as weights are not inside a program."""
    starts_cold: Mask
    """The kernel's code and address translations have left the caches since it last ran."""
    row_elements: Floats
    """The largest power of two that divides the operands' strides. It sets how wide the loads can be."""
    most_splits: Floats
    """Into how many parts the library may cut the contracted size, to keep idle SMs busy."""
    timed_alone: Mask
    switching: Floats
    """The power that the operands' values draw. See `switching_of`."""
    is_linear: Mask | bool = False
    """Both operands run along the contracted size, as in a linear layer."""
    least_tile_area: float = 0
    block_scaled: Mask | bool = False
    """The kernel has one tile, that of the scales' blocks."""


class _Tiling(NamedTuple):
    time_s: Floats
    waves: Floats
    area: Floats
    is_split: Mask


def product_physics(product: Product, rated: Cards, c: Constants) -> Physics:
    cards = at_top_clock(rated)
    m, n, k, batch = product.m, product.n, product.k, product.batch
    tensor, narrow = cards.on_tensor_cores > 0, np.minimum(m, n)
    sm_clocks_per_s, rate = cards.sm_count * cards.clock_hz, _flops_per_clock(cards)
    useful_rate = rate * _pipe_share(cards, rate, c)
    ideal_s = 2 * batch * m * n * k / (useful_rate * sm_clocks_per_s)

    clock_share = _clock_share(cards, rate, c, product.switching)
    # The power controller takes a while to act, and a short call that is timed alone is over before it has.
    if product.timed_alone.any():
        clock_share **= ideal_s / (ideal_s + product.timed_alone * c["throttle_delay_s"])

    tiling = _best_tiling(product, cards, useful_rate, c)
    # Before Volta, the kernels of a linear layer run far below the peak, the more so the deeper they are.
    is_pascal_linear = (cards.process_nm > 12) & product.is_linear
    pascal_s = is_pascal_linear * (c["pascal_cost"] + c["pascal_depth_cost"] * k / (k + _DEEP)) * ideal_s / batch
    tiled_s = (tiling.time_s + pascal_s) / clock_share ** min(c["padding_throttle"], 1)
    # FP32 kernels come in few tile shapes, so a narrow product pays for a wider one. A vector has its own kernel.
    padding = np.where(batch > 1, c["batched_least_side"], c["plain_least_side"]) * (~tensor & (narrow > 1)) / narrow
    sharpness = 8 / np.where(tensor, _tensor_pressure(cards), 1)
    compute_s = soft_max(tiled_s, ideal_s * np.maximum(1 / clock_share, 1 + padding), sharpness)
    if (misaligned := is_misaligned(product, cards)).any():
        compute_s = soft_max(compute_s, misaligned * _narrow_accesses_s(product, cards), 4)
    if (tiny := tensor & (batch > 1) & (narrow > 1) & (narrow <= _TINY_TILE)).any():
        blocks = batch * np.ceil(m / _TINY_TILE) * np.ceil(n / _TINY_TILE)
        compute_s = np.maximum(compute_s, tiny * blocks * _BLOCK_DISPATCH_CLOCKS / cards.clock_hz)

    resident = resident_share(product.dram_bytes, product.l2_bytes) * (1 - product.cold_bytes / product.dram_bytes)
    memory_s, reread_s = stream_s(product.dram_bytes, resident, cards, c), _reread_s(product, cards, c)
    overlap = np.where(tensor, c["tensor_overlap"], c["plain_overlap"])
    launch_s = c["launch_s"] * (_USUAL_CLOCK_HZ / cards.clock_hz) ** c["launch_per_clock"]
    launch_s += product.starts_cold * COLD_START_S + product.block_scaled * c["block_scaled_s"]
    time_s = launch_s + soft_max(soft_max(compute_s, memory_s, overlap), reread_s, 3)

    def features() -> dict[str, Floats]:
        ratios = {
            "tiled": tiled_s / time_s,
            "memory": memory_s / time_s,
            "reread": reread_s / time_s + 0.02,
            "waves": tiling.waves,
            "tile": tiling.area,
            "depth": k,
            "narrow": narrow,
            "wide": np.maximum(m, n),
            "cached": product.dram_bytes / product.l2_bytes,
        }
        shares = {
            "busy": ideal_s / time_s,
            "streaming": memory_s / time_s,
            "throttled": (1 - clock_share) * ideal_s / time_s,
            "resident": resident,
            "split": tiling.is_split.astype(float),
            "last_wave": tiling.waves / np.ceil(tiling.waves),
        }
        return {name: np.log(values) for name, values in ratios.items()} | shares

    busy = np.minimum(ideal_s / clock_share / time_s, 1)
    return Physics(
        time_s,
        launch_s,
        features,
        waves=tiling.waves,
        sustained_clock_hz=np.minimum(cards.clock_hz * (1 - (1 - clock_share) * busy), rated.clock_hz),
        most_of_peak=np.maximum(rate * sm_clocks_per_s / rated.peak_flops_per_s, 1),
        # Measurements on tensor cores are all of single, aligned products, on NVIDIA's server cards from Ampere on.
        unlearned=misaligned | (tensor & ((batch > 1) | ~_copies_ahead(cards) | (cards.above_boost > 0))),
    )


def is_misaligned(product: Product, cards: Cards) -> Mask:
    """Rows that tensor cores cannot load 16 bytes at a time. A product with a vector has kernels that do not mind."""
    is_matrix = np.minimum(product.m, product.n) > 1
    return (cards.on_tensor_cores > 0) & is_matrix & (product.row_elements * cards.element_bytes < VECTOR_BYTES)


def misaligned_flops_per_s(cards: Cards, row_elements: Floats) -> Floats:
    """The most that a large product reaches with misaligned rows."""
    per_access = _elements_per_access(cards, row_elements)
    return _MISALIGNED_TILE * per_access * _NARROW_ACCESSES_PER_CLOCK * cards.sm_count * cards.clock_hz


def sustained_flops_per_s(rated: Cards, c: Constants, switching: Floats) -> Floats:
    """The pipe's peak at the clock that the power limit leaves."""
    cards = at_top_clock(rated)
    rate = _flops_per_clock(cards)
    return rate * cards.sm_count * cards.clock_hz * _clock_share(cards, rate, c, switching)


def resident_share(footprint_bytes: Floats, l2_bytes: Floats) -> Floats:
    """How much of some tensors that were just in use is still in L2."""
    fullness = footprint_bytes / l2_bytes
    return 1 / (1 + fullness * fullness * fullness)


def stream_s(moved_bytes: Floats, resident: Floats, cards: Cards, c: Constants) -> Floats:
    """The time for a kernel to move these bytes once, with the ``resident`` share of them in L2."""
    dram = _dram_bytes_per_s(cards, c)
    l2 = np.maximum(c["l2_bytes_per_clock"] * cards.sm_count * cards.clock_hz, dram)
    steady_s = moved_bytes * ((1 - resident) / dram + resident / l2)
    # Memory takes a while to come up to speed, and a short kernel ends before it has.
    return steady_s + steady_s / (1 + steady_s * cards.clock_hz / c["ramp_clocks"])


def fill(size: Floats, tile: Floats | int) -> Floats:
    """The share of whole tiles that a size uses."""
    return size / rounded_up(size, tile)


def rounded_up(size: Floats, step: Floats | int) -> Floats:
    return np.ceil(size / step) * step


def alignment(sizes: Floats) -> Floats:
    """The largest power of two that divides each size."""
    whole = np.minimum(sizes, 2.0**62).astype(np.int64)
    return (whole & -whole).astype(float)


def _flops_per_clock(cards: Cards) -> Floats:
    """Of one SM. AMD's matrix cores also take FP32, at a rate that data sheets give apart."""
    rate = cards.peak_flops_per_s / (cards.sm_count * cards.clock_hz)
    # Libraries keep their sums in FP32, so without tensor cores 16-bit types gain nothing.
    is_widened = (cards.on_tensor_cores == 0) & (cards.element_bytes < 4)
    rate = np.where(is_widened, cards.fp32_flops_per_s / (cards.sm_count * cards.clock_hz), rate)
    matrix_fp32 = (cards.amd > 0) & (cards.tensor_flops_per_s > 3 * cards.fp32_flops_per_s) & (cards.element_bytes == 4)
    return np.where(matrix_fp32, np.maximum(rate, 256), rate)


def _tensor_rate(cards: Cards) -> Floats:
    """An SM's 16-bit rate, where Volta's and Ada's are 1. A GeForce card's, with FP32 sums, is a half."""
    return cards.tensor_flops_per_s / (cards.sm_count * cards.clock_hz * 1024)


def _tensor_pressure(cards: Cards) -> Floats:
    """How much of a kernel's other work shows. Tensor cores that are held to half their rate leave time for it."""
    return np.minimum(_tensor_rate(cards), 1) ** 2


def _copies_ahead(cards: Cards) -> Mask:
    """From Ampere on, NVIDIA's SMs fill shared memory in the background, several steps ahead of the products."""
    return np.asarray((cards.compute_capability >= 8) & (cards.amd == 0), bool)


def _pipe_share(cards: Cards, rate: Floats, c: Constants) -> Floats:
    """How full the inner loop keeps the pipe."""
    # Since Ampere, 128 FP32 lanes need every issue slot for arithmetic, so each load costs a multiply-add.
    crowded = (rate > 192) & _copies_ahead(cards)
    plain_share = c["plain_share"] * np.where(crowded, c["dual_issue_share"], 1)
    tensor_share = c["tensor_share"] * np.select(
        [cards.amd > 0, _copies_ahead(cards)], [_AMD_SHARE, 1], _SYNCHRONOUS_SHARE
    )
    tensor_share = 1 - (1 - tensor_share) * _tensor_pressure(cards)
    return np.where(cards.on_tensor_cores > 0, tensor_share, plain_share)


def _clock_share(cards: Cards, rate: Floats, c: Constants, switching: Floats) -> Floats:
    """The base clock is the one that the maker promises within the limit. Only tensor cores draw enough to break it."""
    promised = np.where(cards.on_tensor_cores > 0, 0, cards.base_clock_hz / cards.clock_hz)
    demand = _demand(cards, rate, c) * switching
    return np.maximum(sustained_share(cards, demand, c["throttle_exponent"]), promised)


def _demand(cards: Cards, rate: Floats, c: Constants) -> Floats:
    """Watts per SM and GHz with the pipe full. Wider pipes draw more, though less for each FLOP."""
    tensor, tensor_rate = cards.on_tensor_cores > 0, _tensor_rate(cards)
    width = np.where(tensor, tensor_rate * np.minimum(tensor_rate, 1), rate * np.maximum(cards.element_bytes, 4) / 512)
    # Before Ampere the pipe is never full, and draws that much less.
    tensor_demand = c["tensor_demand"] * np.where(cards.compute_capability < 8, _SYNCHRONOUS_SHARE, 1)
    of_unit_width = np.where(tensor, tensor_demand, c["plain_demand"])
    return of_unit_width * width ** c["demand_per_rate"] * (cards.process_nm / 5) ** c["demand_per_process"]


def _best_tiling(product: Product, cards: Cards, rate: Floats, c: Constants) -> _Tiling:
    """The quickest of the library's tiles. Arrays here have a row for each tile and a column for each product."""
    tensor, width, k = cards.on_tensor_cores > 0, cards.element_bytes, product.k
    narrow, wide = np.minimum(product.m, product.n), np.maximum(product.m, product.n)
    waves = np.ceil(narrow / _NARROW) * np.ceil(wide / _WIDE) * (product.batch / cards.sm_count)
    busy_waves = np.maximum(waves, 1)
    rounding = np.where(product.block_scaled, 1, min(c["wave_rounding"], 1))
    rounded_waves = busy_waves + rounding * (np.ceil(waves) - busy_waves)

    # Without tensor cores the operands pass through registers, which costs arithmetic slots along a tile's edges.
    edge_flops = np.where(tensor, 0, np.where(product.batch > 1, c["batched_tile_edge"], c["plain_tile_edge"]))
    port = np.maximum(_tensor_rate(cards), 1) ** c["load_per_rate"]
    arithmetic_clocks = (2 * _AREA + _EDGES * edge_flops) / rate
    load_clocks = _EDGES * (width / (c["load_bytes_per_clock"] * port))
    latency_clocks = c["step_clocks"] / 128 * width / rounded_waves
    step_clocks = np.maximum(np.maximum(arithmetic_clocks, load_clocks), latency_clocks)

    end_clocks = _AREA * (np.maximum(width, 2) / (c["store_bytes_per_clock"] * port))
    end_clocks += np.where(tensor, c["tensor_tile_clocks"], c["plain_tile_clocks"]) * (_AREA / 128**2) ** 0.5
    end_clocks += tensor * cards.amd * _AMD_TILE_CLOCKS

    whole_clocks = rounded_waves * (np.maximum(k, 32 / width) * step_clocks + end_clocks)
    if np.any(product.block_scaled):
        whole_clocks[(_AREA != _SCALE_BLOCK**2) & product.block_scaled] = np.inf
    reduction_clocks = np.where(product.most_splits > 1, c["split_s"] * cards.clock_hz, np.inf)
    split_clocks = np.maximum(waves, 1 / product.most_splits) * k * step_clocks
    split_clocks += busy_waves * 2 * end_clocks + reduction_clocks
    clocks = np.minimum(whole_clocks, split_clocks)
    clocks[_AREA[:, 0] < product.least_tile_area] = np.inf
    best = clocks.argmin(axis=0), np.arange(len(k))
    return _Tiling(clocks[best] / cards.clock_hz, waves[best], _AREA[best[0], 0], clocks[best] < whole_clocks[best])


def _narrow_accesses_s(product: Product, cards: Cards) -> Floats:
    """For misaligned rows the library falls back on older kernels, which load and store 2 or 4 bytes at a time."""
    m, n, tile = product.m, product.n, _MISALIGNED_TILE
    elements = product.batch * (product.k * (m * np.ceil(n / tile) + n * np.ceil(m / tile)) + m * n)
    per_access = _elements_per_access(cards, product.row_elements)
    # With too few tiles to fill the card, the time is that of one of the smallest, on its own SM.
    smallest_edges = np.minimum(m, tile / 2) + np.minimum(n, tile / 2)
    of_one_tile = product.k * smallest_edges / np.minimum(product.most_splits, 4)
    of_busiest_sm = np.maximum(elements / cards.sm_count, of_one_tile)
    time_s: Floats = of_busiest_sm / (per_access * _NARROW_ACCESSES_PER_CLOCK * cards.clock_hz)
    return time_s


def _elements_per_access(cards: Cards, row_elements: Floats) -> Floats:
    return np.minimum(np.maximum(4 / cards.element_bytes, 1), row_elements)


def _dram_bytes_per_s(cards: Cards, c: Constants) -> Floats:
    gddr_share = c["gddr_share"] * np.where(cards.ecc_in_band, c["ecc_share"], 1)
    share = np.where(cards.hbm > 0, c["hbm_share"], gddr_share)
    return cards.dram_bytes_per_s * share * np.where(cards.on_tensor_cores > 0, 1, c["plain_bandwidth_share"])


def _reread_s(product: Product, cards: Cards, c: Constants) -> Floats:
    """Each wave of tiles reads its own panels of the operands, and L2 does not keep large ones until the next."""
    m, n, row_bytes = product.m, product.n, product.k * cards.element_bytes
    panel_bytes = product.batch * m * n * row_bytes / (64 * np.sqrt(cards.sm_count))
    evicted = 1 / (1 + cards.l2_bytes / ((m + n) * row_bytes))
    rereads = np.where(cards.on_tensor_cores > 0, c["reread_share"], c["plain_reread_share"])
    time_s: Floats = rereads * panel_bytes * evicted / _dram_bytes_per_s(cards, c)
    return time_s
