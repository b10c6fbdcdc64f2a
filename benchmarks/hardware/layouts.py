"""``python -m benchmarks.hardware.layouts FILE DEVICE``: time and power of ops whose operands are not contiguous.

An op list cannot name a layout, so these rows have a file of their own, one JSON object to a line. It resumes.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perfscope.collectors.harness.operators import OperatorReading, read_op
from perfscope.collectors.harness.power import Meter
from perfscope.collectors.harness.target import find_target
from perfscope.collectors.harness.wire import CandidateError
from perfscope.collectors.harness.worker import Worker
from perfscope.core.errors import PerfscopeError
from perfscope.core.ops import Op
from perfscope.workflows.measuring.sweep import refuse_busy

LAYOUTS = ("contiguous", "strided", "transposed", "broadcast", "unaligned")
OPS: list[dict[str, Any]] = [
    {"op": "elementwise", "elements": 2**26, "inputs": 2, "dtype": "bf16"},
    {"op": "matmul", "m": 4096, "n": 4096, "k": 4096, "dtype": "bf16"},
    {"op": "elementwise", "elements": 2**26, "inputs": 2, "dtype": "fp32"},
    {"op": "elementwise", "elements": 2**21, "inputs": 2, "dtype": "bf16"},
    *({"op": kind, "rows": 16384, "cols": 4096, "dtype": "bf16"} for kind in ("layernorm", "softmax", "reduction")),
]
_RUNNER = "benchmarks.hardware.layout_runner:LayoutRunner"
_LIMIT_S = 60


def read_rows(path: Path) -> list[dict[str, Any]]:
    """A kill can leave half a line at the end."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def sweep_layouts(path: Path, device: str, ops: Sequence[dict[str, Any]]) -> None:
    rows = read_rows(path)
    done = [(row["op"], row["layout"]) for row in rows]
    waiting = [(op, layout) for op in ops for layout in LAYOUTS if (op, layout) not in done]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    target = find_target(device)

    def keep(fields: dict[str, Any], layout: str, reading: OperatorReading) -> None:
        with path.open("a") as file:
            print(json.dumps(reading._asdict() | {"gpu": target.label, "op": fields, "layout": layout}), file=file)

    with Meter(target) as meter:
        refuse_busy(meter, target)
        while waiting:
            with Worker(_RUNNER, device, _LIMIT_S) as worker:
                try:
                    while waiting:
                        fields, layout = waiting.pop(0)
                        worker.call("use_layout", type(None), layout)
                        keep(fields, layout, read_op(Op.from_dict(fields), worker, meter))
                except CandidateError as failure:
                    keep(fields, layout, OperatorReading(Op.from_dict(fields), problem=failure.reason))


if __name__ == "__main__":
    try:
        sweep_layouts(Path(sys.argv[1]), sys.argv[2], OPS)
    except PerfscopeError as error:
        sys.exit(str(error))
