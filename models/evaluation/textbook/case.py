"""A launch with a published time."""

from importlib.resources import files
from typing import Any, NamedTuple

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.source.job import KernelLaunch


class Case(NamedTuple):
    family: str
    name: str
    launch: KernelLaunch
    gpu: str
    time_s: float
    flops: float
    least_bytes: float
    """With ``flops``, the problem's own work, for a plain roofline."""
    precision: str = "fp32"
    clock_hz: float | None = None


def launch_of(file: str, grid: tuple[int, ...], **rest: Any) -> KernelLaunch:
    """Of a kernel in this folder."""
    source = SourceText(files(__package__).joinpath(f"{file}.cu").read_text(), f"{file}.cu")
    return KernelLaunch(source=source, grid=grid, **rest)
