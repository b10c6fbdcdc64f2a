"""A stand-in for PyTorch on a GPU: every operator takes twice its roofline time, and 3 microseconds more."""

import os
import time
from pathlib import Path

from perfscope.collectors.harness.wire import CallLoop, CandidateError
from perfscope.core.catalogue import find_gpu
from perfscope.core.ops import Op

RUNNER = f"{__name__}:Operators"


def time_s(op):
    h100 = find_gpu("h100-sxm")
    return 3e-6 + 2 * max(op.flops / h100.peak(op.precision), op.dram_bytes / h100.dram_bytes_per_s)


class Operators:
    """FP64 ops fail, and $STANDIN_HANG names a file to make before hanging at a softmax."""

    def __init__(self, device, folder):
        pass

    def verify(self):
        pass

    def version(self):
        return "2.0"

    def prepare(self, fields):
        self.op = Op.from_dict(fields)
        if self.op.dtype == "fp64":
            raise CandidateError("runtime", "out of memory")
        if fields["op"] == "softmax" and "STANDIN_HANG" in os.environ:
            Path(os.environ["STANDIN_HANG"]).touch()
            time.sleep(600)

    def time(self, repeats):
        return [time_s(self.op)] * repeats

    def loop(self, seconds):
        start_s = time.monotonic()
        time.sleep(seconds)
        return CallLoop(1, start_s, time.monotonic())
