"""What one launch of a kernel executes, as emulating its PTX finds it."""

from typing import Literal

import msgspec

from perfscope.core.errors import PerfscopeError

DoubtKind = Literal["branch", "loop", "address", "instruction", "sample"]
MOST_PASSES = 4
"""Data that is read more often than this is being shared by neighbours, close together in time."""


class NotModelledError(PerfscopeError):
    """The emulation abstains: the kernel uses something that it does not model, or does not end."""


class ExecutedWork(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Totals for the launch, or for one source line of it. Instructions and requests count once per warp."""

    instructions: float = 0
    """Issued: the sum of the pipes below, as near as may be to what ptxas leaves."""
    thread_instructions: float = 0
    """The same, times the lanes that took part. Divergence puts it under 32 times ``instructions``."""
    fp32_instructions: float = 0
    fp64_instructions: float = 0
    fp16_instructions: float = 0
    integer_instructions: float = 0
    """Also logic, comparisons, selections and moves."""
    sfu_instructions: float = 0
    conversion_instructions: float = 0
    """Conversions to or from 64-bit floats are among the FP64 instructions."""
    memory_instructions: float = 0
    """All that the load/store unit issues: global, local and shared accesses, atomics and shuffles."""
    tensor_instructions: float = 0
    control_instructions: float = 0
    uniform_instructions: float = 0
    """Constant loads, special registers and the like, which take an issue slot and no busy pipe."""

    fp32_flops: float = 0
    """Of active lanes. An add or a multiply is 1, a fused one 2; a division or a special function is 1."""
    fp64_flops: float = 0
    fp16_flops: float = 0
    tensor_flops: float = 0

    global_load_requests: float = 0
    global_load_sectors: float = 0
    global_load_ideal_sectors: float = 0
    """Sectors that the same distinct bytes would fill if they were adjacent."""
    global_load_lines: float = 0
    """Distinct 128-byte lines of each request, summed."""
    bulk_load_sectors: float = 0
    """The part of ``global_load_sectors`` that TMA copies. It all comes from L2, and a multicast counts once."""
    global_store_requests: float = 0
    global_store_sectors: float = 0
    global_store_ideal_sectors: float = 0
    global_store_lines: float = 0
    local_requests: float = 0
    """Arrays on a thread's stack. Spills are not in PTX."""
    local_sectors: float = 0
    l1_wavefronts: float = 0
    """Cycles of L1's data stage for global and local accesses. Shared memory's come on top."""
    constant_requests: float = 0
    """Loads from constant memory at a computed address, once for each distinct address in the warp."""

    shared_load_requests: float = 0
    shared_store_requests: float = 0
    shared_wavefronts: float = 0
    """Of loads, stores and atomics."""
    shared_ideal_wavefronts: float = 0
    """The same with no bank conflicts."""
    shuffles: float = 0

    global_atomic_requests: float = 0
    global_atomic_sectors: float = 0
    global_atomic_operations: float = 0
    """One per lane, or one per warp where the compiler merges a warp's integer operations on one address."""
    shared_atomic_requests: float = 0

    branches: float = 0
    divergent_branches: float = 0
    barriers: float = 0
    """Arrivals of warps at block-wide barriers."""
    global_round_trips: float = 0
    """Waits of a warp for global loads, summed over warps. Loads that are in flight together are one wait, and a
    wait counts for less where the warp has other instructions to issue meanwhile."""
    shared_round_trips: float = 0
    """The same for shared memory and shuffles."""
    copy_waits: float = 0
    """Waits of a warp, in a loop, for asynchronous copies from global memory. They are not among the round trips."""
    copy_lead_steps: float = 0
    """How long before each of those waits its copy began, summed. A step is the work from one such wait to the next,
    so each further stage of a pipeline adds 1."""

    @property
    def flops(self) -> float:
        return self.fp32_flops + self.fp64_flops + self.fp16_flops + self.tensor_flops


class Footprint(msgspec.Struct, frozen=True, kw_only=True):
    """Distinct bytes of global memory, in whole 32-byte sectors. Atomics both read and write."""

    read_bytes: float = 0
    written_bytes: float = 0


class Doubt(msgspec.Struct, frozen=True, kw_only=True):
    """Something that the emulation had to assume."""

    kind: DoubtKind
    message: str
    line: int | None
    weight: Literal["low", "high"]
    """How much it may change the counts."""


class Counts(msgspec.Struct, frozen=True, kw_only=True):
    blocks: int
    warps: int
    """Of the whole launch."""
    total: ExecutedWork
    lines: dict[int, ExecutedWork] = {}
    """By line of the kernel's source file, or of the PTX itself where that has no line information."""
    tensor_flops: dict[str, float] = {}
    """By the inputs' type: fp16, bf16, tf32, fp64, fp8, int8, int4..."""
    block_footprint: Footprint = Footprint()
    """Of an average block: the least that its L1 exchanges with L2."""
    wave_footprint: Footprint = Footprint()
    """Of ``wave_blocks`` blocks that run together."""
    wave_blocks: int = 1
    footprint: Footprint = Footprint()
    """Of the launch: the least DRAM traffic from a cold cache."""
    buffers: dict[int, Footprint] = {}
    """The launch's footprint in each buffer that it touches, by the buffer's position among the arguments.

    It comes from a sample of blocks, and never exceeds the span from the lowest address to the highest. It is 0 only
    if no sampled block makes such an access."""
    wave_passes: float = 1
    """How often a block reads the average byte of a wave's footprint, in the buffers that it reads a few times."""
    shared_reach_bytes: int = 0
    """The end of the furthest shared access whose address does not depend on data."""
    misses_buffers: bool = False
    """A global access whose address does not depend on data lies in no buffer."""
    hottest_atomic: float = 0
    """Global atomic operations of the launch on the busiest address. They take turns."""
    imbalance: float = 1
    """Instructions of the busiest block over those of the average one."""
    longest_warp_instructions: float = 0
    longest_warp_round_trips: float = 0
    """Global round trips of the warp that makes most."""
    doubts: tuple[Doubt, ...] = ()
