"""Compiling CUDA C++ with NVRTC, which needs no GPU. Hostile source can hang it: call this in a child process."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

from perfscope.collectors.source.compiled import (
    Compiled,
    InfeasibleError,
    UnnamedKernelError,
    choose_entry,
    first_error,
    from_log,
)
from perfscope.collectors.source.confinement import can_confine, confined
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.host_code import device_code
from perfscope.collectors.source.includes import SourceText, closed, is_library_header, plain_name
from perfscope.collectors.source.libraries import bindings, header_folders
from perfscope.collectors.source.prelude import RUNTIME_HEADERS, cub_headers, is_host_header, prelude, reconciled
from perfscope.collectors.source.torch_headers import is_torch_header, may_be_stand_ins_fault, torch_stand_ins
from perfscope.core.candidate import Value

_PRELUDE = "parameters.inc"
_OPTIONS = ("-std=c++20", "-lineinfo", "-default-device", "-device-int128", "-Xptxas=-v")
_KERNEL_NAME = re.compile(r"[\w:<>,.*&()+\- ]{1,1000}", re.ASCII)
_WRONG_WITH_ANY_HEADER = re.compile(r'expected a "[;)}]"|#error|ptxas')
_CLASHES_WITH_PRELUDE = re.compile(rf'invalid redeclaration of type name "\w+"[^"]*{_PRELUDE}')
_DECLARES_INTEGERS = re.compile(r"<(cuda/|cooperative_groups)|\bcub::|std::numeric_limits")
"""Sure signs of that clash, which spare a slow first attempt."""
_DECLARED_KERNEL = re.compile(r"__global__[^;{]{0,200}?\b(?!__launch_bounds__)(\w+)\s*\(")
_TEMPLATE_KERNEL = re.compile(r"\btemplate\s*<[^;{]{0,500}?" + _DECLARED_KERNEL.pattern)
_MISSING_FROM_STD = re.compile(r'(?P<place>\S+): error: namespace "std" has no member (class )?"(?P<name>\w+)"')
_INSTANTIATED_AT = re.compile(r"instantiation of .* at line (\d+) of (\S+)")
_OUT_OF_MEMORY = re.compile("out of memory|memory allocation fail", re.IGNORECASE)
_ALL_OF_CUB = "cub/cub.cuh"


class _Output(NamedTuple):
    log: str
    ptx: str = ""
    cubin: bytes = b""
    entry: str | None = None


@cache
def supported_capabilities() -> tuple[int, ...]:
    """Such as 75 and 120, oldest first."""
    _, capabilities = bindings("nvrtc").nvrtcGetSupportedArchs()
    return tuple(sorted(capabilities))


@cache
def _common_options() -> tuple[str, ...]:
    """From 12.9, NVRTC would start the driver to use its cache, whose hits do not say how many registers are used."""
    _, major, minor = bindings("nvrtc").nvrtcVersion()
    return (*_OPTIONS, "-no-cache") if (major, minor) >= (12, 9) else _OPTIONS


@cache
def _load_built_ins() -> None:
    """NVRTC opens its library of built-ins when it first compiles, which confinement would forbid."""
    _compile("", "empty.cu", {}, None, _common_options())


def architecture_of(compute_capability: str) -> str:
    """``8.6`` is ``sm_86``. From Hopper on, it is the target that has all of that chip's instructions."""
    number = round(float(compute_capability) * 10)
    if number not in supported_capabilities():
        raise NotModelledError(f"this NVRTC cannot compile for compute capability {compute_capability}")
    return f"sm_{number}a" if number >= 90 else f"sm_{number}"


def compile_cuda(
    source: SourceText | str,
    compute_capability: str,
    kernel: str | None = None,
    params: Mapping[str, Value] | None = None,
) -> Compiled:
    """Compile ``kernel`` (with any template arguments; by default the only one), with ``params`` as definitions.

    Host code is left out. Only CUDA's headers and ``source.headers`` can be included. Raises `InfeasibleError` with
    the compiler's line, `NotModelledError` if a header or the architecture is lacking, or `UnavailableError`.
    """
    source = SourceText(source) if isinstance(source, str) else source
    architecture, name = architecture_of(compute_capability), plain_name(source.name)
    if kernel is not None and not _KERNEL_NAME.fullmatch(kernel):
        raise InfeasibleError(f"{kernel[:60]!r} is not a kernel's name. Write it like 'gemm<float, 32>'")
    _load_built_ins()
    params = params or {}
    files: dict[str, str] = {}
    library: dict[str, str] = {}
    included, included_by_library = set[str](), set[str]()
    for file, text in {**source.headers, name: source.text}.items():
        texts, wanted = (library, included_by_library) if is_library_header(file) else (files, included)
        texts[file], names = closed(text)
        wanted |= names
    library = {file: reconciled(file, text) for file, text in library.items()}
    given = files.keys() | library.keys()
    absent = {header for header in (included | included_by_library) - given if not _is_cuda_header(header)}
    options = [f"-arch={architecture}", *_common_options(), *source.code_options, f"-include={_PRELUDE}"]
    options += [f"-I{folder}" for folder in header_folders()]

    def attempt(files: dict[str, str], *, long_long: bool = False, withdrawn: Collection[int] = ()) -> _Output:
        """Compile. Try again if CUDA's headers want the 64-bit integers to be ``long long``, and then without the
        lines of the prelude that errors point to, so that any error that is left is the source's and has its place.
        """
        code = "\n".join(files.values())
        long_long |= bool(library or _DECLARES_INTEGERS.search(code))
        lines = prelude(code, params, long_long=long_long).split("\n")
        prelude_text, _ = closed("\n".join("" if n in withdrawn else line for n, line in enumerate(lines, 1)))
        own_headers = {file: text for file, text in files.items() if file != name}
        stand_ins = _library_stand_ins(included, code) | torch_stand_ins(included, f"{code}\n{kernel}")
        headers = dict.fromkeys(absent, "") | stand_ins | library | own_headers | {_PRELUDE: prelude_text}
        output = confined(lambda: _compile(files[name], name, headers, kernel, options), header_folders())
        if not long_long and _CLASHES_WITH_PRELUDE.search(output.log):
            return attempt(files, long_long=True)
        if not output.cubin and not withdrawn and (blamed := _blamed_prelude_lines(output.log)):
            return attempt(files, long_long=long_long, withdrawn=blamed)
        return output

    # Removing host code can remove too much, so the whole text gets a try as well.
    device_files = _without_host_code(files, kernel, params)
    output = attempt(device_files)
    if not output.cubin and device_files != files and (whole := attempt(files)).cubin:
        output = whole

    if not output.cubin:
        lacking = sorted(
            header for header in absent & included if not (is_host_header(header) or is_torch_header(header))
        )
        raise _failure(output.log, kernel, lacking, declared=_DECLARED_KERNEL.findall(device_files[name]))
    if kernel is None and ".entry" not in output.ptx and (template := _TEMPLATE_KERNEL.search(device_files[name])):
        raise _unnamed_template(template[1])
    compiled = from_log(architecture, output.ptx, output.cubin, choose_entry(output.ptx, output.entry), output.log)
    return msgspec.structs.replace(compiled, warnings=_overridden_parameters(output.log, params))


def _without_host_code(files: dict[str, str], kernel: str | None, params: Mapping[str, Value]) -> dict[str, str]:
    """A made-up device declaration keeps whatever the kernel's template arguments and the parameters name."""
    made_up_file = ""
    declaration = f"__device__ {kernel} {' '.join(map(str, params.values()))};"
    kept = device_code({**files, made_up_file: declaration})
    del kept[made_up_file]
    return kept


def _blamed_prelude_lines(log: str) -> set[int]:
    """Those that are wrong themselves, and those that another declaration clashes with."""
    found = re.findall(rf"^{_PRELUDE}\((\d+)\): error|: error.* line (\d+) of {_PRELUDE}", log, re.MULTILINE)
    return {int(own or cited) for own, cited in found}


def _overridden_parameters(log: str, params: Mapping[str, Value]) -> tuple[str, ...]:
    redefined = set(re.findall(r'redefinition of macro "(\w+)"', log))
    return tuple(
        f"The source defines {name} itself, so that parameter has no effect. Put the definition in #ifndef {name}."
        for name in sorted(redefined & params.keys())
    )


def _is_cuda_header(name: str) -> bool:
    # Thrust takes some headers' names from macros, which source could set.
    if name in RUNTIME_HEADERS or (not can_confine() and re.search("thrust|cub/|execution", name)):
        return False
    return len(name) < 200 and any((folder / name).is_file() for folder in header_folders())


def _library_stand_ins(wanted: set[str], code: str) -> dict[str, str]:
    """NVRTC cannot compile the host's parts of Thrust and CUB, which a whole program includes."""
    unused = tuple(f"{name}/" for name in ("thrust", "cub") if not re.search(rf"\b{name}\s*(::|;)", code))
    stand_ins = {header: "" for header in wanted if header.startswith((*unused, "cub/device/"))}
    if _ALL_OF_CUB in wanted - stand_ins.keys():
        stand_ins[_ALL_OF_CUB] = "".join(f"#include <{part}>\n" for part in cub_headers(code) if _is_cuda_header(part))
    return stand_ins


def _failure(log: str, kernel: str | None, lacking: Sequence[str], declared: Sequence[str]) -> Exception:
    in_cuda_header = first_error(log).startswith(tuple(map(str, header_folders())))
    for folder in header_folders():
        log = log.replace(f"{folder}/", "")
    error = first_error(log)
    if may_be_stand_ins_fault(log):
        return NotModelledError(f"it has a mistake, or uses what perfscope's stand-ins for PyTorch lack: {error}")
    if error.startswith("__nv_name_map"):
        if kernel and kernel in declared:
            return _unnamed_template(kernel)
        advice = f". Name one of {', '.join(dict.fromkeys(declared[:12]))}" if declared else ""
        return InfeasibleError(f"it has no kernel called {kernel}: {error.partition('error: ')[2]}{advice}")
    if missing := _MISSING_FROM_STD.match(error):
        return NotModelledError(f"it uses std::{missing['name']} at {missing['place']}, which NVRTC lacks")
    if uses := _INSTANTIATED_AT.findall(_first_report(log)):
        error = f"{error.rstrip(':')} (reached from line {uses[-1][0]} of {uses[-1][1]})"
    if is_library_header(error) and "static assertion" not in error:
        return NotModelledError(f"it has a mistake, or uses a part of CUTLASS that NVRTC cannot compile: {error}")
    if in_cuda_header and "detected during" not in log:
        return NotModelledError(f"it includes a CUDA header that NVRTC cannot compile, though nvcc may: {error}")
    if lacking and not _WRONG_WITH_ANY_HEADER.search(error):
        return NotModelledError(f"it needs a header that was not found ({', '.join(lacking[:5])}): {error}")
    return InfeasibleError(f"it does not compile: {error}")


def _first_report(log: str) -> str:
    """The first error with its notes, which end with the instantiations that led to it."""
    return next((report for report in log.split("\n\n") if ": error" in report), "")


def _unnamed_template(kernel: str) -> UnnamedKernelError:
    return UnnamedKernelError(f"its kernel is a template or overloaded. Name it with its arguments: '{kernel}<...>'")


def _compile(text: str, name: str, headers: Mapping[str, str], kernel: str | None, options: Sequence[str]) -> _Output:
    nvrtc = bindings("nvrtc")
    results = nvrtc.nvrtcResult
    _, program = nvrtc.nvrtcCreateProgram(
        *_encoded([text, name]), len(headers), _encoded(headers.values()), _encoded(headers)
    )

    def fetch(get_size: Callable[[Any], tuple[Any, int]], get: Callable[[Any, bytearray], Any]) -> bytes:
        _, size = get_size(program)
        buffer = bytearray(size)
        get(program, buffer)
        return bytes(buffer)

    try:
        if kernel:
            nvrtc.nvrtcAddNameExpression(program, kernel.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), _encoded(options))
        log = _decoded(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status != results.NVRTC_SUCCESS:
            if status == results.NVRTC_ERROR_OUT_OF_MEMORY or _OUT_OF_MEMORY.search(log):
                raise MemoryError
            return _Output(log)
        lowered = nvrtc.nvrtcGetLoweredName(program, kernel.encode())[1] if kernel else None
        return _Output(
            log=log,
            ptx=_decoded(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            cubin=fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            entry=lowered.decode() if lowered else kernel,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _encoded(texts: Iterable[str]) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]


def _decoded(data: bytes) -> str:
    return data.replace(b"\0", b"").decode(errors="replace")
