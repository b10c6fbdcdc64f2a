"""Matrix products that are more than one plain call of a library: bilinear, quantised, sparse, and distances."""

import math
from functools import partial

from perfscope.collectors.operators.algorithms import algorithm_work
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, broadcast, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for
from perfscope.core.ops import DType, Kernel, Matmul


def _product_work(flops: float, least_bytes: float, dtype: DType, stages: int = 1, traffic_bytes: float = 0) -> Work:
    kernel = Kernel(
        work_flops=flops,
        bytes=max(least_bytes, traffic_bytes),
        method="adaptive",
        stages=max(stages, 1),
        distinct_bytes=least_bytes,
        dtype=dtype,
    )
    return Work(flops, least_bytes, kernel.precision, (kernel,))


def _trilinear(call: Call) -> Work:
    """Three tensors multiplied and summed, as two products for each index of one dimension.

    The first two are contracted over the summed dimensions that the third lacks, and the result with the third.
    """
    operands = [call.tensor(position) for position in range(3)]
    shapes = [_with_ones(operand, call.integers(3 + position)) for position, operand in enumerate(operands)]
    summed, looped = call.integers(6), call.integer(7, 1)
    first = broadcast(shapes[:2])
    partial_result = [1 if dim in summed and shapes[2][dim] == 1 else size for dim, size in enumerate(first)]
    second = broadcast([partial_result, shapes[2]])
    result = math.prod(size for dim, size in enumerate(second) if dim not in summed)
    element_bytes, loops = operands[0].element_bytes, second[looped]
    return _product_work(
        2 * (math.prod(first) + math.prod(second)),
        total_bytes(operands) + result * element_bytes,
        call.matrix_dtype(operands[0]),
        stages=3 * loops,
        traffic_bytes=(2 * math.prod(partial_result) + math.prod(second)) * element_bytes,
    )


def _with_ones(tensor: TensorArg, inserted: tuple[int, ...]) -> list[int]:
    shape = list(tensor.shape)
    for dim in sorted(inserted):
        shape.insert(dim, 1)
    return shape


def _quantised(call: Call, weights_per_byte: int) -> Work:
    """The weights are unpacked in registers, and the arithmetic is in the activations' type."""
    source, weight = call.tensor(0), call.tensor(1)
    rows, outputs = source.elements // source.shape[-1], weight.dense_bytes * weights_per_byte // source.shape[-1]
    moved = total_bytes(call.inputs) + rows * outputs * source.element_bytes
    return _product_work(2 * source.elements * outputs, moved, call.matrix_dtype(source))


def _two_of_four(call: Call, sparse_at: int, dense_at: int, depth_axis: int, kept_share: float = 1) -> Work:
    """Tensor cores skip the zeros, so only the kept values count. ``kept_share`` of the packed tensor holds them."""
    sparse, dense = call.tensor(sparse_at), call.tensor(dense_at)
    kept, depth = sparse.elements * kept_share, dense.shape[depth_axis]
    columns = dense.elements // depth
    moved = total_bytes(call.inputs) + 2 * kept / depth * columns * dense.element_bytes
    return _product_work(2 * kept * columns, moved, call.matrix_dtype(dense))


def _euclidean(call: Call) -> Work:
    """One product of rows that are extended by their norms, and two passes over the result."""
    left, right = call.tensor(0), call.tensor(1)
    batch = math.prod(broadcast([left.shape[:-2], right.shape[:-2]]))
    if not left.elements * right.elements:
        raise UnknownWorkError
    product = Matmul(
        m=left.shape[-2], n=right.shape[-2], k=left.shape[-1] + 2, batch=batch, dtype=call.matrix_dtype(left)
    )
    result_bytes = batch * product.m * product.n * left.element_bytes
    passes = algorithm_work(0, result_bytes, left.dtype, traffic_bytes=4 * result_bytes, stages=10)
    return Work(product.flops, total_bytes([left, right]) + result_bytes, product.precision, (product, *passes.ops))


def _time_convolution(call: Call) -> Work:
    """One product for each tap of the filter."""
    source, weight = call.tensor(0), call.tensor(1)
    taps, _, channels = weight.shape
    steps, batch, _ = source.shape
    positions = max(steps + 2 * call.integer(3, 0) - taps + 1, 0) * batch
    moved = total_bytes(call.inputs) + positions * channels * source.element_bytes
    return _product_work(2 * positions * weight.elements, moved, call.matrix_dtype(source), stages=taps + 1)


RULES: dict[str, Rule] = {
    "_trilinear": _trilinear,
    "_weight_int4pack_mm": partial(_quantised, weights_per_byte=2),
    **rules_for("_weight_int8pack_mm _mixed_dtypes_linear", partial(_quantised, weights_per_byte=1)),
    "_sparse_semi_structured_linear": partial(_two_of_four, sparse_at=1, dense_at=0, depth_axis=-1),
    "_sparse_semi_structured_mm": partial(_two_of_four, sparse_at=0, dense_at=2, depth_axis=0),
    "_sparse_semi_structured_addmm": partial(_two_of_four, sparse_at=1, dense_at=3, depth_axis=0),
    "_cslt_sparse_mm": partial(_two_of_four, sparse_at=0, dense_at=1, depth_axis=0, kept_share=8 / 9),
    "_euclidean_dist": _euclidean,
    "conv_tbc": _time_convolution,
}
