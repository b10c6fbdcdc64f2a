"""A compiled kernel, and reading the compiler's log."""

import re

import msgspec

from perfscope.core.errors import InputError

_ENTRY = re.compile(r"^\s*(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$]+)", re.MULTILINE)
_LONGEST_MESSAGE = 400


class InfeasibleError(InputError):
    """The kernel certainly cannot compile or launch."""


class UnnamedKernelError(InfeasibleError):
    """The source has several kernels or a template, and none was chosen."""


class Compiled(msgspec.Struct, frozen=True, kw_only=True):
    architecture: str
    ptx: str
    cubin: bytes
    entry: str
    """The kernel's lowered name."""
    registers: int
    shared_bytes: int
    """Static shared memory."""
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    """Per thread, counting each instruction once however often it runs."""
    warnings: tuple[str, ...] = ()


def choose_entry(ptx: str, kernel: str | None) -> str:
    entries = _ENTRY.findall(ptx)
    if kernel in entries or (kernel is None and len(entries) == 1):
        return str(kernel or entries[0])
    if not entries:
        raise InfeasibleError("it has no kernel: no __global__ function, or no .entry in PTX")
    advice = f"Name one of {', '.join(map(_readable, entries[:12]))}"
    if kernel:
        raise InfeasibleError(f"it has no kernel called {kernel}. {advice}")
    raise UnnamedKernelError(f"it has {len(entries)} kernels. {advice}")


def from_log(architecture: str, ptx: str, cubin: bytes, entry: str, log: str) -> Compiled:
    """``log`` holds what ptxas says when verbose."""
    section = log.partition(f"entry function '{entry}'")[2].partition("Compiling entry function")[0]

    def figure(pattern: str) -> int:
        return int(match[1]) if (match := re.search(pattern, section)) else 0

    return Compiled(
        architecture=architecture,
        ptx=ptx,
        cubin=cubin,
        entry=entry,
        registers=figure(r"Used (\d+) registers"),
        shared_bytes=figure(r"(\d+) bytes smem"),
        stack_bytes=figure(r"(\d+) bytes stack frame"),
        spill_store_bytes=figure(r"(\d+) bytes spill stores"),
        spill_load_bytes=figure(r"(\d+) bytes spill loads"),
    )


def first_error(log: str) -> str:
    lines = [" ".join(line.split()) for line in log.splitlines() if line.strip()]
    errors = (line for line in lines if re.search(r"\b(error|fatal)\b( #[\w-]+)? ?:", line, re.IGNORECASE))
    return next(errors, lines[0] if lines else "the compiler failed and gave no reason")[:_LONGEST_MESSAGE]


def _readable(entry: str) -> str:
    match = re.match(r"_Z(\d+)", entry)
    return entry[match.end() : match.end() + int(match[1])] if match else entry
