"""All of a run's findings, ordered by what they could gain."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from perfscope.analysis.chains import Chain
from perfscope.analysis.finding import Finding
from perfscope.analysis.kernel_findings import kernel_findings
from perfscope.analysis.run_findings import run_findings
from perfscope.analysis.timeline import Timeline
from perfscope.core.run import Run

SMALLEST_GAIN = 0.005


def find_all(
    run: Run,
    launches: pd.DataFrame,
    timelines: dict[int, Timeline],
    chains: list[Chain],
    from_models: Sequence[Finding],
) -> list[Finding]:
    """Each gain is a limit for that fix alone. Fixes overlap, so gains do not add up.

    A finding ``from_models`` has the better estimate of its gain, so it takes the place of a rule's of the same kind.
    """
    untimed = ~run.activities.device.isin(list(timelines))
    whole_s = sum(timeline.span_s for timeline in timelines.values()) + float(run.activities.time_s[untimed].sum())
    if not whole_s > 0:
        return []
    found = [*run_findings(run, timelines, chains), *kernel_findings(run, launches)]
    modelled_kinds = {finding.kind for finding in from_models if finding.gain_s >= SMALLEST_GAIN * whole_s}
    found = [*(finding for finding in found if finding.kind not in modelled_kinds), *from_models]
    found = [replace(finding, gain_fraction=min(finding.gain_s / whole_s, 1.0)) for finding in found]
    return sorted((f for f in found if f.gain_fraction >= SMALLEST_GAIN), key=lambda finding: -finding.gain_s)
