"""Kernels from outside aten. Each family is taken over when the script imports it, so unused ones cost nothing."""

from __future__ import annotations

import sys
from typing import Any

from ..imports import after_import
from ..operators import fused
from . import extensions, flash_attn, flex, triton_kernels


def install() -> None:
    after_import("triton", triton_kernels.install)
    after_import("torch.nn.attention.flex_attention", flex.install)
    after_import("torch.nn.attention.bias", fused.accept_causal_bias)
    for interface in flash_attn.INTERFACES:
        after_import(interface, flash_attn.install)
    importer: Any = extensions.WhenMissing(flash_attn.BINARY)
    sys.meta_path.append(importer)
    after_import("torch.utils.cpp_extension", extensions.replace_builds)
    extensions.watch_imports()
