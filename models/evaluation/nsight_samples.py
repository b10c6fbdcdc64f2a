"""The six sample reports that come with Nsight Compute, and their source, read where it is installed."""

from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from perfscope.collectors.nsight import find_ncu
from perfscope.collectors.readers import read_file
from perfscope.collectors.source.includes import MAX_SOURCE_BYTES, SourceText
from perfscope.collectors.source.job import KernelLaunch
from perfscope.core.tables import LAUNCH_SHAPE
from perfscope.core.text import read_text
from perfscope.models.evaluation.textbook.case import Case

COUNTERS = ("global_load_requests", "global_load_sectors", "shared_wavefronts")


class _Sample(NamedTuple):
    kernel: str
    args: tuple[int | float | Literal["ptr"], ...]
    flops: float
    least_bytes: float
    precision: str


_MEGA = 2**20
_IMAGE: Final = ("ptr", "ptr", 1024, 1024)
_MATRIX: Final = ("ptr", "ptr", 8192, 8192)
_SAMPLES = {
    "addConstDouble3": _Sample("addConstDouble3", (_MEGA, "ptr", 10.0, "ptr"), 3 * _MEGA, 48 * _MEGA, "fp64"),
    "addConstDouble": _Sample("addConstDouble", (3 * _MEGA, "ptr", 10.0, "ptr"), 3 * _MEGA, 48 * _MEGA, "fp64"),
    "transposeCoalesced": _Sample("transposeCoalesced", _MATRIX, 0, 512 * _MEGA, "fp32"),
    "transposeNoBankConflicts": _Sample("transposeNoBankConflicts", _MATRIX, 0, 512 * _MEGA, "fp32"),
    "sobelDouble": _Sample("Sobel<double>", _IMAGE, 38 * _MEGA, 8 * _MEGA, "fp64"),
    "sobelFloat": _Sample("Sobel<float>", _IMAGE, 38 * _MEGA, 8 * _MEGA, "fp32"),
}


def sample_cases() -> Iterator[tuple[Case, dict[str, float]]]:
    """Each with its measured `COUNTERS`."""
    ncu = find_ncu()
    reports = {path.stem: path for path in ncu.resolve().parent.glob("extras/samples/*/*.ncu-rep")} if ncu else {}
    for name, sample in _SAMPLES.items():
        if report := reports.get(name):
            file = report.with_name(f"{report.parent.name}.cu")
            run = read_file(report)
            row, gpu = run.counters.iloc[0], run.gpu(0)
            shape = tuple(int(row[side]) for side in LAUNCH_SHAPE)
            source = SourceText(read_text(file, "source file", MAX_SOURCE_BYTES), file.name)
            launch = KernelLaunch(
                source=source, kernel=sample.kernel, grid=shape[:3], block=shape[3:], args=sample.args
            )
            work = (sample.flops, sample.least_bytes, sample.precision)
            case = Case(
                "sample", name, launch, gpu.name if gpu else "", float(row.time_s), *work, float(row.sm_clock_hz)
            )
            yield case, {counter: float(row[counter]) for counter in COUNTERS}
