"""Triton kernels, compiled with no GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def add(x, y, total, n, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(total + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x, y, n, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=-1e30)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + tl.program_id(0) * n + at, powers / tl.sum(powers, 0), mask=at < n)


@triton.jit
def matmul(a, b, c, n, SIDE: tl.constexpr, DEPTH: tl.constexpr):
    tiles = n // SIDE
    band, within = tl.program_id(0) // (8 * tiles), tl.program_id(0) % (8 * tiles)
    rows = (band * 8 + within % 8) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = within // 8 * SIDE + tl.arange(0, SIDE)[None, :]
    k = tl.arange(0, DEPTH)
    left, right = a + rows * n + k[None, :], b + k[:, None] * n + columns
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, n, DEPTH):
        total += tl.dot(tl.load(left, k[None, :] < n - start, 0.0), tl.load(right, k[:, None] < n - start, 0.0))
        left += DEPTH
        right += DEPTH * n
    tl.store(c + rows * n + columns, total.to(tl.float16))


@triton.jit
def causal_attention(q, k, v, out, n, SIDE: tl.constexpr):
    rows, features = tl.program_id(0) * SIDE + tl.arange(0, SIDE), tl.arange(0, SIDE)
    head = tl.program_id(1) * n * SIDE
    queries = tl.load(q + head + rows[:, None] * SIDE + features[None, :])
    top, weight = tl.full((SIDE,), -1e30, tl.float32), tl.zeros((SIDE,), tl.float32)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * SIDE, SIDE):
        keys = start + tl.arange(0, SIDE)
        scores = tl.dot(queries, tl.load(k + head + keys[None, :] * SIDE + features[:, None]))
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        powers, scale = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        values = tl.load(v + head + keys[:, None] * SIDE + features[None, :])
        total = tl.dot(powers.to(tl.float16), values, total * scale[:, None])
        top, weight = higher, weight * scale + tl.sum(powers, 1)
    tl.store(out + head + rows[:, None] * SIDE + features[None, :], (total / weight[:, None]).to(tl.float16))


@triton.jit
def persistent_matmul(a, b, c, n, SIDE: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [SIDE, SIDE])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [SIDE, SIDE])
    result = tl.make_tensor_descriptor(c, [n, n], [n, 1], [SIDE, SIDE])
    tiles = n // SIDE
    for tile in tl.range(tl.program_id(0), tiles * tiles, tl.num_programs(0), flatten=True, warp_specialize=True):
        row, column = tile // tiles * SIDE, tile % tiles * SIDE
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for start in range(0, n, SIDE):
            total = tl.dot(left.load([row, start]), right.load([start, column]), total)
        result.store([row, column], total.to(tl.float16))


def ptx_of(kernel, capability, types, **constants):
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(types))}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["ptx"]
