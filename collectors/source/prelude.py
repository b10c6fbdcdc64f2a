"""What nvcc's standard headers give device code, and NVRTC leaves out."""

import math
import re
import sys
from collections.abc import Mapping

from perfscope.core.candidate import Value

RUNTIME_HEADERS = {"cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "device_functions.h"}
"""NVRTC has their device parts built in."""

_HOST_HEADER = re.compile(
    r"[a-z_]+|(sys/\w+|std\w+|assert|ctype|errno|float|getopt|inttypes|limits|malloc|math|memory|omp|string|time"
    r"|unistd|windows|cublas\w*|cudnn|nvml|cuda_profiler_api|helper_(cuda|functions|string|timer))\.h"
)
_LONG = "long long" if sys.platform == "win32" else "long"
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: _LONG}
_TYPES = {
    **{
        f"{u}int{kind}{bits}_t": f"{'unsigned' if u else 'signed'} {name}"
        for u in ("", "u")
        for kind in ("", "_least", "_fast")
        for bits, name in _INTEGERS.items()
    },
    **dict.fromkeys(("intptr_t", "ssize_t"), _LONG),
    **dict.fromkeys(("uintptr_t", "ulong"), f"unsigned {_LONG}"),
    "uint": "unsigned",
    "ushort": "unsigned short",
    "CUtensorMap": "struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; }",
}
_DEFINITIONS = f"""
    INT_MAX=INT32_MAX INT_MIN=INT32_MIN UINT_MAX=UINT32_MAX SIZE_MAX=UINT64_MAX LONG_MAX=INT64_MAX LLONG_MAX=INT64_MAX
    LLONG_MIN=INT64_MIN ULLONG_MAX=UINT64_MAX SHRT_MAX=32767 USHRT_MAX=65535 UCHAR_MAX=255 CHAR_BIT=8 RAND_MAX=INT32_MAX
    FLT_MAX=0x1.fffffep127f FLT_MIN=0x1p-126f FLT_EPSILON=0x1p-23f
    DBL_MAX=0x1.fffffffffffffp1023 DBL_MIN=0x1p-1022 DBL_EPSILON=0x1p-52
    INFINITY=__builtin_bit_cast(float,0x7f800000) NAN=__builtin_bit_cast(float,0x7fc00000)
    HUGE_VALF=INFINITY HUGE_VAL=double(INFINITY) M_E={math.e} M_LN2={math.log(2)} M_LOG2E={1 / math.log(2)}
    M_PI={math.pi} M_PI_2=(M_PI/2) M_PI_4=(M_PI/4) M_1_PI=(1/M_PI) M_2_PI=(2/M_PI)
    M_SQRT2={math.sqrt(2)} M_SQRT1_2={math.sqrt(0.5)} M_2_SQRTPI={2 / math.sqrt(math.pi)}
"""
_CONSTANTS = {
    **{f"INT{bits}_MAX": 2 ** (bits - 1) - 1 for bits in _INTEGERS},
    **{f"INT{bits}_MIN": f"(-INT{bits}_MAX - 1)" for bits in _INTEGERS},
    **{f"UINT{bits}_MAX": f"{2**bits - 1}{'u' if bits > 16 else ''}" for bits in _INTEGERS},
    "INT32_C(x)": "x",
    "UINT32_C(x)": "x##u",
    "INT64_C(x)": "x##ll",
    "UINT64_C(x)": "x##ull",
    **dict(definition.split("=") for definition in _DEFINITIONS.split()),
}
_GLOBAL = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|sqrt|cbrt|pow|hypot|erfc?|f?abs|fm(in|ax|a|od)|floor|ceil"
    r"|l?round|trunc|rint|copysign|ldexp)f?|is(nan|inf|finite)|size_t|ptrdiff_t|printf|mem(cpy|set)"
)
_TEMPLATE_HEADERS = ("mma.h", "cooperative_groups.h")
_CUB_CLASS = re.compile(r"\b(Block|Warp)((?:[A-Z][a-z]+)+)\b")
_BUILT_IN = {"move", "forward", "initializer_list"}
_TEMPLATES = {
    "min": "constexpr T min(const T& a, const T& b) { return b < a ? b : a; }",
    "max": "constexpr T max(const T& a, const T& b) { return a < b ? b : a; }",
    "clamp": "constexpr T clamp(const T& x, const T& a, const T& b) { return x < a ? a : b < x ? b : x; }",
    "swap": "constexpr void swap(T& a, T& b) { T was = a; a = b; b = was; }",
}
_LIBRARY = {"numeric_limits": "limits", "array": "array"}
_TUPLE_TRAIT_PACK = re.compile(r"class\.\.\.(?= _Tp>\s+struct tuple_(size|element);)")
_GET_FROM_SEQUENCE = """
namespace cute {
template <size_t I, class T, T First, T... Rest>
constexpr tuple_element_t<I, integer_sequence<T, First, Rest...>> get(integer_sequence<T, First, Rest...>) {
  return {};
}
}
"""
_TRAIT = re.compile(r"(is|remove|make_(un)?signed|conditional|enable_if|decay)\w*")


def is_host_header(name: str) -> bool:
    """Whether device code certainly needs no more of it than the prelude has."""
    return name in RUNTIME_HEADERS or bool(_HOST_HEADER.fullmatch(name))


def cub_headers(code: str) -> list[str]:
    """What may stand for ``cub/cub.cuh``, which NVRTC refuses: the header of each class that ``code`` names."""
    parts = {(scope.lower(), re.sub("([A-Z])", r"_\1", rest).lower()) for scope, rest in _CUB_CLASS.findall(code)}
    common = ["cub/util_ptx.cuh", "cub/util_type.cuh", "cub/thread/thread_operators.cuh"]
    return common + [f"cub/{scope}/{scope}{rest}.cuh" for scope, rest in sorted(parts)]


def reconciled(name: str, header: str) -> str:
    """A header of CuTe, made to agree with a libcu++ that is newer than it.

    Both declare ``std::tuple_size`` and its kin, CuTe with a pack. Both have a ``get`` for sequences of integers, so a
    more specific one settles which is meant.
    """
    if name == "cute/numeric/integer_sequence.hpp":
        header += _GET_FROM_SEQUENCE
    return _TUPLE_TRAIT_PACK.sub("class", header)


def prelude(code: str, params: Mapping[str, Value], *, long_long: bool = False) -> str:
    """Only what ``code`` names and does not define, since libcu++ takes a second to compile.

    ``int64_t`` is the host compiler's type, or with ``long_long`` the one that some of CUDA's headers declare.
    """
    code = " ".join([re.sub(r"//[^\n]*", "", code), *map(str, params.values())])
    lines = ["namespace std { namespace chrono {} }"]
    for name, meaning in _TYPES.items():
        own = rf"\btypedef\b[^;]{{1,80}}\b{name}\s*;|\b(using|define|struct)\s+{name}\b"
        if name in code and not re.search(own, code):
            wide = long_long and name.endswith(("64_t", "ptr_t"))
            lines.append(f"typedef {meaning.replace(_LONG, 'long long') if wide else meaning} {name};")
    own_constants = set(re.findall(r"(?:define|const\w*\s+\w+)\s+([A-Z]\w+)", code))
    lines += [f"#define {name} {value}" for name, value in _CONSTANTS.items() if name not in own_constants]
    for name in sorted(set(re.findall(r"(?<!cuda::)\bstd::(\w+)", code)) - _BUILT_IN - {"chrono"}):
        if name in _TYPES or _GLOBAL.fullmatch(name):
            lines.append(f"namespace std {{ using ::{name}; }}")
        elif name in _TEMPLATES:
            lines.append(f"namespace std {{ template <class T> {_TEMPLATES[name]} }}")
        else:
            headers = ["type_traits"] if _TRAIT.fullmatch(name) else [_LIBRARY.get(name, "utility"), "type_traits"]
            lines += [f"#include <cuda/std/{header}>" for header in headers]
            lines.append(f"namespace std {{ using ::cuda::std::{name}; }}")
    # First, so that a parameter called T or N does not replace the names in their templates.
    lines += [f"#include <{header}>" for header in _TEMPLATE_HEADERS if params and f"<{header}>" in code]
    for name, value in params.items():
        if name.isascii() and name.isidentifier():
            text = " ".join(str(int(value) if isinstance(value, bool) else value).split())
            lines += [f"#undef {name}", f"#define {name} {text}"]
    return "\n".join(lines)
