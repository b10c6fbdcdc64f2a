"""Compiling and emulating one launch, in this process."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from perfscope.collectors.source.compiled import Compiled, InfeasibleError, UnnamedKernelError
from perfscope.collectors.source.counts import Counts, NotModelledError
from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.jitlink import compile_ptx
from perfscope.collectors.source.job import Analysis, AnalysisFailure, Job, KernelLaunch, Resources, Result, TensorForm
from perfscope.collectors.source.machine_code import read_machine_code
from perfscope.collectors.source.nvrtc import compile_cuda, supported_capabilities
from perfscope.collectors.source.occupancy import check_shape, occupancy_of
from perfscope.collectors.source.ptx import emulate, entries
from perfscope.core.candidate import Params
from perfscope.core.errors import InputError, UnavailableError

_PTX_START = re.compile(r"^\s*\.version\s+\d+\.\d+\s", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?!mov|cvta|ld\.param)[@a-z].*;", re.MULTILINE)
_HALF_SUMS = re.compile(r"mma\.sync[\w.]*\.f16\.f16\s")


def analyse(job: Job) -> Result:
    try:
        return _analyse(job)
    except UnnamedKernelError as error:
        return AnalysisFailure("input", str(error))
    except InfeasibleError as error:
        return AnalysisFailure("infeasible", str(error))
    except NotModelledError as error:
        return AnalysisFailure("not modelled", str(error))
    except InputError as error:
        return AnalysisFailure("input", str(error))
    except UnavailableError as error:
        return AnalysisFailure("unavailable", str(error))


def _analyse(job: Job) -> Analysis:
    launch, target = job.launch, job.target
    check_shape(launch.grid, launch.block)
    supported = supported_capabilities()
    capability = max((known for known in supported if known <= target.capability), default=supported[0])
    native = capability == target.capability
    warnings = []
    if not native:
        warnings.append(
            f"This NVRTC lacks compute capability {target.capability / 10}, so the code and its registers are "
            f"those for {capability / 10}."
        )
    try:
        compiled = _compiled(msgspec.msgpack.encode((launch.source, launch.params)), launch.kernel, capability)
        _check_bounds(launch, compiled)
        analysis = analyse_compiled(job, compiled)
    except InfeasibleError as error:
        if native or isinstance(error, UnnamedKernelError):
            raise
        raise NotModelledError(f"{error} (for compute capability {capability / 10}, the nearest in NVRTC)") from error
    return msgspec.structs.replace(analysis, native=native, warnings=(*warnings, *analysis.warnings))


def analyse_compiled(job: Job, compiled: Compiled) -> Analysis:
    """Emulate a launch of code that has been assembled already."""
    launch, target = job.launch, job.target
    shared_bytes = compiled.shared_bytes + launch.shared_bytes
    occupancy = occupancy_of(target, math.prod(launch.block), compiled.registers, shared_bytes)
    wave_blocks = occupancy.blocks_per_sm * target.sm_count
    counts = emulate(
        compiled.ptx,
        compiled.entry,
        launch.grid,
        launch.block,
        launch.args,
        cluster=launch.cluster,
        wave_blocks=wave_blocks,
    )
    body = compiled.ptx.partition(f".entry {compiled.entry}")[2].partition(".entry ")[0]
    resources = Resources(
        architecture=compiled.architecture,
        entry=compiled.entry,
        registers=compiled.registers,
        shared_bytes=shared_bytes,
        stack_bytes=compiled.stack_bytes,
        spill_store_bytes=compiled.spill_store_bytes,
        spill_load_bytes=compiled.spill_load_bytes,
        static_instructions=len(_INSTRUCTION.findall(body)),
        tensor_form=_tensor_form(body),
        machine_code=read_machine_code(compiled),
    )
    warnings = (*compiled.warnings, *_launch_slips(launch, counts, shared_bytes))
    return Analysis(resources=resources, occupancy=occupancy, counts=counts, warnings=warnings)


def _launch_slips(launch: KernelLaunch, counts: Counts, shared_bytes: int) -> Iterator[str]:
    """Signs that the launch is not the one that was meant. Both sides of a branch on data ran, so none is certain."""
    work = counts.total
    requests = work.global_load_requests + work.global_store_requests + work.global_atomic_requests
    if counts.shared_reach_bytes > shared_bytes:
        yield (
            f"It reaches byte {counts.shared_reach_bytes:,} of shared memory, and is given {shared_bytes:,}. "
            "Give its dynamic shared memory (--shared-bytes, or shared_bytes), or check its indices."
        )
    if counts.misses_buffers:
        yield "It reaches memory that is in no buffer. Give ptr, not a number, for each pointer."
    if "ptr" in launch.args and not requests:
        yield "No thread reads or writes a buffer. Check the arguments' order, and that each fits its type."


@lru_cache(maxsize=32)
def _compiled(encoded: bytes, kernel: str | None, capability: int) -> Compiled:
    """Candidates often differ only in their launch shape, and GPUs only in their size."""
    source, params = msgspec.msgpack.decode(encoded, type=tuple[SourceText, Params])
    if _PTX_START.search(source.text) and "__global__" not in source.text.partition(".version")[0]:
        return compile_ptx(source.text, str(capability / 10), kernel)
    return compile_cuda(source, str(capability / 10), kernel, params)


def _tensor_form(ptx: str) -> TensorForm:
    if "wgmma.mma_async" in ptx or "tcgen05.mma" in ptx:
        return "warp group"
    return "16-bit sums" if _HALF_SUMS.search(ptx) else "plain"


def _check_bounds(launch: KernelLaunch, compiled: Compiled) -> None:
    entry, threads = entries(compiled.ptx)[compiled.entry], math.prod(launch.block)
    if entry.max_threads and threads > entry.max_threads:
        raise InfeasibleError(f"its block has {threads} threads, and its launch bounds allow {entry.max_threads}")
    if entry.required_block and (*launch.block, 1, 1)[:3] != (*entry.required_block, 1, 1)[:3]:
        raise InfeasibleError(f"it was compiled for a block of {' x '.join(map(str, entry.required_block))} threads")
