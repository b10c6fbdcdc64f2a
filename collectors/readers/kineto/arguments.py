"""An operator's arguments as a trace records them, and what its kernels' names add."""

import re
from itertools import zip_longest
from typing import Any

from perfscope.collectors.operators import UNRECORDED, TensorArg
from perfscope.collectors.readers.kineto.events import count, parse
from perfscope.collectors.readers.kineto.records import OperatorKey

# C++ names, which differ between compilers.
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "int": "int32",
    "unsigned int": "uint32",
    **dict.fromkeys(("short", "short int"), "int16"),
    **dict.fromkeys(("long", "long int", "long long", "long long int", "__int64"), "int64"),
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}
_NOT_TENSORS = frozenset(
    ("", "Scalar", "ScalarList", "GenericList", "Int", "Bool", "Double", "Device", "String", "None")
)

LIST_DTYPES = ("", "uint8", "float16", "bfloat16", "int32", "float32", "int64", "float64")
"""The types that a kernel's name can give to a list of tensors. The first is "unknown"."""
_LIST_KERNEL = re.compile(
    r"(?:CatArrayBatchedCopy\w*|multi_tensor_apply_kernel<.*?(?<!Copy)Functor\w*)<"
    r"(?:[\w:() ]*OpaqueType<(?:\(unsigned int\))?(?P<size>\d)|(?P<type>[\w:]+))"
)
_OPAQUE_DTYPES = {"1": "uint8", "2": "float16", "4": "float32", "8": "int64"}  # only the size matters to a copy
# On tensor cores an FP32 product runs as TF32 (XF32 on AMD). Memory-efficient attention does so on sm80 and later.
_TF32_KERNEL = re.compile(r"[tx]f32|tensorop|s168[48]|tensor\d+x\d+x\d+|_S_MX_|fmha_cutlass[FB]_f32.*sm[89]", re.I)
_SPARSE_KERNEL = re.compile(r"(cu|roc|hip)sparse(?!lt)|(csr|coo|bsr)(mm|mv|gemm)", re.I)


def runs_sparse(kernel: str) -> bool:
    """A trace gives a sparse tensor's shape as if it were dense, and does not say how many values it holds."""
    return bool(_SPARSE_KERNEL.search(kernel))


def runs_tf32(kernel: str) -> bool:
    return bool(_TF32_KERNEL.search(kernel))


def list_dtype(kernel: str) -> int:
    """The position in `LIST_DTYPES` of the type that the kernel was compiled for. Traces give lists no type."""
    found = _LIST_KERNEL.search(kernel)
    dtype = found and (_OPAQUE_DTYPES.get(found["size"]) or _DTYPES.get(found["type"]))
    return LIST_DTYPES.index(dtype) if dtype in LIST_DTYPES else 0


def inputs_of(key: OperatorKey, dtype_of_lists: str = "") -> list[object]:
    """The arguments in schema order. Empty if shapes were not recorded."""
    dims, types, strides, values = (found if isinstance(found := parse(raw), list) else [] for raw in key[1:])
    if len(dims) != len(types):
        return []
    recorded = zip_longest(dims, map(str, types), strides[: len(dims)], values[: len(dims)])
    return [_argument(*fields, dtype_of_lists) for fields in recorded]


def _argument(dims: Any, kind: str | None, strides: Any, value: Any, dtype_of_lists: str) -> object:
    if kind == "TensorList":
        return _tensor_list(dims, strides, dtype_of_lists)
    if kind and kind not in _NOT_TENSORS:
        kind = kind.removeprefix("struct ")
        shape, dtype = _sizes(dims), _DTYPES.get(kind) or kind.removeprefix("c10::").lower()
        return UNRECORDED if shape is None else TensorArg(shape, dtype, _sizes(strides))
    if value == "":
        return UNRECORDED if kind else None
    if not isinstance(value, str):
        return UNRECORDED
    return [_scalar(item) for item in value[1:-1].split(",") if item.strip()] if value[0] == "[" else _scalar(value)


def _tensor_list(dims: Any, strides: Any, dtype: str) -> object:
    shapes = [_sizes(shape) for shape in dims] if isinstance(dims, list) else [None]
    if None in shapes:
        return UNRECORDED
    has_strides = isinstance(strides, list) and len(strides) == len(shapes)
    steps = map(_sizes, strides) if has_strides else [None] * len(shapes)
    return [TensorArg(shape or (), dtype, step) for shape, step in zip(shapes, steps, strict=True)]


def _sizes(listed: Any) -> tuple[int, ...] | None:
    if not isinstance(listed, list):
        return None
    sizes = [size for item in listed if (size := count(item, limit=2**53)) is not None]
    return tuple(sizes) if len(sizes) == len(listed) else None


def _scalar(text: str) -> object:
    text = text.strip()
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return UNRECORDED
