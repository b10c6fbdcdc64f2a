"""Kernels that a library or another compiler wrote."""

import pytest

from perfscope.collectors.source.ptx import emulate, entries
from tests.ptx.support import P, grave, launch, per_warp
from tests.support import require

LOADS = "global_load_requests", "global_load_sectors"


def test_cooperative_groups_pipelines_and_cub():
    """In one test, since their headers take seconds to compile."""
    rows = launch("group_rows", 1024, 256, P, P, 4096)
    assert per_warp(rows, *LOADS, "shuffles") == (128, 512, 5)
    sized = launch("group_of_any_size", 100, 256, P, P, 16)
    assert per_warp(sized, *LOADS) == (1, 2)
    reduced, scanned = launch("cub_reduce", 1024, 256, P, P), launch("cub_scan", 1024, 128, P, P)
    assert per_warp(reduced, *LOADS, "shuffles", "barriers") == (1, 4, 5, 1)
    assert per_warp(scanned, *LOADS, "global_store_sectors") == (4, 16, 16)
    assert not any(counts.doubts for counts in (rows, sized, reduced, scanned))
    for kernel in ("group_copy", "piped"):
        counts = launch(kernel, 1024, 256, P, P, 64)
        assert counts.footprint.read_bytes == 32 * counts.total.global_load_sectors == 1024 * 64 * 4096
        assert not grave(counts)
    assert "loop" in grave(launch("grid_steps", 84, 256, P, 100))


@pytest.fixture(params=[80, 90])
def triton(request, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    try:
        from tests.ptx import triton_kernels
    except ImportError:
        require(False, "needs Triton: pip install triton")

    def run(name, grid, pointer, args, low_doubts=False, **constants):
        types = [pointer if value == P else "i32" for value in args]
        ptx = triton_kernels.ptx_of(getattr(triton_kernels, name), request.param, types, **constants)
        (kernel,) = entries(ptx).values()
        counts = emulate(ptx, None, grid, kernel.required_block, args)
        assert all(low_doubts and doubt.weight == "low" for doubt in counts.doubts)
        return counts

    return run


def test_triton_vectors(triton):
    n = 1_000_000
    added = triton("add", (977,), "*fp32", (P, P, P, n), WIDTH=1024).total
    assert (added.global_load_sectors, added.global_store_sectors) == (2 * n / 8, n / 8)
    rows = triton("softmax", (1000,), "*fp32", (P, P, 784), WIDTH=1024)
    assert rows.footprint.read_bytes == 32 * rows.total.global_load_sectors == 1000 * 784 * 4


def test_triton_matmul(triton):
    n = 4096
    counts = triton("matmul", (1024,), "*fp16", (P, P, P, n), SIDE=128, DEPTH=32)
    assert counts.tensor_flops == {"fp16": 2 * n**3}
    assert 32 * counts.total.global_load_sectors == 1024 * 2 * 128 * n * 2
    assert counts.total.shared_wavefronts == counts.total.shared_ideal_wavefronts
    assert (counts.footprint.read_bytes, counts.footprint.written_bytes) == (4 * n**2, 2 * n**2)
    # In bands of 8 rows of tiles, 128 blocks share 8 rows of one matrix and 16 columns of the other.
    assert counts.wave_footprint.read_bytes == pytest.approx((8 + 16) * 128 * n * 2, rel=0.02)


@pytest.mark.parametrize("triton", [100], indirect=True)
def test_triton_persistent_matmul_with_specialised_warps_and_tensor_memory(triton):
    n = 2048
    counts = triton("persistent_matmul", (148,), "*fp16", (P, P, P, n), low_doubts=True, SIDE=64)
    assert counts.warps > 4 * counts.blocks
    assert counts.tensor_flops == {"fp16": 2 * n**3}
    assert 32 * counts.total.bulk_load_sectors == (n // 64) ** 2 * 2 * 64 * n * 2
    assert 32 * counts.total.global_store_sectors == counts.buffers[2].written_bytes == 2 * n**2


def test_triton_causal_attention(triton):
    heads, tiles = 8, 32
    counts = triton("causal_attention", (tiles, heads), "*fp16", (P, P, P, P, 64 * tiles), SIDE=64)
    assert counts.total.tensor_flops == pytest.approx(heads * tiles * (tiles + 1) / 2 * 4 * 64**3, rel=0.01)
    assert counts.footprint.read_bytes == pytest.approx(3 * heads * tiles * 64 * 64 * 2, rel=0.01)
