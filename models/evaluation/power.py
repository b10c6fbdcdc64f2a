"""Power of whole networks from their operator lists, and what a locked clock or a power limit does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from perfscope.datasets import gpu_of, load_table
from perfscope.models.evaluation.power_sweeps import sweep_scores
from perfscope.models.evaluation.scores import Score, cached_fold, score
from perfscope.models.power import PowerModel, forecast_power
from perfscope.models.power.evidence import Evidence, timed_operators
from perfscope.models.power.fit import fit_power
from perfscope.models.power.forecast import TIME_DOUBT
from perfscope.models.power.series import unseen
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.model import family_rows
from perfscope.models.runtime.training import training_pool

NETWORK, GPU = "unseen network", "unseen GPU"
_LANGUAGE_MODELS = ("bert", "gpt2", "opt", "qwen2")
_SAME_CHIP = {
    "a10": ("a10", "a10g", "a40"),
    "a100-pcie-40gb": ("a100-pcie-40gb", "a100-pcie-80gb", "a100-sxm4-40gb", "a100-sxm4-80gb"),
}
_SWEPT_GPU = "a100-pcie-40gb"
_REFERENCE_CLOCK_HZ = 870e6
_BASELINE_FLOOR_S = 30e-6
_ENDS = {"forecast": "", "low": "_low", "high": "_high"}


def suite(quick: bool) -> list[Score]:
    """The quick form holds out one network and one GPU, not each in turn, and fits that fold's times to fewer rows."""
    folds = _Folds(load_table("energaizer", "networks"), Evidence.load(), quick)
    networks = _LANGUAGE_MODELS[:1] if quick else sorted(folds.runs["network"].unique())
    by_network = pd.concat([folds.unseen_network(network) for network in networks])
    by_gpu = pd.concat([folds.unseen_gpu(gpu) for gpu in ([_SWEPT_GPU] if quick else _SAME_CHIP)])
    scores = []
    for split, results in ((NETWORK, by_network), (GPU, by_gpu)):
        locked = results[results["series"] != "sweep"]
        published = _is_published(locked)
        scores.append(score(locked[published], split, "network power", statistic="median"))
        if not published.all():
            scores.append(score(locked[~published], split, "vision and FP32 network power", statistic="median"))
    sweep = by_gpu[by_gpu["series"] == "sweep"]
    scores.append(score(sweep, GPU, "network power at a locked clock", statistic="median"))
    scores.append(score(_slowdowns(sweep), GPU, "network time at another clock", statistic="median"))
    return scores + sweep_scores(PowerModel.load())


def _is_published(runs: pd.DataFrame) -> "pd.Series[bool]":
    """The rows on which the plain baselines were first reported."""
    return runs["network"].isin(_LANGUAGE_MODELS) & (runs["dtype"] == "bf16") & (runs["series"] != "sweep")


@dataclass(frozen=True)
class _Folds:
    runs: pd.DataFrame
    """All of them, also those that the evidence leaves out as unsound."""
    evidence: Evidence
    quick: bool

    def unseen_network(self, network: str) -> pd.DataFrame:
        """No runtime model has seen any of these networks, so the shipped one serves."""
        tested, runtime = self.runs["network"] == network, RuntimeModel.load()

        def compute() -> pd.DataFrame:
            model = fit_power(runtime, self.evidence.without(networks=[network]))
            return self._results(tested, runtime, model, seen=True)

        times = runtime.forecast(self.evidence.operators, gpu_of(_SWEPT_GPU))[["time_s"]]
        return cached_fold(f"power {network}", [self.runs, times], compute)

    def unseen_gpu(self, gpu: str) -> pd.DataFrame:
        """Every card with the same chip is left out of both models, and the card's own idle power is not used."""
        training = self._timings[~self._timings["gpu"].isin(_SAME_CHIP[gpu])]

        def compute() -> pd.DataFrame:
            runtime = RuntimeModel.fit(training, effort=0.05 if self.quick else 0.25)
            model = fit_power(runtime, self.evidence.without(gpus=_SAME_CHIP[gpu]))
            return self._results(self.runs["gpu"] == gpu, runtime, model, seen=False)

        return cached_fold(f"power {gpu} {self.quick}", [self.runs, training[["time_s"]]], compute)

    @cached_property
    def _timings(self) -> pd.DataFrame:
        families = [family for family, _ in family_rows(self.evidence.operators)]
        return pd.concat([training_pool(family, 50 if self.quick else 2000) for family in families], ignore_index=True)

    def _results(
        self, tested: "pd.Series[bool]", runtime: RuntimeModel, model: PowerModel, *, seen: bool
    ) -> pd.DataFrame:
        parts = []
        for gpu, on_gpu, ops, times in timed_operators(self.runs[tested], self.evidence.operators, runtime):
            for _, runs in on_gpu.groupby("locked_clock_hz"):
                clock_hz = runs["locked_clock_hz"].iloc[0]
                each = forecast_power(ops, times, gpu if seen else unseen(gpu), clock_hz=clock_hz, model=model)
                parts.append(runs.join(_whole(each, ops), on="workload"))
        results = pd.concat(parts)
        baselines = _baselines(self.runs[~tested & _is_published(self.runs)], results, self.evidence.operators)
        return results.assign(measured=results["power_w"], **baselines).drop(columns="caveat")


def _whole(each: pd.DataFrame, ops: pd.DataFrame) -> pd.DataFrame:
    """Each workload's mean power and total time, added up as `perfscope predict` does."""
    spent_s = each["time_s"] * ops["count"]
    joules = {name: each[f"power{end}_w"] * spent_s for name, end in _ENDS.items()}
    seconds = {f"{name}_s": each[f"time{end}_s"] * ops["count"] for name, end in _ENDS.items()}
    sums = pd.DataFrame(joules | seconds).groupby(ops["workload"]).sum()
    return sums.assign(**{name: sums[name] / sums["forecast_s"] for name in _ENDS})


def _baselines(training: pd.DataFrame, tested: pd.DataFrame, operators: pd.DataFrame) -> dict[str, np.ndarray]:
    """A fitted fraction of the limit, and non-negative least squares on how a roofline says the time is spent."""
    from sklearn.linear_model import LinearRegression

    def limits_w(runs: pd.DataFrame) -> np.ndarray:
        return np.array([gpu_of(name).power_limit_w for name in runs["gpu"]])

    def terms(runs: pd.DataFrame) -> np.ndarray:
        return np.array([_roofline_terms(run, operators) for run in runs.itertuples()])

    fractions = training["power_w"].to_numpy() / limits_w(training)
    linear = LinearRegression(positive=True, fit_intercept=False)
    linear.fit(terms(training), fractions, sample_weight=fractions**-2)
    return {
        "baseline:fraction of the limit": np.median(fractions) * limits_w(tested),
        "baseline:linear in roofline terms": linear.predict(terms(tested)) * limits_w(tested),
    }


def _roofline_terms(run: Any, operators: pd.DataFrame) -> list[float]:
    gpu, ops = gpu_of(run.gpu), operators[operators["workload"].to_numpy() == run.workload]
    share = run.locked_clock_hz / gpu.boost_clock_hz
    compute_s = ops["flops"].to_numpy() / [gpu.peak(precision) for precision in ops["precision"]]
    memory_s, counts = ops["dram_bytes"].to_numpy() / gpu.dram_bytes_per_s, ops["count"].to_numpy()
    total_s = counts @ np.maximum(np.maximum(compute_s / share, memory_s), _BASELINE_FLOOR_S)
    return [1, counts @ compute_s / total_s, counts @ memory_s / total_s]


def _slowdowns(sweep: pd.DataFrame) -> pd.DataFrame:
    """Each time from the one measured at the reference clock, so that only the effect of the clock is judged."""
    at_reference = sweep["locked_clock_hz"] == _REFERENCE_CLOCK_HZ
    reference = sweep[at_reference].set_index("workload").reindex(sweep["workload"][~at_reference])
    others, known_s = sweep[~at_reference], reference["time_s"].to_numpy()
    forecast_s = known_s * others["forecast_s"] / reference["forecast_s"].to_numpy()
    ratio = _REFERENCE_CLOCK_HZ / others["locked_clock_hz"]
    margin = np.exp(TIME_DOUBT * np.abs(np.log(ratio)))
    columns = {
        "measured": others["time_s"],
        "forecast": forecast_s,
        "low": forecast_s / margin,
        "high": forecast_s * margin,
    }
    plain = {"baseline:no change": known_s, "baseline:inverse to the clock": known_s * ratio}
    return pd.DataFrame({"gpu": others["gpu"], **columns, **plain})
