"""How long `rank` takes for each Python candidate, once the imports are paid, and for a repeat.

    taskset -c 0 python benchmarks/python_candidates.py

It counts the CPU time of this process and all that it starts, so a busy machine changes little. It starts with an empty
cache, and fails if a target is missed.
"""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import psutil

from perfscope.workflows.searching.rank import rank

GPU = "a100"
REPEAT_TARGET_S = 0.3

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def product(a, b, c, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, DEPTH):
        steps = start + tl.arange(0, DEPTH)
        total += tl.dot(tl.load(a + rows[:, None] * n + steps), tl.load(b + steps[:, None] * n + columns))
    tl.store(c + rows[:, None] * n + columns, total.to(tl.float16))

def reference(a, b):
    return a @ b

def candidate(a, b):
    c, n = torch.empty_like(a), len(a)
    product[n // ROWS, n // COLUMNS](a, b, c, n, ROWS, COLUMNS, DEPTH)
    return c

def get_inputs():
    return [torch.randn(4096, 4096, dtype=torch.float16) for _ in range(2)]
"""
TILES = [{"ROWS": rows, "COLUMNS": 64, "DEPTH": depth} for rows in (32, 64, 128) for depth in (16, 32, 64)]

INLINE = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
__global__ void scale(const float* x, float* y, long n) {
    long at = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (at < n) y[at] = 2 * x[at];
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty_like(x);
    scale<<<(x.numel() + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
""".replace("THREADS", str(THREADS))
extension = load_inline("scale", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])

def candidate(x):
    return extension.run(x)

def get_inputs():
    return [torch.randn(4096, 393216)]
'''
BLOCKS = [{"THREADS": threads} for threads in (32, 64, 128, 256, 512, 1024)]


def cpu_s() -> float:
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def cost_each(source: str, settings: Sequence[dict[str, Any]]) -> tuple[float, float]:
    """CPU and wall seconds for each candidate."""
    candidates = [{"id": str(one), "language": "python", "source": source, "params": one} for one in settings]
    cpu_before, wall_before = cpu_s(), time.perf_counter()
    ranking = rank(candidates, GPU, run_python=True)
    if untimed := [row for row in ranking.rows if row.time_s is None]:
        sys.exit(f"{untimed[0].id} got no time: {untimed[0].reason}")
    return (cpu_s() - cpu_before) / len(settings), (time.perf_counter() - wall_before) / len(settings)


def main() -> int:
    missed = False
    for name, source, (first, *others), target_s in (
        ("Triton", TRITON, TILES, 1.5),
        ("load_inline", INLINE, BLOCKS, 2),
    ):
        print(f"{name}, the first: {cost_each(source, [first])[0]:.2f} s of CPU")
        for what, most_s in (("each further one", target_s), ("each repeat", REPEAT_TARGET_S)):
            cpu, wall = cost_each(source, others)
            print(f"{name}, {what}: {cpu:.2f} s of CPU, {wall:.2f} s of wall time (target {most_s:g} s)")
            missed |= cpu > most_s
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PERFSCOPE_HOME"]:
        sys.exit(main())
