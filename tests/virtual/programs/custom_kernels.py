"""Kernels from outside aten, as scripts use them."""

import torch
import triton
import triton.language as tl
from harness import case, main, mark
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import and_masks, create_block_mask, flex_attention
from torch.utils.cpp_extension import load_inline
from triton.tools.tensor_descriptor import TensorDescriptor

N = 1 << 26


def empty(*shape, dtype=torch.float32, **options):
    return torch.empty(shape, dtype=dtype, device="cuda", **options)


def half(*shape, **options):
    return empty(*shape, dtype=torch.bfloat16, **options)


@triton.jit
def add(x, y, total, n, stride, scale, unused, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(total + at * stride, tl.load(x + at, at < n) + scale * tl.load(y + at, at < n), at < n)


@triton.autotune([triton.Config({"WIDTH": width}) for width in (32, 3, 1024)], key=["n"], reset_to_zero=["y"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["WIDTH"] == 0})
@triton.jit
def double(x, y, n, WIDTH: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(EVEN)
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y + at, 2 * tl.load(x + at))


@triton.jit
def product(a, b, c, n, SIDE: tl.constexpr):
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, n, SIDE):
        k = start + tl.arange(0, SIDE)
        total += tl.dot(tl.load(a + rows * n + k[None, :]), tl.load(b + k[:, None] * n + columns))
    tl.store(c + rows * n + columns, total.to(tl.bfloat16))


@triton.jit
def broken(x):
    tl.store(x + tl.arange(0, 3), 0)


@triton.jit
def described(x, n):
    tiles = tl.make_tensor_descriptor(x, [n, n], [n, 1], [32, 32])
    tiles.store([0, 0], 2 * tiles.load([0, 0]))


@triton.jit
def described_product(a, b, c, n, limit, SIDE: tl.constexpr):
    row, column = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, n, SIDE):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], tl.minimum(total, limit).to(tl.bfloat16))


@triton.jit
def endless(x, n):
    while n > 0:
        tl.atomic_add(x, 1.0)


@case
def triton_descriptors():
    matrices = [TensorDescriptor.from_tensor(half(1024, 1024), [64, 64]) for _ in range(3)]
    described_product[(16, 16)](*matrices, 1024, float("inf"), SIDE=64)
    described[(1,)](empty(1024, 1024), 1024)


@case
def inductor_output():
    with torch.cuda._DeviceGuard(0):
        total = torch._C._dynamo.guards._empty_strided_cuda((N,), (1,), torch.float32)
        assert torch._C._cuda_getCurrentRawStream(0) == 0
        add[(N // 1024,)](total, total, total, N, 1, 0.5, None, WIDTH=1024)


@case
def triton_launch():
    add[(N // 1024,)](empty(N), empty(N), empty(2 * N), N, 1, 0.5, None, WIDTH=1024)


@case
def triton_tuned():
    for _ in range(2):
        double[lambda meta: (N // meta["WIDTH"],)](empty(N), empty(N), N)


@case
def triton_product():
    product[(16, 16)](half(1024, 1024), half(1024, 1024), half(1024, 1024), 1024, SIDE=64)


@case
def triton_refused():
    broken[(1,)](empty(N))
    endless[(1,)](empty(1024, 1024), 1024)


@case
def triton_operator():
    @torch.library.triton_op("mine::added", mutates_args=())
    def added(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        total = torch.empty_like(x)
        torch.library.wrap_triton(add)[(N // 1024,)](x, x, total, N, 1, 0.5, None, WIDTH=1024)
        return total

    assert torch.compile(lambda x: added(x.sin().cos()).sin().cos())(empty(N)).is_cuda


@case
def flex_window():
    q = half(1, 16, 8192, 128)
    mask = create_block_mask(lambda b, h, q, k: (q >= k) & (q - k < 1024), None, None, 8192, 8192, device="cuda")
    mark()
    assert torch.compile(flex_attention)(q, q, q, block_mask=mask).shape == q.shape


@case
def flex_documents():
    document = torch.arange(512, device="cuda") // 128
    within = and_masks(lambda b, h, q, k: document[q] == document[k], lambda b, h, q, k: q >= k)
    mask = torch.compile(create_block_mask)(within, None, None, 512, 512)
    q, kv, gradient = half(2, 8, 512, 64, requires_grad=True), half(2, 2, 512, 64), half(2, 8, 512, 64)
    mark()
    output = torch.compile(flex_attention)(q, kv, kv, block_mask=mask, enable_gqa=True)
    assert torch.autograd.grad(output, q, gradient)[0].shape == q.shape


@case
def causal_bias():
    q, kv = half(1, 4, 16, 64), half(1, 4, 64, 64)
    output = torch.nn.functional.scaled_dot_product_attention(q, kv, kv, attn_mask=causal_lower_right(16, 64))
    assert output.shape == (1, 4, 16, 64)


@case
def flash_package():
    from flash_attn import flash_attn_func, flash_attn_varlen_qkvpacked_func, flash_attn_with_kvcache

    q, starts = half(2, 1024, 8, 64), torch.tensor([0, 100, 400], dtype=torch.int32, device="cuda")
    mark()
    assert flash_attn_func(q, q, q, 0.0, None, True).shape == q.shape
    assert flash_attn_varlen_qkvpacked_func(half(400, 3, 8, 64), starts, 300).shape == (400, 8, 64)
    assert flash_attn_with_kvcache(half(2, 1, 8, 64), q, q, cache_seqlens=10).shape == (2, 1, 8, 64)


@case
def library_operators():
    @torch.library.custom_op("mine::halved", mutates_args=())
    def halved(x: torch.Tensor) -> torch.Tensor:
        raise RuntimeError("This needs a GPU.")

    halved.register_fake(lambda x: x.new_empty(len(x) // 2))
    library = torch.library.Library("other", "DEF")
    library.define("no_fake(Tensor x) -> Tensor")
    library.define("in_place(Tensor(a!) x) -> ()")
    assert halved(empty(N)).shape == (N // 2,)
    assert torch.ops.other.no_fake(empty(N)).is_cuda
    torch.ops.other.in_place(empty(N))


@case
def extension():
    module = load_inline(
        "fast", "void split(), clear();", cuda_sources="cudnnHandle_t handle;", functions=["split", "clear"]
    )
    first, second = module.split(empty(N), 2)
    assert first.is_cuda and second.shape == (N,)
    module.clear(first)


main()
