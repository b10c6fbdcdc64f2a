"""Elementwise operators: one FLOP per element of the result, whatever the function costs in instructions."""

from collections.abc import Sequence
from functools import partial

from perfscope.collectors.operators.layouts import Walk, walk_of
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, broadcast, is_float, promote, tensors_in
from perfscope.collectors.operators.work import Call, Rule, Work, rules_for, streaming_work

# These give a float even for integer operands.
_UNARY_FLOAT = """acos acosh asin asinh atan atanh cos cosh digamma erf erfc erfinv exp exp2 expm1 lgamma log log10
    log1p log2 logit reciprocal rsqrt sigmoid sin sinc sinh sqrt tan tanh"""
_BINARY_FLOAT = "atan2 div true_divide hypot logaddexp xlogy"
_UNARY_TESTS = "isnan isinf isneginf isposinf signbit logical_not"
_BINARY_TESTS = "eq ne lt le gt ge logical_and logical_or logical_xor"

# By how many leading arguments can be operands. A tensor after those is the `out` argument.
_BY_OPERANDS = {
    1: f"""{_UNARY_FLOAT} {_UNARY_TESTS} abs neg sign sgn ceil floor round trunc frac square bitwise_not nan_to_num relu
        relu6 gelu silu mish elu selu celu leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink softplus
        threshold""",
    2: f"""{_BINARY_FLOAT} {_BINARY_TESTS} add sub rsub mul pow floor_divide remainder fmod maximum minimum fmax fmin
        copysign clamp_min clamp_max bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
        __lshift__ __rshift__ _prelu_kernel threshold_backward gelu_backward silu_backward mish_backward
        sigmoid_backward tanh_backward leaky_relu_backward hardtanh_backward hardsigmoid_backward hardswish_backward
        softplus_backward logit_backward native_dropout_backward _masked_scale""",
    3: "addcmul addcdiv lerp clamp where masked_fill",
    6: "elu_backward",
}
OPERANDS = {name: count for count, names in _BY_OPERANDS.items() for name in names.split()}
_FLOAT_RESULT = frozenset(f"{_UNARY_FLOAT} {_BINARY_FLOAT}".split())
_BOOL_RESULT = frozenset(f"{_UNARY_TESTS} {_BINARY_TESTS}".split())

# About how many instructions a function takes in FP32, from its steps: an exponential is 8, and so is a division. The
# others take one or two. GELU and SiLU were checked on the development traces.
_BY_INSTRUCTIONS = {
    8: """div true_divide reciprocal sqrt exp exp2 addcdiv hardswish hardsigmoid hardswish_backward pow elu selu celu
        elu_backward""",
    20: """sigmoid silu silu_backward tanh log log2 log10 log1p expm1 erf sin cos hypot remainder fmod floor_divide
        logit_backward softplus_backward""",
    30: "gelu softplus logit xlogy logaddexp erfc erfinv tan asin acos atan atan2 sinh cosh asinh acosh atanh sinc",
    45: "gelu_backward mish mish_backward digamma lgamma",
}
INSTRUCTIONS = {name: count for count, names in _BY_INSTRUCTIONS.items() for name in names.split()}
RANDOM_INSTRUCTIONS = 35
"""For each value that the Philox generator draws."""
_GENERAL_POWER_INSTRUCTIONS = 60
_MULTIPLIED_POWERS = (2, 3)
_MASK_AT = {"where": 0, "masked_fill": 1, "native_dropout_backward": 1, "_masked_scale": 1}
"""Operands that are bool by design, and so need no cast."""
_WRAPPED_NUMBERS = ("float64", "int64")
"""The types of the tensors without dimensions that stand for Python's numbers in a trace."""


def elementwise(name: str, operands: Sequence[object], destination: TensorArg | None) -> Work:
    """The work of the function ``name``. Without a destination, the operands decide the result's type and layout."""
    tensors = list(tensors_in(operands))
    dtype = promote(operands[1:] if name == "where" else operands[:1] if name == "masked_fill" else operands)
    if name in _FLOAT_RESULT and not is_float(dtype) and not dtype.startswith("complex"):
        dtype = "float32"
    shape = broadcast(tensor.shape for tensor in tensors)
    result_dtype = destination.dtype if destination else "bool" if name in _BOOL_RESULT else dtype
    strides = destination.strides if destination and tuple(destination.shape) == shape else None
    result = TensorArg(shape, result_dtype, strides)
    # A scalar beside real tensors is usually a Python number, which travels with the launch.
    read = sum(tensor.bytes for tensor in tensors if tensor.shape or not shape)
    walk = walk_of(result, [tensor for tensor in tensors if _is_in_memory(tensor)], casts=_casts(name, operands, dtype))
    instructions = _instructions(name, operands)
    return streaming_work(
        result.elements, read + result.dense_bytes, TensorArg(shape, dtype), walk, instructions=instructions
    )


def _is_in_memory(tensor: TensorArg) -> bool:
    return bool(tensor.shape) or tensor.dtype not in _WRAPPED_NUMBERS


def _casts(name: str, operands: Sequence[object], dtype: str) -> bool:
    """Whether an operand has to be converted to the type that the function works in."""
    values = tensors_in(operand for position, operand in enumerate(operands) if position != _MASK_AT.get(name))
    return any(tensor.shape and tensor.dtype != dtype for tensor in values)


def _instructions(name: str, operands: Sequence[object]) -> int:
    if name == "pow":
        exponent = operands[1] if len(operands) > 1 else None
        if exponent in _MULTIPLIED_POWERS:
            return 1
        if isinstance(exponent, TensorArg) and exponent.shape:
            return _GENERAL_POWER_INSTRUCTIONS
    divides_by_number = name in ("div", "true_divide") and sum(map(_is_in_memory, tensors_in(operands))) == 1
    return 1 if divides_by_number else INSTRUCTIONS.get(name, 1)


def _pointwise(call: Call, name: str) -> Work:
    count = OPERANDS[name]
    if any(tensors_in(call.inputs[count:-1])):  # PyTorch 2.0 sometimes records another operator's inputs as well
        raise UnknownWorkError
    destination = call.tensor(0) if call.in_place else next(tensors_in([call.outputs, call.inputs[count:]]), None)
    return elementwise(name, call.inputs[:count], destination)


def _dropout(call: Call) -> Work:
    """Writes a mask of one byte per element beside the result."""
    source = call.tensor(0)
    walk = walk_of(TensorArg(source.shape, source.dtype), [source])
    moved = source.bytes + source.dense_bytes + source.elements
    return streaming_work(source.elements, moved, source, walk, instructions=RANDOM_INSTRUCTIONS)


def _gated(call: Call, source_at: int) -> Work:
    """One half of the source gates the other."""
    source = call.tensor(source_at)
    result = TensorArg((source.elements // 2,), source.dtype)
    walk = Walk("strided", dimensions=2)
    return streaming_work(source.elements, source.bytes + result.bytes, result, walk, instructions=INSTRUCTIONS["silu"])


RULES: dict[str, Rule] = {
    **{name: partial(_pointwise, name=name) for name in OPERANDS},
    **rules_for("native_dropout _fused_dropout", _dropout),
    "glu": partial(_gated, source_at=0),
    **rules_for("_C::silu_and_mul _C::gelu_and_mul _C::gelu_tanh_and_mul", partial(_gated, source_at=1)),
}
