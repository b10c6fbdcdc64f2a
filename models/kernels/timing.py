"""A launch's time from its counts: each unit's busy time, the waits that warps cannot hide, and the waves."""

import math
from dataclasses import dataclass

from perfscope.collectors.source.job import Analysis
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.machine import DRAM_S, L1_CYCLES, SCHEDULERS, SECTOR, Machine
from perfscope.models.kernels.traffic import Traffic, traffic_of

LAUNCH_S = 2e-6
_ON_THE_ALU = 0.75
"""Of integer instructions. The rest are multiply-adds, which run on the FP32 pipe."""
_DEPENDENT_CYCLES, _BRANCH_CYCLES, _BARRIER_CYCLES = 4, 8, 30
"""What a warp waits for a result, and what a branch and a barrier add."""
_MOST_IN_FLIGHT, _TAKEN_REGISTERS, _FEW_REGISTERS = 32, 12, 32
_LIMITING_SHARE = 0.6
"""A unit that is less busy than this is not what limits the kernel."""
_ATOMIC_CYCLES = 3
"""Between two operations on one address."""
_CYCLES_PER_BLOCK = 1.2
"""The chip starts blocks one at a time."""
_SM_SECTORS_PER_CYCLE = 1.5
_CHIP_OVERLAP = 5
"""What all SMs share has many customers, so it stays busier than an SM's own units."""
_PIPE_SHARE, _NARROW_FP64_SHARE = 0.9, 0.85
"""What a kernel reaches of the peak of the tensor and FP64 pipes, and of an FP64 pipe of two lanes."""
ARITHMETIC = ("issue", "fp32", "fp64", "fp16", "integer", "sfu", "tensor")


@dataclass(frozen=True, kw_only=True)
class Timing:
    time_s: float
    clock_hz: float
    busy_s: dict[str, float]
    """The time that each unit would need alone, with the work spread evenly."""
    bound: str
    """The busiest unit, or ``latency``, ``idle SMs`` or ``launch``."""
    waves: float
    traffic: Traffic


def timing_of(
    analysis: Analysis, machine: Machine, clock_hz: float, constants: KernelConstants = FITTED, *, warm: bool = False
) -> Timing:
    counts, sms, resident = analysis.counts, machine.target.sm_count, analysis.occupancy.blocks_per_sm
    traffic = traffic_of(analysis, machine, warm=warm)
    cycles = _busy_cycles(analysis, machine, traffic, clock_hz)
    trip = _round_trip_cycles(analysis, machine, traffic, clock_hz)
    block = _block_of(analysis, cycles, traffic, sms, trip, constants)

    # The fullest SM sets the time.
    most_blocks = math.ceil(counts.blocks / sms)
    full, rest = divmod(most_blocks, resident)
    in_an_sm = max(
        full * block.wave_cycles(resident) + block.wave_cycles(rest),
        counts.imbalance * block.wave_cycles(1),
        counts.longest_warp_round_trips * trip + counts.longest_warp_instructions,
    )
    shared_by_all = max(cycles[unit] for unit in ("l2", "dram", "atomics", "blocks"))
    time_s = LAUNCH_S + _overlapped(_CHIP_OVERLAP, in_an_sm, shared_by_all) / clock_hz

    busy_s = {unit: busy / clock_hz for unit, busy in cycles.items()}
    bound = max(busy_s, key=busy_s.__getitem__)
    if time_s < 2 * LAUNCH_S:
        bound = "launch"
    elif busy_s[bound] < _LIMITING_SHARE * (time_s - LAUNCH_S):
        bound = "idle SMs" if most_blocks * sms > 1.5 * counts.blocks else "latency"
    waves = counts.blocks / (sms * resident)
    return Timing(time_s=time_s, clock_hz=clock_hz, busy_s=busy_s, bound=bound, waves=waves, traffic=traffic)


@dataclass(frozen=True, kw_only=True)
class _Block:
    """The cycles in the life of an average block."""

    warps: int
    busy: float
    """For which each warp holds the SM's units."""
    waiting: float
    """For which each warp waits besides, while any other warp can run."""
    stalled: float
    """For which all its warps wait together, so that only other blocks can run."""
    overlap: float

    def wave_cycles(self, blocks: int) -> float:
        """For so many blocks that share an SM."""
        if not blocks:
            return 0
        return _sharing(self.overlap, self._running(blocks), self._running(1), self.stalled)

    def _running(self, blocks: int) -> float:
        return _sharing(self.overlap, blocks * self.warps * self.busy, self.busy, self.waiting)


def _block_of(
    analysis: Analysis, cycles: dict[str, float], traffic: Traffic, sms: int, trip: float, constants: KernelConstants
) -> _Block:
    counts, work, warps = analysis.counts, analysis.counts.total, analysis.occupancy.warps_per_block
    registers, per_warp = analysis.resources.registers, sms / counts.warps
    port = traffic.l2_sectors / sms / _SM_SECTORS_PER_CYCLE
    busy = _overlapped(constants.overlap, max(cycles[unit] for unit in ARITHMETIC), max(cycles["l1"], port))

    # Loads in flight need registers, so a thread with few makes more trips than its PTX shows.
    in_flight = min(work.global_load_requests / max(work.global_round_trips, 1), _MOST_IN_FLIGHT)
    trips = work.global_round_trips / counts.warps * max(in_flight / max((registers - _TAKEN_REGISTERS) / 2, 4), 1)
    barriers = work.barriers / counts.warps

    # A block lasts as long as its longest warp, which has one scheduler's pipes. With many registers it has many
    # independent results, so it waits less between instructions.
    instructions = max(counts.longest_warp_instructions / counts.imbalance, work.instructions / counts.warps)
    longest = instructions * counts.warps / max(work.instructions, 1)
    gap = _DEPENDENT_CYCLES * min(_FEW_REGISTERS / max(registers, 1), 1)
    own_pipes = (SCHEDULERS - 1) * per_warp * max(cycles[unit] for unit in ARITHMETIC if unit != "fp64")
    # Even if few warps read shared memory between two barriers, the others wait for them.
    shared_trips = work.shared_round_trips / counts.warps
    shared_trips = max(longest * shared_trips, min(barriers, warps * shared_trips))
    waiting = max(instructions * gap, own_pipes) + longest * work.branches / counts.warps * _BRANCH_CYCLES
    waiting += shared_trips * L1_CYCLES + max(trips - barriers, 0) * trip

    turnover = constants.turnover_cycles + constants.warp_start_cycles * warps
    stalled = min(trips, barriers) * trip + barriers * _BARRIER_CYCLES + turnover
    return _Block(warps=warps, busy=busy * per_warp, waiting=waiting, stalled=stalled, overlap=constants.overlap)


def tensor_cycles(analysis: Analysis, machine: Machine) -> float:
    """Summed over SMs, at the peak rate. Raises `NotModelledError` if the GPU has no rate for one of the types."""
    form, by_type = analysis.resources.tensor_form, analysis.counts.tensor_flops
    return sum(flops / machine.tensor_flops_per_cycle(dtype, form) for dtype, flops in by_type.items())


def _busy_cycles(analysis: Analysis, machine: Machine, traffic: Traffic, clock_hz: float) -> dict[str, float]:
    counts, work, spills = analysis.counts, analysis.counts.total, traffic.spill_requests
    tensor = tensor_cycles(analysis, machine)
    wavefronts = work.l1_wavefronts + work.shared_wavefronts + work.shuffles + spills
    fp64_share = _PIPE_SHARE if machine.fp64_rate > 0.5 else _NARROW_FP64_SHARE
    in_each_sm = {
        "issue": (work.instructions + spills) / SCHEDULERS,
        "fp32": (work.fp32_instructions + (1 - _ON_THE_ALU) * work.integer_instructions) / machine.fp32_rate,
        "fp64": work.fp64_instructions / machine.fp64_rate / fp64_share,
        "fp16": work.fp16_instructions / machine.fp16_rate,
        "integer": _ON_THE_ALU * work.integer_instructions / machine.integer_rate,
        "sfu": work.sfu_instructions / machine.sfu_rate + work.conversion_instructions / machine.conversion_rate,
        "tensor": tensor / _PIPE_SHARE,
        "l1": max((work.memory_instructions + spills) / machine.memory_rate, wavefronts, work.constant_requests),
    }
    return {
        **{unit: cycles / machine.target.sm_count for unit, cycles in in_each_sm.items()},
        "l2": traffic.l2_turns / machine.l2_sectors_per_cycle,
        "dram": traffic.dram_turns_bytes / machine.dram_bytes_per_s * clock_hz,
        "atomics": counts.hottest_atomic * _ATOMIC_CYCLES,
        "blocks": counts.blocks * _CYCLES_PER_BLOCK,
    }


def _round_trip_cycles(analysis: Analysis, machine: Machine, traffic: Traffic, clock_hz: float) -> float:
    """A wait lasts as long as its slowest sector."""
    trips = max(analysis.counts.total.global_round_trips, 1)
    to_l2 = min(traffic.l2_read_sectors / trips, 1)
    to_dram = min(traffic.dram_read_bytes / SECTOR / trips, 1)
    return L1_CYCLES + to_l2 * (machine.l2_cycles - L1_CYCLES) + to_dram * DRAM_S * clock_hz


def _sharing(power: float, all_busy: float, one_busy: float, waiting: float) -> float:
    """Several customers of one unit. Alone, each takes its busy time and its waits; many hide each other's waits."""
    return math.pow(max(all_busy**power + (one_busy + waiting) ** power - one_busy**power, 0), 1 / power)


def _overlapped(power: float, *times: float) -> float:
    return math.pow(sum(time**power for time in times), 1 / power)
