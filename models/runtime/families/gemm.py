"""The physics of a tiled matrix product, which matmul and conv2d share.

A library picks a tile, and perhaps splits the contracted size, to finish soonest. Tiles run in waves over the SMs, each
at the pace of its arithmetic or of its loads. The power limit and the memory set two more floors under the time.
"""

from dataclasses import dataclass

import numpy as np

from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.throttle import sustained_share
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, soft_max

_TILES = np.array([(128, 256), (128, 128), (64, 128), (64, 64), (32, 64), (16, 64), (8, 32)], float)
_NARROW, _WIDE = _TILES[:, :1], _TILES[:, 1:]
_VECTOR_BYTES = 16
_USUAL_CLOCK_HZ = 2e9
_DEEP = 16384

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
    """``batch`` products of m x k by k x n."""

    m: Floats
    n: Floats
    k: Floats
    batch: Floats
    dram_bytes: Floats
    l2_bytes: Floats
    """How much of the operands can still be in L2 from the call before."""
    row_elements: Floats
    """The largest power of two that divides the operands' row lengths. It sets how wide the loads can be."""
    timed_alone: Mask


def product_physics(product: Product, cards: Cards, c: Constants) -> Physics:
    m, n, k, batch = product.m, product.n, product.k, product.batch
    tensor, flops = cards.on_tensor_cores > 0, 2 * batch * m * n * k
    sm_clocks_per_s = cards.sm_count * cards.clock_hz
    rate = _flops_per_clock(cards)
    # Since Ampere, 128 FP32 lanes need every issue slot for arithmetic, so each load costs a multiply-add.
    crowded = (rate > 192) & (cards.amd == 0) & (cards.compute_capability >= 8)
    plain_share = c["plain_share"] * np.where(crowded, c["dual_issue_share"], 1)
    useful_rate = rate * np.where(tensor, c["tensor_share"], plain_share)
    ideal_s = flops / (useful_rate * sm_clocks_per_s)

    tiled_s, waves, area, split = _best_tiling(product, cards, useful_rate, c)
    clock_share = _clock_share(cards, rate, c)
    # The power controller takes a while to act, and a short call that is timed alone is over before it has.
    clock_share **= ideal_s / (ideal_s + product.timed_alone * c["throttle_delay_s"])
    # Before Volta, large single products run far below the peak, the more so the deeper they are.
    deep = c["pascal_cost"] + c["pascal_depth_cost"] * k / (k + _DEEP)
    tiled_s += deep * (cards.process_nm > 12) * ideal_s / batch
    tiled_s /= clock_share ** min(c["padding_throttle"], 1)
    narrow_loads = np.log2(_VECTOR_BYTES / np.minimum(product.row_elements * cards.element_bytes, _VECTOR_BYTES))
    # Each halving of the load width costs at most as much as doubling the work; fast tensor cores starve soonest.
    starved = np.where(tensor, np.clip(1.5 * (_tensor_rate(cards) / 2) ** 0.2, 1.2, 1.9), 1) ** narrow_loads
    # FP32 kernels come in few tile shapes, so a narrow product pays for a wider one. A vector has its own kernel.
    narrow = np.minimum(m, n)
    padding = np.where(batch > 1, c["batched_least_side"], c["plain_least_side"]) * (~tensor & (narrow > 1)) / narrow
    compute_s = soft_max(tiled_s, ideal_s * np.maximum(1 / clock_share, starved + padding), 8)

    resident = 1 / (1 + (product.dram_bytes / product.l2_bytes) ** 3)
    memory_s, reread_s = _memory_s(product, cards, resident, c)
    overlap = np.where(tensor, c["tensor_overlap"], c["plain_overlap"])
    launch_s = c["launch_s"] * (_USUAL_CLOCK_HZ / cards.clock_hz) ** c["launch_per_clock"]
    work_s = soft_max(soft_max(compute_s, memory_s, overlap), reread_s, 3)
    time_s = launch_s + work_s

    def features() -> dict[str, Floats]:
        ratios = {
            "tiled": tiled_s / time_s,
            "memory": memory_s / time_s,
            "reread": reread_s / time_s + 0.02,
            "waves": waves,
            "tile": area,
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
            "split": split,
            "last_wave": waves / np.ceil(waves),
        }
        return {name: np.log(values) for name, values in ratios.items()} | shares

    busy = np.minimum(ideal_s / clock_share / time_s, 1)
    clock_hz = cards.clock_hz * (1 - (1 - clock_share) * busy)
    most = rate * sm_clocks_per_s / cards.peak_flops_per_s
    return Physics(time_s, launch_s, features, waves=waves, sustained_clock_hz=clock_hz, most_of_peak=most)


def sustained_flops_per_s(cards: Cards, c: Constants) -> Floats:
    """The pipe's peak at the clock that the power limit leaves."""
    rate = _flops_per_clock(cards)
    clock_share = _clock_share(cards, rate, c)
    return rate * cards.sm_count * cards.clock_hz * clock_share


def fill(size: Floats, tile: Floats | int) -> Floats:
    """The share of whole tiles that a size uses."""
    return size / (np.ceil(size / tile) * tile)


def alignment(sizes: Floats) -> Floats:
    """The largest power of two that divides each size."""
    whole = np.minimum(sizes, 2.0**62).astype(np.int64)
    return (whole & -whole).astype(float)


def _flops_per_clock(cards: Cards) -> Floats:
    """Of one SM. AMD's matrix cores also take FP32, at a rate that data sheets give apart."""
    rate = cards.peak_flops_per_s / (cards.sm_count * cards.clock_hz)
    matrix_fp32 = (cards.amd > 0) & (cards.tensor_flops_per_s > 3 * cards.fp32_flops_per_s) & (cards.element_bytes == 4)
    return np.where(matrix_fp32, np.maximum(rate, 256), rate)


def _tensor_rate(cards: Cards) -> Floats:
    """An SM's 16-bit rate, where Volta's and Ada's are 1."""
    return cards.tensor_flops_per_s / (cards.sm_count * cards.clock_hz * 1024)


def _clock_share(cards: Cards, rate: Floats, c: Constants) -> Floats:
    """The base clock is the one that the maker promises within the limit. Only tensor cores draw enough to break it."""
    promised = np.where(cards.on_tensor_cores > 0, 0, cards.base_clock_hz / cards.clock_hz)
    return np.maximum(sustained_share(cards, _demand(cards, rate, c), c["throttle_exponent"]), promised)


def _demand(cards: Cards, rate: Floats, c: Constants) -> Floats:
    """Watts per SM and GHz with the pipe full. Wider pipes draw more, though less for each FLOP."""
    tensor = c["tensor_demand"] * _tensor_rate(cards) ** c["demand_per_rate"]
    plain = c["plain_demand"] * (rate * cards.element_bytes / 512) ** c["demand_per_rate"]
    return np.where(cards.on_tensor_cores > 0, tensor, plain) * (cards.process_nm / 5) ** c["demand_per_process"]


def _best_tiling(product: Product, cards: Cards, rate: Floats, c: Constants) -> tuple[Floats, Floats, Floats, Floats]:
    """The quickest tile's time, waves and area, and whether it splits the contracted size."""
    tensor, width, k = cards.on_tensor_cores > 0, cards.element_bytes, product.k
    narrow, wide = np.minimum(product.m, product.n), np.maximum(product.m, product.n)
    area, edges = _NARROW * _WIDE, _NARROW + _WIDE
    waves = np.ceil(narrow / _NARROW) * np.ceil(wide / _WIDE) * (product.batch / cards.sm_count)
    rounded = np.maximum(waves, 1)
    rounded += min(c["wave_rounding"], 1) * (np.ceil(waves) - rounded)

    # Without tensor cores the operands pass through registers, which costs arithmetic slots along a tile's edges.
    edge = np.where(tensor, 0, np.where(product.batch > 1, c["batched_tile_edge"], c["plain_tile_edge"]))
    port = np.maximum(_tensor_rate(cards), 1) ** c["load_per_rate"]
    step = np.maximum((2 * area + edges * edge) / rate, edges * (width / (c["load_bytes_per_clock"] * port)))
    step = np.maximum(step, c["step_clocks"] / 128 * width / rounded)
    ending = area * (np.maximum(width, 2) / (c["store_bytes_per_clock"] * port))
    ending += np.where(tensor, c["tensor_tile_clocks"], c["plain_tile_clocks"]) * (area / 128**2) ** 0.5
    whole = rounded * (np.maximum(k, 32 / width) * step + ending)
    shared = np.maximum(waves, 1 / 32) * k * step + np.maximum(waves, 1) * 2 * ending + c["split_s"] * cards.clock_hz
    clocks = np.where(product.batch > 1, whole, np.minimum(whole, shared))
    best = clocks.argmin(axis=0), np.arange(len(k))
    return clocks[best] / cards.clock_hz, waves[best], area[best[0], 0], (clocks[best] < whole[best]).astype(float)


def _memory_s(product: Product, cards: Cards, resident: Floats, c: Constants) -> tuple[Floats, Floats]:
    """The time to move each operand once, and that of all the reads that miss L2."""
    tensor, width = cards.on_tensor_cores > 0, cards.element_bytes
    share = np.where(cards.hbm > 0, c["hbm_share"], c["gddr_share"] * c["ecc_share"] ** cards.ecc_in_band)
    dram = cards.dram_bytes_per_s * share * np.where(tensor, 1, c["plain_bandwidth_share"])
    l2 = np.maximum(c["l2_bytes_per_clock"] * cards.sm_count * cards.clock_hz, dram)
    once_s = product.dram_bytes * ((1 - resident) / dram + resident / l2)
    # Memory takes a while to come up to speed, and a short kernel ends before it has.
    once_s += 1 / (1 / once_s + cards.clock_hz / c["ramp_clocks"])

    # Each wave of tiles reads its own panels of the operands, and L2 does not keep large ones until the next.
    panels = product.batch * product.m * product.n * product.k * width / (64 * np.sqrt(cards.sm_count))
    evicted = 1 / (1 + cards.l2_bytes / ((product.m + product.n) * product.k * width))
    rereads = np.where(tensor, c["reread_share"], c["plain_reread_share"])
    return once_s, rereads * panels * evicted / dram
