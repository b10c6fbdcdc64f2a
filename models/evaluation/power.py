"""Power and energy of whole networks from their operator lists, and what a locked clock or a power limit does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from perfscope.core.estimate import Estimate
from perfscope.datasets import gpu_of, load_table, splits
from perfscope.models import roofline
from perfscope.models.evaluation.folds import ARCHITECTURE
from perfscope.models.evaluation.power_sweeps import sweep_scores
from perfscope.models.evaluation.scores import Score, cached_fold, score
from perfscope.models.forecaster import Forecaster, Setting
from perfscope.models.power import Mix, PowerModel
from perfscope.models.power.evidence import Evidence, timed_operators
from perfscope.models.power.fit import fit_power
from perfscope.models.power.forecast import TIME_DOUBT
from perfscope.models.power.series import unseen
from perfscope.models.power.totals import list_totals
from perfscope.models.runtime import RuntimeModel
from perfscope.models.runtime.model import family_rows
from perfscope.models.runtime.training import training_pool

NETWORK = "the network"
_LANGUAGE_MODELS = ("bert", "gpt2", "opt", "qwen2")
_MEASURED_ARCHITECTURE = "Ampere"
"""That of both the cards whose networks were measured."""
_SWEPT_GPU = "a100-pcie-40gb"
_REFERENCE_CLOCK_HZ = 870e6
_BASELINE_FLOOR_S = 30e-6
_USUAL_SHARE_OF_LIMIT = 0.7


def suite(quick: bool) -> list[Score]:
    """The quick form holds out one network, not each in turn, and fits the architecture's fold to fewer rows."""
    folds = _Folds(load_table("energaizer", "networks"), Evidence.load(), quick)
    networks = _LANGUAGE_MODELS[:1] if quick else sorted(folds.runs["network"].unique())
    by_network = pd.concat([folds.unseen_network(network) for network in networks])
    by_architecture = folds.unseen_architecture()
    scores = []
    for split, results in ((NETWORK, by_network), (ARCHITECTURE, by_architecture)):
        locked = results[results["series"] != "sweep"]
        published = _is_published(locked)
        scores.append(score(_power(locked[published]), split, "network power", statistic="median"))
        if not published.all():
            scores.append(score(_power(locked[~published]), split, "vision and FP32 network power", statistic="median"))
        scores.append(score(_energy(locked), split, "network energy", statistic="median"))
    sweep = by_architecture[by_architecture["series"] == "sweep"]
    scores.append(score(_power(sweep), ARCHITECTURE, "network power at a locked clock", statistic="median"))
    scores.append(score(_slowdowns(sweep), ARCHITECTURE, "network time at another clock", statistic="median"))
    return scores + sweep_scores(PowerModel.load())


def _is_published(runs: pd.DataFrame) -> "pd.Series[bool]":
    """The rows on which the plain baselines were first reported."""
    return runs["network"].isin(_LANGUAGE_MODELS) & (runs["dtype"] == "bf16") & (runs["series"] != "sweep")


@dataclass(frozen=True)
class _Folds:
    """Each fold gives its runs with their forecasts (``forecast_s``, ``low_w`` and so on) and what baselines need."""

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

    def unseen_architecture(self) -> pd.DataFrame:
        """No card of it is in either model, nor its idle power. The fitted baselines still learn from the other card.

        That leaves the power model no network at all: only its priors, single ops on a B200, and idle power.
        """
        held_out = splits.gpus_of_architecture(_MEASURED_ARCHITECTURE)
        training = self._timings[~self._timings["gpu"].isin(held_out)]

        def compute() -> pd.DataFrame:
            runtime = RuntimeModel.fit(training, effort=0.05 if self.quick else 0.25)
            model = fit_power(runtime, self.evidence.without(gpus=held_out))
            gpus = [_SWEPT_GPU] if self.quick else self.runs["gpu"].unique()
            return pd.concat([self._results(self.runs["gpu"] == gpu, runtime, model, seen=False) for gpu in gpus])

        return cached_fold(f"power architecture {self.quick}", [self.runs, training[["time_s"]]], compute)

    @cached_property
    def _timings(self) -> pd.DataFrame:
        families = [family for family, _ in family_rows(self.evidence.operators)]
        return pd.concat([training_pool(family, 50 if self.quick else 2000) for family in families], ignore_index=True)

    def _results(
        self, tested: "pd.Series[bool]", runtime: RuntimeModel, model: PowerModel, *, seen: bool
    ) -> pd.DataFrame:
        forecasts = {}
        for gpu, runs, ops, times in timed_operators(self.runs[tested], self.evidence.operators, runtime):
            for _, at_clock in runs.groupby("locked_clock_hz"):
                setting = Setting(clock_mhz=at_clock["locked_clock_hz"].iloc[0] / 1e6)
                card = Forecaster(gpu if seen else unseen(gpu), setting, runtime=runtime, power=model)
                for row, workload in at_clock["workload"].items():
                    listed = ops["workload"] == workload
                    forecasts[row] = _whole(ops[listed], times[listed], card)
        results = self.runs[tested].join(pd.DataFrame.from_dict(forecasts, orient="index"))
        baselines = _baselines(self.runs[~tested & _is_published(self.runs)], results, self.evidence.operators)
        return results.assign(**baselines).drop(columns="caveat")


def _whole(ops: pd.DataFrame, times: pd.DataFrame, card: Forecaster) -> dict[str, float]:
    """One network's time, mean power and energy, as `perfscope predict` gives them for its list."""
    counts = ops["count"].to_numpy(float)
    each = card.at_setting(ops, times, Mix(counts)).assign(count=counts)
    totals = list_totals(each, np.arange(len(ops)), card.launching_s(ops, counts), card.idle_w)
    return _ends(totals.time_s, "s") | _ends(totals.power_w, "w") | _ends(totals.energy_j, "j")


def _ends(estimate: Estimate | None, unit: str) -> dict[str, float]:
    if estimate is None:
        return {}
    return {f"forecast_{unit}": estimate.value, f"low_{unit}": estimate.low, f"high_{unit}": estimate.high}


def _forecasts_in(results: pd.DataFrame, unit: str) -> pd.DataFrame:
    return results[["gpu"]].assign(**{end: results[f"{end}_{unit}"] for end in ("forecast", "low", "high")})


def _power(results: pd.DataFrame) -> pd.DataFrame:
    return _forecasts_in(results, "w").assign(
        measured=results["power_w"],
        **{
            f"baseline:{_USUAL_SHARE_OF_LIMIT} x the limit": _USUAL_SHARE_OF_LIMIT * _limits_w(results),
            "baseline:fitted fraction of the limit": results["fitted_fraction_w"],
            "baseline:linear in roofline terms": results["linear_w"],
        },
    )


def _energy(results: pd.DataFrame) -> pd.DataFrame:
    usual_w = _USUAL_SHARE_OF_LIMIT * _limits_w(results)
    return _forecasts_in(results, "j").assign(
        measured=results["power_w"] * results["time_s"],
        **{
            f"baseline:derated roofline at {_USUAL_SHARE_OF_LIMIT} x the limit": results["roofline_s"] * usual_w,
            "baseline:derated roofline at the linear power": results["roofline_s"] * results["linear_w"],
        },
    )


def _limits_w(runs: pd.DataFrame) -> np.ndarray:
    return np.array([gpu_of(name).power_limit_w for name in runs["gpu"]])


def _baselines(training: pd.DataFrame, tested: pd.DataFrame, operators: pd.DataFrame) -> dict[str, np.ndarray]:
    """A roofline's time, and two fitted powers: a fraction of the limit, and one linear in how that time is spent."""
    from sklearn.linear_model import LinearRegression

    training_terms, tested_terms = (
        pd.DataFrame([_roofline_terms(run, operators) for run in runs.itertuples()]) for runs in (training, tested)
    )
    inputs = ["constant", "compute_share", "memory_share"]
    fractions = training["power_w"].to_numpy() / _limits_w(training)
    linear = LinearRegression(positive=True, fit_intercept=False)
    linear.fit(training_terms[inputs], fractions, sample_weight=fractions**-2)
    return {
        "roofline_s": tested_terms["derated_s"].to_numpy(),
        "fitted_fraction_w": np.median(fractions) * _limits_w(tested),
        "linear_w": linear.predict(tested_terms[inputs]) * _limits_w(tested),
    }


def _roofline_terms(run: Any, operators: pd.DataFrame) -> dict[str, float]:
    """No op takes less than the host does to launch it."""
    gpu, ops = gpu_of(run.gpu), operators[operators["workload"].to_numpy() == run.workload]
    compute_s = ops["flops"].to_numpy() / [gpu.peak(precision) for precision in ops["precision"]]
    at_clock_s = compute_s * gpu.boost_clock_hz / run.locked_clock_hz
    memory_s, counts = ops["dram_bytes"].to_numpy() / gpu.dram_bytes_per_s, ops["count"].to_numpy()
    total_s = counts @ np.maximum(np.maximum(at_clock_s, memory_s), _BASELINE_FLOOR_S)
    derated_s = np.maximum(at_clock_s / roofline.PEAK_FRACTION, memory_s / roofline.BANDWIDTH_FRACTION)
    return {
        "constant": 1,
        "compute_share": counts @ compute_s / total_s,
        "memory_share": counts @ memory_s / total_s,
        "derated_s": counts @ np.maximum(derated_s, _BASELINE_FLOOR_S),
    }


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
