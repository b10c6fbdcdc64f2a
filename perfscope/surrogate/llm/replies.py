"""A chat completion as a distribution over the bins. Whatever cannot be one gives ``None``."""

import json
import math
import re

import msgspec

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.llm.bins import LETTERS, repaired

_ALONE = re.compile(r"\W*(?:(?i:(?:the\s+)?(?:answer|bin|letter)(?:\s+is)?)\W+)*([A-Z])(?!\w| +[a-z])")
_DECORATION = " \t\n\"'`*.:()[]\u0120\u2581"
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
_MIN_MASS_ON_LETTERS = 0.25


class _Token(msgspec.Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _ContentPart(msgspec.Struct):
    text: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_ContentPart] | None = None
    reasoning_content: object = None
    reasoning: object = None


class _Choice(msgspec.Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Reply(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        content = self.choices[0].message.content or ""
        return content if isinstance(content, str) else "".join(part.text or "" for part in content)

    @property
    def tokens(self) -> int | None:
        usage = self.usage or _Usage()
        count = max(usage.total_tokens or 0, (usage.prompt_tokens or 0) + (usage.completion_tokens or 0))
        return count or None

    @property
    def has_logprobs(self) -> bool:
        logprobs = self.choices[0].logprobs
        return bool(logprobs and logprobs.content)

    @property
    def cut_while_reasoning(self) -> bool:
        choice = self.choices[0]
        reasoned = choice.message.reasoning_content or choice.message.reasoning or "{" not in self.text
        return choice.finish_reason == "length" and bool(reasoned or "<think>" in self.text)

    def probabilities(self) -> Floats | None:
        from_tokens = self._from_logprobs()
        return self._from_json() if from_tokens is None else from_tokens

    def _from_logprobs(self) -> Floats | None:
        said, logprobs = _ALONE.match(self.text), self.choices[0].logprobs
        if not said or not logprobs:
            return None
        chosen = next((one for one in logprobs.content or () if one.token.strip(_DECORATION) == said[1]), None)
        weights = dict.fromkeys(LETTERS, 0.0)
        for one in (chosen and chosen.top_logprobs) or ():
            if (letter := one.token.strip(_DECORATION)) in weights and one.logprob is not None:
                weights[letter] += math.exp(min(one.logprob, 0.0))
        # Log-probabilities may be from before a schema narrowed the choice to the letters.
        forced = self.text.lstrip().startswith("{")
        return repaired(list(weights.values())) if forced or sum(weights.values()) >= _MIN_MASS_ON_LETTERS else None

    def _from_json(self) -> Floats | None:
        final = self.text.rpartition("</think>")[2]
        if "<think>" in final or not (objects := _FLAT_OBJECT.findall(final)):
            return None
        try:
            fields = {name.strip().upper(): value for name, value in json.loads(objects[-1]).items()}
            return repaired([float(str(fields.get(letter) or 0).rstrip("% ")) for letter in LETTERS])
        except (ValueError, RecursionError):
            return None


def read_reply(body: bytes) -> Reply | None:
    """``None`` if this is no chat completion. Python's own parser, since servers write ``-Infinity``."""
    try:
        reply = msgspec.convert(json.loads(body), Reply)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
    return reply if reply.choices else None
