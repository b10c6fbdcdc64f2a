"""Closed forms for TMA, clusters, tensor memory and persistent kernels."""

import pytest

from perfscope.collectors.source.compiled import InfeasibleError
from perfscope.collectors.source.counts import Footprint
from perfscope.collectors.source.ptx import emulate
from perfscope.collectors.source.tensor_map import TensorMap
from tests.ptx.support import P, grave, kernel_of, ptx_of

M, N, K = 2048, 4096, 8192


def launch(kernel, grid, threads, *args, **options):
    return emulate(ptx_of("hopper.cu", "10.0"), kernel, grid, (threads,), args, **options)


def matrix(rows, columns, box):
    return TensorMap(element_bytes=2, shape=(columns, rows), box=box, strides_bytes=(2 * columns,))


def maps(m):
    return matrix(m, K, (64, 128)), matrix(N, K, (64, 256)), matrix(m, N, (256, 128))


@pytest.mark.parametrize("given", [maps(M), (P, P, P)], ids=["known maps", "inferred maps"])
def test_a_specialised_matmul_has_the_flops_and_bytes_of_its_shape(given):
    counts = launch("specialised_matmul", (M // 128, N // 256), 160, *given, K, wave_blocks=2 * M // 128)
    work = counts.total
    assert counts.tensor_flops == {"bf16": pytest.approx(2 * M * N * K)}
    assert 32 * work.bulk_load_sectors == 32 * work.global_load_sectors == counts.blocks * (128 + 256) * K * 2
    assert counts.buffers == {
        0: Footprint(read_bytes=2 * M * K),
        1: Footprint(read_bytes=2 * N * K),
        2: Footprint(written_bytes=2 * M * N),
    }
    assert counts.wave_footprint.read_bytes == pytest.approx(2 * K * (M + 2 * 256), rel=0.01)
    assert work.copy_waits == counts.warps * K / 64
    assert work.copy_lead_steps / work.copy_waits == pytest.approx(2, abs=0.1)
    assert any("map is unknown" in doubt.message for doubt in counts.doubts) == (P in given)


def test_a_box_moves_only_what_lies_inside_its_tensor():
    counts = launch("specialised_matmul", (2, N // 256), 160, *maps(200), K)
    assert counts.buffers[0].read_bytes == 2 * 200 * K
    assert counts.buffers[2].written_bytes == 32 * counts.total.global_store_sectors == 2 * 200 * N


def test_a_multicast_is_loaded_once_and_a_reduction_is_atomic():
    counts = launch("paired_sums", (1000,), 64, P, P)
    work = counts.total
    assert counts.buffers == {0: Footprint(read_bytes=4096_000), 1: Footprint(read_bytes=8192, written_bytes=8192)}
    assert (32 * work.global_load_sectors, 32 * work.global_atomic_sectors) == (4096_000, 8192_000)
    assert 128 * work.shared_wavefronts == 2 * 8192_000
    assert (counts.hottest_atomic, work.barriers, work.global_round_trips) == (1000, counts.warps, counts.warps)


def test_a_grid_must_be_a_whole_number_of_clusters():
    with pytest.raises(InfeasibleError, match="whole number of clusters"):
        launch("paired_sums", (7,), 64, P, P)


def test_a_cluster_that_nobody_states_is_doubted():
    body = "mov.u32 %r1, %cluster_ctarank; setp.eq.u32 %p0, %r1, 3; @%p0 st.global.u32 [%rd0], %r1;"
    stated, unstated = (emulate(kernel_of(body), None, (8,), (32,), [P], cluster=shape) for shape in ((4,), None))
    assert (stated.total.global_store_requests, stated.doubts) == (2, ())
    assert "__cluster_dims__" in unstated.doubts[0].message


def test_another_blocks_shared_memory_counts_as_shared_memory():
    counts = launch("read_neighbour", (2,), 128, P, cluster=(2,))
    assert (counts.total.shared_load_requests, counts.total.shared_wavefronts) == (8, 16)
    assert grave(counts) == {"instruction"}


@pytest.mark.parametrize(("tiles", "steps"), [(7, 1000), (40, 64), (50, 3), (300, 1)])
def test_a_fused_loop_over_tiles_stores_once_for_each(tiles, steps):
    counts = launch("walk_tiles", (1,), 32, P, P, tiles, steps)
    assert (counts.total.global_load_requests, counts.total.global_store_requests) == (tiles * steps, tiles)
    assert counts.buffers[1].written_bytes == 128 * tiles


def test_too_many_tiles_to_follow_are_sampled_and_doubted():
    counts = launch("walk_tiles", (1,), 32, P, P, 20_000, 16, max_steps=10_000)
    assert counts.total.global_load_requests == 20_000 * 16
    assert counts.total.global_store_requests == pytest.approx(20_000, rel=0.15)
    assert "sample" in {doubt.kind for doubt in counts.doubts}
