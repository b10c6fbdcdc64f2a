"""What host code asks of PyTorch. It all runs on the virtual GPU, like the script's own operators."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, NamedTuple

import torch

from .declarations import Parameter, overloads
from .errors import NotFollowed

_KINDS: dict[str, Any] = {
    "Tensor": torch.Tensor,
    "int": int,
    "bool": int,
    "float": (int, float),
    "number": (int, float),
    "str": str,
    "ScalarType": torch.dtype,
    "Device": torch.device,
    "MemoryFormat": torch.memory_format,
}
_OPERATORS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "%": "mod",
    "&": "and_",
    "|": "or_",
    "^": "xor",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
    "+=": "iadd",
    "-=": "isub",
    "*=": "imul",
    "/=": "itruediv",
}


class Options(NamedTuple):
    dtype: Any = None
    device: Any = None
    memory_format: Any = None

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class FunctionOptions(NamedTuple):
    """The last argument of a function of ``torch::nn::functional``."""

    positional: list[Any]
    keywords: list[list[Any]]


class _Mismatch(Exception):
    """An argument does not fit a parameter."""


class Requests:
    """Each method answers the request of its name."""

    def aten(self, name: str, this: Any, *given: Any) -> Any:
        """Call an operator by its name in C++, as a method if there is a ``this``."""
        # As in C++, an integer is taken for a truth value only if no overload wants the integer.
        for is_exact, (function, parameters) in itertools.product((True, False), _overloads(name)):
            arguments = list(given)
            if this is not None:
                names = [parameter.name for parameter in parameters]
                arguments.insert(names.index("self") if "self" in names else 0, this)
            if is_exact and any(one.kind == "bool" and type(arg) is int for one, arg in zip(parameters, arguments)):
                continue
            try:
                args, kwargs = _bound(parameters, arguments)
            except _Mismatch:
                continue
            return function(*args, **kwargs)
        kinds = ", ".join(type(value).__name__ for value in given)
        raise NotFollowed(f"its host code calls {name}({kinds}), which fits none of that operator's schemas")

    def functional(self, name: str, *given: Any) -> Any:
        *args, options = given if isinstance(given[-1], FunctionOptions) else (*given, FunctionOptions([], []))
        try:
            return getattr(torch.nn.functional, name)(*args, *options.positional, **dict(options.keywords))
        except TypeError as error:
            raise NotFollowed(f"its host code calls {name} with options that Python's {name} does not take") from error

    def operator(self, symbol: str, left: Any, right: Any) -> Any:
        return getattr(operator, _OPERATORS[symbol])(left, right)

    def to(self, tensor: Any, *given: Any) -> Any:
        keywords: dict[str, Any] = {}
        for value in given:
            if isinstance(value, torch.Tensor):
                keywords.update(dtype=value.dtype, device=value.device)
            elif isinstance(value, torch.memory_format):
                keywords.update(memory_format=value)
            elif not isinstance(value, bool):
                keywords.update(_options(value).keywords())
        flags = [value for value in given if isinstance(value, bool)]  # non_blocking, then copy
        return tensor.to(**{"dtype": tensor.dtype, **keywords}, copy=any(flags[1:]))

    def index(self, tensor: Any, positions: Any) -> Any:
        return tensor[_subscript(positions)]

    def index_put(self, tensor: Any, positions: Any, values: Any) -> None:
        tensor[_subscript(positions)] = values

    def tensor(self, values: Any, options: Options) -> Any:
        return torch.tensor(values, dtype=options.dtype, device=options.device)

    def item(self, tensor: Any) -> Any:
        return tensor.item()

    def is_contiguous(self, tensor: Any, memory_format: Any) -> bool:
        return bool(tensor.is_contiguous(memory_format=memory_format))

    def requires_grad(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def set_grad_enabled(self, enabled: bool) -> bool:
        """Returns whether it was."""
        return torch.set_grad_enabled(enabled).prev


@functools.lru_cache(maxsize=None)
def _overloads(name: str) -> list[tuple[Any, list[Parameter]]]:
    return list(overloads(name))


def _bound(parameters: list[Parameter], arguments: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    if len(arguments) > len(parameters) or not all(unfilled.is_optional for unfilled in parameters[len(arguments) :]):
        raise _Mismatch
    args, kwargs = [], {}
    for parameter, value in zip(parameters, arguments):
        if parameter.kind == "options":
            kwargs.update(_options(value).keywords())
        elif parameter.is_keyword:
            kwargs[parameter.name] = _converted(parameter.kind, value)
        else:
            args.append(_converted(parameter.kind, value))
    return args, kwargs


def _options(value: Any) -> Options:
    if isinstance(value, Options):
        return value
    if isinstance(value, (torch.device, str)):
        return Options(device=value)
    if value is None or isinstance(value, torch.dtype):
        return Options(dtype=value)
    raise _Mismatch


def _converted(kind: str, value: Any) -> Any:
    """As C++ would convert it. ``{}`` arrives as ``None``, and one item stands for a list of it."""
    outer, _, inner = kind.partition("[")
    if outer == "Optional":
        return None if value is None else _converted(inner[:-1], value)
    if outer == "List":
        items = [] if value is None else value if isinstance(value, list) else [value]
        return [_converted(inner[:-1], item) for item in items]
    if not isinstance(value, _KINDS.get(kind, ())):
        raise _Mismatch
    return bool(value) if kind == "bool" else int(value) if kind == "int" else value


def _subscript(positions: Any) -> tuple[Any, ...]:
    listed = positions if isinstance(positions, list) else [positions]
    return tuple(... if isinstance(position, str) else position for position in listed)
