"""An LLM as one forecaster among the others."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfscope.core.candidate import Candidate
from perfscope.core.errors import InputError
from perfscope.core.home import home_folder
from perfscope.surrogate.forecaster import Floats, Opinions, SearchEvidence
from perfscope.surrogate.llm import bins, prompt
from perfscope.surrogate.llm.cache import FILE_NAME, Cache
from perfscope.surrogate.llm.limits import Limits
from perfscope.surrogate.llm.question import Answers, Model, SpeedupQuestion, fingerprint
from perfscope.surrogate.llm.recalibration import Recalibration
from perfscope.surrogate.llm.spending import Spent

_TOO_LONG = f"Source of over {prompt.MAX_SOURCE_CHARACTERS:,} characters is not shown to the LLM."


class LlmForecaster:
    """Asks a language model how much faster each candidate is than a reference.

    ``model`` is its name at the OpenAI-compatible endpoint ``url``. Without a URL it is a folder that
    ``perfscope train llm`` wrote, and runs in this process. The key comes from ``PERFSCOPE_LLM_KEY``, or else, for
    OpenAI's own host only, from ``OPENAI_API_KEY``. One forecaster may serve several searches and threads, which then
    share its budgets.
    """

    name = "llm"
    costly = True

    def __init__(
        self,
        model: str | os.PathLike[str] | Model,
        url: str | None = None,
        *,
        max_calls: int = Limits.max_calls,
        max_tokens: int = Limits.max_tokens,
        max_seconds: float = Limits.max_seconds,
        timeout_s: float = Limits.timeout_s,
        concurrency: int = Limits.concurrency,
        cache: bool = True,
    ) -> None:
        limits = Limits(max_calls, max_tokens, max_seconds, timeout_s, concurrency)
        self.model = _open(os.fspath(model), url, limits, cache) if isinstance(model, str | os.PathLike) else model
        self._records: defaultdict[tuple[str | None, str, str], _Record] = defaultdict(_Record)
        self._lock = threading.RLock()

    @property
    def spent(self) -> Spent:
        return self.model.spent

    def answer(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> Answers:
        """The model's own distributions, not recalibrated, against ``evidence.reference``."""
        questions = [SpeedupQuestion(candidate, evidence) for candidate in candidates]
        fitting = [place for place, question in enumerate(questions) if not prompt.too_long(question)]
        with self._lock:
            started = time.monotonic()
            answers = self.model.answer([questions[place] for place in fitting])
            found = dict(zip(fitting, answers.probabilities, strict=True))
            answered = sum(one is not None for one in found.values())
            self.spent.seconds += time.monotonic() - started
            self.spent.answered += answered
            self.spent.abstained += len(questions) - answered
        warnings = list(answers.warnings)
        if len(fitting) < len(questions):
            warnings.append(_TOO_LONG)
        return Answers([found.get(place) for place in range(len(questions))], warnings)

    def forecast(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> Opinions:
        """Costs are relative to the search's reference, whichever candidate the model compared them with."""
        costs = [(one, cost) for one, outcome in evidence.measured if (cost := outcome.cost(evidence.objective))]
        measured = {fingerprint(one): math.log(cost) for one, cost in costs}
        reference = evidence.reference
        moved = bool(costs) and self.model.any_reference and not reference.reference
        if moved:
            # The bins are fine only near 1, so that is where the leaders should be.
            reference = min(costs, key=lambda pair: pair[1])[0]
        places = [place for place, candidate in enumerate(candidates) if candidate.id != reference.id]
        answers = self.answer([candidates[place] for place in places], replace(evidence, reference=reference))
        said = {place: one for place, one in zip(places, answers.probabilities, strict=True) if one is not None}
        log_cost, spread = np.full(len(candidates), np.nan), np.full(len(candidates), np.nan)
        if not said:
            return Opinions(log_cost, spread, absolute=False, warnings=answers.warnings)

        home, anchor = fingerprint(evidence.reference), fingerprint(reference)
        with self._lock:
            record = self._records[evidence.gpu.id if evidence.gpu else None, evidence.objective, home]
            level = measured[anchor] - record.origin(home, measured) if moved else 0.0
            recalibration = record.recalibration(measured)
            record.answers.update({fingerprint(candidates[place]): (anchor, one) for place, one in said.items()})

        raw = np.array(list(said.values()))
        log_speed_ups, spread[list(said)] = recalibration.moments(raw)
        log_cost[list(said)] = level - log_speed_ups
        for place in set(range(len(candidates))).difference(places):
            log_cost[place], spread[place] = level, np.nanmedian(spread)
        notes = {
            place: {"llm": {"reference": reference.id, "speed_up": math.exp(mean), "bins": row.round(4).tolist()}}
            for place, mean, row in zip(said, log_speed_ups, recalibration.probabilities(raw), strict=True)
        }
        return Opinions(log_cost, spread, absolute=False, notes=notes, warnings=answers.warnings)


class _Record:
    """What the model has said about one task. Candidates go by their fingerprints; ``measured`` has log costs."""

    def __init__(self) -> None:
        self.answers: dict[str, tuple[str, Floats]] = {}
        """What each was compared with, and the answer."""
        self._origins: dict[tuple[str, float], float] = {}

    def origin(self, home: str, measured: dict[str, float]) -> float:
        """The log cost taken for the reference. It is fixed by a search's first measurement, so one scale holds."""
        first, log_cost = next(iter(measured.items()))
        anchor, said = self.answers.get(first, ("", bins.CENTRES))
        guess = log_cost + (float(bins.moments(said)[0]) if anchor == home else 0.0)
        return self._origins.setdefault((first, log_cost), measured.get(home, guess))

    def recalibration(self, measured: dict[str, float]) -> Recalibration:
        """From the answers about candidates that have since been measured."""
        by_anchor: defaultdict[str, list[str]] = defaultdict(list)
        for key in measured:
            if key in self.answers:
                by_anchor[self.answers[key][0]].append(key)
        answers: list[Floats] = []
        truths: list[float] = []
        for anchor, keys in by_anchor.items():
            if anchor in measured or len(keys) > 2:
                said = np.array([self.answers[key][1] for key in keys])
                log_costs = np.array([measured[key] for key in keys])
                # Against a reference that was never measured, only the differences between answers can be checked.
                level = measured.get(anchor, float(np.mean(log_costs + bins.moments(said)[0])))
                answers.extend(said)
                truths.extend(level - log_costs)
        return Recalibration.fit(np.array(answers), np.array(truths))


def _open(model: str, url: str | None, limits: Limits, cache: bool) -> Model:
    if not model.strip():
        raise InputError("The LLM has no name. Give the one that its endpoint knows it by.")
    if url is not None:
        from perfscope.surrogate.llm.endpoint import Endpoint

        return Endpoint(model, url, limits, Cache(home_folder() / FILE_NAME if cache else None))
    if os.path.isdir(folder := Path(model).expanduser()):  # noqa: PTH112 (Path.is_dir raises on a long name)
        from perfscope.surrogate.llm.local import LocalModel

        return LocalModel(folder, limits)
    named = "" if "://" in model else f" for {model!r}"
    raise InputError(
        f"No endpoint is named{named}, and there is no default: source goes only where you send it. "
        "Add --llm-url URL (url= in Python), or give a folder that perfscope train llm wrote."
    )
