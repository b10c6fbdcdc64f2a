"""A launch's totals of what only its machine code shows: spills, and the waits that the assembler's schedule leaves.

The machine code says what one pass through its loops does, and the emulation how many accesses the launch makes.
Together they give the number of passes.
"""

from dataclasses import dataclass

from perfscope.collectors.source.job import Analysis

_REGISTER_BYTES = 4
_LEAST_ACCESS_SHARE = 0.02
"""Where accesses are fewer than this share of the loops' instructions, the instructions count the passes instead."""
_MOST_IN_FLIGHT, _LEAST_IN_FLIGHT = 32, 4
_OVERHEAD_REGISTERS, _REGISTERS_PER_LOAD = 12, 2


@dataclass(frozen=True, kw_only=True)
class Scheduled:
    """Summed over warps."""

    spill_requests: float
    spill_loaded_words: float
    spill_stored_words: float
    local_round_trips: float
    global_round_trips: float
    loop_issue_cycles: float
    """That the warps would take in loops, if each had its SM to itself and every load were instant. 0 if unknown."""


def scheduled_of(analysis: Analysis) -> Scheduled:
    code, counts, work = analysis.resources.machine_code, analysis.counts, analysis.counts.total
    if code is None:
        return _guessed(analysis)
    once, looped = code.once, code.looped
    if looped.accesses >= _LEAST_ACCESS_SHARE * looped.instructions:
        global_requests = work.global_load_requests + work.global_store_requests
        executed = global_requests + work.shared_load_requests + work.shared_store_requests
        in_once, in_pass = once.accesses, looped.accesses
    else:
        executed = work.instructions - work.local_requests
        in_once, in_pass = once.instructions - once.local_requests, looped.instructions - looped.local_requests
    # Warps that leave early, or that take one side of a branch, run only a part of the code outside the loops.
    runs = min(counts.warps, executed / in_once) if in_once else counts.warps
    passes = (executed - runs * in_once) / in_pass if in_pass else 0

    def total(name: str) -> float:
        return float(runs * getattr(once, name) + passes * getattr(looped, name))

    # The emulation has counted the other local accesses, those to arrays on the stack.
    spill_share = max(1 - work.local_requests / max(total("local_requests"), 1), 0)
    if not analysis.resources.spill_store_bytes:
        spill_share = 0
    spill_requests = spill_share * total("local_requests")
    return Scheduled(
        spill_requests=spill_requests,
        spill_loaded_words=spill_share * (total("local_words") - total("local_stored_words")),
        spill_stored_words=spill_share * total("local_stored_words"),
        local_round_trips=total("local_round_trips"),
        global_round_trips=max(min(total("global_round_trips"), work.global_load_requests), work.global_round_trips),
        loop_issue_cycles=passes * looped.issue_cycles,
    )


def _guessed(analysis: Analysis) -> Scheduled:
    """Without machine code, each spill runs as often as an average instruction, and loads in flight need registers."""
    resources, counts, work = analysis.resources, analysis.counts, analysis.counts.total
    runs = max(work.instructions / max(resources.static_instructions, 1), counts.warps)
    loaded, stored = (
        runs * size / _REGISTER_BYTES for size in (resources.spill_load_bytes, resources.spill_store_bytes)
    )
    wanted_in_flight = min(work.global_load_requests / max(work.global_round_trips, 1), _MOST_IN_FLIGHT)
    room_in_flight = max((resources.registers - _OVERHEAD_REGISTERS) / _REGISTERS_PER_LOAD, _LEAST_IN_FLIGHT)
    return Scheduled(
        spill_requests=loaded + stored,
        spill_loaded_words=loaded,
        spill_stored_words=stored,
        local_round_trips=0,
        global_round_trips=work.global_round_trips * max(wanted_in_flight / room_in_flight, 1),
        loop_issue_cycles=0,
    )
