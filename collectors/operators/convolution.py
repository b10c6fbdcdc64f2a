"""Convolutions, counted as direct ones. Winograd and FFT kernels do fewer FLOPs."""

import math
from functools import partial
from typing import NamedTuple

from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for
from perfscope.core.ops import Conv2d, Matmul, Op

_VECTOR_CHANNELS = 8


class _Form(NamedTuple):
    """The positions of a form's arguments. The input and the weight always come first."""

    stride: int
    padding: int
    dilation: int | None
    bias: int | None = None
    output_padding: int | None = None
    """Only transposed forms have one."""
    groups: int | None = None
    """Needed only when transposed: otherwise the shapes tell."""
    transposed: int | None = None
    """A form that does both kinds has this flag."""
    residual: int | None = None


class _Geometry(NamedTuple):
    """A transposed convolution is a plain one run backwards, so both are held as the plain one."""

    image: TensorArg
    features: TensorArg
    weight: TensorArg
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


def _forward(call: Call, form: _Form) -> Work:
    source, weight = call.tensor(0), call.tensor(1)
    axes = len(weight.shape) - 2
    batch, _, *size = source.shape if len(source.shape) > axes + 1 else (1, *source.shape)
    stride, padding = call.per_axis(form.stride, axes, [1]), call.per_axis(form.padding, axes, [0])
    dilation, extra = call.per_axis(form.dilation, axes, [1]), call.per_axis(form.output_padding, axes, [0])
    spans = [gap * (taps - 1) + 1 for gap, taps in zip(dilation, weight.shape[2:], strict=True)]
    steps = list(zip(size, stride, padding, spans, extra, strict=True))
    batched = source if len(source.shape) > axes + 1 else TensorArg((batch, *source.shape), source.dtype)

    if call.flag(form.transposed) if form.transposed else form.output_padding is not None:
        groups = call.integer(form.groups, 1)
        grown = [(length - 1) * step - 2 * pad + span + more for length, step, pad, span, more in steps]
        result = TensorArg((batch, weight.shape[1] * groups, *grown), source.dtype)
        geometry = _Geometry(result, batched, weight, stride, padding, dilation)
    else:
        shrunk = [(length + 2 * pad - span) // step + 1 for length, step, pad, span, _ in steps]
        result = TensorArg((batch, weight.shape[0], *shrunk), source.dtype)
        geometry = _Geometry(batched, result, weight, stride, padding, dilation)
    moved = total_bytes([source, weight, call.get(form.bias), call.get(form.residual), result])
    return _work(call, geometry, passes=1, moved=moved)


def _backward(call: Call) -> Work:
    gradient, source, weight = call.tensor(0), call.tensor(1), call.tensor(2)
    for_input, for_weight, _ = call.integers(10)
    if not (for_input or for_weight):
        raise UnknownWorkError
    axes = len(weight.shape) - 2
    image, features = (gradient, source) if call.flag(7) else (source, gradient)
    geometry = _Geometry(image, features, weight, *(call.per_axis(position, axes) for position in (4, 5, 6)))
    moved = gradient.bytes + for_input * (weight.bytes + source.dense_bytes)
    moved += for_weight * (source.bytes + weight.dense_bytes)
    return _work(call, geometry, passes=for_input + for_weight, moved=moved)


def _work(call: Call, geometry: _Geometry, passes: int, moved: int) -> Work:
    image, features, weight = geometry[:3]
    if min(*image.shape, *features.shape, *weight.shape) < 1:
        raise UnknownWorkError
    dtype = call.matrix_dtype(image)
    # As an implicit matrix product: every position of every feature takes one filter.
    product = Matmul(
        m=features.elements // weight.shape[0], n=weight.shape[0], k=math.prod(weight.shape[1:]), dtype=dtype
    )
    ops: tuple[Op, ...] = ()
    if len(weight.shape) <= 4:
        op = Conv2d(
            batch=image.shape[0],
            in_channels=image.shape[1],
            out_channels=weight.shape[0],
            size=_pair(tuple(image.shape[2:]), 1),
            kernel=_pair(tuple(weight.shape[2:]), 1),
            stride=_pair(geometry.stride, 1),
            padding=_pair(geometry.padding, 0),
            dilation=_pair(geometry.dilation, 1),
            groups=image.shape[1] // weight.shape[1],
            dtype=dtype,
        )
        ops = (op,) * passes if op.flops == product.flops else ()
    if call.outputs and _is_plain_product(geometry):
        ops = (product,) * passes
    # PyTorch's own depthwise kernels use no tensor cores.
    precision = "fp32" if "depthwise" in call.name and dtype != "fp64" else product.precision
    return Work(passes * product.flops, moved, precision, ops)


def _is_plain_product(geometry: _Geometry) -> bool:
    """Channels-last 16-bit tensors feed tensor cores as they are. In any other layout cuDNN transposes them first."""
    image, _, weight = geometry[:3]
    if len(image.shape) != 4 or image.dtype not in ("float16", "bfloat16") or not image.strides:
        return False
    channels, pixels = image.shape[1], math.prod(image.shape[2:])
    is_aligned = channels % _VECTOR_CHANNELS == 0 and weight.shape[0] % _VECTOR_CHANNELS == 0
    return image.strides[1] == 1 and pixels > 1 and channels == weight.shape[1] and is_aligned


def _pair(values: tuple[int, ...], filler: int) -> tuple[int, int]:
    return (filler, values[0]) if len(values) == 1 else (values[0], values[1])


_FORMS = {
    "convolution _convolution convolution_overrideable": _Form(
        3, 4, 5, bias=2, transposed=6, output_padding=7, groups=8
    ),
    "conv1d conv2d conv3d cudnn_convolution_relu miopen_convolution_relu": _Form(3, 4, 5, bias=2),
    "conv_transpose1d conv_transpose2d conv_transpose3d": _Form(3, 4, 7, bias=2, output_padding=5, groups=6),
    "cudnn_convolution": _Form(3, 2, 4),
    "cudnn_convolution_transpose": _Form(4, 2, 5, output_padding=3, groups=6),
    "cudnn_convolution_add_relu miopen_convolution_add_relu": _Form(5, 6, 7, bias=4, residual=2),
    "miopen_convolution miopen_depthwise_convolution mkldnn_convolution": _Form(4, 3, 5, bias=2),
    "miopen_convolution_transpose": _Form(5, 3, 6, bias=2, output_padding=4, groups=7),
    "_conv_depthwise2d conv_depthwise3d slow_conv_dilated2d slow_conv_dilated3d": _Form(4, 5, 6, bias=3),
    "_slow_conv2d_forward": _Form(4, 5, None, bias=3),
}

RULES: dict[str, Rule] = {"convolution_backward": _backward}
for _names, _form in _FORMS.items():
    RULES |= rules_for(_names, partial(_forward, form=_form))
