"""Findings about single kernels, from counters, operator shapes, launch shapes and names.

A rule gives each launch the share of its time that the fix could save at most. No share passes the launch's headroom:
a kernel cannot take less than its DRAM traffic does.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.finding import Finding
from perfscope.analysis.launches import MATRIX_FAMILIES, in_families, lookup
from perfscope.analysis.names import short_name
from perfscope.analysis.spans import Floats
from perfscope.analysis.units import counted, percent, quantity
from perfscope.core.gpu import Gpu
from perfscope.core.run import Run

Mask = NDArray[np.bool_]
_WITHOUT_TENSOR_CORES = re.compile(r"sgemm|simt|scudnn|ffma", re.IGNORECASE)
_TENSOR_LIBRARY = re.compile(r"tensorop|nvjet|gmma|flash|fmha", re.IGNORECASE)
_NARROW_LOADS = re.compile(r"align[12](?!\d)")
_ALIGNED_ELEMENTS = {"fp16": 8, "bf16": 8, "tf32": 4, "fp8": 16, "int8": 16}
_WORTH_SPREADING_S = 20e-6
"""A shorter kernel is mostly launch latency, however many SMs it uses."""


class _Evidence:
    """What is known of each launch, as arrays that are NaN where it is not."""

    def __init__(self, run: Run, launches: pd.DataFrame) -> None:
        self.run, self.launches = run, launches
        self.time_s: Floats = launches.time_s.to_numpy()

    def counter(self, name: str) -> Floats:
        if self.run.counters.empty:
            return np.broadcast_to(np.nan, len(self.time_s))
        return lookup(self.run.counters[name], self.launches["sample"].to_numpy())

    def activity(self, name: str) -> Floats:
        values = self.run.activities[name].to_numpy("float64", na_value=np.nan)
        return values if len(values) == len(self.time_s) else values[self.launches.index]

    def spec(self, figure: Callable[[Gpu], float | None]) -> Floats:
        rows, devices = self._devices
        figures = np.array([(gpu := self.run.gpu(int(device))) and figure(gpu) for device in devices], "float64")
        return np.broadcast_to(figures, len(rows)) if len(figures) == 1 else figures[rows]

    @cached_property
    def _devices(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return pd.factorize(self.launches.device.to_numpy())

    def named(self, pattern: re.Pattern[str]) -> Mask:
        names = self.launches.name.cat
        return np.asarray(np.array([bool(pattern.search(name)) for name in names.categories] + [False])[names.codes])

    def runs_in(self, *precisions: str) -> Mask:
        pipes = self.launches.precision.cat
        return np.asarray(np.append(pipes.categories.isin(precisions), False)[pipes.codes])

    def shapes(self, row: int) -> str:
        operator = self.launches.operator.iloc[row]
        return (
            f" ({self.run.operators.name[operator]} on {self.run.operators.shapes[operator]})" if operator >= 0 else ""
        )

    @cached_property
    def in_dram(self) -> Floats:
        """The share of the time that the DRAM traffic needs; 0 where it is unknown."""
        counted_share = self.counter("dram_fraction")
        share = np.where(np.isnan(counted_share), self.launches.memory_s.to_numpy() / self.time_s, counted_share)
        return np.asarray(np.clip(np.nan_to_num(share), 0, 1))

    @cached_property
    def below_roof(self) -> Floats:
        """The share of the time that is not the busiest unit's least time; 1 where nothing is known."""
        least = np.fmax(self.launches.compute_s.to_numpy(), self.launches.memory_s.to_numpy()) / self.time_s
        for unit in ("sm", "dram", "l2", "l1") if len(self.run.counters) else ():
            least = np.fmax(least, self.counter(f"{unit}_fraction"))
        return np.asarray(1 - np.clip(np.nan_to_num(least), 0, 1))


@dataclass(frozen=True)
class _Verdict:
    applies: Mask
    share: Floats
    describe: Callable[[int], str]
    """The evidence for one launch, as a phrase that follows the kernel's name."""
    needed_traffic: Floats | float = 1.0
    """The share of its DRAM traffic that the fixed kernel would still have."""


def _uncoalesced(seen: _Evidence) -> _Verdict:
    ideal = seen.counter("global_sectors_ideal")
    excess = seen.counter("global_sectors") / ideal
    # Coalescing relieves the memory system and leaves the instruction count as it is.
    in_memory = np.fmax.reduce([seen.counter(f"{unit}_fraction") for unit in ("l1", "l2", "dram")])
    share = np.fmin((1 - 1 / excess) * np.nan_to_num(in_memory, nan=1.0), 1 - seen.counter("sm_fraction"))
    return _Verdict(
        (excess >= 1.5) & (share >= 0.05),
        share,
        lambda n: f"asks for {excess[n]:.1f} times the sectors that it needs",
        needed_traffic=np.fmin(32 * ideal / seen.counter("dram_bytes"), 1),
    )


def _bank_conflicts(seen: _Evidence) -> _Verdict:
    conflicts = seen.counter("shared_conflicts")
    wasted = conflicts / seen.counter("shared_wavefronts")
    # Each wavefront holds an SM's shared memory for a cycle.
    cycles = seen.counter("time_s") * seen.counter("sm_clock_hz") * seen.spec(lambda gpu: gpu.sm_count)
    share = np.fmin(wasted, conflicts / cycles)
    return _Verdict(
        (wasted >= 0.25) & (share >= 0.05),
        share,
        lambda n: f"spends {percent(wasted[n])} of its shared-memory wavefronts on conflicts",
    )


def _spills(seen: _Evidence) -> _Verdict:
    local = seen.counter("local_bytes")
    share = local / np.fmax(seen.counter("l1_bytes"), local + 32 * seen.counter("global_sectors"))
    return _Verdict(
        share >= 0.1, np.minimum(share, 1), lambda n: f"moves {quantity(local[n], 'B')} through local memory"
    )


def _fp64(seen: _Evidence) -> _Verdict:
    busy = seen.counter("fp64_fraction")
    busy = np.where(np.isnan(busy) & seen.runs_in("fp64", "fp64_tc"), seen.launches.compute_s / seen.time_s, busy)
    rate = seen.spec(lambda gpu: (gpu.peak("fp64") or np.nan) / (gpu.peak("fp32") or np.nan))
    # Where FP64 is a token feature, a busy pipe is an accident. Elsewhere it is one only in a mostly narrower program.
    minor = np.nansum(seen.time_s[busy >= 0.5]) < 0.5 * np.nansum(seen.time_s)
    return _Verdict(
        (busy >= 0.5) & ((rate < 0.1) | minor),
        np.minimum(busy, 1) * (1 - np.nan_to_num(rate)),
        lambda n: (
            f"keeps the FP64 pipe {percent(busy[n])} busy{seen.shapes(n)}"
            + (f", and FP32 is {1 / rate[n]:.0f} times as fast here" if rate[n] > 0 else "")
        ),
    )


def _tensor_cores_unused(seen: _Evidence) -> _Verdict:
    ordinary = np.where(
        seen.runs_in("fp16"), seen.spec(lambda gpu: gpu.peak("fp16")), seen.spec(lambda gpu: gpu.peak("fp32"))
    )
    speedup = seen.spec(lambda gpu: gpu.peak_flops_per_s.get("fp16_tc")) / ordinary
    by_name = seen.launches.precision.isna().to_numpy() & seen.named(_WITHOUT_TENSOR_CORES)
    is_matrix = in_families(seen.launches.name, *MATRIX_FAMILIES)
    if seen.run.info.origin == "predicted":
        is_matrix = is_matrix & (seen.launches.compute_s > seen.launches.memory_s).to_numpy()
    return _Verdict(
        is_matrix
        & (seen.runs_in("fp32", "fp16") | by_name)
        & ~(seen.counter("tensor_fraction") > 0.01)
        & (speedup > 1),
        1 - 1 / speedup,
        lambda n: f"runs on the ordinary units{seen.shapes(n)}; 16-bit tensor cores are {speedup[n]:.0f} times as fast",
    )


def _misaligned(seen: _Evidence) -> _Verdict:
    ops = seen.run.operators.ops.cat
    row = np.append(ops.codes, [-1])[seen.launches.operator]
    problems = [*(_misalignment(text, "kn") for text in ops.categories), None]
    by_shape = np.array([problem is not None for problem in problems])[row] & in_families(seen.launches.name, "matmul")
    # Only a transposed operand has rows of m. Kernels without tensor cores are all named align1.
    all_aligned = np.array([*(_misalignment(text, "mnk") is None for text in ops.categories), False])[row]
    by_name = seen.named(_NARROW_LOADS) & ~seen.named(_WITHOUT_TENSOR_CORES) & ~all_aligned
    return _Verdict(
        by_shape | by_name,
        seen.below_roof,
        lambda n: (
            f"has {problems[row[n]]}{seen.shapes(n)}"
            if by_shape[n]
            else f"is a variant for unaligned data{seen.shapes(n)}"
        ),
    )


def _misalignment(ops_json: str, sizes: str) -> str | None:
    """Wide loads need rows of whole 16 bytes. A size of 1 is a vector product, which no padding helps."""
    for op in json.loads(ops_json):
        multiple = _ALIGNED_ELEMENTS.get(op["dtype"], 1)
        if op["op"] == "matmul" and min(op["m"], op["n"], op["k"]) > 1:
            for size in (op[letter] for letter in sizes):
                if size % multiple:
                    return f"a size of {size:,}, not a multiple of {multiple}"
    return None


def _low_occupancy(seen: _Evidence) -> _Verdict:
    achieved, possible = seen.counter("occupancy"), seen.counter("theoretical_occupancy")

    def describe(n: int) -> str:
        limit = seen.run.counters.occupancy_limit[seen.launches["sample"].iloc[n]]
        cause = f"; {limit} cap it at {percent(possible[n])}" if isinstance(limit, str) and possible[n] < 0.5 else ""
        return f"fills {percent(achieved[n])} of the warp slots and no unit is busy{cause}"

    fills_the_gpu = ~(seen.counter("waves") < 1)
    # Tensor-core kernels run few warps by design, and hide latency with pipelined copies.
    by_design = seen.named(_TENSOR_LIBRARY) | (seen.counter("tensor_fraction") > 0.1)
    starved = (achieved < 0.35) & (seen.below_roof > 0.4)
    return _Verdict(starved & fills_the_gpu & ~by_design, seen.below_roof, describe)


def _tail_wave(seen: _Evidence) -> _Verdict:
    sms = seen.spec(lambda gpu: gpu.sm_count)
    blocks = seen.activity("grid_x") * seen.activity("grid_y") * seen.activity("grid_z")
    waves = seen.counter("waves")
    waves = np.where(np.isnan(waves), blocks / (sms * _resident_blocks(seen)), waves)
    # Within one wave, what matters is whether every SM got a block.
    used = np.where(waves > 1, waves / np.ceil(waves), np.minimum(blocks / sms, 1))
    long_enough = seen.time_s / seen.launches.launches.to_numpy() > _WORTH_SPREADING_S
    return _Verdict(
        (used < 0.75) & long_enough & ~in_families(seen.launches.name, "communication"),
        np.minimum(1 - used, seen.below_roof),
        lambda n: (
            f"runs {waves[n]:.2f} waves of blocks, so its last wave is mostly empty"
            if waves[n] > 1
            else f"has {counted(int(blocks[n]), 'block')} for {sms[n]:.0f} SMs"
        ),
    )


def _resident_blocks(seen: _Evidence) -> Floats:
    """Blocks per SM as threads, registers and shared memory allow, by NVIDIA's allocation units."""
    warps = np.ceil(seen.activity("block_x") * seen.activity("block_y") * seen.activity("block_z") / 32)
    by_threads = seen.spec(lambda gpu: gpu.max_threads_per_sm) / 32 // warps
    by_registers = 4 * (16384 // (256 * np.ceil(seen.activity("registers") / 8))) // warps
    by_shared = seen.spec(lambda gpu: gpu.shared_bytes_per_sm) // (seen.activity("shared_bytes") + 1024)
    return np.asarray(np.clip(np.minimum.reduce([by_threads, by_registers, by_shared]), 1, 32))


_ON_COUNTERS_ALONE = (_uncoalesced, _bank_conflicts, _spills, _low_occupancy)
_RULES: tuple[tuple[str, Callable[[_Evidence], _Verdict], str, str], ...] = (
    (
        "uncoalesced_access",
        _uncoalesced,
        "Global memory access is not coalesced",
        "Let neighbouring threads touch neighbouring addresses: a structure of arrays, or a tile in shared memory.",
    ),
    (
        "bank_conflicts",
        _bank_conflicts,
        "Shared memory has bank conflicts",
        "Pad each row of the shared array by one element (16 bytes for tensor-core tiles), or swizzle its index.",
    ),
    (
        "spills",
        _spills,
        "Registers spill to local memory",
        "Allow more registers (__launch_bounds__), use smaller tiles, or index local arrays by constants.",
    ),
    (
        "fp64",
        _fp64,
        "FP64 arithmetic is the limit",
        "If it is not needed, use float: 1.0f and sqrtf in CUDA, .float() on tensors made from NumPy arrays.",
    ),
    (
        "tensor_cores_unused",
        _tensor_cores_unused,
        "Matrix products do not use tensor cores",
        'Use 16-bit inputs (torch.autocast), or allow TF32: torch.set_float32_matmul_precision("high"). '
        "In your own kernel, use MMA instructions or call cuBLAS.",
    ),
    (
        "misaligned_shapes",
        _misaligned,
        "Matrix sizes are misaligned for tensor cores",
        "Pad the size (a vocabulary, a hidden width, a sequence) to a multiple of 64.",
    ),
    (
        "low_occupancy",
        _low_occupancy,
        "Too few warps run to hide latency",
        "Use fewer registers or less shared memory per block, or try blocks of 128 to 256 threads.",
    ),
    (
        "tail_wave",
        _tail_wave,
        "The grid leaves SMs idle",
        "Split the work into more, smaller blocks, or size the grid to whole waves (a larger batch may do).",
    ),
)


def kernel_findings(run: Run, launches: pd.DataFrame) -> Iterator[Finding]:
    seen = _Evidence(run, launches)
    for kind, rule, title, action in _RULES:
        if rule in _ON_COUNTERS_ALONE and run.counters.empty:
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            verdict = rule(seen)
            if not verdict.applies.any():
                continue
            share = np.minimum(verdict.share, 1 - seen.in_dram * verdict.needed_traffic)
            gains = np.nan_to_num(np.where(verdict.applies, share * seen.time_s, 0))
        by_kernel: pd.Series[Any] = pd.Series(gains, launches.index).groupby(launches.name, observed=True).sum()
        names = tuple(by_kernel[by_kernel > 0].sort_values(ascending=False).index)
        if names:
            worst = int(np.where(launches.name == names[0], gains, 0).argmax())
            others = f" The same holds for {counted(len(names) - 1, 'more kernel')}." if len(names) > 1 else ""
            evidence = f"{short_name(names[0])[:80]} {verdict.describe(worst)}.{others}"
            yield Finding(
                kind=kind, title=title, evidence=evidence, action=action, gain_s=float(gains.sum()), kernels=names
            )
