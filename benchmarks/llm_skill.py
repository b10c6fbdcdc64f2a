"""A simulation: how many measurements an LLM of a stated skill saves, in searches of recorded tables.

python benchmarks/llm_skill.py TABLE... [--seeds N] [--size N]

No language model runs. A stand-in reads the table, adds noise, and answers in bins through the real forecaster. Its
skill is the correlation between its forecasts and the logarithms of the recorded times. It is as confident at every
skill, so with none it is confidently wrong. Each search ends within 5% of its best candidate.
"""

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from perfscope.surrogate.history import Table, read_table
from perfscope.surrogate.llm.bins import LOG_EDGES
from perfscope.surrogate.llm.forecaster import LlmForecaster
from perfscope.surrogate.llm.question import Answers, SpeedupQuestion, Spent
from perfscope.surrogate.replay import is_flat, measurements_to_reach

CLAIMED_SPREAD = 0.15


class Simulated:
    any_reference = True

    def __init__(self, table: Table, skill: float, seed: int) -> None:
        logs = np.log([table.outcomes[candidate.id].time_s or np.nan for candidate in table.candidates])
        logs = np.nan_to_num(logs, nan=np.nanmax(logs))
        noise = np.random.default_rng([seed, 1]).normal(0, logs.std(), len(logs))
        guesses = logs.mean() + skill * (logs - logs.mean()) + math.sqrt(1 - skill**2) * noise
        self._guesses = dict(zip((candidate.id for candidate in table.candidates), guesses, strict=True))
        self.spent = Spent()

    def answer(self, questions: Sequence[SpeedupQuestion]) -> Answers:
        said = np.array([self._guesses[q.evidence.reference.id] - self._guesses[q.candidate.id] for q in questions])
        self.spent.calls += len(questions)
        return Answers(list(np.diff(ndtr((LOG_EDGES - said[:, None]) / CLAIMED_SPREAD), prepend=0.0, append=1.0)))


def subset(table: Table, size: int, seed: int) -> Table:
    rows = np.sort(np.random.default_rng([seed, 2]).permutation(len(table.candidates))[:size])
    candidates = [table.candidates[row] for row in rows]
    return replace(table, candidates=candidates, outcomes={one.id: table.outcomes[one.id] for one in candidates})


def search(table: Table, skill: float | None, seed: int) -> tuple[int, int]:
    """The measurements and the questions that it took."""
    llms = [] if skill is None else [LlmForecaster(Simulated(table, skill, seed))]
    return measurements_to_reach(table, seed, forecasters=llms), sum(llm.spent.calls for llm in llms)


def ratio(counts: np.ndarray, plain: np.ndarray) -> str:
    """Of the totals, with a 90% bootstrap interval over the pairs of searches."""
    draws = np.random.default_rng(0).integers(len(plain), size=(2000, len(plain)))
    low, high = np.quantile(counts[draws].sum(1) / plain[draws].sum(1), [0.05, 0.95])
    return f"{counts.sum() / plain.sum():.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=20, help="searches of each table")
    parser.add_argument("--size", type=int, default=1000, help="candidates drawn from the table for each search")
    parser.add_argument("--skills", type=float, nargs="+", default=[0, 0.5, 0.8, 0.9, 0.97, 1])
    options = parser.parse_args()
    runs = {skill: [] for skill in (None, *options.skills)}
    for path in options.tables:
        if is_flat(table := read_table(path)):
            continue
        print(path, file=sys.stderr)
        for _ in range(options.seeds):
            seed = len(runs[None])
            drawn = subset(table, options.size, seed)
            for skill, results in runs.items():
                results.append(search(drawn, skill, seed))
    plain = np.array(runs[None])[:, 0]
    print(f"{len(plain)} searches for each row.\n")
    print("| simulated skill | mean measurements | against no LLM (90% interval) | questions per measurement |")
    print(f"|---|---|---|---|\n| no LLM | {plain.mean():.1f} | | |")
    for skill in options.skills:
        counts, calls = np.array(runs[skill]).T
        print(f"| {skill:g} | {counts.mean():.1f} | {ratio(counts, plain)} | {calls.sum() / counts.sum():.1f} |")


if __name__ == "__main__":
    main()
