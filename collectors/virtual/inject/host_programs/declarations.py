"""C++ for every operator of the installed PyTorch: a function in ``at``, and a method where tensors have one.

Each takes any arguments and sends them to Python, where `aten` picks the overload. Only the result is typed.
It reads PyTorch's private schemas itself, since `internals` can be imported only on the virtual GPU.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any, Iterator, NamedTuple

import torch

OPTIONS = ("dtype", "layout", "device", "pin_memory")
"""The arguments that C++ takes as one ``TensorOptions``."""
_BY_HAND = {
    *("to", "item", "data", "index", "index_put_", "requires_grad", "device", "get_device", "layout", "element_size"),
    *("size", "sizes", "stride", "strides", "dim", "numel", "storage_offset", "is_contiguous", "is_floating_point"),
    *("is_cuda", "is_cpu", "is_sparse"),
}
"""tensor.h has these."""
_MOST_FUNCTIONAL_ARGUMENTS = 6
_RESERVED_IN_CPP = {"default", "new", "operator", "signed", "template"}
_RESULTS = {"Tensor": "Tensor", "List[Tensor]": "std::vector<Tensor>", "bool": "bool", "int": "int64_t"}
_RESULTS.update(float="double", number="Scalar")
_TENSOR_OR_PAIR = {"Tensor", "std::tuple<Tensor, Tensor>"}


class Parameter(NamedTuple):
    name: str
    kind: str
    """As the schema has it, or ``options``."""
    is_optional: bool
    is_keyword: bool


def overloads(name: str) -> Iterator[tuple[Any, list[Parameter]]]:
    """The operators that a name in C++ may mean, each with its parameters in C++'s order: ``mm_out`` has its first."""
    is_out = name.endswith("_out")
    packet: Any = getattr(torch.ops.aten, name[: -len("_out")] if is_out else name, None)
    for overload in packet.overloads() if hasattr(packet, "overloads") else ():
        operator = getattr(packet, overload)
        arguments = operator._schema.arguments
        outputs = [argument for argument in arguments if argument.is_out]
        if bool(outputs) == is_out and torch._C._dispatch_has_kernel(operator.name()):
            yield operator, _parameters([*outputs, *(argument for argument in arguments if not argument.is_out)])


def _parameters(arguments: list[Any]) -> list[Parameter]:
    has_options = set(OPTIONS) <= {argument.name for argument in arguments}
    parameters = []
    for argument in arguments:
        if not has_options or argument.name not in OPTIONS:
            kind = str(argument.real_type).replace("SymInt", "int")
            parameters.append(Parameter(argument.name, kind, argument.has_default_value(), argument.kwarg_only))
        elif argument.name == OPTIONS[0]:
            parameters.append(Parameter("options", "options", True, True))
    return parameters


def headers() -> dict[str, str]:
    """The text of the headers that tensor.h and functional.h include."""
    operators = (name.partition(".")[0].partition("::") for name in torch._C._dispatch_get_all_op_names())
    names = {name for space, _, name in operators if space == "aten" and not name.startswith("__")}
    functions, methods = [], []
    for name in sorted({*names, *(f"{name}_out" for name in names)} - _BY_HAND):
        for result, counts in _results(name).items():
            for fewest, most in _runs(counts):
                functions.append(_definition(name, result, fewest, most, is_method=False))
                if most and _may_be_method(name):
                    methods.append(_definition(name, result, max(fewest - 1, 0), most - 1, is_method=True))
    return {"aten_functions.h": "\n".join(functions), "aten_methods.h": "\n".join(methods), **_functional_headers()}


def _may_be_method(name: str) -> bool:
    """Schemas do not say which operators are methods, and C++ has some that Python lacks, such as ``slice``."""
    is_plain = not (name.startswith("_") or name.endswith("_out") or "backward" in name)
    has_self = (parameters[0].name == "self" for _, parameters in overloads(name) if parameters)
    return hasattr(torch.Tensor, name) or (is_plain and any(has_self))


def _functional_headers() -> dict[str, str]:
    """A function for each of ``torch.nn.functional``, and a setter for each keyword that any of them takes."""
    functions = []
    keywords: set[str] = set()
    parameters = ", ".join(f"const Arg& a{n} = perfscope::absent" for n in range(_MOST_FUNCTIONAL_ARGUMENTS))
    sent = ", ".join(f"a{n}" for n in range(_MOST_FUNCTIONAL_ARGUMENTS))
    for name, function in sorted(vars(torch.nn.functional).items()):
        if inspect.isroutine(function) and not name.startswith("_"):
            body = f'return Tensor(perfscope::ask("functional", {{"{name}", {sent}}}));'
            functions.append(f"inline Tensor {name}({parameters}) {{ {body} }}")
            keywords.update(parameter.name for _, schema in overloads(name) for parameter in schema)
            keywords.update(inspect.signature(function).parameters if inspect.isfunction(function) else ())
    keywords -= _RESERVED_IN_CPP
    setters = [f'FuncOptions& {name}(const Arg& value) {{ return set("{name}", value); }}' for name in sorted(keywords)]
    return {"functional_functions.h": "\n".join(functions), "functional_options.h": "\n".join(setters)}


def _results(name: str) -> dict[str, list[int]]:
    """For each type of result, the numbers of arguments that give it."""
    by_count = defaultdict(list)
    for operator, parameters in overloads(name):
        parts = [_RESULTS.get(str(result.type), "") for result in operator._schema.returns] or ["void"]
        if all(parts):
            for count in range(sum(not parameter.is_optional for parameter in parameters), len(parameters) + 1):
                by_count[count].append(parts[0] if len(parts) == 1 else f"std::tuple<{', '.join(parts)}>")
    counts = defaultdict(list)
    for count, results in sorted(by_count.items()):
        counts["perfscope::TensorOrPair" if set(results) == _TENSOR_OR_PAIR else results[0]].append(count)
    return counts


def _runs(counts: list[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    firsts = [count for count in counts if count - 1 not in counts]
    return zip(firsts, [count for count in counts if count + 1 not in counts])


def _definition(name: str, result: str, fewest: int, most: int, *, is_method: bool) -> str:
    parameters = ", ".join(f"const Arg& a{n}{' = perfscope::absent' if n >= fewest else ''}" for n in range(most))
    sent = ", ".join([f'"{name}"', "*this" if is_method else "Arg()", *(f"a{n}" for n in range(most))])
    if result == "perfscope::TensorOrPair":  # it is not complete until Tensor is
        heading = f"template <class Result = {result}> Result"
        result = "Result"
    else:
        heading = f"inline {result}"
    body = f'return perfscope::Read<{result}>::from(perfscope::ask("aten", {{{sent}}}));'
    return f"{heading} {name}({parameters}){' const' if is_method else ''} {{ {body} }}"
