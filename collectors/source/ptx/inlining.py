"""Flattens a kernel into one list of instructions, so that later stages meet no calls and no parameter memory.

Device functions are inlined with their registers and labels renamed. A load or store of a parameter becomes a move
from or to a register whose name is the parameter's, a plus and the offset, such as ``kernel_param_0+8``.
"""

from collections import Counter
from dataclasses import replace
from itertools import count

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.syntax import Function, Instruction, Module, bits_of

_MAX_INSTRUCTIONS = 200_000
_MAX_DEPTH = 32
_OP_OF_EXTERNAL_CALL = {"vprintf": "printf", "__assertfail": "trap"}
# Above these arguments, sine, cosine and tangent take a long path that ordinary data never needs.
_HUGE_ANGLES = {"0f47CE4780", "0d41E0000000000000"}


def flatten(module: Module, entry: Function) -> list[Instruction]:
    """A call that cannot be inlined stays a ``call``."""
    flat: list[Instruction] = []
    call_numbers = count()
    parameters = {parameter.name for parameter in entry.parameters}

    def add_body(body: list[Instruction], callers: tuple[str, ...], return_label: str | None) -> None:
        for instruction in _with_parameters_by_name(body, parameters):
            if instruction.op == "call" and instruction.sources:
                add_call(instruction, callers)
            elif instruction.op == "ret" and return_label:
                flat.append(replace(instruction, op="bra", labels=(return_label,)))
            elif instruction.op == "setp" and _HUGE_ANGLES.intersection(instruction.sources[1:]):
                flat.append(replace(instruction, sources=("0", *instruction.sources[1:])))
            elif _accesses_parameter(instruction):
                flat.extend(_as_moves(instruction))
            else:
                flat.append(instruction)
        if len(flat) > _MAX_INSTRUCTIONS:
            raise NotModelledError(f"The kernel has over {_MAX_INSTRUCTIONS:,} instructions, too many to emulate.")

    def add_call(call: Instruction, callers: tuple[str, ...]) -> None:
        name = call.sources[0]
        callee = module.functions.get(name)
        if callee is None or name in callers or len(callers) > _MAX_DEPTH:
            results = tuple(f"{result}+0" for result in call.results)
            flat.append(replace(call, op=_OP_OF_EXTERNAL_CALL.get(name, "call"), results=results))
            return
        label = f"@{next(call_numbers)}"
        if call.guard:  # Lanes that do not make the call jump over its body.
            flat.append(Instruction("bra", labels=(label,), guard=call.guard, negated=not call.negated, line=call.line))
        add_body(_body_for_call(callee, call, suffix=label), (*callers, name), return_label=label)
        flat.append(Instruction("label", labels=(label,)))

    add_body(entry.body, (entry.name,), return_label=None)
    return flat


def _body_for_call(callee: Function, call: Instruction, suffix: str) -> list[Instruction]:
    """A function's body with the call's arguments and results, and a suffix on its own registers and labels."""
    names = {own: own + suffix for instruction in callee.body for own in (*instruction.results, *instruction.labels)}
    names |= zip((formal.name for formal in callee.parameters), call.sources[1:], strict=False)
    names |= zip((formal.name for formal in callee.returns), call.results, strict=False)
    body = [instruction.renamed(names) for instruction in callee.body]
    if callee.name.startswith("__"):  # The compiler's own routines have no lines in the user's file.
        return [replace(instruction, line=call.line) for instruction in body]
    return body


def _with_parameters_by_name(body: list[Instruction], parameters: set[str]) -> list[Instruction]:
    """Make loads name a parameter where they went through a register that holds its address, as for a structure."""
    times_set = Counter(name for instruction in body for name in instruction.results)
    parameter_in: dict[str, str] = {}
    for instruction in body:
        if (
            instruction.op == "mov"
            and len(instruction.sources) == len(instruction.results) == 1
            and times_set[instruction.results[0]] == 1
        ):
            source = parameter_in.get(instruction.sources[0], instruction.sources[0])
            if source in parameters:
                parameter_in[instruction.results[0]] = source
    if not parameter_in:
        return body
    return [
        instruction.renamed(parameter_in) if instruction.op == "ld" and "param" in instruction.name else instruction
        for instruction in body
    ]


def _accesses_parameter(instruction: Instruction) -> bool:
    if instruction.op not in ("ld", "st") or not instruction.addresses:
        return False
    return any(modifier.startswith("param") for modifier in instruction.modifiers)


def _as_moves(instruction: Instruction) -> list[Instruction]:
    """A load or store of a parameter as one move for each element."""
    base, offset = instruction.addresses[0]
    if base[0] == "%":  # A computed address has no name, and on a GPU it reads constant memory.
        return [replace(instruction, modifiers=("const", instruction.type))]
    move = replace(instruction, op="mov", modifiers=(instruction.type,), addresses=())
    moves = []
    for n, register in enumerate(instruction.results or instruction.sources):
        field = f"{base}+{offset + n * bits_of(instruction.type) // 8}"
        result, source = (register, field) if instruction.op == "ld" else (field, register)
        moves.append(replace(move, results=(result,), sources=(source,)))
    return moves
