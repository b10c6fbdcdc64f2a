"""How many ops a second `perfscope.predict` forecasts in one batch, from dictionaries to time, power and energy.

The last line leaves out the reading of the dictionaries, and times the models alone on a table of the same ops.
BLAS gets one thread. Its others spin while they wait, which would count as CPU time.
"""

import random
import time

from threadpoolctl import threadpool_limits

import perfscope
from perfscope.core.catalogue import find_gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Op
from perfscope.models.forecaster import Forecaster

OPS = 200_000
TARGET = 300_000


def random_op(rng: random.Random) -> dict[str, object]:
    def size(low: int, high: int) -> int:
        return round(2 ** rng.uniform(low, high))

    kinds = [
        {"op": "matmul", "m": size(0, 14), "n": size(6, 14), "k": size(6, 14)},
        {"op": "attention", "batch": size(0, 6), "q_len": 1, "kv_len": size(6, 14), "heads": 32, "head_dim": 128},
        {"op": "conv2d", "batch": 8, "in_channels": size(4, 9), "out_channels": 64, "size": [56, 56], "kernel": [3, 3]},
        {"op": "rmsnorm", "rows": size(0, 14), "cols": 4096},
    ]
    return {**rng.choice(kinds), "dtype": "bf16"}


if __name__ == "__main__":
    rng = random.Random(0)
    mixed = [random_op(rng) for _ in range(OPS)]
    perfscope.predict(mixed[:100], "h100")
    threadpool_limits(1)
    for name, ops in {"mixed": mixed, "matmul": [op for op in mixed if op["op"] == "matmul"] * 4}.items():
        start = time.process_time()
        perfscope.predict(ops, "h100")
        print(f"{name:8}{len(ops) / (time.process_time() - start):10,.0f} ops a CPU second (target {TARGET:,})")
    table, start = ops_table([Op.from_dict(op) for op in mixed]), time.process_time()
    Forecaster(find_gpu("h100")).forecast(table)
    print(f"{'models':8}{OPS / (time.process_time() - start):10,.0f} ops a CPU second")
