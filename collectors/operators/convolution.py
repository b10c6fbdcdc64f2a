"""Convolutions, counted as direct ones. Winograd and FFT kernels do fewer FLOPs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, total_bytes
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for
from perfscope.core.ops import Conv2d

_Product = Literal["input", "weight"] | None
"""As `Conv2d.gradient_of`."""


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

    is_transposed = call.flag(form.transposed) if form.transposed else form.output_padding is not None
    if is_transposed:
        groups = call.integer(form.groups, 1)
        grown = [(length - 1) * step - 2 * pad + span + more for length, step, pad, span, more in steps]
        result = TensorArg((batch, weight.shape[1] * groups, *grown), source.dtype)
        geometry = _Geometry(result, batched, weight, stride, padding, dilation)
    else:
        shrunk = [(length + 2 * pad - span) // step + 1 for length, step, pad, span, _ in steps]
        result = TensorArg((batch, weight.shape[0], *shrunk), source.dtype)
        geometry = _Geometry(batched, result, weight, stride, padding, dilation)
    moved = total_bytes([source, weight, call.get(form.bias), call.get(form.residual), result])
    return _work(call, geometry, ["input" if is_transposed else None], moved)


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
    products: list[_Product] = []
    if for_input:
        products.append(None if call.flag(7) else "input")
    if for_weight:
        products.append("weight")
    return _work(call, geometry, products, moved)


def _work(call: Call, geometry: _Geometry, products: list[_Product], moved: int) -> Work:
    image, features, weight = geometry[:3]
    if min(*image.shape, *features.shape, *weight.shape) < 1:
        raise UnknownWorkError
    is_volume = len(weight.shape) == 5
    op = Conv2d(
        batch=image.shape[0] * (features.shape[2] if is_volume else 1),
        in_channels=image.shape[1],
        out_channels=weight.shape[0],
        size=_pair(image.shape[2:], 1),
        kernel=_pair(weight.shape[2:], 1),
        kernel_depth=weight.shape[2] if is_volume else 1,
        stride=_pair(geometry.stride, 1),
        padding=_pair(geometry.padding, 0),
        dilation=_pair(geometry.dilation, 1),
        groups=image.shape[1] // weight.shape[1],
        channels_last=any(map(_is_channels_last, (image, features, weight))),
        dtype=call.matrix_dtype(image),
    )
    # Every position of every feature takes one filter.
    flops = 2 * features.elements * math.prod(weight.shape[1:])
    ops = tuple(replace(op, gradient_of=product) for product in products) if op.flops == flops else ()
    # PyTorch's own depthwise kernels use no tensor cores.
    precision = "fp32" if "depthwise" in call.name and op.dtype != "fp64" else op.precision
    return Work(len(products) * flops, moved, precision, ops)


def _is_channels_last(tensor: TensorArg) -> bool:
    """If one operand is, PyTorch runs the convolution so. A 1-D one never does."""
    if not tensor.strides or len(tensor.shape) < 4:
        return False
    has_both = tensor.shape[1] > 1 and math.prod(tensor.shape[2:]) > 1
    return has_both and tensor.strides[1] == 1


def _pair(values: Sequence[int], filler: int) -> tuple[int, int]:
    """The values for the height and the width, which are the last two axes."""
    return (filler, values[0]) if len(values) == 1 else (values[-2], values[-1])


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
