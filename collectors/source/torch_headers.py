"""Stand-ins for PyTorch's C++ headers, which NVRTC cannot compile, as far as kernels use them."""

import re
from collections.abc import Iterable
from importlib.resources import files

_STAND_IN = "perfscope_torch.h"
_TORCH_NAMES = r"\b(?:(?:at|c10|torch|pybind11)\s*(?:::|;)|(?:C10|AT|TORCH|CUDA_KERNEL|THC)_|gpuAtomic|WARP_SHFL)"
_ABOUT_TORCH = re.compile(rf'{_TORCH_NAMES}|{_STAND_IN}|"(at|c10|torch|fastAtomicAdd|fastSpecializedAtomicAdd)"')
_ERROR_WITH_DETAILS = re.compile(r"^.*\berror\b.*(?:\n .*)*", re.MULTILINE)
# PyTorch's headers bring these with them. Each is slow to compile, so it is included only if the code names it.
_IMPLIED = {
    r"\b(__)?half2?(_raw)?\b|2half|half2": "#include <cuda_fp16.h>\n#define PERFSCOPE_HAS_HALF",
    r"nv_bfloat16|2bfloat16|bfloat162": "#include <cuda_bf16.h>\n#define PERFSCOPE_HAS_BFLOAT16",
    r"define\s+CUDA_KERNEL_LOOP\b": "#define PERFSCOPE_OWN_KERNEL_LOOP",
}
_LIMITS = """
template <> struct cuda::std::numeric_limits<c10::{name}> {{
  static c10::{name} infinity() {{ return __builtin_bit_cast(float, 0x7f800000); }}
  static c10::{name} max() {{ return {largest}f; }}
  static c10::{name} lowest() {{ return -{largest}f; }}
  static c10::{name} min() {{ return {smallest}f; }}
  static c10::{name} epsilon() {{ return {epsilon}f; }}
}};"""


def is_torch_header(name: str) -> bool:
    return name.startswith(("torch/", "ATen/", "c10/", "THC/", "pybind11/"))


def torch_stand_ins(included: Iterable[str], code: str) -> dict[str, str]:
    """The text of each of PyTorch's headers among ``included``. ``code`` has the device code and the kernel's name."""
    headers = list(filter(is_torch_header, included))
    if not headers:
        return {}
    parts = ["#pragma once", *(lines for pattern, lines in _IMPLIED.items() if re.search(pattern, code))]
    if re.search(_TORCH_NAMES, code):
        folder = files(__package__) / "include"
        parts += [(folder / name).read_text(encoding="utf-8") for name in ("torch_types.h", "torch_device.h")]
        if "std::numeric_limits" in code:
            parts.append(_LIMITS.format(name="Half", largest="65504.0", smallest="0x1p-14", epsilon="0x1p-10"))
            parts.append(_LIMITS.format(name="BFloat16", largest="0x1.fep127", smallest="0x1p-126", epsilon="0x1p-7"))
    return {**dict.fromkeys(headers, f"#include <{_STAND_IN}>\n"), _STAND_IN: "\n".join(parts)}


def may_be_stand_ins_fault(log: str) -> bool:
    """Whether NVRTC's first error concerns something of PyTorch's, which its real headers may well accept."""
    first = _ERROR_WITH_DETAILS.search(log)
    return bool(first and _ABOUT_TORCH.search(first[0]))
