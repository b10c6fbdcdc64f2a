"""Every private PyTorch interface that the virtual GPU relies on. A new PyTorch should break this module alone."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
import warnings
from typing import Any, Callable, NamedTuple

import torch
import torch._prims_common
import torch.utils._device
import torch.utils._python_dispatch
import torch.utils._pytree

_torch: Any = torch
_C: Any = torch._C
_AUTOCAST = _C.DispatchKey.AutocastCUDA
_library = _torch.library.Library("aten", "IMPL")

unseen_by_functions = _C.DisableTorchFunction
"""A context in which tensors show their true device."""
unseen_by_dispatch = _C._DisableTorchDispatch
"""A context in which operators simply run."""
parse_to = _C._nn._parse_to
"""The arguments of ``Tensor.to`` as (device, dtype, non_blocking, memory_format)."""
map_tensors = functools.partial(_torch.utils._pytree.tree_map_only, torch.Tensor)
can_share_data = _torch._has_compatible_shallow_copy_type
"""What ``Module.to`` asks before it keeps a parameter object and replaces only its data."""


class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator imports the compiler, and every operator pays to switch it off."""
        return False


class Schema(NamedTuple):
    name: str
    """With its namespace and without its overload, like ``aten::add``."""
    arguments: tuple[str, ...]
    defaults: tuple[Any, ...]
    written: tuple[int, ...]
    """The positions of the arguments that it changes."""
    returned: tuple[int | None, ...]
    """For each result, the position of the written argument that it is."""
    is_view: bool
    is_composite: bool
    """It has no kernel of its own, and stands for other operators."""


@functools.lru_cache(maxsize=None)
def schema_of(operator: Any) -> Schema:
    schema = operator._schema
    written = {i: a.alias_info for i, a in enumerate(schema.arguments) if a.alias_info and a.alias_info.is_write}

    def position(alias: Any) -> int | None:
        return next((i for i, own in written.items() if alias and own.before_set == alias.before_set), None)

    def has_kernel(key: str) -> bool:
        return bool(
            _C._dispatch_has_kernel(operator.name()) and _C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)
        )

    return Schema(
        name=schema.name,
        arguments=tuple(argument.name for argument in schema.arguments),
        defaults=tuple(argument.default_value for argument in schema.arguments),
        written=tuple(written),
        returned=tuple(position(result.alias_info) for result in schema.returns),
        is_view=any(result.alias_info and not result.alias_info.is_write for result in schema.returns),
        is_composite=has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU") and not has_kernel("Meta"),
    )


def find_operator(name: str) -> Any:
    """The operator named like ``sum.dim_IntList``, or ``None`` if this PyTorch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def decompose(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a composite operator as PyTorch's own C++ does, not as the compiler's Python stand-in would."""
    return operator._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def replace_composite(name: str, kernel: Callable[..., Any]) -> None:
    """Have ``kernel`` stand for a composite operator on meta tensors, above autograd."""
    _register(name, kernel, "AutogradMeta")


def keep_whole(name: str, kernel: Callable[..., Any]) -> None:
    """Give an operator that is composite everywhere but on CUDA a meta kernel, so that it is not taken apart."""
    _library.m.impl(name, "Meta", kernel)  # the public call takes no meta kernel for a composite


def autocast_operators() -> set[str]:
    """The operators that this PyTorch's CUDA autocast acts on."""
    return {name.partition("::")[2] for name in _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")}


def replace_autocast(name: str, kernel: Callable[..., Any]) -> None:
    """Have ``kernel`` called for this operator wherever CUDA autocast is on."""
    _register(name, kernel, "AutocastCUDA")


def autocast_every_tensor() -> None:
    """Send this thread's operators through CUDA autocast while that is on, whatever their device."""
    _C._dispatch_tls_set_dispatch_key_included(_AUTOCAST, True)


def below_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_AUTOCAST))


def _register(name: str, kernel: Callable[..., Any], key: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch remarks on each kernel that is replaced
        _library.impl(name, kernel, key)


def is_wrapper_subclass(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def is_view(tensor: Any) -> bool:
    return bool(tensor._is_view())


def layout_of(tensor: Any) -> torch.memory_format:
    """The memory format that a tensor's strides are nearest to."""
    layout: torch.memory_format = _torch._prims_common.suggest_memory_format(tensor)
    return layout


def swap_contents(first: Any, second: Any) -> None:
    """Exchange everything but the Python objects, which optimisers and tied layers go on holding."""
    _C._swap_tensor_impl(first, second)


def default_device_for(function: Any) -> Any:
    """The device that ``set_default_device`` or ``with torch.device`` is about to give this function, if any."""
    if function not in _torch.utils._device._device_constructors():
        return None
    modes = reversed(_torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


def enter_modes(function_mode: Any, dispatch_mode: DispatchMode) -> None:
    """Turn both modes on for this thread."""
    _C._push_on_torch_function_stack(function_mode)
    _C._push_on_torch_dispatch_stack(dispatch_mode)


def leave_modes() -> None:
    """A thread that ends with a mode on releases it from C++, which aborts the process if Python is shutting down."""
    while _C._len_torch_function_stack():
        _C._pop_torch_function_stack()
    while _C._len_torch_dispatch_stack():
        _C._pop_torch_dispatch_stack(None)


def keep_in_autograd(mode: Any) -> None:
    """Keep a function mode on wherever autograd runs Python: hooks, custom functions and checkpoint recomputation.

    PyTorch turns a mode off for the length of each call that it handles, and ``backward`` is such a call.
    """

    def in_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            is_on = mode in _torch.overrides._get_current_function_mode_stack()
            with _C._EnableTorchFunction(), contextlib.nullcontext() if is_on else mode:
                return function(*args, **kwargs)

        return functools.wraps(function)(run)

    _torch.autograd._engine_run_backward = in_mode(_torch.autograd._engine_run_backward)
    push = _C._autograd._push_saved_tensors_default_hooks
    _C._autograd._push_saved_tensors_default_hooks = lambda pack, unpack: push(in_mode(pack), unpack)


def rename_grouped_device(old: torch.device, new: torch.device) -> None:
    """Optimisers and gradient clipping choose their kernels by the device under which tensors were grouped."""
    group = _C._group_tensors_by_device_and_dtype

    def renamed(*args: Any, **kwargs: Any) -> Any:
        groups = group(*args, **kwargs).items()
        return {(new if device == old else device, dtype): lists for (device, dtype), lists in groups}

    _C._group_tensors_by_device_and_dtype = renamed


def skip_cuda_start_up() -> None:
    """Let a CUDA device reach the dispatcher with no driver behind it."""
    _torch.cuda._lazy_init = lambda: None


def serve_inductor_output() -> None:
    """Supply what Inductor's generated code calls, since people keep that code and edit its kernels."""
    _C._cuda_getCurrentRawStream = lambda device: 0
    _C._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device="cuda"
    )


def import_compiler() -> None:
    """Meta kernels import it on first use. In older releases it then inspects torch, and rejects what we changed."""
    if torch.__version__ < "2.13":
        importlib.import_module("torch._dynamo")


def wrap_truncated_normal(wrapper: Callable[..., Any]) -> None:
    """Call ``wrapper(original, tensor, mean, std, a, b, ...)`` for every ``trunc_normal_``, however it was imported."""
    _torch.nn.init._no_grad_trunc_normal_ = functools.partial(wrapper, _torch.nn.init._no_grad_trunc_normal_)


def watch_loaded_tensors(seen: Callable[[Any], None]) -> None:
    """Call ``seen`` with each tensor that ``torch.load`` builds, which is when a storage's type becomes known."""

    def watched(rebuild: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            tensor = rebuild(*args, **kwargs)
            seen(tensor)
            return tensor

        return functools.wraps(rebuild)(run)

    for name in ("_rebuild_tensor", "_rebuild_tensor_v3"):
        setattr(_torch._utils, name, watched(getattr(_torch._utils, name)))


def read_old_format_into(storage: Any, destination: Callable[[], Any]) -> None:
    """The format before zip files fills each storage after its tensors are built. Have it fill another."""
    storage._set_from_file = lambda *args: destination()._set_from_file(*args)


def wrap_threads(first: Callable[[], object], last: Callable[[], object]) -> None:
    """Call these in every new thread: PyTorch's modes belong to one thread."""
    thread: Any = threading.Thread
    bootstrap = thread._bootstrap_inner

    def start(self: Any) -> None:
        first()
        bootstrap(self)
        last()

    thread._bootstrap_inner = start


def allows_tf32(*, convolution: bool) -> bool:
    backend: Any = getattr(_torch.backends.cudnn, "conv", None) if convolution else _torch.backends.cuda.matmul
    precision = getattr(backend, "fp32_precision", None)
    if precision is not None:  # once a script has used this newer setting, reading the older one raises
        return bool(precision == "tf32")
    return bool((_torch.backends.cudnn if convolution else backend).allow_tf32)


def tensors_within(value: Any) -> list[Any]:
    """The tensors in any nesting of the containers that PyTorch knows."""
    return [leaf for leaf in _torch.utils._pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def next_autograd_number() -> int:
    """Autograd numbers the nodes that each thread makes, in order."""
    return int(_C._autograd._get_sequence_nr())


def running_autograd_number() -> int | None:
    """The number of the node that the backward pass is in. Those that add to ``.grad`` have the largest there is."""
    node = _C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def after_backward(callback: Callable[[], object]) -> None:
    """Call this once the running backward pass has ended."""
    _torch.autograd.Variable._execution_engine.queue_callback(callback)
