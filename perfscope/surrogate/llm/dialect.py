"""The form of request that one endpoint accepts, found by giving up whatever it refuses."""

import re
from dataclasses import dataclass, replace
from typing import Any

from perfscope.surrogate.llm import prompt
from perfscope.surrogate.llm.bins import LETTERS

_SCHEMA = {
    "type": "object",
    "properties": {letter: {"type": "integer", "minimum": 0, "maximum": 100} for letter in LETTERS},
    "required": list(LETTERS),
    "additionalProperties": False,
}
_ONE_BIN = _SCHEMA | {"properties": {"bin": {"type": "string", "enum": list(LETTERS)}}, "required": ["bin"]}
_FORCED = {"type": "json_schema", "json_schema": {"name": "bin", "strict": True, "schema": _ONE_BIN}}
_FORMATS: tuple[dict[str, Any], ...] = (
    {"response_format": {"type": "json_schema", "json_schema": {"name": "bins", "strict": True, "schema": _SCHEMA}}},
    {"response_format": {"type": "json_object"}},
    {},
)


@dataclass(frozen=True)
class Dialect:
    top_logprobs: int = 20
    """0 asks for structured output instead."""
    temperature: bool = True
    limit_name: str | None = "max_tokens"
    format_tried: int = 0
    system_role: bool = True
    reasons: bool = False
    """Whether the model needs room to think before it answers."""
    forced: bool = False
    """Whether a schema holds the model to its one letter, because it would rather talk."""

    @property
    def output_tokens(self) -> int:
        if self.top_logprobs:
            return 24 if self.forced else 6
        return 8192 if self.reasons else 300

    def request(self, text: str) -> dict[str, Any]:
        task, user = prompt.instructions(), f"{text}\n\n{prompt.request(as_json=not self.top_logprobs)}"
        turns = [("system", task), ("user", user)] if self.system_role else [("user", f"{task}\n\n{user}")]
        fields: dict[str, Any] = {"messages": [{"role": role, "content": content} for role, content in turns]}
        if self.top_logprobs:
            fields |= {"logprobs": True, "top_logprobs": self.top_logprobs}
            fields |= {"response_format": _FORCED} if self.forced else {}
        else:
            fields |= _FORMATS[self.format_tried]
        if self.temperature:
            fields["temperature"] = 0
        if self.limit_name:
            fields[self.limit_name] = self.output_tokens
        return fields

    def without(self, complaint: str) -> "Dialect | None":
        """The next form to try, if the server's complaint names something that this one sends."""

        def names(pattern: str) -> bool:
            return re.search(pattern, complaint, re.IGNORECASE) is not None

        if self.top_logprobs and names(r"log_?prob"):
            too_many = self.top_logprobs > 5 and names(r"less than|at most|greater than|between|maximum|<=|range")
            return replace(self, top_logprobs=5 if too_many else 0)
        if self.temperature and names("temperature"):
            return replace(self, temperature=False)
        if self.limit_name and names(rf"{self.limit_name}|max_output_tokens|output limit"):
            if not self.reasons and names(r"limit was reached|higher|minimum|at least"):
                return replace(self, top_logprobs=0, reasons=True)
            return replace(self, limit_name="max_completion_tokens" if self.limit_name == "max_tokens" else None)
        if names(r"response.format|schema|json|grammar"):
            if self.top_logprobs and self.forced:
                return replace(self, top_logprobs=0)
            if not self.top_logprobs and _FORMATS[self.format_tried]:
                return replace(self, format_tried=self.format_tried + 1)
        if self.system_role and names(r"system|\broles?\b"):
            return replace(self, system_role=False)
        return None

    def plainer(self) -> "Dialect | None":
        """The next form to try after a refusal that names nothing."""
        if self.top_logprobs:
            return replace(self, top_logprobs=0)
        plainest = Dialect(0, False, None, len(_FORMATS) - 1, False, self.reasons)
        return None if self == plainest else plainest
