"""Triton with no GPU. Each kernel is compiled for the virtual card, and its launch is recorded with its PTX.

The description of a launch has ``"launches"``: one for each configuration that autotuning could have chosen. They
are timed after the program has ended, and the fastest counts.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

import torch

from .. import uses
from ..blocks import CUDA
from ..journal import SETTINGS, journal
from . import opaque

_FOLDER = Path(SETTINGS["folder"]) / "triton"
_CARD = SETTINGS["gpu"]["properties"]
_WARP = 32
_MOST_CONFIGS = 8
"""Of one autotuned kernel. Each takes about a second to compile and analyse."""


class _TensorMap(NamedTuple):
    """The source analysis's `TensorMap`."""

    element_bytes: float
    shape: tuple[int, ...]
    box: tuple[int, ...]
    strides_bytes: tuple[int, ...]


class _Launch(NamedTuple):
    ptx: str
    """The name of its file."""
    grid: tuple[int, ...]
    threads: int
    cluster: tuple[int, ...]
    shared_bytes: int
    args: tuple[Any, ...]

    def described(self) -> dict[str, Any]:
        args = [{"type": "TensorMap", **arg._asdict()} if isinstance(arg, _TensorMap) else arg for arg in self.args]
        return {**self._asdict(), "args": args}


class _Tuning(threading.local):
    launches: list[_Launch] | None = None
    """While configurations are tried, their launches go here and are not recorded."""
    pointees: Sequence[int] = ()
    """The id of what each pointer and descriptor of the latest launch stands for, in order."""


_tuning = _Tuning()


def install(triton: Any) -> None:
    _FOLDER.mkdir(exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(_FOLDER / "cache")
    runtime = triton.runtime
    runtime.JITFunction.run = _never_failing(runtime.JITFunction.run)
    runtime.Autotuner.run = _run_tuned
    if hasattr(runtime.driver, "set_active"):
        runtime.driver.set_active(_Driver())


class _Driver:
    """What Triton asks of a GPU's driver."""

    def __init__(self) -> None:
        self.utils = self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        major, minor = self.get_device_capability()
        return importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 10 * major + minor, _WARP)

    def get_device_capability(self, device: Any = None) -> tuple[int, ...]:
        return tuple(SETTINGS["gpu"]["capability"])

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return CUDA

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return importlib.import_module("triton.testing").do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0, device=CUDA)

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": _CARD["shared_memory_per_block_optin"],
            "multiprocessor_count": _CARD["multi_processor_count"],
            "max_num_regs": _CARD["regs_per_multiprocessor"],
            "warpSize": _WARP,
            "sm_clock_rate": _CARD["clock_rate"],
            "mem_clock_rate": _CARD["memory_clock_rate"],
            "mem_bus_width": _CARD["memory_bus_width"],
        }

    def load_binary(self, name: str, cubin: bytes, *others: Any) -> tuple[Any, ...]:
        """A module, a function, registers, spills and, since Triton 3.4, the most threads in a block."""
        loaded = (name, name, *_registers_and_spills(cubin))
        has_thread_limit = hasattr(importlib.import_module("triton"), "knobs")
        return (*loaded, _CARD["max_threads_per_block"]) if has_thread_limit else loaded

    def unload_module(self, handle: Any) -> None:
        """There is nothing to act on."""

    set_current_device = clear_cache = unload_module

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        return functools.partial(_launch, source, metadata)


def _registers_and_spills(cubin: bytes) -> tuple[int, int]:
    """Scripts size persistent grids by these."""
    tool = Path(importlib.import_module("triton").__path__[0], "backends", "nvidia", "bin", "cuobjdump")
    with tempfile.NamedTemporaryFile(suffix=".cubin", dir=_FOLDER) as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.run([str(tool), "-res-usage", file.name], capture_output=True, text=True, check=True).stdout
    (registers, stack_bytes), *_ = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    return int(registers), int(stack_bytes) // 4


def _launch(source: Any, metadata: Any, *given: Any) -> None:
    grid, args = tuple(map(int, given[:3])), given[9:]  # between them are the stream, the function and hooks
    if not all(grid):
        return
    folded = [name for name in getattr(source, "constants", ()) if not isinstance(name, tuple)]  # before Triton 3.3
    kept = [(kind, arg) for (name, kind), arg in zip(source.signature.items(), args) if name not in folded]
    # Triton's grid counts clusters. Their shape was the compiler's choice before Triton 3.6.
    cluster = tuple(getattr(metadata, "cluster_dims", None) or (metadata.num_ctas, 1, 1))
    launch = _Launch(
        ptx=_ptx_file(metadata.hash, metadata.name),
        grid=tuple(clusters * blocks for clusters, blocks in zip(grid, cluster)),
        threads=_WARP * metadata.num_warps,
        cluster=cluster,
        shared_bytes=metadata.shared,
        args=tuple(_parameters(kept, iter(getattr(metadata, "tensordesc_meta", None) or ()))),
    )
    _tuning.pointees = [id(_tensor_of(arg)) for kind, arg in kept if str(kind).startswith(("*", "tensordesc"))]
    if _tuning.launches is None:
        _record(metadata.name, args, [launch])
    else:
        _tuning.launches.append(launch)


@functools.lru_cache(maxsize=None)
def _ptx_file(digest: str, name: str) -> str:
    """Where Triton's cache has it."""
    cache = importlib.import_module("triton.runtime.cache").get_cache_manager(digest)
    return str(cache.get_file(f"{name[:150]}.ptx") or next(Path(cache.cache_dir).glob("*.ptx"), ""))


def _parameters(arguments: Sequence[tuple[Any, Any]], map_layouts: Iterator[Any]) -> Iterator[Any]:
    """What the compiled kernel is passed: no constants, and ``ptr`` for whatever is not a number or a descriptor.

    ``map_layouts`` has the compiler's choices for each tensor descriptor in turn, or none if the card lacks TMA.
    """
    for kind, arg in arguments:
        if isinstance(kind, tuple):
            yield from _parameters(list(zip(kind, arg)), map_layouts)
        elif kind.startswith("tensordesc"):
            yield from _descriptor_parameters(arg, next(map_layouts, None))
        elif kind != "constexpr" and arg is not None:
            is_number = isinstance(arg, (int, float)) and not kind.startswith("*")
            yield (int(arg) if isinstance(arg, int) else float(arg)) if is_number else "ptr"


def _descriptor_parameters(descriptor: Any, layout: dict[str, Any] | None) -> list[Any]:
    shape, strides = [int(side) for side in descriptor.shape], [int(stride) for stride in descriptor.strides]
    if layout is None:  # The kernel computes the addresses itself. Its flags vary with Triton's version.
        flags = [0 for flag in ("padding", "round_f32_to_tf32") if hasattr(descriptor, flag)]
        return ["ptr", *shape, *strides, *flags, *shape, *strides]
    values_per_element = 2 if layout["fp4_padded"] else 1
    tensor_map = _TensorMap(
        element_bytes=layout["elem_size"] / values_per_element,
        shape=(shape[-1] * values_per_element, *reversed(shape[:-1])),
        box=tuple(reversed(layout["block_size"])),
        strides_bytes=tuple(stride * layout["elem_size"] for stride in reversed(strides[:-1])),
    )
    return [tensor_map, *shape, *strides]


def _tensor_of(arg: Any) -> Any:
    """Descriptors and reinterpreted tensors hold theirs as ``base``."""
    return arg if isinstance(arg, torch.Tensor) else getattr(arg, "base", arg)


def _pointers(launch: _Launch, tensors: Sequence[Any]) -> list[tuple[int, int]]:
    """Of the latest launch, as `uses.note_pointers` takes them. None if some lie inside a tuple."""
    positions = [position for position, arg in enumerate(launch.args) if not isinstance(arg, (int, float))]
    numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
    pairs = zip(positions, _tuning.pointees) if len(positions) == len(_tuning.pointees) else ()
    return [(position, numbers[pointee]) for position, pointee in pairs if pointee in numbers]


def _record(name: str, args: Sequence[Any], launches: Sequence[_Launch]) -> None:
    tensors = opaque.gpu_tensors([_tensor_of(arg) for arg in args])
    if not tensors and any(isinstance(arg, torch.Tensor) for arg in args):
        return  # `values` is trying a custom operator on the host
    opaque.doubt_contents(tensors)
    opaque.seen.telling_kernels += 1
    # As for operators, a float such as a learning rate may differ between launches that do the same work.
    alike = [one._replace(args=tuple([arg for arg in one.args if not isinstance(arg, float)])) for one in launches]
    opaque.record(f"triton::{name}", tensors, tuple(alike), launches=[one.described() for one in launches])
    if launches:
        uses.note_pointers(_pointers(launches[-1], tensors))


def _never_failing(run: Any) -> Any:
    @functools.wraps(run)
    def guarded(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(kernel, *args, **kwargs)
        except Exception as error:
            if _tuning.launches is not None or kwargs.get("warmup"):
                raise
            _record_failed(kernel.__name__, [*args, *kwargs.values()], error)
            return None

    return guarded


def _record_failed(name: str, args: Sequence[Any], error: BaseException) -> None:
    if SETTINGS["strict"]:
        raise error
    reason = " ".join(str(getattr(error, "error_message", None) or error).split())[-200:]
    journal.note(
        "caution",
        f"Triton {importlib.import_module('triton').__version__} could not build {name} for this card "
        f"({type(error).__name__}: {reason}), so it may fail on a real one. It is timed by its tensors' bytes.",
    )
    _record(name, args, [])


def _run_tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands for ``Autotuner.run``. Nothing is benchmarked, so no false timing reaches Triton's cache of them."""
    tuner.nargs = dict(zip(tuner.arg_names, args))
    named = {**tuner.nargs, **kwargs}
    configs, built, errors = _shortlist(tuner, named, kwargs), [], []
    with _trying() as launches:
        for config in list(configs):
            try:
                if config.pre_hook:
                    config.pre_hook({**named, **config.all_kwargs()})
                built.append((config, tuner.fn.run(*args, **kwargs, **config.all_kwargs())))
            except Exception as error:
                errors.append(error)
                if len(configs) > 1:
                    configs.remove(config)
    tuner.nargs = None
    if not built:
        _record_failed(tuner.base_fn.__name__, list(named.values()), errors[0])
        return None
    tuner.best_config, kernel = built[0]
    if tuner.best_config.pre_hook:
        tuner.best_config.pre_hook({**named, **tuner.best_config.all_kwargs()})
    if launches:
        _record(tuner.base_fn.__name__, list(named.values()), launches)
    return kernel


def _shortlist(tuner: Any, named: dict[str, Any], kwargs: dict[str, Any]) -> list[Any]:
    """The configurations to try for this key, spread evenly over those that the script's own pruning leaves."""
    types = [arg.dtype for arg in named.values() if hasattr(arg, "dtype")]
    key = (*(named.get(name) for name in getattr(tuner, "keys", ())), *types)
    shortlists: dict[Any, list[Any]] = vars(tuner).setdefault("_perfscope_shortlists", {})
    if key not in shortlists:
        configs = list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)
        count = min(len(configs), _MOST_CONFIGS)
        if count < len(configs):
            journal.note(
                "caution",
                f"Only {count} of the {len(configs)} configurations of {tuner.base_fn.__name__} were tried, so "
                "autotuning on a GPU may find a faster one.",
            )
        shortlists[key] = [configs[place * (len(configs) - 1) // max(count - 1, 1)] for place in range(count)]
    return shortlists[key]


@contextlib.contextmanager
def _trying() -> Iterator[list[_Launch]]:
    """Collect launches. Neither they nor what their hooks run count as the program's work."""
    launches: list[_Launch] = []
    outer, _tuning.launches = _tuning.launches, launches
    try:
        with opaque.set_aside():
            yield launches
    finally:
        _tuning.launches = outer
