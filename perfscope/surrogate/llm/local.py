"""A trained adapter as a model. It runs in this process, so nothing is sent anywhere."""

import time
from collections.abc import Sequence
from pathlib import Path

from perfscope.surrogate.forecaster import Floats
from perfscope.surrogate.llm.adapter import read_manifest
from perfscope.surrogate.llm.bins import repaired
from perfscope.surrogate.llm.limits import Limits
from perfscope.surrogate.llm.prompt import short_text
from perfscope.surrogate.llm.question import Answers, SpeedupQuestion
from perfscope.surrogate.llm.spending import Spent

_AT_ONCE = 16


class LocalModel:
    any_reference = False

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.manifest = read_manifest(folder)
        from perfscope.surrogate.llm.network import LoadedTransformer

        self._network = LoadedTransformer(self.manifest.base)
        self._network.load_adapter(folder)
        self._limits = limits
        self._known: dict[str, Floats | None] = {}
        self.spent = Spent()

    def answer(self, questions: Sequence[SpeedupQuestion]) -> Answers:
        texts = [short_text(question) for question in questions]
        self.spent.cached += sum(self._known.get(text) is not None for text in texts)
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        deadline, stopped = time.monotonic() + self._limits.max_seconds, None
        for start in range(0, len(new), _AT_ONCE):
            stopped = self._limits.out_of_time if time.monotonic() > deadline else self._run(new[start:][:_AT_ONCE])
            if stopped:
                break
        warnings = [stopped] if stopped else []
        if any(text in self._known and self._known[text] is None for text in texts):
            warnings.append("Some candidates are too long for the adapter's model, and were left out.")
        return Answers([self._known.get(text) for text in texts], warnings)

    def _run(self, texts: Sequence[str]) -> str | None:
        """Returns why it stopped early, if it did. A prompt counts as a call."""
        prompts, stopped = {}, None
        for text in texts:
            if (tokens := self._network.encode(text)) is None:
                self._known[text] = None
            elif stopped := self._limits.reached(self.spent.calls + 1, self.spent.tokens + len(tokens)):
                break
            else:
                prompts[text] = tokens
                self.spent.calls += 1
                self.spent.tokens += len(tokens)
        answers = self._network.probabilities(list(prompts.values()))
        self._known.update(zip(prompts, map(repaired, answers), strict=True))
        return stopped
