"""Assembling PTX with nvJitLink, which needs no GPU."""

import re
from collections.abc import Callable

from perfscope.collectors.source.compiled import Compiled, InfeasibleError, choose_entry, first_error, from_log
from perfscope.collectors.source.confinement import confined
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.libraries import bindings
from perfscope.collectors.source.nvrtc import architecture_of


def compile_ptx(ptx: str, compute_capability: str, kernel: str | None = None) -> Compiled:
    """As `compile_cuda`, for PTX. ``kernel`` is the name of an ``.entry``."""
    architecture, ptx = architecture_of(compute_capability), ptx.removeprefix("\ufeff")
    bindings("nvJitLink").version()  # The first call opens the library, which confinement would forbid.
    cubin, log = confined(lambda: _link(ptx, architecture), ())
    if not cubin:
        error = re.sub(r"^.*?ptxas (application ptx input, )?", "", first_error(log))
        if "specified by .target is higher" in log:
            raise InfeasibleError(f"its .target is newer than {architecture}. Compile it for this GPU")
        if "Unsupported .version" in log:
            raise NotModelledError(f"its PTX is newer than this nvJitLink: {error}")
        raise InfeasibleError(f"it does not assemble for {architecture}: {error}")
    return from_log(architecture, ptx, cubin, choose_entry(ptx, kernel), log)


def _link(ptx: str, architecture: str) -> tuple[bytes, str]:
    """The cubin and ptxas's report, or no cubin and the errors."""
    nvjitlink = bindings("nvJitLink")
    options = [f"-arch={architecture}", "-Xptxas=-v", "-verbose", "-no-cache"]
    try:
        handle = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise NotModelledError(f"this nvJitLink cannot assemble for {architecture}") from error

    def fetch(get_size: Callable[[int], int], get: Callable[[int, bytearray], None]) -> bytes:
        size = get_size(handle)
        buffer = bytearray(size + 1)  # An empty log still has its closing NUL written.
        get(handle, buffer)
        return bytes(buffer[:size])

    data = ptx.encode(errors="replace") + b"\0"
    try:
        nvjitlink.add_data(handle, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
        nvjitlink.complete(handle)
        cubin = fetch(nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        log = fetch(nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    except nvjitlink.nvJitLinkError:
        cubin, log = b"", fetch(nvjitlink.get_error_log_size, nvjitlink.get_error_log)
    finally:
        nvjitlink.destroy(handle)
    return cubin, log.rstrip(b"\0").decode(errors="replace")
