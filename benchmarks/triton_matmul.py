"""Make what `perfscope evaluate triton` reads: the counts of a Triton matmul, and the errors of nvMatmulHeuristics.

    pip install --no-deps --target build/triton-3.2 triton==3.2.0 setuptools
    PYTHONPATH=build/triton-3.2 python -m benchmarks.triton_matmul analyse   # 15 minutes, half from Triton's cache
    python -m benchmarks.triton_matmul analyse                               # a few shapes, by the installed Triton

    pip install --no-deps --target build/peer nvidia-matmul-heuristics
    PYTHONPATH=build/peer python -m benchmarks.triton_matmul compare

The counts need making again only when the emulation changes, and not when the timing model does.
"""

import argparse
import math
import statistics
import subprocess
import tempfile
import time
from ctypes import byref
from pathlib import Path

import msgspec

from perfscope.collectors.source.analysis import analyse, analyse_compiled
from perfscope.collectors.source.compiled import InfeasibleError, from_log
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import Analysis, AnalysisFailure, Job, KernelLaunch
from perfscope.collectors.source.nvrtc import architecture_of
from perfscope.collectors.source.occupancy import WARP, Target
from perfscope.core.catalogue import find_gpus
from perfscope.models.evaluation.triton_matmul import suite
from perfscope.models.evaluation.triton_matmul.sample import PARAMETERS, PARTS, SHAPE, sample
from perfscope.models.evaluation.triton_matmul.stored import TIMED_VERSION, launch_names, read_stored, write_stored

_PEERS_GPUS = {"a100-sxm4-80gb": "A100_SXM_80GB", "h100-sxm": "H100_SXM"}
_FEW = 6
_MMA_SHAPE = (16, 8, 16)


def analyse_sample():
    """Triton 3.2 gets the whole sample, and any other version a little of one shape of each GPU and alignment."""
    import triton

    version = triton.__version__.rpartition(".")[0]
    if version == TIMED_VERSION:
        tables = [sample(part) for part in PARTS]
    else:
        rows = sample("development")
        first_shape = rows.groupby(["gpu", "aligned"])[SHAPE].transform("first")
        tables = [rows[(rows[SHAPE] == first_shape).all(axis=1)].groupby(["gpu", "aligned"]).head(_FEW)]
    analyses, seconds = {}, []
    for rows in tables:
        for name, row in zip(launch_names(rows), rows.to_dict("records"), strict=True):
            started_s = time.process_time()
            analyses[name] = without_lines(analysis_of(row, as_timed=version == TIMED_VERSION))
            seconds.append(time.process_time() - started_s)
    print(f"A configuration took a median of {statistics.median(seconds):.2f} s of this process's CPU time.")
    stored = read_stored()
    write_stored(msgspec.structs.replace(stored, analyses=stored.analyses | {version: analyses}))


def analysis_of(row, *, as_timed):
    """``as_timed`` takes the machine code from Triton's own assembler, as the published runs did."""
    from benchmarks import triton_matmul_kernel as kernel

    shape, target = [row[side] for side in SHAPE], Target.of(find_gpus(row["gpu"])[0])
    built = kernel.compiled(shape, {name: row[name] for name in PARAMETERS}, target.capability)
    launch = KernelLaunch(
        source=SourceText(built.asm["ptx"], "kernel.ptx"),
        grid=(math.ceil(row["m"] / row["BLOCK_SIZE_M"]) * math.ceil(row["n"] / row["BLOCK_SIZE_N"]),),
        block=(WARP * row["num_warps"],),
        shared_bytes=built.metadata.shared,
        args=kernel.arguments(*shape),
    )
    if not as_timed:
        return analyse(Job(launch, target))
    try:
        return analyse_compiled(Job(launch, target), assembled(built, architecture_of(str(target.capability / 10))))
    except (InfeasibleError, NotModelledError) as error:
        return AnalysisFailure("infeasible" if isinstance(error, InfeasibleError) else "not modelled", str(error))


def assembled(built, architecture):
    """Triton discards its assembler's report of registers and spills, so the assembler runs again."""
    import triton

    ptxas = Path(triton.__path__[0], "backends", "nvidia", "bin", "ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(built.asm["ptx"])
        command = [ptxas, "-v", "-lineinfo", f"--gpu-name={architecture}", "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return from_log(architecture, built.asm["ptx"], built.asm["cubin"], built.metadata.name, log)


def without_lines(result):
    """The counts of each source line would make the file many times larger."""
    if not isinstance(result, Analysis):
        return result
    return msgspec.structs.replace(result, counts=msgspec.structs.replace(result.counts, lines={}))


def compare():
    """Only the peer's errors are stored, and none of its forecasts."""
    errors = {}
    for part, split in (("sealed", suite.SEALED), ("development", suite.DEVELOPMENT)):
        rows = sample(part)
        times = peer_times(rows)
        results = rows.assign(measured=rows.time_s, forecast=times, low=times, high=times)
        errors |= {f"{split}: {one.subject}": one.error for one in suite.scores(results, split)}
    write_stored(msgspec.structs.replace(read_stored(), peer_errors=errors))
    for one in suite.suite(quick=False):
        others = ", ".join(f"{name} {error:.3f}" for name, error in one.baselines.items())
        print(f"{one.split}: {one.subject}: perfscope {one.error:.3f}, {others}")


def peer_times(rows):
    import nvMatmulHeuristics as peer

    target, layout = peer.NvMatmulHeuristicsTarget.TRITON, peer.NvMatmulHeuristicsMatmulLayout.NN_ROW_MAJOR
    libraries = {}
    for gpu, name in _PEERS_GPUS.items():
        libraries[gpu] = peer.NvMatmulHeuristicsInterfaceEx(target, gpu=peer.NvMatmulHeuristicsNvidiaGpu[name])
        libraries[gpu].loadInternalDiscoverySet(layout, "HSH")
    times = []
    for row in rows.itertuples():
        library = libraries[row.gpu]
        configuration = library.nvmmhKernelConfiguration(
            cta=(row.BLOCK_SIZE_M, row.BLOCK_SIZE_N, row.BLOCK_SIZE_K),
            warp=(*warp_tile(row.BLOCK_SIZE_M, row.BLOCK_SIZE_N, row.num_warps), row.BLOCK_SIZE_K),
            instr=_MMA_SHAPE,
            splitK=1,
            loadStages=max(row.num_stages, 1),
            gridSwizzle=row.GROUP_SIZE_M,
            cluster=(1, 1),
        )
        problem = library.makeNvMatmulHeuristicsProblem(row.m, row.n, row.k, layout)
        time_s = library.nvMatmulHeuristicsEstimateRuntime(
            library.handle, b"HSH", int(target), byref(problem), byref(configuration), library.hardware_descriptor
        )
        times.append(time_s if 0 < time_s < math.inf else math.nan)
    return times


def warp_tile(rows, columns, warps):
    """Each doubling of the warps halves the longer side, down to one instruction's tile."""
    for _ in range(int(math.log2(warps))):
        if rows >= columns and rows > _MMA_SHAPE[0]:
            rows //= 2
        else:
            columns = max(columns // 2, _MMA_SHAPE[1])
    return rows, columns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("analyse", "compare"))
    {"analyse": analyse_sample, "compare": compare}[parser.parse_args().step]()
