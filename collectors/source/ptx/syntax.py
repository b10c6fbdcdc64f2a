"""Parses PTX text into functions, variables and instructions.

It reads only what emulation needs, by regular expressions, and trusts ptxas to have checked the rest.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from perfscope.core.errors import InputError

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_HEADER = re.compile(
    r"""\.(?P<kind>entry|func) \s*
        (?: \( (?P<returns>[^()]*) \) )? \s*
        (?P<name>[\w$%]+) \s*
        (?: \( (?P<parameters>[^()]*) \) )?
        (?P<directives> (?: \.pragma[^;]*; | [^{;] )* )
        (?P<end>[{;])""",
    re.VERBOSE,
)
_STATEMENT = re.compile(
    r"""\s* (?: \.loc\s (?P<location>[^\n]*)
              | (?P<brace>[{}])
              | (?P<label>[\w$%]+) \s* :(?!:)
              | (?P<statement>[^;]*) ; )""",
    re.VERBOSE,
)
_INSTRUCTION = re.compile(
    r"(?:@(?P<negated>!?)\s*(?P<guard>[\w$%]+)\s+)?(?P<name>[a-z][\w.:]*)\s*(?P<operands>.*)", re.DOTALL
)
_OPERAND = re.compile(
    r"""  \{ [^}]* \} (?: \| [\w$%]+ )?   # a vector, perhaps with a predicate result
        | \[ [^\]]* \]                    # an address
        | \( [^)]* \)                     # a call's arguments or results
        | [^,\s] [^,]*                    # a name or a literal""",
    re.VERBOSE,
)
_WORD = re.compile(r"[^\s,{}()|]+")
_ADDRESS = re.compile(r"\[\s*(?P<base>[^\s+\],-]+)\s*(?:\+?\s*(?P<offset>-?\s*(?:0[xX][\da-fA-F]+|\d+)))?")
_DECLARATION = r"(?P<attributes>(?:\s*\.\w+(?:\s+\d+)?)+)\s+(?P<name>[\w$%]+)\s*(?P<sides>(?:\[\d*\])*)"
_VARIABLE = re.compile(rf"\.(?P<space>global|shared|const|local)(?=\s){_DECLARATION}\s*(?:=(?P<initial>[^;]*))?;")
_PARAMETER = re.compile(rf"\.(?:param|reg){_DECLARATION}")
_DECLARED_NAME = re.compile(r"(?<![.\w])(?P<name>[a-zA-Z_$%][\w$]*)(?:<(?P<count>\d{1,5})>)?")
_TYPE = re.compile(r"pred|[busf](?:8|16|32|64|128)|b?f16(?:x2)?|tf32|[su]16x2|[su]4|b1|u?e\dm\d(?:x\d)?")
_NO_RESULT = {"st", "stmatrix", "red", "cp", "bra", "brx", "nanosleep", "setmaxnreg", "pmevent"}


class AddressOperand(NamedTuple):
    base: str
    offset: int


@dataclass(slots=True, eq=False)
class Instruction:
    """``@!p ld.global.f32 a, [b+4]`` has the guard ``p``, the op ``ld``, two modifiers, one result and one address.

    Operands are names or literals, with vectors flattened. A label is an instruction with the op ``label``, and a
    table for ``brx`` is one with the op ``targets``.
    """

    op: str
    modifiers: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    addresses: tuple[AddressOperand, ...] = ()
    labels: tuple[str, ...] = ()
    guard: str | None = None
    negated: bool = False
    """The guard must be false."""
    line: int = 0
    types: tuple[str, ...] = ()
    """The modifiers that are types. Where there are two, as for ``cvt``, the result's comes first."""
    coordinates: tuple[str, ...] = ()
    """Those that follow a tensor map in its brackets, as in ``[map, {x, y}]``."""

    @property
    def type(self) -> str:
        return self.types[-1] if self.types else "b32"

    @property
    def name(self) -> str:
        return ".".join((self.op, *self.modifiers))

    def reads(self) -> list[str]:
        """The registers and symbols that it reads."""
        names = [name.lstrip("!") for name in (*self.sources, *self.coordinates) if not is_literal(name)]
        names += [address.base for address in self.addresses if not is_literal(address.base)]
        return [*names, self.guard] if self.guard else names

    def renamed(self, names: Mapping[str, str]) -> "Instruction":
        def new(old: str) -> str:
            return "!" + new(old[1:]) if old[0] == "!" else names.get(old, old)

        return replace(
            self,
            results=tuple(map(new, self.results)),
            sources=tuple(map(new, self.sources)),
            addresses=tuple(AddressOperand(new(base), offset) for base, offset in self.addresses),
            labels=tuple(map(new, self.labels)),
            coordinates=tuple(map(new, self.coordinates)),
            guard=self.guard and new(self.guard),
        )


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    type: str
    size_bytes: int
    """0 for dynamic shared memory."""
    alignment: int
    initial: str | None = None
    is_pointer: bool = False


@dataclass
class Function:
    name: str
    is_entry: bool
    parameters: list[Variable]
    returns: list[Variable]
    required_block: tuple[int, ...] | None
    max_threads: int | None
    required_cluster: tuple[int, ...] | None
    body: list[Instruction] = field(default_factory=list)


@dataclass(frozen=True)
class Module:
    functions: dict[str, Function]
    variables: dict[str, Variable]


def is_literal(operand: str) -> bool:
    return operand[0] in "0123456789-+"


def integer(literal: str) -> int | None:
    """The value of an integer literal, or None for anything else."""
    if not is_literal(literal):
        return None
    try:
        return int(literal.rstrip("U"), 0)
    except ValueError:
        return None


def bits_of(ptx_type: str) -> int:
    found = re.fullmatch(r"[a-z]+(\d+)(?:x(\d))?", ptx_type)
    return int(found[1]) * int(found[2] or 1) if found else 8


@lru_cache(maxsize=2)
def parse(text: str) -> Module:
    text = _COMMENT.sub(_blank_out, text)
    functions = {}
    position = 0
    while header := _HEADER.search(text, position):
        position = header.end()
        has_body = header["end"] == "{"
        if has_body:
            largest_block = _sides(header["directives"], "maxntid")
            function = Function(
                name=header["name"],
                is_entry=header["kind"] == "entry",
                parameters=_parameters(header["parameters"]),
                returns=_parameters(header["returns"]),
                required_block=_sides(header["directives"], "reqntid"),
                max_threads=prod(largest_block) if largest_block else None,
                required_cluster=_sides(header["directives"], "reqnctapercluster"),
            )
            position = _read_body(text, position, function)
            functions[function.name] = function
    variables = (_variable(**found.groupdict()) for found in _VARIABLE.finditer(text))
    return Module(functions, {variable.name: variable for variable in variables})


def _blank_out(found: re.Match[str]) -> str:
    """A string loses its contents, and a comment all but its line breaks."""
    is_string = found[1] is not None
    return '""' if is_string else " " + "\n" * found[0].count("\n")


def _sides(directives: str, name: str) -> tuple[int, ...] | None:
    found = re.search(rf"\.{name}\s+(\d[\d,\s]*)", directives)
    return tuple(map(int, re.findall(r"\d+", found[1]))) if found else None


def _parameters(text: str | None) -> list[Variable]:
    return [_variable("param", *found) for found in _PARAMETER.findall(text or "")]


def _variable(space: str, attributes: str, name: str, sides: str, initial: str | None = None) -> Variable:
    words = re.findall(r"\.(\w+)", attributes)
    kind = next((word for word in words if _TYPE.fullmatch(word)), "b8")
    element = bits_of(kind) // 8 * (4 if "v4" in words else 2 if "v2" in words else 1)
    is_pointer = "ptr" in words
    # A pointer's .align is that of what it points to.
    stated = None if is_pointer else re.search(r"\.align\s+([1-9]\d*)", attributes)
    alignment = int(stated[1]) if stated else max(element, 1)
    size_bytes = element * prod(int(side or 0) for side in re.findall(r"\[(\d*)\]", sides))
    return Variable(name, space, kind, size_bytes, alignment, initial, is_pointer)


class _Location(NamedTuple):
    file: str
    line: int
    column: str


def _location(text: str) -> _Location | None:
    file, line, column = [*re.findall(r"\b\d+\b", text), "", "", ""][:3]
    return _Location(file, int(line), column) if line else None


class _SourceLines:
    """Follows ``.loc`` to the innermost line that lies in the function's own file."""

    def __init__(self) -> None:
        self.file: str | None = None
        self.line = 0
        self._line_of: dict[_Location, int] = {}

    def move(self, directive: str) -> None:
        own, _, inlined_at = directive.partition("inlined_at")
        here, caller = _location(own), _location(inlined_at)
        if here is None:
            return
        self.file = self.file or here.file
        if here.file == self.file:
            self.line = here.line or self.line
        elif caller:
            self.line = (caller.line if caller.file == self.file else self._line_of.get(caller)) or self.line
        self._line_of[here] = self.line


class _Scope(NamedTuple):
    """A pair of braces: where in the body it starts, and the names that it declares."""

    start: int
    declared: list[str]


def _read_body(text: str, position: int, function: Function) -> int:
    """Read up to the closing brace. Names that are declared in inner braces are made unique."""
    body, lines = function.body, _SourceLines()
    scopes = [_Scope(0, [])]
    text_line, counted_up_to = 1, 0
    while found := _STATEMENT.match(text, position):
        position = found.end()
        location, brace, label, statement = found.groups()
        if location:
            lines.move(location)
        elif brace == "{":
            scopes.append(_Scope(len(body), []))
        elif brace == "}":
            start, declared = scopes.pop()
            if not scopes:
                return position
            if declared:
                unique = {name: f"{name}#{position}" for name in declared}
                body[start:] = [instruction.renamed(unique) for instruction in body[start:]]
        elif label:
            scopes[-1].declared.append(label)
            body.append(Instruction("label", labels=(label,)))
        elif statement.startswith((".reg", ".param")):
            if len(scopes) > 1:
                scopes[-1].declared.extend(_declared_names(statement))
        elif statement.startswith(".branchtargets") and body:
            table_label, targets = body[-1].labels, _WORD.findall(statement)[1:]
            body[-1] = Instruction("targets", labels=(*table_label, *targets))
        elif statement.startswith(".pragma"):  # Inside a function it forbids unrolling.
            body.append(Instruction("pragma", line=lines.line))
        elif statement and not statement.startswith("."):
            text_line += text.count("\n", counted_up_to, found.start("statement"))
            counted_up_to = found.start("statement")
            body.append(_instruction(statement, text_line, lines.line if lines.file else text_line))
    raise InputError(f"The PTX ends inside {function.name}. Give the whole file.")


def _declared_names(statement: str) -> list[str]:
    """``%r<3>`` declares ``%r0``, ``%r1`` and ``%r2``."""
    names = []
    for name, count in _DECLARED_NAME.findall(statement):
        names += [f"{name}{n}" for n in range(int(count))] if count else [name]
    return names


def _instruction(statement: str, text_line: int, line: int) -> Instruction:
    """``text_line`` is in the PTX, for messages. ``line`` is in the source, for counts."""
    found = _INSTRUCTION.fullmatch(statement)
    if not found:
        raise InputError(f"Line {text_line} of the PTX is not an instruction: {statement[:40]!r}. Check the file.")
    negated, guard, name, rest = found.groups()
    op, *modifiers = name.split(".")
    new = Instruction(op, tuple(modifiers), guard=guard, negated=bool(negated), line=line)
    new.types = tuple(filter(_TYPE.fullmatch, modifiers))
    operands = _OPERAND.findall(rest)
    if operands and _is_result(operands[0], op, modifiers):
        new.results = tuple(_WORD.findall(operands.pop(0)))
    if op in ("bra", "brx") and operands:
        new.labels = (operands.pop().strip(),)
    new.addresses = tuple(_address(found) for found in map(_ADDRESS.match, operands) if found)
    new.sources = tuple(word for operand in operands if operand[0] != "[" for word in _WORD.findall(operand))
    after_bases = (operand.partition(",")[2].rstrip("] ") for operand in operands if operand[0] == "[")
    new.coordinates = tuple(word for rest in after_bases for word in _WORD.findall(rest))
    return new


def _is_result(first_operand: str, op: str, modifiers: list[str]) -> bool:
    if op == "call":
        return first_operand[0] == "("
    if op == "tcgen05":
        return "ld" in modifiers
    has_result = "red" in modifiers if op in ("bar", "barrier") else op not in _NO_RESULT
    return has_result and first_operand[0] != "["


def _address(found: re.Match[str]) -> AddressOperand:
    offset = (found["offset"] or "0").replace(" ", "")
    return AddressOperand(found["base"], integer(offset) or 0)
