"""Skips the iterations of a loop that repeat, so that a long loop costs no more to emulate than a short one.

Once a loop's counters have advanced evenly twice, its comparisons tell each warp how many iterations will take the same
path as the last one. Call those a stretch. The warp runs a few iterations of each stretch, and each stands for a span
of iterations around it. To skip, the counters are moved on by their strides.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.ptx.flow import Loop
from perfscope.collectors.source.ptx.induction import LoopAnalysis
from perfscope.collectors.source.ptx.registers import ALL_LANES, Registers, read
from perfscope.collectors.source.ptx.syntax import Instruction
from perfscope.collectors.source.ptx.values import RELATIONS, Array, cast, ceil_div, uniform

_ENDLESS_ITERATIONS = 2.0**40
_NEVER = np.inf
_MAX_UNEVEN_STREAK = 3
"""Iterations for which a counter may advance unevenly before it stops counting as one."""


class ComparedOperands(NamedTuple):
    """The operands of a ``setp``, and the lanes that ran it."""

    left: Array
    right: Array
    lanes: Array


@dataclass(eq=False)
class Iteration:
    """An iteration that is really run. Arrays are by (block, warp, 1)."""

    run: "LoopRun"
    index: Array
    count: Array | None = None
    """How many iterations it stands for, or None if only for itself."""
    before: Array | None = None
    """How many of those come before it."""
    comparisons: dict[Instruction, ComparedOperands] = field(default_factory=dict)

    def note_comparison(self, instruction: Instruction, registers: Registers, lanes: Array) -> None:
        """Keep a linear comparison's operands, the first time that this iteration makes it."""
        if instruction in self.run.induction.comparisons and instruction not in self.comparisons:
            kind = "s64" if instruction.type in ("u64", "b64") else instruction.type
            left, right = read(registers, instruction.sources[0], kind), read(registers, instruction.sources[1], kind)
            self.comparisons[instruction] = ComparedOperands(left, right, lanes)


class LoopRun:
    """One entry into a loop, by all the warps that enter it together."""

    def __init__(self, analysis: LoopAnalysis, registers: Registers) -> None:
        self._analysis, self._registers = analysis, registers
        self.induction = analysis.induction()
        self._next_index = uniform(0, "i8")
        self._last_two: list[Iteration] = []
        self._span = uniform(1, "i8")
        """The most iterations that one stands for. It only grows."""
        self._uneven_streaks = dict.fromkeys(self.induction.counters, 0)
        """For each register that looked like a counter, for how many iterations in a row its stride has changed."""
        self._given_up: frozenset[str] = frozenset()
        self._values_at_start: dict[str, Array] = {}
        self._strides: dict[str, Array] = {}

    def begin_iteration(self, mask: Array, samples: int, exits_only: bool) -> Iteration:
        """Move to the next iteration to run, so that about ``samples`` of each stretch are run, or all if that is 0.

        With ``exits_only``, a stretch lasts until the loop ends, even if its path changes on the way.
        """
        iteration = Iteration(self, self._next_index)
        if samples and self._is_predictable():
            count = self._next_span(self._stretch_left(mask, exits_only), samples)
            if (count > 1).any():
                before = count // 2
                iteration = Iteration(self, self._next_index + before, count, before)
                self._skip(mask, before)
        self._values_at_start = {name: self._signed(name) for name in self._uneven_streaks}
        return iteration

    def end_iteration(self, iteration: Iteration, mask: Array) -> None:
        """For the lanes that go on: measure the counters' strides, and skip the rest of the iteration's span."""
        for name, start in self._values_at_start.items():
            value = self._signed(name)
            stride, last_stride = value - cast(start, value.dtype), self._strides.get(name)
            has_changed = last_stride is not None and ((stride != last_stride) & mask).any()
            self._uneven_streaks[name] = self._uneven_streaks[name] + 1 if has_changed else 0
            self._strides[name] = stride
        uneven = frozenset(name for name, streak in self._uneven_streaks.items() if streak >= _MAX_UNEVEN_STREAK)
        self.induction = self._analysis.induction(uneven | self._given_up)

        self._last_two = [*self._last_two[-1:], iteration]
        self._next_index = iteration.index + 1
        if iteration.count is not None and iteration.before is not None:
            after = iteration.count - iteration.before - 1
            self._skip(mask, after)
            self._next_index = self._next_index + after

    def stop_following_tiles(self) -> None:
        """Leave the counters that start again with each tile standing, so that a skip can pass many tiles."""
        self._given_up = self._analysis.restarted
        self.induction = self._analysis.induction(self._given_up)

    def _is_predictable(self) -> bool:
        streaks = (self._uneven_streaks[name] for name in self.induction.counters)
        some_counter_in_doubt = any(0 < streak < _MAX_UNEVEN_STREAK for streak in streaks)
        return len(self._last_two) == 2 and self.induction.can_skip and not some_counter_in_doubt

    def _next_span(self, stretch: Array, samples: int) -> Array:
        """How many iterations the next one is to stand for."""
        # Odd spans visit every remainder by a power of two, and have a middle.
        self._span = np.maximum(self._span, ceil_div(stretch, samples) | 1)
        # An irregular loop may also repeat every 3 or 5 iterations, and a span must not keep in step with that.
        while self.induction.is_irregular and (in_step := np.gcd(self._span, 3 * 5) > 1).any():
            self._span = self._span + 2 * in_step
        # Where a guard ends a stretch, its last iteration is run too, since it marks the end of a buffer.
        is_outermost = len(self._analysis.loop.header.loops) == 1
        if (
            is_outermost
            and not self.induction.follows_tiles
            and self.induction.comparisons != self.induction.exit_tests
        ):
            stretch = stretch - 1
        span: Array = np.clip(stretch, 1, self._span)
        return span

    def _signed(self, register: str) -> Array:
        value = self._registers.get(register)
        return uniform(0, "i4") if value is None else value.view(f"i{value.itemsize}")

    def _skip(self, mask: Array, iterations: Array) -> None:
        iterations = iterations if mask is ALL_LANES else iterations * mask
        for name in self.induction.counters:
            if self._strides[name].any():
                value = self._signed(name)
                self._registers[name] = value + (self._strides[name] * iterations).astype(value.dtype)

    def _stretch_left(self, mask: Array, exits_only: bool) -> Array:
        """For each warp, how many iterations from the next one on will compare as the last one did."""
        earlier, last = self._last_two
        apart = last.index - earlier.index
        first_change = uniform(_NEVER, "f8")
        for instruction in self.induction.exit_tests if exits_only else self.induction.comparisons:
            if (new := last.comparisons.get(instruction)) is None:
                continue
            old = earlier.comparisons.get(instruction) or new._replace(lanes=~ALL_LANES)
            by_lane = _iterations_until_change(instruction, old, new, apart)
            if new.lanes is not old.lanes:  # A lane that has compared only once has no slope yet.
                by_lane = np.where(old.lanes, by_lane, 0)
            if new.lanes is not ALL_LANES or mask is not ALL_LANES:
                by_lane = np.where(new.lanes & mask, by_lane, _NEVER)
            first_change = np.minimum(first_change, by_lane.min(2, keepdims=True))

        is_running = mask.any(2, keepdims=True)
        already_passed = self._next_index - last.index
        stretch = np.where(is_running, np.maximum(first_change - already_passed, 0), 0)
        if (stretch + self._next_index * is_running > _ENDLESS_ITERATIONS).any():
            if not self.induction.is_irregular:
                raise endless_loop(self._analysis.loop, self._analysis.has_exit_on_data)
            return uniform(0, "i8")
        if (stretch == stretch.flat[0]).all():  # One number for all warps keeps the counters' arrays small.
            stretch = stretch[:1, :1]
        return stretch.astype("i8")


def endless_loop(loop: Loop, has_exit_on_data: bool = False) -> NotModelledError:
    if has_exit_on_data:
        return NotModelledError(f"Only data can end the loop at line {loop.line}, so its length is unknown.")
    return NotModelledError(f"The loop at line {loop.line} never ends with these arguments. Check its condition.")


def _slope(old: Array, new: Array, apart: Array) -> Array:
    """The change in each iteration. An unsigned value that has wrapped around has gone down."""
    change = new - old
    signed = change.view(f"i{change.itemsize}") if change.dtype.kind == "u" else change
    slope: Array = signed.astype("f8") / apart
    return slope


def _iterations_until_change(
    instruction: Instruction, old: ComparedOperands, new: ComparedOperands, apart: Array
) -> Array:
    """How many iterations after ``new`` a comparison first comes out differently, if its operands keep their slopes."""
    left, right = new.left, new.right
    left_slope, right_slope = _slope(old.left, left, apart), _slope(old.right, right, apart)
    gap, slope = left.astype("f8") - right, left_slope - right_slope
    relation = RELATIONS[instruction.modifiers[0]]

    if relation in ("eq", "ne"):
        if instruction.type in ("s32", "u32", "b32"):  # They may meet by wrapping around.
            gap = (left - right).view("i4").astype("f8")
        meet_after = -gap / slope
        will_be_equal = (meet_after > 0) & (meet_after == np.rint(meet_after))
        return np.where(meet_after == 0, 1, np.where(will_be_equal, meet_after, _NEVER))

    meet_after = -gap / slope
    if relation in ("gt", "le"):  # With the sides swapped, every relation asks whether the gap is negative.
        gap, slope = -gap, -slope
    rises_to_zero, falls_below_zero = (gap < 0) & (slope > 0), (gap >= 0) & (slope < 0)
    first = np.where(rises_to_zero, np.ceil(meet_after), np.where(falls_below_zero, np.floor(meet_after) + 1, _NEVER))
    if left.dtype.kind == "u":  # As in a range check, the result also changes where an operand wraps around.
        largest = 2.0 ** (8 * left.itemsize) - 1
        for value, own_slope in ((left, left_slope), (right, right_slope)):
            if own_slope.any():
                room = np.where(own_slope > 0, largest - value, value)
                first = np.fmin(first, np.floor(room / np.abs(own_slope)) + 1)
    return first
