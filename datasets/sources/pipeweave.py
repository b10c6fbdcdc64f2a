"""PipeWeave's FP8 matrix products on Hopper cards, and its LLM runs.

The products are vLLM's CUTLASS kernel alone, without the quantising before it. The files do not name the scaling. It is
taken to be by blocks, as the rows show that kernel's marks: ``m`` is always a multiple of 4, and the time of a small
product follows ``k`` alone, a step for each 128.
"""

from perfscope.datasets.schema import compact
from perfscope.datasets.sources.converter import Converted, Files, gpu_ids, read_csv
from perfscope.datasets.sources.pipeweave_serving import COMPARISON, serving_runs


def convert(files: Files) -> Converted:
    result = Converted()
    for part in ("train", "test"):
        rows = read_csv(files[f"dataset/gemm_fp8_{part}.csv"])
        m, n, k = (rows[axis] for axis in "MNK")
        op = {"op": "matmul", "m": m, "n": n, "k": k, "dtype": "fp8", "library": "vllm", "variant": "scaled_mm"}
        measured = {"gpu": gpu_ids(rows["hardware"]), "time_s": rows["avg_duration"] * 1e-6, "part": part}
        result.ops.append(compact({**op, **measured, "block_scaled": True}, group=[n, k], key=[m, n, k]))
    if COMPARISON in files:
        result.tables["serving"] = serving_runs(files, result)
    return result
