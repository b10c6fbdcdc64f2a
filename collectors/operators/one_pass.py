"""The remaining operators that pass over their tensors once, and the kernels that Inductor generates."""

import math
import re
from functools import partial

from perfscope.collectors.operators.algorithms import algorithm_work
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, broadcast, tensors_in, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for, streaming_work

_POLYNOMIALS = """chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w
    shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u shifted_chebyshev_polynomial_v
    shifted_chebyshev_polynomial_w hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l
    legendre_polynomial_p"""
_SPECIAL = f"""{_POLYNOMIALS} airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 entr erfcx i0e i1 i1e log_ndtr ndtri zeta
    modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1 spherical_bessel_j0 xlog1py"""

# Each table is by the FLOPs for an element.
_SHAPED_LIKE_OPERANDS = {
    0: "_conj_physical conj_physical __irshift__ __ilshift__ gcd lcm int_repr",
    1: """angle deg2rad rad2deg frexp heaviside ldexp logaddexp2 nextafter _add_relu log_sigmoid_forward
        log_sigmoid_backward hardshrink_backward softshrink_backward rrelu_with_noise rrelu_with_noise_backward
        _prelu_kernel_backward bernoulli normal normal_functional cauchy geometric log_normal dequantize
        _transform_bias_rescale_qkv""",
    3: "linalg_cross soft_margin_loss soft_margin_loss_backward",
    5: "_masked_softmax _masked_softmax_backward",
}
"""The result has the shape that the operands broadcast to, so a trace settles the work too."""
_SERIES = [f"special_{name}" for name in _SPECIAL.split()]
_SERIES += ["i0", "igamma", "igammac", "polygamma", "mvlgamma", "poisson", "binomial"]
_SERIES += ["_standard_gamma", "_standard_gamma_grad", "_sample_dirichlet", "_dirichlet_grad"]
"""These sum a series or draw until a sample is accepted, for as long as the values need."""
_SERIES_ACCESSES = 2
_SHAPED_OTHERWISE = {
    0: """scalar_tensor _is_all_true _is_any_true isin constant_pad_nd select_backward slice_backward diagonal_backward
        _pack_padded_sequence _amp_update_scale repeat repeat_interleave rot90 pixel_shuffle pixel_unshuffle eye
        channel_shuffle diag_embed block_diag slice_scatter select_scatter diagonal_scatter as_strided_scatter complex
        _chunk_cat _stack _reshape_copy narrow_copy split_copy split_with_sizes_copy unbind_copy tril_indices
        triu_indices max_unpool2d max_unpool3d lu_unpack count_nonzero equal _foreach_clone range _assert_async
        _jagged_to_padded_dense_forward _padded_dense_to_jagged_forward _convert_weight_to_int4pack""",
    1: """linspace logspace fft_fftfreq fft_rfftfreq bartlett_window blackman_window hamming_window hann_window
        kaiser_window polar trace _aminmax _foreach_max segment_reduce _segment_reduce_backward fractional_max_pool2d
        fractional_max_pool3d fractional_max_pool2d_backward fractional_max_pool3d_backward""",
    2: "addr _foreach_powsum linalg__powsum",
    3: """logsumexp _weight_norm_interface allclose dist renorm glu_backward multi_margin_loss
        multi_margin_loss_backward multilabel_margin_loss_forward multilabel_margin_loss_backward""",
    4: """batch_norm_stats batch_norm_update_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts
        batch_norm_backward_reduce batch_norm_backward_elemt fake_quantize_per_tensor_affine_cachemask
        fake_quantize_per_channel_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams
        _fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_tensor_affine_backward
        _fake_quantize_learnable_per_channel_affine _fake_quantize_learnable_per_channel_affine_backward
        _fused_moving_avg_obs_fq_helper""",
    6: """binary_cross_entropy_with_logits _weight_norm_interface_backward affine_grid_generator
        cudnn_affine_grid_generator cudnn_affine_grid_generator_backward""",
}
"""Their results must be known, so traces do not use these. Most hand their work to other operators there."""

INDUCTOR_KERNEL = re.compile(r"triton_(poi|red|per)_fused")
"""Elementwise kernels and reductions. Those named ``tem`` hold a matrix product."""
_LOOKUP = re.compile("embedding|index|gather|scatter|nll_loss")


def _like_operands(call: Call) -> TensorArg:
    if call.outputs:
        return call.outputs[0]
    operands = list(tensors_in(call.inputs))
    return TensorArg(broadcast(operand.shape for operand in operands), operands[0].dtype)


def _elementwise(call: Call, flops_each: int) -> Work:
    result = _like_operands(call)
    written = total_bytes(call.outputs) or result.dense_bytes
    return streaming_work(flops_each * result.elements, total_bytes(call.inputs) + written, result)


def _series(call: Call) -> Work:
    result = _like_operands(call)
    moved = total_bytes(call.inputs) + result.dense_bytes
    return algorithm_work(
        result.elements, moved, result.dtype, accesses=_SERIES_ACCESSES * result.elements, adaptive=True
    )


def _one_pass(call: Call, flops_each: int) -> Work:
    """Many of these are a few kernels in a row, or address each element on its own."""
    tensors = list(tensors_in([call.inputs, call.outputs]))
    if not call.outputs and call.name not in ("equal", "allclose", "_assert_async"):
        raise UnknownWorkError
    largest = max(tensors, key=lambda tensor: tensor.elements)
    flops = flops_each * largest.elements
    return algorithm_work(flops, total_bytes(tensors), largest.dtype, accesses=largest.elements)


def _triangle(call: Call) -> Work:
    """About half of the source is read. In place, only the other half is written."""
    source = call.tensor(0)
    moved = source.dense_bytes // 2 if call.in_place else source.bytes // 2 + source.dense_bytes
    return algorithm_work(0, moved, source.dtype, accesses=source.elements)


def inductor_kernel(call: Call) -> Work:
    """A trace lists its tensors and then the sizes of its loops. One that is read and written is counted once."""
    tensors = [tensor for tensor in tensors_in(call.inputs) if tensor.shape]
    largest = max(tensors, key=lambda tensor: tensor.elements)
    loops = [size for size in call.inputs[-2:] if type(size) is int and size > 0]
    iterations = min(math.prod(loops), largest.elements) if loops else largest.elements
    if not _LOOKUP.search(call.name):
        return algorithm_work(iterations, total_bytes(tensors), largest.dtype)
    if not loops:
        raise UnknownWorkError
    touched_bytes = sum(min(tensor.bytes, iterations * tensor.element_bytes) for tensor in tensors)
    return algorithm_work(iterations, touched_bytes, largest.dtype)


RULES: dict[str, Rule] = dict.fromkeys(_SERIES, _series) | rules_for("tril triu", _triangle)
for _table, _rule in ((_SHAPED_LIKE_OPERANDS, _elementwise), (_SHAPED_OTHERWISE, _one_pass)):
    RULES |= {name: partial(_rule, flops_each=flops) for flops, names in _table.items() for name in names.split()}
