"""The kernels that PyTorch picks for matrix products, convolutions and attention, against what they are known to do."""

import pytest
from msgspec.structs import replace

from perfscope.core.catalogue import find_gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import Attention, Conv2d, Matmul
from perfscope.models.runtime import forecast_times

IN_PYTORCH = {"dtype": "fp16", "library": "pytorch"}


def time_s(op, gpu="h100"):
    return forecast_times(ops_table([op]), find_gpu(gpu)).time_s.iloc[0]


def teraflops(op, gpu):
    return op.flops / time_s(op, gpu) / 1e12


def matmul(m=4096, n=4096, k=4096, **fields):
    return Matmul(m=m, n=n, k=k, **IN_PYTORCH | fields)


def conv(inputs=128, outputs=128, side=56, taps=3, **fields):
    sizes = {"size": (side, side), "kernel": (taps, taps), "padding": (taps // 2, taps // 2)}
    return Conv2d(batch=64, in_channels=inputs, out_channels=outputs, **sizes | IN_PYTORCH | fields)


def attention(length=4096, **fields):
    return Attention(batch=4, q_len=length, kv_len=length, heads=16, head_dim=128, **IN_PYTORCH | fields)


@pytest.mark.parametrize(
    ("gpu", "least", "most"), [("t4", 20, 35), ("v100", 75, 105), ("rtx-4090", 155, 180), ("mi300x", 500, 680)]
)
def test_tensor_cores_without_measurements_reach_their_known_rates(gpu, least, most):
    assert least < teraflops(matmul(8192, 8192, 8192), gpu) < most


def test_only_the_lengths_of_stored_rows_need_aligning():
    aligned = time_s(matmul())
    assert time_s(matmul(k=4095)) > 1.5 * time_s(matmul(k=4094)) > 3 * aligned
    assert time_s(matmul(alignment=1)) > 3 * aligned
    assert time_s(matmul(k=4095, layout="tn")) == pytest.approx(aligned, rel=0.05)
    assert time_s(matmul(m=4095, layout="tn")) > 3 * aligned


def test_an_odd_number_of_tokens_does_not_slow_a_layer_s_gradients():
    for gradient, _ in matmul(m=4095).backward():
        assert time_s(gradient) < 1.15 * time_s(matmul())


def test_weights_are_cached_in_a_loop_but_not_in_a_program():
    op = matmul(m=16, n=2048, k=2048)
    assert time_s(op, "l40s") > op.dram_bytes / find_gpu("l40s").dram_bytes_per_s
    assert time_s(op, "l40s") > 1.3 * time_s(replace(op, timing="loop"), "l40s")


def test_a_small_block_scaled_product_takes_a_time_that_follows_its_depth():
    def scaled_s(**sizes):
        return time_s(matmul(**sizes, dtype="fp8", library=None, block_scaled=True))

    assert scaled_s(m=8, n=512, k=8192) == pytest.approx(scaled_s(m=128, n=2048, k=8192), rel=0.2)
    assert scaled_s(m=8, n=512, k=8192) > 2 * scaled_s(m=8, n=512, k=2048)


def test_tensor_cores_pay_for_transposing_channels_first_images():
    op = conv()
    extra_s = time_s(op) - time_s(replace(op, channels_last=True))
    assert 2 < extra_s / (op.dram_bytes / find_gpu("h100").dram_bytes_per_s) < 3.2
    assert time_s(conv(dtype="fp32"), "v100") == time_s(conv(dtype="fp32", channels_last=True), "v100")


def test_a_pointwise_convolution_needs_no_transposes():
    assert time_s(conv(taps=1)) == pytest.approx(time_s(conv(taps=1, channels_last=True)), rel=0.15)


def test_a_patch_embedding_wastes_most_of_its_tensor_cores():
    assert teraflops(conv(3, 768, 224, 16, stride=(16, 16), padding=(0, 0)), "h100") < 60


@pytest.mark.parametrize("gradient_of", ["input", "weight"])
def test_a_dense_convolution_s_gradients_each_cost_about_a_forward_pass(gradient_of):
    assert time_s(conv(gradient_of=gradient_of), "a100") == pytest.approx(time_s(conv(), "a100"), rel=0.25)


def test_pytorch_s_own_depthwise_kernel_is_slower_than_cudnn_s():
    op = conv(taps=7, groups=128)
    assert time_s(op) > 2 * time_s(replace(op, channels_last=True))


@pytest.mark.parametrize(
    ("gpu", "backend", "least", "most"),
    [
        ("a100", "flash", 180, 235),
        ("a100", "efficient", 90, 135),
        ("h100", "flash", 310, 400),
        ("h100", "cudnn", 450, 680),
        ("b200", "flash", 300, 480),
    ],
)
def test_attention_kernels_reach_their_known_rates(gpu, backend, least, most):
    assert least < teraflops(attention(backend=backend), gpu) < most


def test_a_bias_rules_flash_attention_out():
    assert time_s(attention()) == time_s(attention(backend="flash"))
    assert time_s(attention(bias=True)) > time_s(attention(backend="efficient"))


def test_attention_pays_for_whole_tiles():
    assert time_s(attention(513)) > 1.4 * time_s(attention(512))


def test_attention_s_backward_pass_is_less_efficient_than_its_forward_pass():
    assert 2.5 < time_s(attention(gradient_of="input")) / time_s(attention()) < 3.3
