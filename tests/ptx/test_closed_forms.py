"""Counts that can be worked out on paper."""

import pytest

from perfscope.collectors.source.counts import Footprint
from perfscope.collectors.source.ptx import emulate
from tests.ptx.support import P, kernel_of, launch, line_of, per_warp

LOADS = "global_load_requests", "global_load_sectors"
STORES = "global_store_requests", "global_store_sectors"
SHARED = "shared_load_requests", "shared_store_requests", "shared_wavefronts"
N = 4096


@pytest.mark.parametrize("n", [1_000_003, 77_777])
def test_guard_at_the_end_of_a_grid_or_far_before_it(n):
    counts = launch("saxpy", 3907, 256, n, 2.0, P, P)
    warps, sectors = -(-n // 32), -(-n // 8)
    work = counts.total
    assert (work.fp32_flops, work.global_load_requests, work.global_load_sectors) == (2 * n, 2 * warps, 2 * sectors)
    assert work.divergent_branches == 1
    assert counts.footprint.read_bytes == 2 * counts.footprint.written_bytes == pytest.approx(8 * n, rel=0.005)
    assert not counts.doubts


@pytest.mark.parametrize(
    ("stride", "offset", "sectors", "lines"), [(0, 0, 1, 1), (1, 0, 4, 1), (1, 1, 5, 2), (2, 0, 8, 2), (64, 0, 32, 32)]
)
def test_sectors_follow_stride_and_alignment(stride, offset, sectors, lines):
    counts = launch("strided", 1000, 128, P, P, stride, offset)
    assert per_warp(counts, "global_load_sectors", "global_load_lines") == (sectors, lines)
    assert per_warp(counts, "global_load_ideal_sectors") == (4 if stride else 1,)
    assert counts.footprint.read_bytes == pytest.approx(128_000 * min(4 * stride, 32), rel=0.01, abs=32)


def test_grid_stride_loop_with_a_64_bit_counter():
    n = 2**33
    counts = launch("copy4", 160, 256, P, P, n)
    assert counts.total.global_load_sectors == pytest.approx(n / 2, rel=1e-5)
    assert counts.footprint.written_bytes == pytest.approx(16 * n, rel=1e-4)


@pytest.mark.parametrize(
    ("size", "times", "over", "wavefronts"),
    [
        *[(4, stride, 1, ways) for stride, ways in [(0, 1), (1, 1), (2, 2), (3, 1), (8, 8), (32, 32)]],
        *[(1, 1, 1, 1), (1, 8, 1, 2)],
        *[(8, 1, 1, 2), (8, 2, 1, 4), (8, 1, 2, 1)],
        *[(16, 1, 1, 4), (16, 2, 1, 8), (16, 1, 2, 2)],
    ],
)
def test_bank_conflicts(size, times, over, wavefronts):
    counts = launch(f"banks{size}", 1, 32, P, times, over)
    assert counts.lines[line_of("= table[threadIdx.x * times")].shared_wavefronts == wavefronts


@pytest.mark.parametrize(
    ("kernel", "tile", "block", "depth", "shared"),
    [
        # By hand, for one step along k: loads, stores and wavefronts.
        ("tiled32", 32, (32, 32), 32, (32 + 8, 2, 32 + 8 * 2 + 2)),
        ("gemm_columns", 64, 512, 8, (8 + 16, 2, 8 + 16 * 2 + 2)),
        ("gemm_vectors", 128, 256, 8, (32, 5, 16 * 2 + 16 * 8 + 4 * 2 + 4)),
        ("gemm_two_buffers", 64, 256, 8, (16, 4, 8 * 2 + 8 * 4 + 2 * 4 + 2)),
    ],
)
def test_tiled_products(kernel, tile, block, depth, shared):
    counts = launch(kernel, (N // tile,) * 2, block, P, P, P, N, wave_blocks=N // tile)
    assert counts.total.fp32_flops == 2 * N**3
    assert per_warp(counts, *SHARED) == tuple(each * N / depth for each in shared)
    assert counts.block_footprint.read_bytes == 2 * 4 * tile * N
    assert counts.wave_footprint.read_bytes == pytest.approx(4 * (tile + N) * N, rel=0.02)
    assert (counts.footprint.read_bytes, counts.footprint.written_bytes) == (8 * N**2, 4 * N**2)
    assert not counts.doubts


@pytest.mark.parametrize(("side", "warps"), [(2, 1), (16, 8), (32, 32)])
def test_tiles_whose_size_is_the_blocks(side, warps):
    counts = launch("tiled_any", (N // side,) * 2, (side, side), P, P, P, N)
    assert counts.warps == (N // side) ** 2 * warps
    assert per_warp(counts, "shared_load_requests", "barriers") == (2 * N, 2 * N / side)


def test_loads_that_are_fetched_ahead_cost_less_waiting():
    waits = [
        per_warp(launch(kernel, (64, 64), threads, P, P, P, N), "global_round_trips")[0]
        for kernel, threads in [("gemm_columns", 512), ("gemm_two_buffers", 256)]
    ]
    assert waits[0] == N / 8 > 2 * waits[1]


@pytest.mark.parametrize(("swizzle", "ways"), [(3, 1), (0, 4)])
def test_async_copies_ldmatrix_and_mma(swizzle, ways):
    counts = launch("gemm_mma", (64, 64), 128, P, P, P, N, swizzle)
    assert counts.tensor_flops == {"fp16": pytest.approx(2 * N**3)}
    copies, matrices = 4, 2 * (4 + 8 * 2)
    assert per_warp(counts, *LOADS) == (copies * N / 32, 16 * copies * N / 32)
    assert per_warp(counts, "shared_wavefronts") == ((4 * copies + ways * matrices) * N / 32,)
    assert not counts.doubts


def test_wmma_from_global_and_from_shared_memory():
    direct = launch("wmma_gemm", (16, 16), (128, 4), P, P, P, 1024)
    staged = launch("gemm_wmma", (32, 32), 128, P, P, P, 1024, 40)
    for counts in (direct, staged):
        assert counts.total.tensor_flops == 2 * 1024**3
        assert (counts.footprint.read_bytes, counts.footprint.written_bytes) == (4 * 1024**2, 4 * 1024**2)
    assert [launch("wmma_shared", 1, 32, P, pitch).total.shared_wavefronts for pitch in (72, 32, 64)] == [8, 32, 64]


def test_the_ladder_of_reductions():
    interleaved, strided = (
        launch(kernel, 1000, 256, P, P).total for kernel in ("reduce_interleaved", "reduce_strided")
    )
    halving = launch("reduce_halving", 1000, 256, P, P, 256_000).total
    # Warps that add, in each of the eight steps, and the first store.
    assert interleaved.shared_store_requests == 1000 * (5 * 8 + 4 + 2 + 1 + 8)
    assert strided.shared_store_requests == halving.shared_store_requests == 1000 * (4 + 2 + 6 * 1 + 8)
    assert interleaved.divergent_branches == 1000 * (5 * 8 + 4 + 2 + 1 + 1)
    assert strided.shared_wavefronts == 1000 * (3 * (4 * 2 + 2 * 4 + 8 + 8 + 8 + 4 + 2 + 1) + 8 + 1)
    assert halving.shared_wavefronts == halving.shared_ideal_wavefronts
    assert interleaved.fp32_flops == 255_000
    assert halving.barriers == 1000 * 8 * 8


def test_each_stage_of_a_butterfly_has_its_own_conflicts():
    counts = launch("butterfly", 100, 512, P, 12)
    assert per_warp(counts, "shared_wavefronts") == (3 * (5 * 2 + 7) + 1,)


def test_transposes():
    plain = launch("transpose", (128, 512), (32, 8), P, P, N)
    tiled = launch("transpose_diagonal", (128, 128), (32, 8), P, P, N)
    assert per_warp(plain, *LOADS, *STORES) == (1, 4, 1, 32)
    assert per_warp(tiled, *LOADS, *STORES, *SHARED) == (4, 16, 4, 16, 4, 4, 8)
    assert plain.footprint == tiled.footprint


def test_rows_by_warp_and_by_thread():
    by_warp, by_thread = launch("gemv_warp", N // 4, 128, P, P, P, N), launch("gemv_thread", N // 128, 128, P, P, P, N)
    assert per_warp(by_warp, *LOADS, "shuffles") == (2 * N / 32, 8 * N / 32, 5)
    assert per_warp(by_thread, *LOADS) == (2 * N, 33 * N)
    assert by_warp.footprint.read_bytes == by_thread.footprint.read_bytes == 4 * (N + 1) * N


def test_loops_of_unequal_length():
    counts = launch("triangular", N // 128, 128, P, P, P, N)
    assert counts.total.fp32_flops == pytest.approx(N * (N + 1), rel=0.002)
    assert counts.imbalance == pytest.approx(2, rel=0.05)


def test_guards_on_every_face_of_a_grid():
    assert launch("stencil7", (16, 128, 128), (32, 4, 4), P, P, 512).total.fp32_flops == 6 * 510**3
    assert launch("convolve", (64, 64), (16, 16), P, P, 1024, 5).total.fp32_flops == 2 * (5 * 1024 - 6) ** 2


def test_blocks_that_are_rare_get_their_weight():
    counts = launch("one_in_many", 10_000, 256, P, P, 5000, 100)
    assert counts.total.fp32_flops == 100 * 256 * 5000
    assert counts.imbalance > 50
    assert counts.block_footprint.read_bytes == pytest.approx(1024 + 20_000 / 100, rel=0.02)


def test_half_precision():
    counts = launch("axpy_half2", 512, 256, 0.5, P, P, 2**24)
    assert (counts.total.fp16_flops, counts.total.fp32_flops) == (4 * 2**24, 0)


def test_atomics():
    one, many = (launch("sum_atomic", 1000, 128, P, P, bins) for bins in (1, 64))
    assert (one.hottest_atomic, many.hottest_atomic) == (128_000, 2000)
    assert launch("count_atomic", 1000, 128, P).total.global_atomic_operations == 4000


def test_calls_with_pointers_to_either_memory():
    counts = launch("calls", 10, 256, P, P)
    assert per_warp(counts, *LOADS, *SHARED) == (1, 8, 1, 1, 1 + 4)


def test_constant_tables_and_local_arrays():
    assert per_warp(launch("tables", 10, 64, P, P), "constant_requests", "global_load_lines") == (4, 4)
    assert per_warp(launch("stack", 10, 64, P, 50), "local_requests", "local_sectors") == (51, 4 * 51)


def test_votes_and_shuffles_steer_addresses():
    assert per_warp(launch("votes", 10, 64, P), *STORES) == (1, 8)


def test_lines_add_up_to_the_total():
    counts = launch("sgemm8x8", (8, 8), 256, P, P, P, 1024, 0.5)
    for name in counts.total.__struct_fields__:
        assert sum(getattr(work, name) for work in counts.lines.values()) == pytest.approx(getattr(counts.total, name))
    assert counts.lines[line_of("sum[i][j] += left[(y + i)")].fp32_flops == 2 * 1024**3


@pytest.mark.parametrize("capability", ["9.0", "12.0"])
def test_other_architectures_give_the_same_counts(capability):
    for case in [
        ("gemm_mma", (8, 8), 128, P, P, P, 512, 0),
        ("gemm_vectors", (4, 4), 256, P, P, P, 512),
        ("gemm_wmma", (16, 16), 128, P, P, P, 512, 40),
        ("reduce_unrolled", 64, 256, P, P, 2**22),
        ("axpy_half2", 64, 256, 2.0, P, P, 2**20),
        ("points", 100, 256, P, P, 1.0, 2.5, 3),
    ]:
        ours, theirs = launch(*case), launch(*case, capability=capability)
        names = (*LOADS, *STORES, *SHARED, "flops")
        assert (per_warp(theirs, *names), theirs.doubts) == (per_warp(ours, *names), ()), case
        assert theirs.footprint == ours.footprint


def test_each_buffer_has_its_own_footprint():
    body = "mul.wide.u32 %rd1, %r0, 4; add.u64 %rd2, %rd0, %rd1; ld.global.f32 %f0, [%rd2];"
    body += "@%p0 st.global.f32 [%rd2], %f0;"
    counts = emulate(kernel_of("setp.lt.u32 %p0, %r0, 64;" + body), None, (1,), (256,), (P,))
    assert counts.buffers == {0: Footprint(read_bytes=1024, written_bytes=256)}
