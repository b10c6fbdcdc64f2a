"""Why a candidate is slower than the leader: the few differences that explain most of the gap."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from perfscope.analysis.units import counted, quantity
from perfscope.core.candidate import Objective
from perfscope.surrogate.verdicts.kernel_reasons import NOTABLY_MORE, Cause, kernel_causes, times
from perfscope.surrogate.verdicts.work import NOISE, CandidateWork, Step

_MOST_REASONS, _MOST_NAMES = 3, 3
_LEAST_SHARE = 0.25
"""A cause is told only if it explains this much of what the first does."""
_LIMITS = {
    "dram": "DRAM traffic",
    "l2": "L2 traffic",
    "l1": "its loads and stores",
    "latency": "waits for memory, with too few loads in flight",
    "launch": "the cost of launching it",
    "blocks": "the rate at which blocks start",
    "sfu": "divisions, roots and exponentials",
    "tensor": "the tensor cores",
}
"""By `Timing.bound`. The others are kinds of arithmetic."""
_PRODUCT = re.compile(r"mm$|matmul|conv|attention|linear")


def slower_because(ours: CandidateWork, leader: CandidateWork, objective: Objective) -> list[str]:
    """The weightiest first. Empty where the counts show no clear gap."""
    cost, leading_cost = ours.cost(objective), leader.cost(objective)
    if not (cost and leading_cost and ours.time_s and leader.time_s) or cost.value < NOISE * leading_cost.value:
        return []
    if ours.time_s.value < NOISE * leader.time_s.value:
        power_w, leading_w = cost.value / ours.time_s.value, leading_cost.value / leader.time_s.value
        return [f"draws {quantity(power_w, 'W')} against {quantity(leading_w, 'W')}"]
    return _weightiest(_causes(ours.steps, leader.steps))


def _weightiest(causes: Iterable[Cause]) -> list[str]:
    ordered = sorted(causes, key=lambda cause: -cause.time_s)
    told = [*ordered[:1], *(cause for cause in ordered if cause.time_s >= _LEAST_SHARE * ordered[0].time_s > 0)]
    return list(dict.fromkeys(cause.words for cause in told))[:_MOST_REASONS]


def _causes(ours: Sequence[Step], theirs: Sequence[Step]) -> Iterator[Cause]:
    pairs, extra, lacking = _paired(ours, theirs)
    for step, leading in pairs:
        if step.time_s > NOISE * leading.time_s:
            yield from _step_causes(step, leading, needs_name=len(ours) > 1)
    if (extra_s := sum(step.time_s for step in extra) - sum(step.time_s for step in lacking)) > 0:
        yield Cause(extra_s, _extra_launches(ours, theirs, extra))


def _paired(ours: Sequence[Step], theirs: Sequence[Step]) -> tuple[list[tuple[Step, Step]], list[Step], list[Step]]:
    """The steps that do the same job in both, and those that only we and only they have.

    They go by name, then own kernels and libraries' products by their length, and at last the longest of each.
    """
    extra, lacking = _by_name(ours), _by_name(theirs)
    pairs = [(extra.pop(name), lacking.pop(name)) for name in list(extra) if name in lacking]
    main_steps = [
        [step for step in steps.values() if not step.is_library or _PRODUCT.search(step.name)]
        for steps in (extra, lacking)
    ]
    for step, leading in zip(*main_steps, strict=False):
        pairs.append((extra.pop(step.name), lacking.pop(leading.name)))
    launches, leading_launches = (sum(step.count for step in steps.values()) for steps in (extra, lacking))
    replaces_one_operator = leading_launches == 1 and any(not step.is_library for step in list(extra.values())[:1])
    if 0 < launches <= leading_launches or replaces_one_operator:
        step, leading = next(iter(extra)), next(iter(lacking))
        pairs.append((extra.pop(step), lacking.pop(leading)))
    return pairs, list(extra.values()), list(lacking.values())


def _by_name(steps: Sequence[Step]) -> dict[str, Step]:
    """Longest first. Steps of one name become one, with the kernel of the longest."""
    merged: dict[str, Step] = {}
    for step in sorted(steps, key=lambda step: -step.time_s):
        same = merged.get(step.name)
        merged[step.name] = step if same is None else _added(same, step)
    return dict(sorted(merged.items(), key=lambda item: -item[1].time_s))


def _added(step: Step, other: Step) -> Step:
    count, moved_bytes = step.count + other.count, step.moved_bytes + other.moved_bytes
    return replace(step, count=count, time_s=step.time_s + other.time_s, moved_bytes=moved_bytes)


def _step_causes(step: Step, leading: Step, *, needs_name: bool) -> Iterator[Cause]:
    gap_s = step.time_s - leading.time_s
    takes, against = (quantity(one.time_s, "s") for one in (step, leading))
    if step.count > NOTABLY_MORE * leading.count:
        yield Cause(gap_s, f"launches {step.name} {step.count:,} times, for {takes} against the leader's {against}")
    elif step.kernel and leading.kernel and (causes := kernel_causes(step.kernel, leading.kernel)):
        label = f"{step.name}: " if needs_name else ""
        yield from (Cause(cause.time_s * step.count, label + cause.words) for cause in causes)
    elif step.kernel and leading.is_library:
        how = _limit_of(step, leading)
        yield Cause(
            gap_s, f"its hand-written {step.name} takes {takes}, and the library's {leading.name} {against}{how}"
        )
    elif step.is_library:
        more_bytes = step.moved_bytes > NOTABLY_MORE * leading.moved_bytes > 0
        how = f", and moves {times(step.moved_bytes, leading.moved_bytes)} the bytes" if more_bytes else ""
        yield Cause(gap_s, f"{step.name} takes {takes} against {against} for the leader's {leading.name}{how}")


def _limit_of(step: Step, library: Step) -> str:
    """What holds a kernel back, where the library's gives no counts to compare with."""
    if step.kernel is None:
        return ""
    analysis, bound = step.kernel.analysis, step.kernel.timing.bound
    work, is_product = analysis.counts.total, bool(_PRODUCT.search(library.name))
    faults = {
        f"spills {analysis.resources.spill_store_bytes:,} bytes a thread": analysis.resources.spill_store_bytes,
        f"launches only {counted(analysis.counts.blocks, 'block')}": bound == "idle SMs",
        "has uncoalesced loads": work.global_load_sectors > 2 * work.global_load_ideal_sectors,
        "has uncoalesced stores": bound == "l2" and work.global_store_sectors > 2 * work.global_store_ideal_sectors,
        "has bank conflicts": bound == "l1" and work.shared_wavefronts > 2 * work.shared_ideal_wavefronts,
        "queues atomics on one address": bound == "atomics",
        "computes in FP64": bound == "fp64",
        "keeps no tiles in shared memory": is_product and not work.shared_load_requests,
        "reads shared memory for nearly every multiply-add": is_product
        and not work.tensor_flops
        and 4 * work.shared_load_requests > work.fp32_instructions,
        "uses no tensor cores": library.on_tensor_cores and not work.tensor_flops,
    }
    found = [words for words, has_it in faults.items() if has_it][:2]
    if found:
        return f": it {' and '.join(found)}"
    return f": it is limited by {_LIMITS.get(bound, 'the instructions that it executes')}"


def _extra_launches(ours: Sequence[Step], theirs: Sequence[Step], extra: Sequence[Step]) -> str:
    launches, leading_launches = (sum(step.count for step in steps) for steps in (ours, theirs))
    moved, leading_moved = (sum(step.moved_bytes for step in steps) for steps in (ours, theirs))
    names = ", ".join(step.name for step in extra[:_MOST_NAMES]) + (" and others" if extra[_MOST_NAMES:] else "")
    words = f"spends {quantity(sum(step.time_s for step in extra), 's')} in {names}"
    if launches > leading_launches:
        words += f": {counted(launches, 'launch', 'launches')} against {leading_launches:,}"
    return (
        f"{words}, moving {times(moved, leading_moved)} the bytes"
        if moved > NOTABLY_MORE * leading_moved > 0
        else words
    )
