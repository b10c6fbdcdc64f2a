"""Fine-tune an open model on measured candidates, and score it on others."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import msgspec

from perfscope.analysis.units import counted
from perfscope.core.errors import InputError, os_reason
from perfscope.surrogate.llm import adapter, scores
from perfscope.surrogate.llm.bins import bin_of
from perfscope.surrogate.llm.pool import MeasuredPool, sample_all
from perfscope.surrogate.llm.prompt import short_text, too_long
from perfscope.surrogate.llm.question import fingerprint
from perfscope.workflows.modelling.evaluate_llm import few

_EPOCHS = 2
_MOST_STEPS = 400  # Unless asked for more. With the default model, that is under 20 minutes of one core.


@dataclass(frozen=True, kw_only=True)
class AdapterPlan:
    base: str
    examples: int
    held_out: int
    steps: int | None
    learning_rate: float
    seed: int

    def steps_for(self, batches: int) -> int:
        return self.steps or min(_EPOCHS * batches, _MOST_STEPS)


@dataclass(frozen=True)
class TrainedAdapter:
    examples: int
    steps: int
    held_out: int
    scores: list[scores.Scores]
    warnings: list[str]


def train_llm(
    pools: Sequence[MeasuredPool], folder: Path, plan: AdapterPlan, progress: Callable[[str], None]
) -> TrainedAdapter:
    if not 0 < plan.learning_rate < 1:
        raise InputError(f"The learning rate is {plan.learning_rate}. Give one between 0 and 1, such as 0.0005.")
    splits = _split(pools, plan)
    base = str(Path(plan.base).resolve()) if Path(plan.base[:255]).is_dir() else plan.base
    with _staged(folder) as scratch:
        from perfscope.surrogate.llm.network import LoadedTransformer, Tokens

        progress(f"Loading {base}...")
        network = LoadedTransformer(base)
        from perfscope.surrogate.llm.lora import BATCH, fit

        def encoded(pool: MeasuredPool) -> tuple[list[Tokens], MeasuredPool]:
            prompts = [None if too_long(one) else network.encode(short_text(one)) for one in pool.questions]
            return [one for one in prompts if one], pool.take([place for place, one in enumerate(prompts) if one])

        training = [encoded(train) for train, _ in splits]
        testing = [(*encoded(test), train) for train, test in splits]
        testing = [task for task in testing if task[0]]
        examples, held_out = (sum(len(task[0]) for task in tasks) for tasks in (training, testing))
        if not examples or not held_out:
            raise InputError(f"These candidates are too long for {base}. Choose a model with a longer context.")

        def scored(name: str) -> scores.Scores:
            progress(f"Scoring the {name} model on {counted(held_out, 'held-out candidate')}...")
            tasks = [(scores.stacked(network.probabilities(prompts)), test.speed_ups) for prompts, test, _ in testing]
            return scores.score(name, tasks)

        untuned = scored("untuned")
        tasks = [list(zip(prompts, bin_of(pool.speed_ups).tolist(), strict=True)) for prompts, pool in training]
        steps = plan.steps_for(sum(math.ceil(len(task) / BATCH) for task in tasks))
        losses = []
        for step, loss in enumerate(fit(network, tasks, steps, plan.learning_rate, plan.seed % 2**32), 1):
            if not math.isfinite(loss):
                raise InputError(f"Training diverged at step {step}. Lower --learning-rate.")
            losses.append(loss)
            if step % 10 == 0 or step == steps:
                progress(f"Step {step} of {steps}: Brier score {fmean(losses[-10:]):.3f}")
        tuned = scored("tuned")
        network.save_adapter(scratch)
        seen = frozenset(fingerprint(candidate) for _, pool in training for candidate in pool.candidates)
        manifest = adapter.Manifest(adapter.FORMAT, base, seen)
        (scratch / adapter.MANIFEST).write_bytes(msgspec.json.encode(manifest, order="deterministic"))

    rates = [(scores.base_rate(train.speed_ups, len(test)), test.speed_ups) for _, test, train in testing]
    plain = scores.score("base rate, random order", rates, ranks=False)
    warnings = few(held_out)
    if dropped := sum(len(train) + len(test) for train, test in splits) - examples - held_out:
        warnings.append(f"Left out {counted(dropped, 'candidate')} too long for the model's context.")
    if (tuned.brier or 0) >= (plain.brier or 0):
        warnings.append("The tuned model does not beat the base rate. Give it more examples or steps.")
    return TrainedAdapter(examples, steps, held_out, [tuned, untuned, plain], warnings)


def _split(pools: Sequence[MeasuredPool], plan: AdapterPlan) -> list[tuple[MeasuredPool, MeasuredPool]]:
    """Training and held-out candidates. One that is held out of any pool is trained on in none."""
    tests = sample_all([pool.sample(max(len(pool) // 4, 1), plan.seed) for pool in pools], plan.held_out, plan.seed)
    held = {fingerprint(candidate) for test in tests for candidate in test.candidates}
    trains = sample_all([pool.where(lambda key: key not in held) for pool in pools], plan.examples, plan.seed)
    if not trains:
        raise InputError("No candidate is left to train on once some are held out. Give more measurements.")

    def part(parts: Sequence[MeasuredPool], pool: MeasuredPool) -> MeasuredPool:
        return next((one for one in parts if one.evidence is pool.evidence), pool.take([]))

    return [(part(trains, pool), part(tests, pool)) for pool in pools]


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place to write, checked before the work starts. An earlier adapter stays whole until the new one is."""
    try:
        if folder.exists() and not (folder / adapter.MANIFEST).exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Name a new or empty folder with -o.")
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".adapter-") as scratch:
            yield Path(scratch)
            folder.mkdir(exist_ok=True)
            for name in (adapter.WEIGHTS, adapter.CONFIG, adapter.MANIFEST):
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"{folder}: cannot write the adapter there: {os_reason(error)}. Name another.") from error
