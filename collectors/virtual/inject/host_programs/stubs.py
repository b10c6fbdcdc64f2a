"""Turning preprocessed CUDA into plain C++. Lines keep their numbers.

A kernel's body becomes a call that reports its arguments, a function that only the device may call is dropped, and
``kernel<<<grid, block>>>(x)`` becomes ``kernel(x), perfscope::launch(grid, block)``.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#[^\n]*)|R"(?P<end>[^(\s]{0,16})\(.*?\)(?P=end)"|"(?:\\.|[^"\\\n])*"|\d[\w.']*
    |'(?:\\.|[^'\\\n])*'|(?P<open><<\s*<)|(?P<close>>>\s*>(?=\s*\())|\w+|::|\.\.\.|\S""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_ATTRIBUTES = {
    "__launch_bounds__",
    "__attribute__",
    "__align__",
    "alignas",
    "decltype",
    "__cluster_dims__",
    "__maxnreg__",
}
_QUALIFIERS = {"const", "volatile", "struct", "typename", "__restrict__", "__restrict", "__grid_constant__"}
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double"}
_ACCESS = ("public", "private", "protected")
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_LOCAL_TYPE = "::perfscope_kernel"


class Stubbed(NamedTuple):
    text: str
    overloaded: list[str]
    """The names that several kernels share."""


def with_stubs(text: str, source_number: int) -> Stubbed:
    """Each stub reports ``source_number``, to say which of the extension's files has its code."""
    rewriter = _Rewriter(text, source_number)
    rewriter.rewrite()
    return Stubbed(rewriter.result(), [name for name, count in rewriter.kernels.items() if count > 1])


def kernel_expression(local_type: str, overloaded: list[str]) -> tuple[str, str]:
    """A kernel's bare name, and the C++ that names this very instance of it, from a stub's demangled local type."""
    signature = local_type.replace("(anonymous namespace)::", "")[: -len(_LOCAL_TYPE)]
    instance, parameters, depth = signature, "", 0
    if signature.endswith(")"):  # an extern "C" function has no parameters in its name
        for position in reversed(range(len(signature))):
            depth += (signature[position] == ")") - (signature[position] == "(")
            if not depth:
                instance, parameters = signature[:position], signature[position:]
                break
    name = instance.partition("<")[0].rpartition("::")[2]
    return name, f"(void(*){parameters}){instance}" if name in overloaded else instance


class _Rewriter:
    def __init__(self, text: str, source_number: int) -> None:
        self._text, self._source_number = text, source_number
        self._tokens = [token for token in _TOKEN.finditer(text) if not token["directive"]]
        self._words = [token[0] for token in self._tokens]
        self._changed: dict[int, str] = {}
        """New text for tokens, by their positions."""
        self.kernels: Counter[str] = Counter()

    def rewrite(self) -> None:
        start = position = 0
        while position < len(self._words):
            word = self._words[position]
            if word in ("__global__", "__device__"):
                position = self._function(start, position)
            elif self._tokens[position]["open"]:
                self._launch(position)
            word = self._words[position]
            if word in (";", "{", "}") or (word == ":" and self._words[position - 1] in _ACCESS):
                start = position + 1
            position += 1

    def result(self) -> str:
        parts, copied = [], 0
        for position, text in sorted(self._changed.items()):
            token = self._tokens[position]
            parts += [self._text[copied : token.start()], text]
            copied = token.end()
        return "".join([*parts, self._text[copied:]])

    def _closing(self, opening: int) -> int:
        """Where a bracket closes, or the last token if it never does."""
        depth = 0
        for position in range(opening, len(self._words)):
            depth += (self._words[position] in _OPENING) - (self._words[position] in _CLOSING)
            if not depth:
                return position
        return len(self._words) - 1

    def _find(self, position: int, wanted: tuple[str, ...]) -> int | None:
        """The next of these words that is in no bracket."""
        while position < len(self._words):
            if self._words[position] in wanted:
                return position
            position = (self._closing(position) if self._words[position] in _OPENING else position) + 1
        return None

    def _drop(self, first: int, last: int) -> None:
        self._changed.update(dict.fromkeys(range(first, last + 1), ""))

    def _function(self, start: int, mark: int) -> int:
        """Rewrite the declaration from ``start`` that has a CUDA keyword at ``mark``. Returns its last token."""
        words = self._words
        opening = self._find(mark, ("(", "=", ";", "{", "operator"))
        while opening is not None and words[opening] == "(" and words[opening - 1] in _ATTRIBUTES:
            opening = self._find(self._closing(opening), ("(", "=", ";", "{", "operator"))
        is_lambda = words[mark - 1] == "]" and words[mark - 2] != "]"
        if opening is None or words[opening] in ("=", ";", "{") or is_lambda:
            return mark
        body = self._find(opening, ("{", ";"))
        if body is None:
            return mark
        end = body if words[body] == ";" else self._closing(body)
        while words[end] == "}" and words[end + 1 : end + 2] in ([","], ["{"]):  # it was a member's initialiser
            end = self._closing(self._find(end + 1, ("{",)) or end + 1)
        heading = words[start:opening]
        if "__global__" in heading:
            if words[body] == "{":
                self._kernel(opening, body, end)
        elif "__host__" not in heading and "constexpr" not in heading:
            self._drop(start, end)
        return end

    def _kernel(self, opening: int, body: int, end: int) -> None:
        name = opening - 1
        if self._words[name] == ">":  # a specialisation
            name = max(position for position in range(opening) if self._words[position] == "<") - 1
        self.kernels[self._words[name]] += 1
        arguments = ", ".join(self._argument(positions) for positions in self._parameters(opening))
        self._drop(body + 1, end - 1)
        self._changed[body] = (
            f"{{ struct {_LOCAL_TYPE[2:]} {{}}; "
            f"::perfscope::capture({self._source_number}, typeid({_LOCAL_TYPE[2:]}), {{{arguments}}});"
        )

    def _parameters(self, opening: int) -> list[list[int]]:
        """The positions of each parameter's tokens, but for its default and whatever is in brackets."""
        parameters: list[list[int]] = [[]]
        position, end, angles, in_default = opening + 1, self._closing(opening), 0, False
        while position < end:
            word = self._words[position]
            angles += (word == "<") - (word == ">")
            if word == "," and not angles:
                parameters.append([])
                in_default = False
            elif word == "=" or in_default:
                in_default = True
            elif word not in _OPENING:
                parameters[-1].append(position)
            position = (self._closing(position) if word in _OPENING else position) + 1
        return [one for one in parameters if [self._words[position] for position in one] not in ([], ["void"])]

    def _argument(self, positions: list[int]) -> str:
        """What reports one parameter, which is given a name if it has none."""
        words = [self._words[position] for position in positions if self._words[position] not in _QUALIFIERS]
        name = words[-1]
        if len(words) == 1 or not name.isidentifier() or name in _TYPE_WORDS or words[-2] == "::":
            name = f"perfscope_unnamed_{positions[-1]}"
            self._changed[positions[-1]] = f"{self._words[positions[-1]]} {name}"
        return f"::perfscope::parameter({name}){'...' if '...' in words else ''}"

    def _launch(self, opening: int) -> None:
        closing = next((later for later in range(opening, len(self._words)) if self._tokens[later]["close"]), None)
        if closing is None or self._words[opening - 1] == "operator":
            return
        configuration = self._text[self._tokens[opening].end() : self._tokens[closing].start()]
        self._drop(opening, closing)
        self._changed[self._closing(closing + 1)] = f"), ::perfscope::launch({' '.join(configuration.split())})"
