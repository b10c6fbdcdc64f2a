"""Small Python candidates, and ways to rank them."""

from textwrap import dedent

from perfscope.workflows.searching.rank import rank

PROBLEM = """
import torch

SIDE = 4096

class Model(torch.nn.Module):
    def __init__(self, side):
        super().__init__()
        self.linear = torch.nn.Linear(side, side)

    def forward(self, x):
        return torch.relu(self.linear(x) + 1)

def get_inputs():
    return [torch.randn(SIDE, SIDE)]

def get_init_inputs():
    return [SIDE]
"""

ATTEMPT = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, side):
        super().__init__()
        self.linear = torch.nn.Linear(side, side)

    def forward(self, x):
        return self.linear(x).relu_()
"""

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at, at < n) + tl.load(y + at, at < n), 0), at < n)

def reference(x, y):
    return torch.relu(x + y)

def candidate(x, y):
    out = torch.empty_like(x)
    add[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), BLOCK)
    return out

def get_inputs():
    return [torch.randn(16384, 65536), torch.randn(16384, 65536).softmax(1)]
"""

DOUBLE = """
import torch

def candidate(x):
    return 2 * x

def get_inputs():
    return [torch.randn(1 << 24)]
"""


def python(id, source, **fields):
    return {"id": id, "language": "python", "source": source, **fields}


def doing(id, code):
    """A sound candidate that first runs this code."""
    return python(id, dedent(code) + DOUBLE)


def ranked(*candidates, **options):
    """The JSON rows by id, best first."""
    ranking = rank(candidates, "a100", run_python=True, **options)
    return {row["id"]: row for row in ranking.to_json()["ranking"]}


def names(row):
    return [launch["name"] for launch in row["launches"]]
