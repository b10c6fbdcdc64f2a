"""CUDA candidates that do all of a task, or a part."""

from perfscope.workflows.searching.rank import rank

N = 2048
MATMUL = {"op": "matmul", "m": N, "n": N, "k": N, "dtype": "fp32"}
PRODUCT = """
__global__ void product(const float* a, const float* b, float* c, int n) {
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    SUM sum = 0;
    for (int k = FIRST; k < END; k++) sum += (SUM)a[row * n + k] * b[k * n + column];
    STORE;
}
"""
_WHOLE = {"SUM": "float", "FIRST": "0", "END": "n", "STORE": "c[row * n + column] = sum"}


def buffer(elements, role="in"):
    return {"dtype": "fp32", "elements": elements, "role": role}


def product(id, *, grid=(N // 16, N // 16), declared=False, op=None, reference=False, **parts):
    source = PRODUCT
    for name, text in (_WHOLE | parts).items():
        source = source.replace(name, text)
    buffers = [buffer(N * N), buffer(N * N), buffer(N * N, "out")] if declared else ["ptr"] * 3
    launch = {"grid": list(grid), "block": [16, 16], "args": [*buffers, N]}
    return {"id": id, "source": source, **launch, "reference": reference, **({"op": op} if op else {})}


def eighth(id="eighth", **fields):
    return product(id, grid=(N // 16, N // 128), **fields)


def ranked(*candidates, **options):
    """The JSON rows by id, best first."""
    return {row["id"]: row for row in rank(candidates, "a100", **options).to_json()["ranking"]}


def flagged(rows):
    """The kinds of flag by id, of the rows that have any."""
    return {id: [flag["kind"] for flag in row["flags"]] for id, row in rows.items() if row["flags"]}
