"""A script on the virtual GPU sees CUDA, and the operators that CUDA would run are recorded."""

import json

import pytest

from tests.virtual.recorded import Cases, case_names, warning

FLASH, EFFICIENT = "_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases("features.py", tmp_path_factory.mktemp("features"))


@pytest.mark.parametrize("case", case_names("features.py"))
def test_the_script_sees_what_it_would_on_a_gpu(cases, case):
    assert cases.failures[case] is None, cases.failures[case]


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("views", []),
        ("meta_stays_meta", []),
        ("host_work_is_real", []),
        ("attention_with_dropout", [FLASH, f"{FLASH}_backward"]),
        ("attention_grouped", [FLASH, f"{FLASH}_backward"]),
        ("autocast_weight_cache", ["_to_copy", "mm", "mm"] * 2),
        ("other_threads", ["Memcpy HtoD (Pageable -> Device)", "tanh"]),
        ("cuda_graph", ["sin"] * 3),
        ("compiled", ["compiled::cos", "compiled::tanh"]),
        ("recurrent_cells", ["mm", "mm", "_thnn_fused_lstm_cell", "mm", "mm", "_thnn_fused_gru_cell"]),
        ("channels_last", ["clone", *["convolution", "add_"] * 2]),
        ("convolution_backward", ["convolution_backward", "sum"]),
        ("masks_and_one_hot", ["masked_fill_", "new_zeros", "scatter_"]),
    ],
)
def test_exactly_these_operators_run(cases, case, names):
    assert cases.names(case) == names


def test_copies_are_copies(cases):
    copies = cases.work("copies")
    assert set(copies.kind) == {"copy"}
    assert list(zip(copies.name, copies.bytes, strict=True)) == [
        ("Memcpy HtoD (Pinned -> Device)", 4000),
        ("Memcpy DtoD (Device -> Device)", 4000),
        ("Memcpy DtoH (Device -> Pageable)", 4000),
        ("Memcpy HtoD (Pageable -> Device)", 2000),
    ]


def test_a_linear_layer_is_one_product_forward_and_two_backward(cases):
    products = cases.work("linear_forward_and_backward").query("name in ('addmm', 'mm')")
    assert products.name.tolist() == ["addmm", "mm", "mm"]
    assert products.flops.tolist() == [2 * 128 * 64 * 32] * 3
    assert json.loads(products.ops.iloc[0]) == [{"op": "matmul", "m": 128, "n": 32, "k": 64, "dtype": "fp32"}]


def test_tf32_is_on_for_convolutions_and_off_for_products_until_the_script_says_otherwise(cases):
    assert cases.work("tf32").precision.tolist() == ["fp32", "tf32_tc", "tf32_tc", "fp32"]


def test_attention_does_the_closed_form_forward_and_two_and_a_half_times_that_backward(cases):
    forward = 4 * 2 * 8 * 128 * 128 * 64
    assert cases.work("attention_grouped").flops.tolist() == [forward, 2.5 * forward]


@pytest.mark.parametrize("case", ["attention_masked", "attention_float32"])
def test_a_mask_or_float32_rules_out_flash_attention(cases, case):
    assert [name for name in cases.names(case) if "attention" in name] == [EFFICIENT, f"{EFFICIENT}_backward"]


def test_the_script_can_ask_for_plain_attention(cases):
    assert cases.names("attention_math_on_request").count("bmm") == 6


def test_dropout_and_norms_are_one_kernel_each_way(cases):
    forward = ["native_dropout", "native_layer_norm", "_fused_rms_norm"]
    assert cases.names("fused_dropout_and_norms") == forward + [f"{name}_backward" for name in reversed(forward)]


def test_optimisers_and_clipping_work_on_lists_of_tensors(cases):
    default, fused = cases.names("default_optimizer"), cases.names("fused_optimizer")
    assert {"_amp_foreach_non_finite_check_and_unscale_", "_foreach_norm", "_foreach_addcdiv_"} <= set(default)
    assert "addcdiv_" not in default
    assert fused.count("_fused_adamw_") == 1 and "_foreach_addcdiv_" not in fused
    assert cases.run.calls.kind.tolist() == ["step", "step"]


def test_checkpointing_runs_the_forward_pass_twice(cases):
    assert cases.names("checkpointing").count("mm") == 2 * (2 + 2)


def test_graphed_callables_count_at_each_call(cases):
    assert cases.names("graphed_callables").count("mm") == 3


def test_an_lstm_does_the_closed_form_in_two_kernels_a_step_each_way(cases):
    work, steps = cases.work("lstm"), 2 * 2 * 10
    forward = sum(2 * 2 * 4 * 10 * 4 * 32 * (width + 32) for width in (16, 64))
    assert work.query("name == 'mm'").flops.sum() == 3 * forward
    assert work.name.str.contains("lstm_cell").sum() == 2 * steps and len(work) < 5.5 * steps


def test_a_packed_gru_skips_the_padding_and_follows_autocast(cases):
    products = cases.work("packed_gru_under_autocast").query("name == 'mm'")
    assert products.flops.sum() == 3 * 2 * 7 * 3 * 32 * (16 + 32) and set(products.precision) == {"fp16_tc"}


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        ("loaded_data_is_copied_and_integers_stay_real", [800, 200, 8] * 2),
        ("gradients_move_with_their_module", [256] * 4),
    ],
)
def test_loading_and_moving_are_only_copies(cases, case, sizes):
    assert cases.work(case).bytes.tolist() == sizes


def test_nothing_is_invented(cases):
    run = cases.run
    assert (run.info.origin, run.info.collectors) == ("predicted", ("virtual",))
    assert run.activities[["start_ns", "grid_x", "stream"]].isna().all(axis=None)
    assert run.power.empty and (run.forecasts.energy_j > 0).all()
    assert run.activities.operator.dropna().tolist() == list(range(len(run.operators)))
    assert (run.activities.time_s > 0).all()


def test_the_peak_of_memory_is_the_largest_case(cases):
    assert 4 << 30 <= cases.run.info.peak_memory_bytes < 4.01 * 2**30


@pytest.mark.parametrize(
    "words", ["torch.compile", "CUDA events", "Recurrent", "LSTM", "own profiler", "got a placeholder"]
)
def test_differences_from_a_real_run_are_told_with_the_scripts_line(cases, words):
    assert "features.py:" in warning(cases.run, words)


def test_a_bag_reads_its_rows_and_not_its_table(cases):
    work = cases.work("a_bag_from_a_huge_table")
    assert work.dram_bytes.max() == 1024 * 512 + 128 * 512 + 1024 * 8 + 128 * 8
    assert work.time_s.max() < 10e-6


def test_complex_and_bilinear_products_take_the_time_of_their_arithmetic(cases):
    work = cases.work("complex_and_bilinear_products")
    assert work.flops.tolist() == pytest.approx([8 * 4096**3, 2 * 4096 * 512 * 1024**2], rel=1e-3)
    assert (work.time_s > [8.2e-3, 66e-3]).all()
