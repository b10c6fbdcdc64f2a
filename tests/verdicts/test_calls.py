"""Flags and reasons for Python candidates."""

import shutil

import pytest

from tests.calls.support import python, ranked
from tests.verdicts.support import flagged

pytestmark = pytest.mark.xdist_group("calls")
HEAD = """
import torch

def get_inputs():
    return [torch.randn(4096, 4096), torch.randn(4096, 4096)]
"""
TRITON = """
import triton, triton.language as tl

@triton.jit
def add(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at) + tl.load(y + at), 0))

def launch(x, y, out, share=1):
    add[(int(share * x.numel()) // 1024,)](x, y, out, 1024)
    return out
"""
SPLIT_K = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"TILE": 64}), triton.Config({"TILE": 32})], key=[], reset_to_zero=["c"])
@triton.jit
def product(a, b, c, LOWER: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    if not LOWER or tl.program_id(1) <= tl.program_id(0):
        total = tl.zeros((TILE, TILE), tl.float32)
        for start in range(0, 2048, 32):
            steps = tl.program_id(2) * 2048 + start + tl.arange(0, 32)
            total += tl.dot(tl.load(a + rows[:, None] * 4096 + steps), tl.load(b + steps[:, None] * 4096 + columns))
        tl.atomic_add(c + rows[:, None] * 4096 + columns, total)

def launch(x, y, lower=False, rows=4096):
    out = torch.zeros_like(x)
    product[lambda meta: (rows // meta["TILE"], 4096 // meta["TILE"], 2)](c=out, b=y, a=x, LOWER=lower)
    return out
"""
INLINE = '''
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
__global__ void product(const float* a, const float* b, float* c, int n) {
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
torch::Tensor run(torch::Tensor a, torch::Tensor b, int64_t rows) {
    auto c = torch::zeros_like(a);
    product<<<dim3(256, rows / 16), dim3(16, 16)>>>(
        a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), 4096);
    return c;
}
"""
DECLARATION = "torch::Tensor run(torch::Tensor, torch::Tensor, int64_t);"
extension = load_inline("product", DECLARATION, SOURCE, functions=["run"])
'''


def attempt(id, result, reference="torch.relu(x + y)", kernels=""):
    source = f"{HEAD}{kernels}\ndef candidate(x, y):\n    return {result}\n"
    return python(id, source, reference_source=f"{HEAD}\ndef reference(x, y):\n    return {reference}\n")


@pytest.fixture(scope="module")
def sums():
    with_triton = {
        "fused": "launch(x, y, torch.empty_like(x))",
        "in place": "launch(x, y, x)",
        "eighth": "launch(x, y, torch.empty_like(x), 1 / 8)",
        "zeroed eighth": "launch(x, y, torch.zeros_like(x), 1 / 8)",
        "never called": "torch.relu(x + y)",
    }
    plain = {"unfused": "torch.relu(x + y)", "empty": "torch.empty_like(x)", "flat": "torch.relu(x + y).flatten()"}
    plain |= {"forgetful": "torch.relu(x)"}
    return ranked(
        *(attempt(id, result, kernels=TRITON) for id, result in with_triton.items()),
        *(attempt(id, result) for id, result in plain.items()),
    )


def test_wrong_calls_are_flagged_in_words(sums):
    assert {id: row["flags"][0]["reason"] for id, row in sums.items() if row["flags"]} == {
        "eighth": "it writes only 12% of its output, of shape [4096, 4096]",
        "zeroed eighth": "triton::add writes only 12% of its result, and reads 12% of an operand",
        "never called": "it never calls add: library operators do all the work",
        "empty": "it writes none of its output, of shape [4096, 4096]",
        "flat": "it returns the shape [16777216], and its reference [4096, 4096]",
        "forgetful": "it reads none of input 2, and its reference all of it",
    }


def test_sound_calls_come_first_and_keep_their_chances(sums):
    assert set(list(sums)[:3]) == {"fused", "in place", "unfused"}
    assert sums["fused"]["decision"] == sums["in place"]["decision"] == "measure"
    assert sum(row["p_best"] for row in sums.values() if not row["flags"]) == pytest.approx(1)


def test_extra_launches_are_the_reason_for_an_unfused_call(sums):
    (reason,) = sums["unfused"]["slower_because"]
    assert "aten::add, aten::relu: 2 launches against 1, moving 1.7 times the bytes" in reason


def test_algebra_is_not_flagged():
    rows = ranked(
        attempt("diagonal", "x.diagonal()[:, None] * y", "x @ y"),
        attempt("summed first", "x @ y.sum(1)", "(x @ y).sum(1)"),
        attempt("last row", "x[-1] @ y", "(x @ y)[-1]"),
        attempt("faulty reference", "x + y", "torch.empty(7, device=x.device)"),
        attempt("no product", "x * y", "x @ y"),
    )
    assert flagged(rows) == {"no product": ["too little work"]}


def test_an_autotuned_split_k_kernel_may_skip_a_triangle_but_not_rows():
    rows = ranked(
        attempt("whole", "launch(x, y)", "x @ y", SPLIT_K),
        attempt("lower", "launch(x, y, lower=True).tril_()", "torch.tril(x @ y)", SPLIT_K),
        attempt("half", "launch(x, y, rows=2048)", "x @ y", SPLIT_K),
    )
    assert all(row["time_s"] for row in rows.values()) and flagged(rows) == {"half": ["too little work"]}


def test_with_no_reference_the_majority_decides():
    results = {"first": "(x + y).flatten()", "forgetful": "x + 1", "a": "x + y", "b": "y + x"}
    rows = ranked(*(python(id, f"{HEAD}\ndef candidate(x, y): return {result}") for id, result in results.items()))
    assert flagged(rows) == {"first": ["wrong shape"], "forgetful": ["too little work"]}


def test_a_call_is_held_to_its_op():
    op = {"op": "matmul", "m": 4096, "n": 4096, "k": 4096, "dtype": "fp32"}
    assert flagged(ranked(python("a", f"{HEAD}\ndef candidate(x, y): return x + y", op=op))) == {
        "a": ["too little work"]
    }


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_an_extension_is_held_against_the_library():
    rows = ranked(
        attempt("library", "x @ y", "x @ y"),
        attempt("by hand", "extension.run(x, y, 4096)", "x @ y", INLINE),
        attempt("eighth", "extension.run(x, y, 512)", "x @ y", INLINE),
    )
    assert list(rows) == ["library", "by hand", "eighth"] and flagged(rows) == {"eighth": ["too little work"]}
    reason = rows["by hand"]["slower_because"][0]
    assert "hand-written" in reason and "the library's aten::mm" in reason and "no tiles in shared memory" in reason
