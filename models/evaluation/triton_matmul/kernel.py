"""A grouped matrix product in Triton, written from a description of the one that was timed."""

# mypy: ignore-errors
import triton
import triton.language as tl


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
