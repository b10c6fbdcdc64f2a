"""What changed between two sets of runs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Any, Literal

from perfscope.analysis.change import CONFIDENCE, Change, RunTotal, Verdict, compare
from perfscope.analysis.kernel_pairs import Pair, pair_kernels
from perfscope.analysis.names import short_name
from perfscope.analysis.run_sample import RunSample, is_window
from perfscope.analysis.units import counted, percent, quantity
from perfscope.core.errors import InputError

Per = Literal["run", "step", "iteration"]
"""What totals are divided by. An iteration is inferred from the launch counts of the kernels that all runs share."""
KernelStatus = Literal["matched", "renamed", "appeared", "vanished"]
_CLOCK_TOLERANCE = 0.03


@dataclass(frozen=True, kw_only=True)
class KernelChange:
    name: str
    status: KernelStatus
    names_before: tuple[str, ...]
    names_after: tuple[str, ...]
    launches_before: float
    launches_after: float
    time_s: Change
    energy_j: Change | None


@dataclass(frozen=True, kw_only=True)
class Diff:
    before: tuple[str, ...]
    after: tuple[str, ...]
    per: Per
    kernel_time_s: Change | None
    energy_j: Change | None
    origins: dict[str, str]
    kernels: list[KernelChange]
    """Largest change of time first."""
    fail_above: float | None
    warnings: list[str]

    @property
    def totals(self) -> dict[str, Change]:
        both = {"kernel_time_s": self.kernel_time_s, "energy_j": self.energy_j}
        return {key: change for key, change in both.items() if change}

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the totals' verdicts; ``None`` with no gate."""
        if self.fail_above is None:
            return None
        verdicts = {change.verdict(self.fail_above) for change in self.totals.values()}
        if "regression" in verdicts:
            return "regression"
        return "too_noisy" if "too_noisy" in verdicts else "pass"

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        del fields["warnings"]
        totals = {key: fields.pop(key) for key in ("kernel_time_s", "energy_j", "origins")}
        return {"verdict": self.verdict, "confidence": CONFIDENCE, "totals": totals, **fields}


def diff_runs(
    before: Sequence[RunSample],
    after: Sequence[RunSample],
    *,
    fail_above: float | None = None,
    per: Per | None = None,
    filtered: bool = False,
) -> Diff:
    """Compares two sets of runs. ``filtered`` says that they hold only some kernels, whose energy is then the total."""
    runs = [*before, *after]
    has_kernels = _all_have_kernels(runs, filtered)
    pairs = pair_kernels(_operators_by_kernel(before), _operators_by_kernel(after))
    iterations = _iterations(before, after, pairs)
    per = per or _natural_unit(runs)
    if fail_above is not None and per == "run":
        _refuse_incomplete(runs)
    scaled = list(zip(runs, _scales(runs, per, iterations), strict=True))
    old, new = _Side(scaled[: len(before)]), _Side(scaled[len(before) :])

    time = _change_if_known(old.total_time(), new.total_time()) if has_kernels else None
    energy = _change_if_known(old.total_energy(filtered), new.total_energy(filtered))
    if not (time or energy):
        raise InputError(f"{runs[0].label} and {runs[-1].label} have neither kernels nor energy in common to compare.")
    origins = {}
    if time:
        origins["kernel_time_s"] = _weakest(run.info.origin for run in runs)
    if energy:
        at_best = "derived" if filtered else "measured"
        origins["energy_j"] = _weakest([at_best, *(run.energy_origin or "derived" for run in runs)])
    kernels = [_kernel_change(pair, old, new, with_energy=energy is not None) for pair in pairs]
    diff = Diff(
        before=tuple(run.label for run in before),
        after=tuple(run.label for run in after),
        per=per,
        kernel_time_s=time,
        energy_j=energy,
        origins=origins,
        kernels=sorted(kernels, key=lambda kernel: -abs(kernel.time_s.after - kernel.time_s.before)),
        fail_above=fail_above,
        warnings=list(_comparability(runs, per, iterations)),
    )
    diff.warnings.extend(_noise_warnings(diff))
    return diff


@dataclass(frozen=True)
class _Side:
    """The runs before the change, or those after it. Methods that take ``names`` sum over those kernels."""

    runs: Sequence[tuple[RunSample, float]]
    """Each with the factor that brings its totals to one run, step or iteration."""

    def total_time(self) -> list[RunTotal]:
        return [run.time(run.kernels, scale) for run, scale in self.runs]

    def total_energy(self, kernels_only: bool) -> list[RunTotal]:
        return [run.energy(run.kernels if kernels_only else None, scale) for run, scale in self.runs]

    def time(self, names: Sequence[str]) -> list[RunTotal]:
        return [run.time(names, scale) for run, scale in self.runs]

    def energy(self, names: Sequence[str]) -> list[RunTotal]:
        return [run.energy(names, scale) for run, scale in self.runs]

    def mean_launches(self, names: Sequence[str]) -> float:
        return fmean(_launches(run, names) * scale for run, scale in self.runs)

    def longest(self, names: Sequence[str]) -> str:
        def total_s(name: str) -> float:
            return sum(run.kernels[name].time_s for run, _ in self.runs if name in run.kernels)

        return max(names, key=total_s)


def _kernel_change(pair: Pair, old: _Side, new: _Side, *, with_energy: bool) -> KernelChange:
    return KernelChange(
        name=short_name(new.longest(pair.after) if pair.after else old.longest(pair.before)),
        status=_status(pair),
        names_before=pair.before,
        names_after=pair.after,
        launches_before=old.mean_launches(pair.before),
        launches_after=new.mean_launches(pair.after),
        time_s=compare(old.time(pair.before), new.time(pair.after)),
        energy_j=_change_if_known(old.energy(pair.before), new.energy(pair.after)) if with_energy else None,
    )


def _status(pair: Pair) -> KernelStatus:
    if not pair.before:
        return "appeared"
    if not pair.after:
        return "vanished"
    return "matched" if set(pair.before) == set(pair.after) else "renamed"


def _change_if_known(before: Sequence[RunTotal], after: Sequence[RunTotal]) -> Change | None:
    if any(math.isnan(total.value) for total in (*before, *after)):
        return None
    return compare(before, after)


def _operators_by_kernel(runs: Sequence[RunSample]) -> dict[str, str | None]:
    return {name: kernel.operator for run in runs for name, kernel in run.kernels.items()}


def _refuse_incomplete(runs: Sequence[RunSample]) -> None:
    for run in runs:
        if not run.info.complete:
            raise InputError(
                f"{run.label} is incomplete, so its totals cannot pass or fail a gate. Record it again, or compare "
                "what it holds with --per iteration."
            )


def _all_have_kernels(runs: Sequence[RunSample], filtered: bool) -> bool:
    """Refuses a mixture: a capture that failed would pass as the greatest of speed-ups."""
    empty = [run for run in runs if not any(kernel.time_s for kernel in run.kernels.values())]
    if empty and filtered:
        raise InputError(
            f"{empty[0].label}: no kernel matches --kernel. `perfscope report --csv` lists the full names."
        )
    if empty and len(empty) < len(runs):
        raise InputError(f"{empty[0].label} has no kernel times to compare. `perfscope report` on it says why.")
    return not empty


def _launches(run: RunSample, names: Sequence[str]) -> int:
    return sum(run.kernels[name].launches for name in names if name in run.kernels)


def _iterations(before: Sequence[RunSample], after: Sequence[RunSample], pairs: list[Pair]) -> list[float] | None:
    """How many times each run did what the first did once: the median ratio of shared kernels' launch counts."""
    counts = [
        [*(_launches(run, pair.before) for run in before), *(_launches(run, pair.after) for run in after)]
        for pair in pairs
    ]
    shared = [row for row in counts if all(row)]
    return [median(row[n] / row[0] for row in shared) for n in range(len(shared[0]))] if shared else None


def _natural_unit(runs: Sequence[RunSample]) -> Per:
    windowed = any(is_window(run.info) for run in runs)
    if all(run.steps for run in runs) and (windowed or len({run.steps for run in runs}) > 1):
        return "step"
    return "iteration" if windowed else "run"


def _scales(runs: Sequence[RunSample], per: Per, iterations: list[float] | None) -> list[float]:
    """For each run, the factor that brings its totals to one of ``per``."""
    if per == "step":
        if stepless := next((run for run in runs if not run.steps), None):
            raise InputError(f"{stepless.label} has no step marks. Use --per run or --per iteration.")
        return [1 / (run.steps or 1) for run in runs]
    if per == "iteration":
        if iterations is None:
            raise InputError("These runs share no kernel by which to tell their lengths. Use --per run.")
        return [1 / count for count in iterations]
    return [1.0 for _ in runs]


def _weakest(origins: Iterable[str]) -> str:
    return max(origins, key=("measured", "derived", "predicted").index)


def _comparability(runs: Sequence[RunSample], per: Per, iterations: list[float] | None) -> Iterator[str]:
    first = runs[0]
    all_named = all(None not in run.gpus for run in runs)
    if not all_named and any(any(run.gpus) for run in runs):
        unnamed = next(run for run in runs if None in run.gpus)
        yield f"{unnamed.label} does not name its GPU. Check that the runs are from the same model."
    traits: dict[str, Callable[[RunSample], str]] = {
        "GPUs": lambda run: _models(run) if all_named else str(len(run.gpus)),
        "origins": lambda run: run.info.origin,
        "collectors": lambda run: ", ".join(sorted(run.info.collectors)),
        "power limits": _power_limit,
    }
    if len({run.info.origin for run in runs}) > 1:
        del traits["collectors"]
    for trait, describe in traits.items():
        other = next((run for run in runs if describe(run) not in (describe(first), "-")), None)
        if other and describe(first) != "-":
            yield _unlike(trait, first, describe(first), other, describe(other))
    if other := next((run for run in runs if abs(run.sm_clock_hz / first.sm_clock_hz - 1) > _CLOCK_TOLERANCE), None):
        yield _unlike("SM clocks", first, quantity(first.sm_clock_hz, "Hz"), other, quantity(other.sm_clock_hz, "Hz"))
    for run in runs:
        if not run.info.complete:
            yield f"{run.label} is incomplete, so its totals are too low. Record it again."
    if any(math.isnan(run.energy_j) for run in runs) and not all(math.isnan(run.energy_j) for run in runs):
        yield "Energy is not compared, because only some of the runs have it."
    if per == "run" and iterations and (odd := next((count for count in iterations if abs(count - 1) > 0.01), None)):
        yield (
            f"{runs[iterations.index(odd)].label} launches most kernels {odd:.3g} times as often as {first.label}. "
            "If it only ran for more or fewer iterations, compare with --per iteration."
        )


def _power_limit(run: RunSample) -> str:
    """The highest of the run's GPUs; a dash if none is known."""
    limits_w = [device.power_limit_w for device in run.info.devices if device.power_limit_w]
    return quantity(max(limits_w, default=None), "W")


def _models(run: RunSample) -> str:
    return ", ".join(f"{run.gpus.count(name)} x {name}" for name in dict.fromkeys(run.gpus)) or "none"


def _unlike(trait: str, first: RunSample, mine: str, other: RunSample, theirs: str) -> str:
    return (
        f"Not comparable: the {trait} differ ({mine} in {first.label}; {theirs} in {other.label}), so a change may not "
        "come from the code."
    )


def _noise_warnings(diff: Diff) -> Iterator[str]:
    if len(diff.before) + len(diff.after) == 2 and set(diff.origins.values()) != {"predicted"}:
        known = any(change.noise == "within_run" for change in diff.totals.values())
        yield (
            "With one run a side, only within-run noise is known, and runs differ by more than that."
            if known
            else "With one run a side only within-run noise could be known, and these have too few repeated launches."
        ) + " Give about five a side: perfscope diff A1 A2 ... vs B1 B2 ..."
    for key, change in diff.totals.items():
        if diff.fail_above is not None and change.verdict(diff.fail_above) == "too_noisy":
            yield (
                f"Too noisy to tell: {'energy' if key == 'energy_j' else 'kernel time'} may have risen by up to "
                f"{percent(change.high)}, past the limit of {diff.fail_above * 100:g}%, with "
                f"{counted(len(diff.before) + len(diff.after), 'run')} in all. Add runs, taking the two sides in turn."
            )
