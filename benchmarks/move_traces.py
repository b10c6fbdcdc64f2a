"""The error of moving real traces between an H100 and an MI300X, beside that of single ratios of their ceilings.

    python benchmarks/move_traces.py [sealed]

It takes the development programs that were traced on both cards. Name the sealed ones only to publish a figure.
The operator models are trained here without any Hopper card or MI300X, so `perfscope datasets fetch` must have run.
"""

import sys

import pandas as pd

from perfscope.datasets import gpu_of
from perfscope.models.evaluation.programs import with_ratios
from perfscope.models.evaluation.real.traces import read_traces
from perfscope.models.evaluation.scores import score
from perfscope.models.forecaster import Forecaster
from perfscope.models.programs import cases
from perfscope.models.programs.constants import ProgramModel
from perfscope.models.programs.program import Program
from perfscope.models.runtime import RuntimeModel

PAIRED_PROGRAMS = {"development": ("qwen", "timesformer"), "sealed": ("bert", "vit")}


def moves(names: tuple[str, ...], runtime: RuntimeModel) -> pd.DataFrame:
    rows, model = [], ProgramModel.load()
    for name in names:
        programs = {
            trace.gpu: Program(trace.run, Forecaster(gpu_of(trace.gpu), runtime=runtime), model)
            for trace in read_traces([name])
        }
        for source, target in (list(programs), list(programs)[::-1]):
            estimates = programs[source].on(Forecaster(gpu_of(target), runtime=runtime)).run.info.estimates
            for total, estimate in ((key, estimates[key]) for key in ("kernel_time_s", "wall_time_s")):
                source_s, measured = (measured_s(programs[card], total) for card in (source, target))
                found = {"forecast": estimate.value, "low": estimate.low, "high": estimate.high, "measured": measured}
                rows.append(
                    {"total": total, "model": name, "source": source, "gpu": target, "source_s": source_s, **found}
                )
    return pd.DataFrame(rows)


def measured_s(program: Program, total: str) -> float | None:
    activities = program.run.activities
    return program.measured_wall_s if total == "wall_time_s" else activities.time_s[activities.kind == "kernel"].sum()


if __name__ == "__main__":
    pool = cases.operator_rows(1000, ("matmul", "conv2d", "attention", "elementwise", "rows"))
    part = "sealed" if sys.argv[1:] == ["sealed"] else "development"
    table = moves(PAIRED_PROGRAMS[part], RuntimeModel.fit(pool, effort=0.25))
    print(table.to_string(index=False, float_format="{:.3g}".format))
    for total, rows in table.groupby("total"):
        found = score(with_ratios(rows), "moved", str(total))
        baselines = ", ".join(f"{name} {error:.1%}" for name, error in found.baselines.items())
        print(f"{total}: mean error {found.error:.1%}, {found.coverage:.0%} covered; {baselines}")
