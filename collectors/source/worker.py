"""A child process that answers one line of JSON, a `Job`, with another, a `Result`, until its input ends."""

import os
import signal
import sys

import msgspec

from perfscope.collectors.source.analysis import analyse
from perfscope.collectors.source.job import AnalysisFailure, Job


def main(cpu_s: float, memory_bytes: int) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        import resource

        for limit, most in ((resource.RLIMIT_DATA, memory_bytes), (resource.RLIMIT_CORE, 0)):
            hard = resource.getrlimit(limit)[1]
            resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    for line in sys.stdin.buffer:
        if sys.platform != "win32":
            # The signal ends the process even inside the compiler, and counts only time on a CPU.
            signal.setitimer(signal.ITIMER_PROF, cpu_s)
        try:
            result = analyse(msgspec.json.decode(line, type=Job))
        except MemoryError:
            result = AnalysisFailure(
                "limit", f"compiling and emulating it needs over {memory_bytes / 2**30:g} GiB of memory"
            )
        except Exception as error:
            result = AnalysisFailure("limit", f"its analysis failed: {type(error).__name__}: {error}"[:300])
        answers.write(msgspec.json.encode(result) + b"\n")
        answers.flush()


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
