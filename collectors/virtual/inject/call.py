"""One call of an operator, and the shapes of its results."""

from __future__ import annotations

from typing import Any, Callable, Hashable, NamedTuple

import torch

from . import internals
from .blocks import META, tensors_in

_CACHE_ENTRIES = 20_000
# These return nothing, and their meta kernels are slow loops or absent.
_ONLY_WRITE = ("aten::_foreach_", "aten::_fused_", "aten::_amp_")
_results: dict[Hashable, Any] = {}


def aten_names(names: str) -> set[str]:
    return {f"aten::{name}" for name in names.split()}


class TensorLayout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class OperatorCall:
    def __init__(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        self.schema = internals.schema_of(operator)
        self.name = self.schema.name
        self.tensors = tensors_in((*args, *kwargs.values()))

    def inputs(self) -> list[Any]:
        """Every argument in the schema's order, defaults included."""
        rest = list(zip(self.schema.arguments, self.schema.defaults))[len(self.args) :]
        return [*self.args, *(self.kwargs.get(name, default) for name, default in rest)]

    def argument(self, name: str) -> Any:
        return self.inputs()[self.schema.arguments.index(name)] if name in self.schema.arguments else None

    def written(self) -> list[Any]:
        inputs = self.inputs() if self.schema.written else []
        return tensors_in(inputs[position] for position in self.schema.written)

    def run(self) -> Any:
        return self.operator(*self.args, **self.kwargs)

    def with_tensors(self, change: Callable[[Any], Any], device: torch.device | None = None) -> OperatorCall:
        """The same call on other tensors and, if it names a device, on another device."""
        args, kwargs = internals.map_tensors(change, (self.args, self.kwargs))
        if device is not None and kwargs.get("device") is not None:
            kwargs["device"] = device
        return OperatorCall(self.operator, args, kwargs)

    def key(self) -> Hashable:
        """Equal for calls that do the same work. Floating-point arguments, such as a learning rate, may differ."""
        return self.operator, _key(self.args), _key(tuple(self.kwargs.items()))

    def infer(self) -> Any:
        """The results as meta tensors. PyTorch works most shapes out slowly, in Python, so they are remembered."""
        schema = self.schema
        if schema.written and not schema.returned and self.name.startswith(_ONLY_WRITE):
            return None
        if schema.is_view or torch.Tag.inplace_view in self.operator.tags or not self.tensors:
            return self.run()
        if schema.written and schema.written != (0,):
            return self.run()
        key = self.key()
        if key in _results:
            return self.args[0] if schema.written else _build(_results[key])
        result = self.run()
        if len(_results) < _CACHE_ENTRIES and self._can_repeat(key, result):
            _results[key] = _layouts(result)
        return result

    def _can_repeat(self, key: Hashable, result: Any) -> bool:
        if self.schema.written:
            return self.schema.returned == (0,) and key == self.key()
        storages = [id(tensor.untyped_storage()) for tensor in tensors_in([result])]
        inputs = {id(tensor.untyped_storage()) for tensor in self.tensors}
        return len(set(storages)) == len(storages) and inputs.isdisjoint(storages)


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, (list, tuple)):
        return tuple([_key(item) for item in value])
    if isinstance(value, float):
        return float, value == 0
    return type(value), None if isinstance(value, torch.Generator) else value


def _layouts(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return TensorLayout(result.shape, result.stride(), result.dtype)
    return type(result)(map(_layouts, result)) if type(result) in (list, tuple) else result


def _build(layouts: Any) -> Any:
    if isinstance(layouts, TensorLayout):
        return torch.empty_strided(layouts.shape, layouts.strides, dtype=layouts.dtype, device=META)
    return type(layouts)(map(_build, layouts)) if type(layouts) in (list, tuple) else layouts
