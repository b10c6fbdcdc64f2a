"""Forecast a list of ops, among which there may be LLMs."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfscope.analysis.units import counted
from perfscope.core.estimate import Estimate
from perfscope.core.gpu import Gpu
from perfscope.core.ops import Op
from perfscope.core.sums import sum_estimates
from perfscope.models.forecast import Forecast, Prediction, estimate_of
from perfscope.models.forecast_parts import Explanation
from perfscope.models.forecaster import ENERGY, POWER, TIME, Forecaster
from perfscope.models.power import Thrift
from perfscope.models.serving.forecast import forecast_llms
from perfscope.workflows.forecasting.llm import llm_row
from perfscope.workflows.forecasting.op_list import Entry
from perfscope.workflows.forecasting.op_parts import ForwardOps
from perfscope.workflows.forecasting.question import Question

OPS_EXPLAINED = 5
_NOTHING_RUNS = "Every count is 0, so there is no mean power."


class OpsQuestion(Question):
    """The totals apply each op's ``count``, and are unknown if an op that runs is infeasible."""

    def __init__(self, entries: Sequence[Entry], *, least_energy: bool = False, explain: bool = False) -> None:
        """``least_energy`` asks for the setting that uses the least energy, which any what-if gets too."""
        self._entries, self._least_energy, self._explain = entries, least_energy, explain
        self._forward = ForwardOps.of(entries)
        self._llms = {row: entry.op for row, entry in enumerate(entries) if not isinstance(entry.op, Op)}

    @property
    def gpus_used(self) -> int:
        operators = [getattr(entry.op, "gpus", 1) for entry in self._entries]
        return max([*operators, *(llm.tensor_parallel for llm in self._llms.values())])

    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        return map(self._on, cards)

    def prediction(self, forecasts: list[Forecast]) -> Prediction:
        not_searched = "The least energy is not searched for in a list with an llm. Compare values of --power-limit."
        return Prediction(forecasts=forecasts, warnings=[not_searched] if self._least_energy and self._llms else [])

    def _on(self, card: Forecaster) -> Forecast:
        wants_thrift = (self._least_energy or not card.setting.is_default) and not self._llms
        ops, thrift = self._forward.forecast(card, thrift=wants_thrift)
        if self._explain:
            ops["explanation"] = self._explanations(ops, card.gpu)
        llms = dict(zip(self._llms, forecast_llms(list(self._llms.values()), card), strict=True)) if self._llms else {}
        if llms:
            rows = [llm_row(llm, self._entries[row].name, self._entries[row].count) for row, llm in llms.items()]
            llm_ops = pd.DataFrame(rows, list(llms))
            ops = pd.concat([ops, llm_ops]).sort_index() if len(ops) else llm_ops

        runs = (ops["count"] > 0).to_numpy()
        infeasible = _first_infeasible(ops, runs)
        why_missing = {} if runs.any() else {"power_w": _NOTHING_RUNS}
        lone_llm = ops.iloc[0] if llms and len(ops) == 1 else None
        return Forecast.on(
            card,
            time_s=_total(ops[runs], TIME, self._error_kinds[runs]),
            power_w=_mean_power(ops[runs]),
            energy_j=_total(ops[runs], ENERGY, self._error_kinds[runs]),
            extrapolated=bool(ops.extrapolated.any()),
            infeasible=infeasible,
            why_missing=why_missing if lone_llm is None else lone_llm.missing | why_missing,
            least_energy=thrift,
            serving=None if lone_llm is None else lone_llm.serving,
            ops=ops,
            cautions=[
                *(warning for llm in llms.values() for warning in llm.cautions),
                *([] if infeasible else _extrapolation_cautions(ops, card.gpu)),
                *_thrift_cautions(thrift, card.gpu),
                *card.cautions(),
            ],
        )

    @cached_property
    def _error_kinds(self) -> NDArray[np.int64]:
        """The same number for the same op, so that listing it twice equals a count of 2."""
        numbers: dict[Hashable, int] = {}
        keys = ((one.op if isinstance(one.op, Op) else repr(one.op), one.backward) for one in self._entries)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], "int64")

    def _explanations(self, ops: pd.DataFrame, gpu: Gpu) -> "pd.Series[Any]":
        costliest = (ops.time_s * ops["count"]).dropna().nlargest(OPS_EXPLAINED).index
        explanations = [Explanation(nearest=self._forward.nearest(row, gpu)) for row in costliest]
        return pd.Series(explanations, costliest, dtype=object)


def _total(ops: pd.DataFrame, columns: Sequence[str], kinds: NDArray[np.int64]) -> Estimate | None:
    values, lows, highs = (ops[column] * ops["count"] for column in columns)
    return None if values.isna().any() else sum_estimates(values, lows, highs, kinds)


def _mean_power(ops: pd.DataFrame) -> Estimate | None:
    """Each op's power and its interval, weighted by the op's time."""
    time_s = (ops.time_s * ops["count"]).to_numpy()
    if not time_s.sum() > 0:
        return None
    return estimate_of(*(float(np.average(ops[column], weights=time_s)) for column in POWER))


def _first_infeasible(ops: pd.DataFrame, runs: NDArray[np.bool_]) -> str | None:
    reasons = ops.infeasible[runs].dropna()
    if reasons.empty:
        return None
    return str(reasons.iloc[0]) if len(ops) == 1 else f"Op {reasons.index[0] + 1}: {reasons.iloc[0]}"


def _extrapolation_cautions(ops: pd.DataFrame, gpu: Gpu) -> Iterator[str]:
    if not (reasons := Counter(reason.rstrip(".") for reason in ops.extrapolation.dropna())):
        return
    which = f"{reasons.total():,} of {counted(len(ops), 'op')} " if len(ops) > 1 else ""
    why = [f"{reason} ({count:,})" if len(reasons) > 1 else reason for reason, count in reasons.most_common(3)]
    yield f"{gpu.id}: {which}extrapolated, so the interval is wider: {'; '.join(why)}."


def _thrift_cautions(best: Thrift | None, gpu: Gpu) -> Iterator[str]:
    if best and gpu.power_limit_w and best.energy_saving > 0.005 and best.power_limit_w < gpu.power_limit_w / 2:
        yield (
            f"{gpu.id}: the driver may refuse a limit as low as {best.power_limit_w:.0f} W "
            "for the least energy. If so, lock the clock instead."
        )
