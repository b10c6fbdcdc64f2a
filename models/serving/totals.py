"""Each workload's figures, from those of its passes."""

from typing import NamedTuple

import numpy as np

from perfscope.models.runtime.cards import Floats
from perfscope.models.serving.overheads import PassCosts, Passes


class Totals(NamedTuple):
    """One entry a workload."""

    time_s: Floats
    ttft_s: Floats
    itl_s: Floats
    median_itl_s: Floats
    power_w: Floats
    host_share: Floats
    """Of the time, that in which the GPU waits."""


def totals_of(
    passes: Passes, costs: PassCosts, time_margin: Floats | float = 0, power_margin: Floats | float = 0
) -> Totals:
    """The margins move each pass's time and power, in logarithms, to give an end of the intervals.

    A workload's passes repeat the same ops, so they are one kind to `perfscope.core.sums`, and their ends add.
    """

    def total(values: Floats) -> Floats:
        return np.bincount(passes["workload"], values).astype(float)

    def mean(values: Floats) -> Floats:
        return total(repeats * costs.pass_s * values) / total(repeats * costs.pass_s)

    repeats, decodes, pass_s = passes["repeats"], passes["decoding"] > 0, costs.pass_s * np.exp(time_margin)
    with np.errstate(invalid="ignore"):
        # In a server, new prompts hold up the running requests.
        itl_s = total(repeats * pass_s * (decodes | passes["server"])) / total(repeats * decodes)
    return Totals(
        time_s=total(repeats * pass_s),
        ttft_s=total(passes["before_first_token"] * pass_s),
        itl_s=itl_s,
        median_itl_s=np.where(np.isnan(itl_s), np.nan, total(passes["in_median"] * pass_s)),
        power_w=mean(costs.power_w * np.exp(power_margin)),
        host_share=mean(costs.waiting),
    )
