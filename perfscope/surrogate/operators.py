"""The operator models as a forecaster, for candidates that say what work they do."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfscope.core.candidate import Candidate
from perfscope.core.errors import PerfscopeError
from perfscope.core.op_table import ops_table
from perfscope.models.feasibility import infeasible_reasons
from perfscope.models.forecaster import ENERGY, TIME, Forecaster
from perfscope.surrogate.forecaster import Z90, Opinions, SearchEvidence

_OWN_KERNEL_SPREAD = 0.7
"""The models know libraries' kernels. Source or tuning parameters can put a candidate this far from them."""


class OperatorForecaster:
    name = "operator models"
    costly = False

    def forecast(self, candidates: Sequence[Candidate], evidence: SearchEvidence) -> Opinions:
        log_cost, spread = np.full(len(candidates), np.nan), np.full(len(candidates), np.nan)
        ops = list(dict.fromkeys(candidate.op for candidate in candidates if candidate.op))
        if not ops:
            return Opinions(log_cost, spread, absolute=True)
        if evidence.gpu is None:
            warning = "The operator models need a GPU from `perfscope gpus` or a specification, so they are not used."
            return Opinions(log_cost, spread, absolute=True, warnings=[warning])
        try:
            table, models = ops_table(ops), Forecaster.for_user(evidence.gpu)
            reasons = infeasible_reasons(table, evidence.gpu)
            forecasts = models.forecast(table[pd.isna(reasons)]).reindex(table.index)
        except PerfscopeError as error:
            return Opinions(log_cost, spread, absolute=True, warnings=[f"The operator models are not used: {error}"])
        costs = np.log(forecasts[list(TIME if evidence.objective == "time" else ENERGY)].to_numpy("float64"))
        row_of = {op: row for row, op in enumerate(ops)}
        infeasible = {}
        for position, candidate in enumerate(candidates):
            if not candidate.op:
                continue
            row = row_of[candidate.op]
            log_cost[position], low, high = costs[row]
            own_kernel_spread = _OWN_KERNEL_SPREAD if candidate.source or candidate.params else 0
            spread[position] = np.hypot((high - low) / (2 * Z90), own_kernel_spread)
            if pd.notna(reasons[row]):
                infeasible[position] = str(reasons[row])
        return Opinions(log_cost, spread, absolute=True, infeasible=infeasible, warnings=list(models.cautions()))
