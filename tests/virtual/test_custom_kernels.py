"""Kernels from outside aten are recorded with the right work, and none ends the run."""

import pytest

from tests.virtual.recorded import Cases, warning

pytest.importorskip("triton")
N = 1 << 26
H100_BYTES_PER_S = 3.35e12
# The package needs a GPU to install. This has its layout and signatures.
FLASH_ATTN = """
import flash_attn_2_cuda
def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1)): ...
def flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, max_seqlen, dropout_p=0.0, softmax_scale=None, causal=False): ...
def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, cache_seqlens=None): ...
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    (folder / "flash_attn").mkdir()
    (folder / "flash_attn/__init__.py").write_text("from flash_attn.flash_attn_interface import *")
    (folder / "flash_attn/flash_attn_interface.py").write_text(FLASH_ATTN)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        return Cases("custom_kernels.py", folder)


def test_a_triton_launch_has_the_work_of_its_code_and_not_of_its_tensors(cases):
    (launch,) = cases.work("triton_launch").itertuples()
    assert (launch.name, launch.grid_x, launch.block_x) == ("triton::add", N // 1024, 128)
    assert (launch.flops, launch.dram_bytes) == pytest.approx((2 * N, 12 * N), rel=0.01)
    assert 1 < launch.time_s / (12 * N / H100_BYTES_PER_S) < 1.3


def test_autotuning_takes_the_fastest_configuration_that_builds_and_is_not_itself_work(cases):
    work = cases.work("triton_tuned")
    assert work.name.tolist() == ["triton::double"] * 2
    assert work.grid_x.tolist() == [N // 1024] * 2


def test_a_triton_product_runs_on_tensor_cores(cases):
    (launch,) = cases.work("triton_product").itertuples()
    assert (launch.flops, launch.precision) == (pytest.approx(2 * 1024**3, rel=0.01), "bf16_tc")


def test_tensor_descriptors_move_their_boxes_whether_the_host_or_the_kernel_makes_them(cases):
    product, tile = cases.work("triton_descriptors").itertuples()
    assert (product.flops, product.dram_bytes) == pytest.approx((2 * 1024**3, 3 * 2 * 1024**2), rel=0.01)
    assert tile.dram_bytes == 2 * 4 * 32 * 32


def test_code_that_inductor_wrote_runs(cases):
    assert cases.names("inductor_output") == ["triton::add"]


def test_a_triton_kernel_that_is_not_built_or_not_analysed_is_timed_by_its_bytes(cases):
    assert cases.work("triton_refused").dram_bytes.tolist() == [4 * N, 4 << 20]
    assert "could not build broken" in warning(cases.run, "power of 2")
    assert "triton::endless" in warning(cases.run, "was not analysed")


def test_a_triton_operator_keeps_its_place_in_compiled_code(cases):
    assert cases.names("triton_operator") == ["compiled::sin_cos", "triton::add", "compiled::sin_cos"]


def test_flex_attention_is_one_kernel_with_the_work_of_its_window(cases):
    (kernel,) = cases.work("flex_window").itertuples()
    assert kernel.flops == 4 * 16 * 128 * sum(min(query + 1, 1024) for query in range(8192))
    assert '"causal":true,"window":1024' in kernel.ops


def test_a_flex_mask_may_read_tensors_and_has_a_backward_pass(cases):
    work = cases.work("flex_documents")
    forward = 4 * 2 * 8 * 64 * 4 * (128 * 129 // 2)
    assert work.name.tolist() == ["flex_attention::forward", "flex_attention::backward"]
    assert work.flops.tolist() == [forward, 2.5 * forward]


def test_a_causal_bias_is_flash_attention_from_the_bottom_right(cases):
    (kernel,) = cases.work("causal_bias").itertuples()
    assert (kernel.name, kernel.flops) == ("_scaled_dot_product_flash_attention", 4 * 4 * 64 * sum(range(49, 65)))


def test_flash_attn_counts_the_pairs_that_it_computes(cases):
    pairs = [2 * 1024 * 1025 // 2, 100**2 + 300**2, 2 * 10]
    assert cases.work("flash_package").flops.tolist() == [4 * 8 * 64 * count for count in pairs]


@pytest.mark.parametrize(
    ("case", "moved"),
    [
        ("library_operators", {"mine::halved": 6 * N, "other::no_fake": 8 * N, "other::in_place": 4 * N}),
        ("extension", {"fast::split": 12 * N, "fast::clear": 4 * N}),
    ],
)
def test_any_other_kernel_has_its_name_its_bytes_and_a_wide_interval(cases, case, moved):
    work = cases.work(case).join(cases.run.forecasts)
    assert dict(zip(work.name, work.dram_bytes, strict=True)) == moved
    assert (work.time_high_s > 8 * work.time_s).all()
    assert (work.time_low_s < work.time_s / 2).all()


def test_guessed_results_are_told(cases):
    guessed = [text.split()[3] for text in cases.run.info.warnings if text.startswith("The results of")]
    assert guessed == ["other::no_fake", "fast::split"]
