"""A running host program, and the messages that pass between it and Python.

The program writes one line of JSON at a time: a request, its arguments, and the handles of the tensors that it has let
go of. ``returned``, ``raised`` and ``refused`` end a call. Python writes words that C++ reads easily: ``n0``, ``i5``,
``f0.5``, ``s3 abc``, and ``l2`` or ``t6`` before the items of a list or a tensor.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import operator
import os
import signal
import subprocess
import weakref
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch

from ..failures import Unsupported
from . import aten
from .blas import Blas
from .cuda_runtime import CudaRuntime, Pointer
from .errors import NotFollowed, TouchedGpuMemory

PATIENCE_S = 10
"""How long host code may go without asking for anything."""
_MOST_REQUESTS = 200_000
"""In one call. A loop that waits for a result to converge never ends, since results are placeholders."""
_MOST_HOST_BYTES = 64 << 20
_TOUCHED_GPU_MEMORY = 77
# In the order of PERFSCOPE_SCALAR_TYPES in torch_values.h.
_DTYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bool", "bfloat16"),
    *("float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64", "complex64", "complex128"),
)


class Signature(NamedTuple):
    """A function that the extension gives to Python."""

    name: str
    parameters: int
    keywords: list[list[Any]]
    """Each parameter's name and any default, if the extension names them."""


class Refused(Exception):
    """The function does not take arguments of these types."""


class HostProcess:
    def __init__(self, program: Path, runtime: CudaRuntime) -> None:
        self._runtime = runtime
        self._tensors: dict[int, Any] = {}
        """Those that the program holds, by their handles."""
        self._host_copies: dict[int, bytes] = {}
        """The elements of CPU tensors as the program was given them, to tell when it has written some."""
        self._services = (aten.Requests(), runtime, Blas(runtime.memory))
        (its_input, output), (input_, its_output) = os.pipe(), os.pipe()
        self._input, self._output = os.fdopen(input_, "rb"), output
        try:
            self._process = subprocess.Popen(
                [str(program)],
                stdin=subprocess.DEVNULL,
                pass_fds=(its_input, its_output),
                env={**os.environ, "PERFSCOPE_HOST_PROGRAM": f"{its_input} {its_output} {PATIENCE_S}"},
            )
        finally:
            os.close(its_input)
            os.close(its_output)
        self.close = weakref.finalize(self, _close, self._process, self._input, output, os.getpid())
        self.signatures = [Signature(*signature) for signature in self._serve(None)]

    def call(self, function: int, arguments: list[Any]) -> Any:
        """Raises what the function would, `Refused`, or `NotFollowed` if the program has died."""
        try:
            return self._serve(self._encode([function, arguments]))
        finally:
            self._runtime.memory.keep_only(list(self._tensors.values()))

    def _serve(self, message: bytes | None) -> Any:
        """Send a message, and answer requests until the call ends."""
        try:
            for _ in range(_MOST_REQUESTS):
                request, arguments = self._exchange(message)
                if request in ("returned", "raised", "refused"):
                    break
                message = self._answer(request, arguments)
            else:
                raise NotFollowed(f"its host code makes over {_MOST_REQUESTS:,} calls of PyTorch and CUDA at a time")
        except BaseException:
            self.close()  # it is halfway through a call
            raise
        if request == "returned":
            return arguments
        raise RuntimeError(arguments) if request == "raised" else Refused()

    def _exchange(self, message: bytes | None) -> tuple[str, Any]:
        try:
            while message:
                message = message[os.write(self._output, message) :]
            request, arguments, released = json.loads(self._input.readline(), object_hook=self._decode)
        except (BrokenPipeError, ValueError):
            raise self._cause_of_death() from None
        for handle in released:
            self._tensors.pop(handle, None)
            self._host_copies.pop(handle, None)
        return request, arguments

    def _answer(self, request: str, arguments: list[Any]) -> bytes:
        """Whether it worked, and then its result or the message of an exception for C++ to throw."""
        serve: Callable[..., Any] = next(
            getattr(one, request) for one in (*self._services, self) if hasattr(one, request)
        )
        try:
            return self._encode([True, serve(*arguments)])
        except (Unsupported, NotImplementedError) as error:
            raise NotFollowed(f"its host code asks for what the virtual GPU lacks: {error}") from error
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            return self._encode([False, str(error)])

    def _cause_of_death(self) -> NotFollowed:
        self.close()
        status = self._process.returncode
        if status == _TOUCHED_GPU_MEMORY:
            return TouchedGpuMemory("its host code reads or writes GPU memory directly, which crashes on a GPU too")
        if status == -signal.SIGALRM:
            return NotFollowed(f"its host code ran for {PATIENCE_S} s with no launch, perhaps waiting for the GPU")
        if status < 0:
            return NotFollowed(f"its host code crashed ({signal.strsignal(-status)})")
        return NotFollowed(f"its host code ended the process with status {status}")

    def host_bytes(self, tensor: Any) -> bytes:
        """A request: the memory of a CPU tensor, from its first element to its last."""
        size = (1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))) * tensor.element_size()
        if size > _MOST_HOST_BYTES:
            raise NotFollowed(f"its host code works on a CPU tensor of over {_MOST_HOST_BYTES >> 20} MiB")
        self._host_copies[id(tensor)] = ctypes.string_at(tensor.data_ptr(), size)
        return self._host_copies[id(tensor)]

    def _decode(self, tagged: dict[str, Any]) -> Any:
        ((tag, contents),) = tagged.items()
        if tag != "tensor":
            return _DECODERS[tag](contents)
        handle, elements = contents
        tensor = self._tensors[handle]
        if elements is not None and elements != self._host_copies[handle]:
            ctypes.memmove(tensor.data_ptr(), elements, min(len(elements), len(self._host_copies[handle])))
            self._host_copies[handle] = elements
        return tensor

    def _encode(self, value: Any) -> bytes:
        if isinstance(value, torch.Tensor):
            self._tensors[id(value)] = value
            layout = [id(value), value.dtype, value.is_cuda, value.shape, value.stride(), value.storage_offset()]
            return b"t" + self._encode(layout)[1:]
        if isinstance(value, (list, tuple, range)):
            return b"l%d " % len(value) + b"".join(map(self._encode, value))
        if isinstance(value, (str, torch.device)):
            value = str(value).encode(errors="replace")
        if isinstance(value, bytes):
            return b"s%d %s" % (len(value), value)
        if isinstance(value, torch.dtype) and str(value)[len("torch.") :] in _DTYPES:
            value = _DTYPES.index(str(value)[len("torch.") :])
        if value is None:
            return b"n0 "
        if hasattr(value, "__index__"):
            return b"i%d " % operator.index(value)
        if hasattr(value, "__float__"):
            return b"f%r " % float(value)
        raise NotFollowed(f"its host code is given {value!r:.40}, which perfscope cannot pass to it")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "text": functools.partial(bytes.decode, errors="replace"),
    "torch": functools.partial(getattr, torch),
    "device": torch.device,
    "tuple": tuple,
    "slice": lambda ends: slice(*ends),
    "options": lambda options: aten.Options(*options),
    "function_options": lambda options: aten.FunctionOptions(*options),
    "pointer": Pointer,
}


def _close(process: subprocess.Popen[bytes], input_: Any, output: int, owner: int) -> None:
    os.close(output)
    input_.close()
    if os.getpid() == owner:
        try:
            process.wait(1)  # it leaves when its input ends
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):  # a confined script may not signal; the program's own alarm ends it
                process.kill()
                process.wait()
