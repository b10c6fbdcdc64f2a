"""Whether a launch is possible, and how many of its blocks an SM holds at once."""

import math
from collections.abc import Sequence

import msgspec

from perfscope.collectors.source.compiled import InfeasibleError
from perfscope.collectors.source.counts import NotModelledError
from perfscope.core.architectures import architecture_of
from perfscope.core.gpu import Gpu

WARP = 32
_REGISTERS, _REGISTER_UNIT = 65536, 256
_MOST_THREADS, _MOST_BLOCK, _MOST_GRID = 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_OLDEST_CAPABILITY = 50


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """What compiling and emulating need to know of a GPU."""

    capability: int
    """Such as 86."""
    sm_count: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_bytes_per_sm: int

    @staticmethod
    def of(gpu: Gpu) -> "Target":
        if (gpu.vendor or "NVIDIA").upper() != "NVIDIA":
            raise NotModelledError("source is modelled only for NVIDIA's GPUs")
        if not gpu.compute_capability or not gpu.sm_count:
            raise NotModelledError(f"the specification of {gpu.id} needs compute_capability and sm_count")
        architecture = architecture_of(gpu)
        capability = round(architecture.capability * 10)
        if capability < _OLDEST_CAPABILITY:
            raise NotModelledError(f"compute capability {gpu.compute_capability} is older than any that is modelled")
        return Target(
            capability=capability,
            sm_count=gpu.sm_count,
            threads_per_sm=gpu.max_threads_per_sm or architecture.threads_per_sm,
            blocks_per_sm=architecture.blocks_per_sm,
            shared_bytes_per_sm=int(gpu.shared_bytes_per_sm or architecture.shared_kib_per_sm << 10),
        )


class Occupancy(msgspec.Struct, frozen=True, kw_only=True):
    blocks_per_sm: int
    warps_per_block: int
    fraction: float
    """Of the SM's warp slots."""
    limit: str
    shared_bytes: int
    """What a block takes, with the driver's part."""


def check_shape(grid: Sequence[int], block: Sequence[int]) -> None:
    if math.prod(block) > _MOST_THREADS:
        raise InfeasibleError(f"its block has {math.prod(block):,} threads, and the most is {_MOST_THREADS:,}")
    for what, shape, limits in (("block", block, _MOST_BLOCK), ("grid", grid, _MOST_GRID)):
        for axis, size, most in zip("xyz", shape, limits, strict=False):
            if size > most:
                raise InfeasibleError(f"its {what} is {size:,} along {axis}, and the most is {most:,}")


def occupancy_of(target: Target, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    """A kernel with over 48 KiB of dynamic shared memory is taken to have opted in to it."""
    warps = math.ceil(threads / WARP)
    reserved, unit = (1024, 128) if target.capability >= 80 else (0, 256)
    most_shared = target.shared_bytes_per_sm - reserved if target.capability >= 70 else 48 << 10
    if shared_bytes > most_shared:
        raise InfeasibleError(f"it needs {shared_bytes:,} bytes of shared memory, and a block can have {most_shared:,}")
    taken = _rounded_up(shared_bytes + reserved, unit)
    # A warp's registers all lie in one of the SM's four partitions.
    warps_by_registers = 4 * (_REGISTERS // 4 // _rounded_up(max(registers, 1) * WARP, _REGISTER_UNIT))
    if warps_by_registers < warps:
        raise InfeasibleError(
            f"it needs {registers} registers a thread, which leaves room for {warps_by_registers * WARP} threads, "
            f"not {threads}. __launch_bounds__({threads}) would make it fit"
        )
    if warps * WARP > target.threads_per_sm:
        raise InfeasibleError(f"its block has {threads} threads, and an SM holds {target.threads_per_sm}")
    blocks = {
        "block size": target.threads_per_sm // WARP // warps,
        "blocks per SM": target.blocks_per_sm,
        "registers": warps_by_registers // warps,
        "shared memory": target.shared_bytes_per_sm // max(taken, 1),
    }
    limit = min(blocks, key=blocks.__getitem__)
    return Occupancy(
        blocks_per_sm=blocks[limit],
        warps_per_block=warps,
        fraction=blocks[limit] * warps * WARP / target.threads_per_sm,
        limit=limit,
        shared_bytes=taken,
    )


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
