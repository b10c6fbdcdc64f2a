"""A launch's time from its counts.

1. Each unit (a pipe, L1, L2, DRAM) gets the cycles for which it would be busy if it worked alone.
2. An average block gets its busy cycles and its waits. Warps and blocks on one SM hide each other's waits.
3. The fullest SM runs its blocks in waves. That time overlaps with the busiest of the units that all SMs share.
"""

import math
from dataclasses import dataclass, replace

from perfscope.collectors.source.counts import Counts
from perfscope.collectors.source.job import Analysis
from perfscope.models.kernels.constants import FITTED, KernelConstants
from perfscope.models.kernels.machine import DRAM_S, L1_CYCLES, SCHEDULERS, SECTOR, Machine
from perfscope.models.kernels.scheduled import Scheduled, scheduled_of
from perfscope.models.kernels.traffic import Traffic, traffic_of

LAUNCH_S = 2e-6
_ON_THE_ALU = 0.75
"""Of integer instructions. The rest are multiply-adds, which run on the FP32 pipe."""
_DEPENDENT_CYCLES, _BRANCH_CYCLES, _BARRIER_CYCLES = 4, 8, 30
"""What a warp waits for a result, and what a branch and a barrier add."""
_FEW_REGISTERS = 32
"""A thread with no more than these waits in full for each result."""
_IDLE_SMS_RATIO = 1.5
"""The SMs are called idle if they have room for this many times the blocks in the time of the fullest."""
_LIMITING_SHARE = 0.6
"""A unit that is less busy than this is not what limits the kernel."""
_ATOMIC_CYCLES = 3
"""Between two operations on one address."""
_CYCLES_PER_BLOCK = 1.2
"""The chip starts blocks one at a time."""
_SM_SECTORS_PER_CYCLE = 1.5
"""What an SM's port to L2 carries."""
_CHIP_OVERLAP = 5
"""The exponent of `_overlapped` for what all SMs share, which stays busier than an SM's own units."""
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
    counts, sms, blocks_per_wave = analysis.counts, machine.target.sm_count, analysis.occupancy.blocks_per_sm
    scheduled = scheduled_of(analysis)
    traffic = traffic_of(analysis, machine, scheduled, warm=warm)
    cycles = _busy_cycles(analysis, machine, scheduled, traffic, clock_hz, constants)
    latency = _latency(counts, machine, scheduled, traffic, clock_hz, constants)
    block = _average_block(analysis, cycles, scheduled, traffic.l2_sectors, sms, latency, constants)

    blocks_on_fullest_sm = math.ceil(counts.blocks / sms)
    full_waves, in_last_wave = divmod(blocks_on_fullest_sm, blocks_per_wave)
    all_waves = full_waves * block.wave_cycles(blocks_per_wave) + block.wave_cycles(in_last_wave)
    longest_block = counts.imbalance * block.wave_cycles(1)
    longest_warp = counts.longest_warp_round_trips * latency.global_cycles + counts.longest_warp_instructions
    sm_cycles = max(all_waves, longest_block, longest_warp)
    chip_cycles = max(cycles[unit] for unit in ("l2", "dram", "atomics", "blocks"))
    time_s = LAUNCH_S + _overlapped(_CHIP_OVERLAP, sm_cycles, chip_cycles) / clock_hz

    busy_s = {unit: busy / clock_hz for unit, busy in cycles.items()}
    leaves_sms_idle = blocks_on_fullest_sm * sms > _IDLE_SMS_RATIO * counts.blocks
    return Timing(
        time_s=time_s,
        clock_hz=clock_hz,
        busy_s=busy_s,
        bound=_bound(time_s, busy_s, leaves_sms_idle),
        waves=counts.blocks / (sms * blocks_per_wave),
        traffic=traffic,
    )


def _bound(time_s: float, busy_s: dict[str, float], leaves_sms_idle: bool) -> str:
    if time_s < 2 * LAUNCH_S:
        return "launch"
    busiest = max(busy_s, key=busy_s.__getitem__)
    if busy_s[busiest] >= _LIMITING_SHARE * (time_s - LAUNCH_S):
        return busiest
    return "idle SMs" if leaves_sms_idle else "latency"


@dataclass(frozen=True, kw_only=True)
class _Latency:
    """Of one wait for memory."""

    global_cycles: float
    local_cycles: float


@dataclass(frozen=True, kw_only=True)
class _AverageBlock:
    warps: int
    busy_cycles: float
    """For which each warp holds the SM's units."""
    waiting_cycles: float
    """For which each warp waits besides, while any other warp can run."""
    stalled_cycles: float
    """For which all its warps wait together, so that only other blocks can run."""
    overlap: float

    def wave_cycles(self, blocks: int) -> float:
        """The time that this many blocks take if they share an SM."""
        if not blocks:
            return 0
        return _with_waits_hidden(
            self.overlap, all_busy=self._unstalled(blocks), one_busy=self._unstalled(1), waiting=self.stalled_cycles
        )

    def _unstalled(self, blocks: int) -> float:
        all_busy = blocks * self.warps * self.busy_cycles
        return _with_waits_hidden(self.overlap, all_busy, one_busy=self.busy_cycles, waiting=self.waiting_cycles)


def _average_block(
    analysis: Analysis,
    cycles: dict[str, float],
    scheduled: Scheduled,
    l2_sectors: float,
    sms: int,
    latency: _Latency,
    constants: KernelConstants,
) -> _AverageBlock:
    """``cycles`` are each unit's busy cycles in an SM."""
    counts, warps = analysis.counts, analysis.occupancy.warps_per_block
    warps_share_of_sm = sms / counts.warps
    l2_port = l2_sectors / sms / _SM_SECTORS_PER_CYCLE
    sm_busy = _overlapped(constants.overlap, max(cycles[unit] for unit in ARITHMETIC), max(cycles["l1"], l2_port))
    busy_cycles = sm_busy * warps_share_of_sm

    # However idle the SM is, a warp goes no faster than the assembler scheduled it.
    scheduled_cycles = (scheduled.loop_issue_cycles + counts.total.shared_round_trips * L1_CYCLES) / counts.warps
    within_sm = max(_waits_within_sm(analysis, cycles, warps_share_of_sm), scheduled_cycles - busy_cycles)
    for_local_memory = scheduled.local_round_trips / counts.warps * latency.local_cycles

    # A wait for global memory that ends at a barrier stalls the whole block. Any other holds up only its own warp.
    round_trips, barriers = scheduled.global_round_trips / counts.warps, counts.total.barriers / counts.warps
    stalling_trips, own_trips = min(round_trips, barriers), max(round_trips - barriers, 0)
    block = _AverageBlock(
        warps=warps,
        busy_cycles=busy_cycles,
        waiting_cycles=within_sm + for_local_memory + own_trips * latency.global_cycles,
        stalled_cycles=stalling_trips * latency.global_cycles + barriers * _BARRIER_CYCLES,
        overlap=constants.overlap,
    )
    for_copies = _waits_for_copies(counts, block.wave_cycles(1), latency.global_cycles)
    turnover = constants.turnover_cycles + constants.warp_start_cycles * warps
    return replace(block, stalled_cycles=block.stalled_cycles + for_copies + turnover)


def _waits_for_copies(counts: Counts, working_cycles: float, round_trip: float) -> float:
    """The cycles that a block waits for asynchronous copies, if it takes ``working_cycles`` without those waits.

    A copy has the steps of its lead to arrive in. What is left of its round trip is shared among the waits that come
    while it is under way.
    """
    waits = counts.total.copy_waits / counts.warps
    if not waits:
        return 0
    lead_steps = counts.total.copy_lead_steps / counts.total.copy_waits
    return max(waits * round_trip - lead_steps * working_cycles, 0) / (1 + math.floor(lead_steps))


def _waits_within_sm(analysis: Analysis, cycles: dict[str, float], warps_share_of_sm: float) -> float:
    """The cycles that a block's longest warp waits for results, branches and shared memory."""
    counts, work = analysis.counts, analysis.counts.total
    instructions = max(counts.longest_warp_instructions / counts.imbalance, work.instructions / counts.warps)
    longest_over_average = instructions * counts.warps / max(work.instructions, 1)

    # With many registers a warp has many independent results, so it waits less between instructions.
    cycles_per_result = _DEPENDENT_CYCLES * min(_FEW_REGISTERS / max(analysis.resources.registers, 1), 1)
    # It has only one scheduler's pipes, though its busy time counts on those of all. FP64 is shared by the SM.
    busiest_pipe = max(cycles[unit] for unit in ARITHMETIC if unit != "fp64")
    for_own_pipes = (SCHEDULERS - 1) * warps_share_of_sm * busiest_pipe
    for_results = max(instructions * cycles_per_result, for_own_pipes)
    for_branches = longest_over_average * work.branches / counts.warps * _BRANCH_CYCLES

    # Even if few warps read shared memory between two barriers, the others wait for them.
    shared_trips = work.shared_round_trips / counts.warps
    trips_of_any_warp = min(work.barriers / counts.warps, analysis.occupancy.warps_per_block * shared_trips)
    for_shared = max(longest_over_average * shared_trips, trips_of_any_warp) * L1_CYCLES
    return for_results + for_branches + for_shared


def tensor_cycles(analysis: Analysis, machine: Machine) -> float:
    """Summed over SMs, at the peak rate. Raises `NotModelledError` if the GPU has no rate for one of the types."""
    form, by_type = analysis.resources.tensor_form, analysis.counts.tensor_flops
    return sum(flops / machine.tensor_flops_per_cycle(dtype, form) for dtype, flops in by_type.items())


def _busy_cycles(
    analysis: Analysis,
    machine: Machine,
    scheduled: Scheduled,
    traffic: Traffic,
    clock_hz: float,
    constants: KernelConstants,
) -> dict[str, float]:
    """The cycles that each unit would need alone, with the work spread evenly over the SMs."""
    counts, work, spills = analysis.counts, analysis.counts.total, traffic.spill_requests
    tensor = tensor_cycles(analysis, machine)
    lookups = constants.lookup_cycles * traffic.l1_looked_up_lines
    for_global = max(work.l1_wavefronts, lookups) + constants.fill_cycles * traffic.l1_filled_lines
    for_spills = scheduled.spill_loaded_words + scheduled.spill_stored_words
    wavefronts = for_global + for_spills + work.shared_wavefronts + work.shuffles
    fp64_share = _PIPE_SHARE if machine.fp64_rate > 0.5 else _NARROW_FP64_SHARE
    summed_over_sms = {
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
        **{unit: cycles / machine.target.sm_count for unit, cycles in summed_over_sms.items()},
        "l2": _l2_cycles(machine, traffic, constants),
        "dram": traffic.dram_cost_bytes / machine.dram_bytes_per_s * clock_hz,
        "atomics": counts.hottest_atomic * _ATOMIC_CYCLES,
        "blocks": counts.blocks * _CYCLES_PER_BLOCK,
    }


def _l2_cycles(machine: Machine, traffic: Traffic, constants: KernelConstants) -> float:
    """What several SMs read from a partitioned L2 crosses the narrow link between the partitions only once."""
    shared_sectors = traffic.l2_shared_sectors if machine.has_partitioned_l2 else 0
    shared_per_cycle = machine.target.sm_count * constants.shared_read_bytes / SECTOR
    return (traffic.l2_cost_sectors - shared_sectors) / machine.l2_sectors_per_cycle + shared_sectors / shared_per_cycle


def _latency(
    counts: Counts,
    machine: Machine,
    scheduled: Scheduled,
    traffic: Traffic,
    clock_hz: float,
    constants: KernelConstants,
) -> _Latency:
    """A wait for global memory lasts as long as its slowest sector."""
    waits = max(scheduled.global_round_trips + counts.total.copy_waits, 1)
    share_to_l2 = min(traffic.l2_read_sectors / waits, 1)
    share_to_dram = min(traffic.dram_read_bytes / SECTOR / waits, 1)
    l2_adds, dram_adds = machine.l2_cycles - L1_CYCLES, DRAM_S * clock_hz
    local_misses = traffic.local_missing_l1 * l2_adds + traffic.local_missing_l2 * dram_adds
    return _Latency(
        global_cycles=L1_CYCLES + share_to_l2 * l2_adds + share_to_dram * dram_adds,
        local_cycles=L1_CYCLES + constants.local_queueing * local_misses,
    )


def _with_waits_hidden(exponent: float, all_busy: float, one_busy: float, waiting: float) -> float:
    """The time for warps or blocks that share a unit.

    One alone takes its busy time and its waits. Many hide each other's waits, so they take nearly ``all_busy``.
    """
    total = all_busy**exponent + (one_busy + waiting) ** exponent - one_busy**exponent
    return math.pow(max(total, 0), 1 / exponent)


def _overlapped(exponent: float, *times: float) -> float:
    """Between the sum of the times, for an exponent of 1, and the longest alone, for a large one."""
    return math.pow(sum(time**exponent for time in times), 1 / exponent)
