"""Forecast one launch of a CUDA or PTX kernel from its source."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import msgspec
import pandas as pd

from perfscope.analysis.report import Report
from perfscope.collectors.source.job import AnalysisFailure, KernelLaunch
from perfscope.collectors.symbols import demangle
from perfscope.core.errors import InputError, UnavailableError
from perfscope.models.forecast import Forecast, Prediction, estimate_columns
from perfscope.models.forecast_parts import CompiledKernel, SourceFinding, SourceLaunch, SourceLine
from perfscope.models.forecaster import Forecaster
from perfscope.models.kernels.counters import counters_of, doubts_of, lines_behind, run_of
from perfscope.models.kernels.forecast import KernelForecast
from perfscope.models.kernels.launches import forecast_launches
from perfscope.workflows.forecasting.question import Question


@dataclass(frozen=True)
class KernelQuestion(Question):
    launch: KernelLaunch
    warm: bool = False
    """Data that fits in L2 is there already."""

    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        setting, gpus = cards[0].setting, [card.gpu for card in cards]
        if setting.power_limit_w:
            raise InputError("A kernel's source is not forecast under a power limit. Give a clock instead.")
        results = forecast_launches([self.launch], gpus, clock_hz=setting.clock_hz, warm=self.warm)
        for gpu, (result,) in zip(gpus, results, strict=True):
            card = Forecaster(gpu, setting)  # a calibration is of the operator models, which have no part in this
            yield self._failed(card, result) if isinstance(result, AnalysisFailure) else self._timed(card, result)

    def prediction(self, forecasts: list[Forecast]) -> Prediction:
        compiled_names = (one.compiled.kernel for one in forecasts if one.compiled and one.compiled.kernel)
        launch = SourceLaunch(
            file=self.launch.source.name,
            kernel=next(compiled_names, self.launch.kernel),
            grid=self.launch.grid,
            block=self.launch.block,
            args=tuple(arg if isinstance(arg, int | float) else "ptr" for arg in self.launch.args),
            clock_hz=forecasts[0].clock_hz,
            warm=self.warm,
        )
        return Prediction(launch=launch, forecasts=forecasts)

    def _timed(self, card: Forecaster, result: KernelForecast) -> Forecast:
        analysis, name = result.analysis, demangle(result.analysis.resources.entry)
        run = run_of(name, self.launch, result, card.gpu)
        findings = [
            SourceFinding(**asdict(one), lines=lines_behind(one.kind, analysis)) for one in Report(run).findings
        ]
        # A saved run has no source, so its notes say where each finding lies.
        places = [f"{one.title}: see {one.places(self.launch.source.name)}." for one in findings if one.lines]
        extrapolated = any(doubt.weight == "high" for doubt in analysis.counts.doubts)
        estimates = estimate_columns(result.time_s, result.power_w, result.energy_j)
        return Forecast.on(
            card,
            time_s=result.time_s,
            power_w=result.power_w,
            energy_j=result.energy_j,
            extrapolated=extrapolated,
            compiled=_compiled(name, result, findings),
            predicted_run=replace(run, info=msgspec.structs.replace(run.info, warnings=(*places, *run.info.warnings))),
            ops=_one_launch(name, estimates, extrapolated=extrapolated),
            cautions=[*doubts_of(analysis), *card.setting.cautions(card.gpu)],
        )

    def _failed(self, card: Forecaster, failure: AnalysisFailure) -> Forecast:
        reason = f"{failure.reason[:1].upper()}{failure.reason[1:].rstrip('.')}."
        if failure.kind == "input":
            raise InputError(f"{self.launch.source.name}: {reason} The options are --kernel and --args.")
        if failure.kind == "unavailable":
            raise UnavailableError(reason)
        return Forecast.on(
            card,
            infeasible=reason if failure.kind == "infeasible" else None,
            why_missing=dict.fromkeys(("time_s", "power_w", "energy_j"), reason),
            compiled=CompiledKernel(),
            ops=_one_launch(self.launch.kernel, estimate_columns(None, None, None), extrapolated=False),
        )


def _one_launch(name: str | None, estimates: dict[str, float], *, extrapolated: bool) -> pd.DataFrame:
    return pd.DataFrame([{"name": name, "count": 1, **estimates, "extrapolated": extrapolated}])


def _compiled(name: str, result: KernelForecast, findings: list[SourceFinding]) -> CompiledKernel:
    analysis, timing = result.analysis, result.timing
    counted = [field for field in SourceLine.__struct_fields__ if field != "line"]
    return CompiledKernel(
        kernel=name,
        architecture=analysis.resources.architecture,
        bound=timing.bound,
        busy={unit: busy_s / timing.time_s for unit, busy_s in timing.busy_s.items()},
        sustained_clock_hz=timing.clock_hz,
        blocks_per_sm=analysis.occupancy.blocks_per_sm,
        occupancy_limit=analysis.occupancy.limit,
        counters=counters_of(result),
        lines=[
            SourceLine(line=line, **{field: round(getattr(work, field)) for field in counted})
            for line, work in sorted(analysis.counts.lines.items())
        ],
        findings=findings,
    )
