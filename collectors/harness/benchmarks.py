"""A GPU's ceilings, measured."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from perfscope.collectors.harness.benchmark_kernels import pipes_of
from perfscope.collectors.harness.operators import measure_ops
from perfscope.collectors.harness.power import Meter
from perfscope.collectors.harness.target import MeasuredDevice
from perfscope.collectors.harness.wire import CallLoop, CandidateError
from perfscope.collectors.harness.worker import Worker
from perfscope.core.architectures import with_capability
from perfscope.core.ceilings import Ceilings
from perfscope.core.errors import UnavailableError
from perfscope.core.gpu import Gpu
from perfscope.core.ops import Op

_RUNNER = f"{__package__}.benchmark_runner:BenchmarkRunner"
_LIMIT_S = 600.0
_SIDE = 8192
_LOADS = ("fp32", "fp16_tc")
_BELIEVABLE = 1.5


def measure_ceilings(
    target: MeasuredDevice,
    gpu: Gpu,
    meter: Meter,
    progress: Callable[[str], None],
    *,
    idle_w: float | None,
    libraries: bool,
) -> tuple[Ceilings, list[str]]:
    """With ``libraries``, a tensor peak is the better of our kernel's and of a large product in PyTorch."""
    capability, warnings = gpu.compute_capability or "0", []
    known = gpu.peak_flops_per_s
    wanted = [name for name in pipes_of(capability) if name in known or not known or not name.endswith("_tc")]
    tensor = [name for name in wanted if name.endswith("_tc")]
    if with_capability(float(capability)).has_group_products:
        wanted = [name for name in wanted if name not in tensor]
        if not libraries:
            warnings.append("This chip's tensor peaks need a CUDA build of PyTorch, and were not measured.")
    power_w, peaks = {"idle": idle_w}, {}
    try:
        with Worker(_RUNNER, target.device, _LIMIT_S) as worker:

            def loaded_w() -> float | None:
                draw = meter.during(partial(worker.call, "loop", CallLoop))
                return draw.power_w if draw else None

            progress("Measuring DRAM, L2 and launches...")
            dram, power_w["dram"] = worker.call("dram", float), loaded_w()
            l2, (launch_s, graph_s) = worker.call("l2", float), worker.call("launch_costs", tuple[float, float])
            for name in wanted:
                progress(f"Measuring the {name} peak...")
                peaks[name] = worker.call("peak", float, name)
                power_w[name] = loaded_w() if name in _LOADS else None
    except CandidateError as failure:
        raise UnavailableError(f"A microbenchmark failed: {failure}. Free the GPU, and try again.") from failure
    for name in tensor if libraries else ():
        progress(f"Measuring a large {name} product...")
        product = Op.from_dict({"op": "matmul", **dict.fromkeys("mnk", _SIDE), "dtype": name.removesuffix("_tc")})
        (reading,) = measure_ops([product], target, meter if name in _LOADS else None)
        if reading.time_s is None:
            warnings.append(f"PyTorch's {name} product failed: {reading.problem}.")
        elif (rate := product.flops / reading.time_s) > peaks.get(name, 0):
            peaks[name], power_w[name] = rate, reading.power_w
    _check(gpu, {"DRAM": (dram, gpu.dram_bytes_per_s)} | {name: (peaks[name], known.get(name)) for name in peaks})
    if meter.missing:
        warnings.append(f"Power was not measured: {meter.missing.rstrip('.')}.")
    ceilings = Ceilings(
        gpu=gpu.id,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        dram_bytes_per_s=dram,
        l2_bytes_per_s=l2,
        peak_flops_per_s=peaks,
        launch_s=launch_s,
        graph_launch_s=graph_s,
        power_w={load: watts for load, watts in power_w.items() if watts},
    )
    return ceilings, warnings


def _check(gpu: Gpu, rates: dict[str, tuple[float, float | None]]) -> None:
    for name, (measured, stated) in rates.items():
        # GeForce cards run FP8 at twice their stated rate through some instructions.
        if stated and measured > _BELIEVABLE * stated * (1 + (name == "fp8_tc")):
            raise UnavailableError(
                f"{name} measured {measured / stated:.1f} times what a {gpu.name} can do, so nothing was stored. "
                "The card's specification or its timer is wrong: check `perfscope gpus` and `perfscope doctor`."
            )
