"""A sample of blocks and iterations gives what running them all gives."""

import pytest

from perfscope.collectors.source.ptx.sampling import BlockSampler
from tests.ptx.support import P, grave, launch

CASES = [
    ("backwards", 50, 96, P, P, 300_001),
    ("bias_nchw", 60, 128, P, P, 64 * 49 * 200, 64, 49),
    ("matmul", (13, 9), (16, 16), P, P, P, 130, 201, 133),
    ("tiled_any", (11, 11), (12, 12), P, P, P, 125),
    ("prefetched", 40, 256, P, P, 12),
    ("triangular", 8, 64, P, P, P, 512),
    ("lower_blocks", (64, 64), (16, 16), P, 1024),
    ("causal", 2, 32, P, P, P, 64, 8),
    ("flash", 3, 16, P, P, P, 4),
    ("scan", 100, 256, P, P),
    ("scan_tree", 100, 512, P, P, 1024),
    ("bitonic", 50, 256, P, 256),
    ("reduce_in_place", 100, 256, P, P),
    ("softmax", 500, 32, P, P, 2003),
    ("layernorm", 500, 32, P, P, P, 1001),
    ("stencil_marching", (2, 4), (32, 16), P, P, 64),
    ("conv_layer", 98, 128, P, P, P, 12, 28, 3),
    ("every_third", 40, 64, P, 500),
    ("nbody", 4, 64, P, P, 256),
    ("periodic", 100, 128, P, P, 12_800, 50),
    ("repeated", 16, 128, P, P, 50_000, 10),
    ("chunks", 50, 128, P, P, 700_001),
    ("persistent", 40, 256, P, P, 1024),
    ("halves", 2000, 64, P, P, 20),
    ("chosen", 1000, 256, P, 1),
    ("pixels", 1000, 256, P, P, 250_001),
    ("monte_carlo", 50, 64, P, 500),
]
COUNTERS = [
    "instructions",
    "thread_instructions",
    "flops",
    "global_load_requests",
    "global_load_sectors",
    "global_store_sectors",
    "shared_wavefronts",
    "barriers",
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_sample_agrees_with_the_whole(case):
    sample, whole = launch(*case), launch(*case, exhaustive=True, max_steps=10**7)
    assert not any(doubt.kind == "sample" for doubt in whole.doubts)
    for name in COUNTERS:
        assert getattr(sample.total, name) == pytest.approx(getattr(whole.total, name), rel=0.02), name
    assert sample.footprint.read_bytes == pytest.approx(whole.footprint.read_bytes, rel=0.03)
    assert sample.footprint.written_bytes == pytest.approx(whole.footprint.written_bytes, rel=0.03)
    assert not grave(sample)


@pytest.mark.parametrize(
    "case",
    [
        ("seldom", 8, 64, P, 3000, 500),
        ("chase", 4, 256, P, P, 1000, 2**18 - 1),
        ("mandelbrot", (128, 128), (16, 16), P, 2048, 1000),
    ],
    ids=lambda case: case[0],
)
def test_what_a_sample_cannot_settle_is_doubted(case):
    assert grave(launch(*case)) == {"sample"}


@pytest.mark.parametrize("grid", [(1, 1, 1), (33, 1, 1), (7, 5, 3), (1000, 2, 1), (2**31 - 1, 65_535, 65_535)])
def test_weights_add_up_to_the_grid(grid):
    sample = BlockSampler(grid, lambda blocks: blocks[:, 0] % 3 == 1).draw(32)
    assert sample.weights.sum() == pytest.approx(grid[0] * grid[1] * grid[2])
    assert ((sample.blocks >= 0) & (sample.blocks < grid)).all()
