"""The kernels that the virtual GPU estimates for `torch.compile`."""

import json

import pytest

from tests.virtual.recorded import Cases, warning

MIB = 1 << 20
EAGER_CHAIN = [("sin", 2), ("mul", 2), ("relu", 2)]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases("compiled.py", tmp_path_factory.mktemp("compiled"))


@pytest.mark.parametrize(
    ("case", "names_and_mebibytes"),
    [
        ("pointwise_chain", [("compiled::sin_mul_relu", 2)]),
        ("decorator_with_options", [("compiled::sin_mul_relu", 2)]),
        ("module_compiled_in_place", [("compiled::tanh_relu", 2)]),
        ("switched_off", EAGER_CHAIN),
        ("eager_backend", EAGER_CHAIN),
        ("failure_inside", EAGER_CHAIN),
        ("disabled_inside", [("compiled::cos_exp", 2), *EAGER_CHAIN, ("compiled::tanh_neg", 2)]),
        ("product_between", [("compiled::sin_mul_relu", 2), ("mm", 3), ("compiled::exp_neg", 2)]),
        ("half_computed_again", [("compiled::sin_cos", 1.5), ("mm", 2), ("compiled::mul", 1.5)]),
        ("two_results", [("compiled::sin_cos", 3)]),
        ("changed_input", [("compiled::mul_sin", 3)]),
        ("row_reduction", [("compiled::pow_mean_rsqrt_mul", 2)]),
        ("column_reduction", [("compiled::mean", 1), ("compiled::sub", 2)]),
        # The sine is not saved: the backward pass computes it again from the input.
        ("backward", [("compiled::sin_cos", 2), ("compiled::sin_neg_mul_cos", 3)]),
        ("eager_backward_around", [("neg", 2), ("compiled::sin_neg_mul_cos", 3), ("neg", 2)]),
    ],
)
def test_kernels_and_their_bytes(cases, case, names_and_mebibytes):
    work = cases.work(case)
    assert list(zip(work.name, (work.dram_bytes / MIB).round(1), strict=True)) == names_and_mebibytes


def test_a_kernel_has_the_flops_of_its_operators(cases):
    assert cases.work("pointwise_chain").flops.tolist() == [3 * 512 * 512]


def test_reading_a_value_breaks_the_graph(cases):
    assert cases.names("graph_break") == [
        "compiled::sin_cos_sum",
        "Memcpy DtoH (Device -> Pinned)",
        "compiled::exp_neg",
    ]


def test_cross_entropy_reads_the_scores_twice_and_writes_only_their_gradient(cases):
    assert cases.names("cross_entropy")[0] == "compiled::log_softmax_nll_loss_forward"
    assert cases.work("cross_entropy").dram_bytes.sum() == pytest.approx(3 * MIB, rel=0.01)


def test_a_convolution_runs_channels_last_unless_it_is_grouped(cases):
    (plain,), (grouped,) = (json.loads(cases.work(f"{kind}_convolution").ops.item()) for kind in ("plain", "grouped"))
    assert plain["channels_last"]
    assert "channels_last" not in grouped


def test_every_parameter_gets_its_gradient_from_the_same_products(cases):
    eager, compiled = cases.work("eager_training"), cases.work("compiled_training")
    products = [work[work.precision == "bf16_tc"] for work in (eager, compiled)]
    assert len(products[0]) > 30
    assert products[0][["name", "flops"]].to_numpy().tolist() == products[1][["name", "flops"]].to_numpy().tolist()
    assert compiled.dram_bytes.sum() < 0.8 * eager.dram_bytes.sum()
    assert (compiled.time_s > 0).all()


def test_the_user_is_told_that_fusion_is_an_estimate(cases):
    assert "estimate" in warning(cases.run, "torch.compile (compiled.py:")


def test_a_fused_kernel_has_a_wider_interval_than_an_eager_one_of_its_size(cases):
    fused, eager = (cases.run.forecasts.loc[cases.work(case).index[0]] for case in ("pointwise_chain", "switched_off"))
    eager_width = eager.time_high_s / eager.time_low_s
    assert fused.time_high_s / fused.time_low_s == pytest.approx(1.25**2 * eager_width, rel=0.1)
