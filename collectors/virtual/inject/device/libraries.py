"""What other libraries ask about the GPU in ways that PyTorch's stand-ins cannot answer."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..imports import after_import

_FIRST_WITH_TF32 = (8, 0)


def install() -> None:
    # Transformers would download kernels that are built for a real GPU and a CUDA build of PyTorch.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    after_import("transformers.utils.import_utils", _answer_for_tf32)


def _answer_for_tf32(import_utils: Any) -> None:
    """Transformers goes by ``torch.version.cuda``. Setting that would send other libraries looking for CUDA's files."""
    import_utils.is_torch_tf32_available = lambda: torch.cuda.get_device_capability() >= _FIRST_WITH_TF32
