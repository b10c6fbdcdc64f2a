"""A grouped matrix product in Triton, written from a description of the one that was timed, and its compilation.

It compiles with Triton 3.2, which the times are from, and with later ones. It needs no GPU.
"""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

ALIGNMENT = 16


@triton.jit
def product(
    a,
    b,
    c,
    m,
    n,
    k,
    a_stride,
    b_stride,
    c_stride,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    tiles_in_group = GROUP_SIZE_M * tl.cdiv(n, BLOCK_SIZE_N)
    top = tl.program_id(0) // tiles_in_group * GROUP_SIZE_M
    height = min(tl.cdiv(m, BLOCK_SIZE_M) - top, GROUP_SIZE_M)
    place = tl.program_id(0) % tiles_in_group
    rows = (top + place % height) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)
    columns = place // height * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    depths = tl.arange(0, BLOCK_SIZE_K)

    left = a + ((rows % m)[:, None] * a_stride + depths[None, :])
    right = b + (depths[:, None] * b_stride + (columns % n)[None, :])
    sums = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for step in range(tl.cdiv(k, BLOCK_SIZE_K)):
        remaining = k - step * BLOCK_SIZE_K
        left_tile = tl.load(left, mask=depths[None, :] < remaining, other=0.0)
        right_tile = tl.load(right, mask=depths[:, None] < remaining, other=0.0)
        sums = tl.dot(left_tile, right_tile, sums)
        left += BLOCK_SIZE_K
        right += BLOCK_SIZE_K * b_stride

    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + c_stride * rows[:, None] + columns[None, :], sums.to(tl.float16), mask=inside)


def arguments(m, n, k):
    """For row-major operands."""
    return ("ptr", "ptr", "ptr", m, n, k, k, n, n)


def compiled(shape, parameters, capability):
    """What a launch with this shape compiles."""
    args = arguments(*shape)
    signature = {name: "*fp16" if arg == "ptr" else "i32" for name, arg in zip(product.arg_names, args, strict=False)}
    aligned = [place for place, arg in enumerate(args) if arg == "ptr" or arg % ALIGNMENT == 0]
    options = {name: value for name, value in parameters.items() if name.startswith("num_")}
    constants = {name: value for name, value in parameters.items() if name not in options}
    if triton.__version__.startswith("3.2."):
        properties = {"tt.divisibility": aligned, "tt.equal_to": []}
        described = {"cls": "AttrsDescriptor", "arg_properties": properties}
        attributes = triton.backends.compiler.AttrsDescriptor.from_dict(described)
    else:
        signature |= dict.fromkeys(constants, "constexpr")
        attributes = {(place,): [["tt.divisibility", ALIGNMENT]] for place in aligned}
    source = ASTSource(product, signature, constants, attributes)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)
