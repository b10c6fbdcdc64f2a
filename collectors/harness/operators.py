"""Time and power of operators, one after another."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

from perfscope.collectors.harness.power import Meter
from perfscope.collectors.harness.target import MeasuredDevice
from perfscope.collectors.harness.wire import CallLoop, CandidateError
from perfscope.collectors.harness.worker import Worker
from perfscope.core.errors import UnavailableError, missing_extra
from perfscope.core.ops import Op

OPERATOR_RUNNER = f"{__package__}.operator_runner:OperatorRunner"
_LIMIT_S = 120.0
_REPEATS = 11


class OperatorReading(NamedTuple):
    op: Op
    time_s: float | None = None
    power_w: float | None = None
    clock_hz: float | None = None
    library_version: str | None = None
    problem: str | None = None


def operators_lacking(target: MeasuredDevice) -> str | None:
    """Why operators cannot run there, if they cannot."""
    if find_spec("torch") is None:
        return str(missing_extra("Measuring operators", "PyTorch", "torch"))
    try:
        Worker(OPERATOR_RUNNER, target.device, _LIMIT_S).close()
    except UnavailableError as error:
        return str(error)
    return None


def measure_ops(ops: Iterable[Op], target: MeasuredDevice, meter: Meter | None) -> Iterator[OperatorReading]:
    """With a ``meter``, each op is also looped for its power. After a fault the rest get a fresh worker."""
    waiting = list(ops)[::-1]
    while waiting:
        with Worker(OPERATOR_RUNNER, target.device, _LIMIT_S) as worker:
            try:
                while waiting:
                    op = waiting.pop()
                    yield read_op(op, worker, meter)
            except CandidateError as failure:
                yield OperatorReading(op, problem=failure.reason)


def read_op(op: Op, worker: Worker, meter: Meter | None) -> OperatorReading:
    """Measure one op in a worker that runs `OPERATOR_RUNNER`, or a subclass of it."""
    worker.allow(_LIMIT_S)
    worker.call("prepare", type(None), op.to_dict())
    draw = meter.during(lambda seconds: worker.call("loop", CallLoop, seconds)) if meter else None
    time_s, version = median(worker.call("time", list[float], _REPEATS)), worker.call("version", str)
    return OperatorReading(op, time_s, draw.power_w if draw else None, draw.clock_hz if draw else None, version)
