"""The counted work of a Python candidate's call, held against its reference's.

Fewer FLOPs or fewer intermediates may be a better algorithm, so those alone raise no flag. What no algorithm can do
without is to write all of the output, and to read all of the input on which that depends.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from perfscope.analysis.units import counted, percent, quantity
from perfscope.collectors.virtual.calls.record import TensorView, one_line
from perfscope.core.candidate import Candidate
from perfscope.core.ops import Op
from perfscope.models.calls import CallForecast, CallLaunch
from perfscope.surrogate.python_calls import CandidateCall
from perfscope.surrogate.verdicts.coverage import Coverage, bytes_of, coverage_of
from perfscope.surrogate.verdicts.ops import op_of, short_of_op
from perfscope.surrogate.verdicts.work import (
    ABOUT_HALF,
    FAR_LESS,
    FEWEST_FLOPS,
    NEARLY_ALL,
    CandidateWork,
    Flag,
    Step,
    is_countable,
    only_scales,
    only_share,
)

_SELECTS = re.compile(
    r"aten::_?(tril|triu|diag|trace|index|gather|scatter|take|embedding|masked|where|cat$|stack|.*_pad|nll_loss|grid_s)"
)
"""Operators whose result may depend on a part of their input, or be zero in a part."""
_STRIDES = re.compile(r"aten::.*(conv|pool|upsample|im2col)")
"""Operators that may step over some of their input."""
_MAY_TAKE_A_MASK = re.compile(r"aten::.*(softmax|attention)")
_SHAPED_BY_VALUES = re.compile(r"aten::_?(nonzero|masked_select|unique|bincount|index$|repeat_interleave|local_scalar)")
_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm")
_UNDER_A_TRIANGLE = 0.45
_SECTOR_BYTES = 32
_MOST_NAMES = 3
Shapes = tuple[tuple[int, ...], ...]


def work_of_calls(
    candidates: Sequence[Candidate], results: Sequence[CandidateCall], reference: Candidate
) -> list[CandidateWork]:
    """``reference`` is the search's. Candidates that have no reference but one another are held to the majority."""
    calls = [_Call(result.call) for result in results]
    peers = [call for call, result in zip(calls, results, strict=True) if result.has_only_peers]
    if all(candidate.id != reference.id for candidate in candidates):  # it was read before these were added
        peers += [_Call(one.reference) for one in results if one.has_only_peers and one.reference][:1]
    typical = _typical(peers)
    work = []
    for candidate, result, call in zip(candidates, results, calls, strict=True):
        own_reference = _Call(result.reference) if result.reference else None
        theirs = typical.get(call.input_shapes) if result.has_only_peers else own_reference
        can_judge = theirs is not None and theirs is not call and theirs.can_judge(call)
        counted_work = _work(call, theirs if can_judge else None, op_of(candidate, reference))
        work.append(replace(counted_work, problem=_problem(candidate, reference, call)))
    return work


def _problem(candidate: Candidate, reference: Candidate, call: "_Call") -> Hashable:
    """The text of the reference that was named for it, or with none the shapes of its inputs."""
    if candidate.reference_source is None and reference.reference:
        return reference.source
    if candidate.reference_source not in (None, candidate.source):
        return candidate.reference_source
    return call.input_shapes or None


def _typical(peers: Sequence["_Call"]) -> dict[Shapes, "_Call"]:
    """For each set of inputs on whose result's shapes most agree, the one of those that reads most of its inputs."""
    by_inputs: dict[Shapes, list[_Call]] = defaultdict(list)
    for peer in peers:
        if peer.can_judge(peer):
            by_inputs[peer.input_shapes].append(peer)
    typical = {}
    for inputs, calls in by_inputs.items():
        ((outputs, votes),) = Counter(call.output_shapes for call in calls).most_common(1)
        if 2 * votes > len(calls):
            agreeing = (call for call in calls if call.output_shapes == outputs)
            typical[inputs] = max(agreeing, key=lambda call: round(sum(map(call.read_share, call.inputs)), 1))
    return typical


def _work(ours: "_Call", theirs: "_Call | None", op: Op | None) -> CandidateWork:
    """A call that did not get to its end shows nothing."""
    call = ours.forecast
    if not ours.has_ended:
        return CandidateWork()
    steps = [_step(call, launch) for launch in call.launches] if call.time_s else []
    shortfalls = list(_unwritten(ours)) or list(_partly_covered(ours, theirs)) or list(_too_little(ours, theirs))
    if steps and all(is_countable(step.kernel.analysis.counts) for step in steps if step.kernel):
        moved_bytes, written_bytes = sum(step.moved_bytes for step in steps), sum(map(bytes_of, ours.outputs))
        shortfalls += short_of_op(op, flops=ours.flops, moved_bytes=moved_bytes, written_bytes=written_bytes)
    flags = [*_kernel_not_called(call), *(_wrong_shape(ours, theirs) if theirs else ()), *shortfalls]
    return CandidateWork(time_s=call.time_s, energy_j=call.energy_j, steps=steps, flags=flags)


def _step(call: CallForecast, launch: CallLaunch) -> Step:
    return Step(
        name=launch.name,
        count=len(launch.rows),
        time_s=launch.time_s.value if launch.time_s else 0,
        moved_bytes=float(_operators(call, launch.rows).dram_bytes.sum()),
        is_library=launch.kind != "kernel",
        on_tensor_cores=any(str(precision).endswith("_tc") for precision in _operators(call, launch.rows).precision),
        kernel=launch.kernel.forecast if launch.kernel else None,
    )


def _operators(call: CallForecast, rows: Sequence[int]) -> pd.DataFrame:
    """Those behind these activities, each once."""
    if call.run is None:
        return pd.DataFrame(columns=["flops", "dram_bytes", "precision"])
    return call.run.operators.reindex(call.run.activities.operator.iloc[list(rows)].dropna().unique())


@dataclass
class _Call:
    forecast: CallForecast

    @property
    def inputs(self) -> tuple[TensorView, ...]:
        return self.forecast.tensors.inputs

    @property
    def outputs(self) -> tuple[TensorView, ...]:
        return self.forecast.tensors.outputs

    @property
    def input_shapes(self) -> Shapes:
        return tuple(view.shape for view in self.inputs)

    @property
    def output_shapes(self) -> Shapes:
        return tuple(view.shape for view in self.outputs)

    @property
    def has_ended(self) -> bool:
        failure = self.forecast.failure
        return self.forecast.run is not None and not (failure and failure.is_certain)

    @cached_property
    def coverage(self) -> Coverage | None:
        return coverage_of(self.forecast)

    @cached_property
    def flops(self) -> float:
        return float(_operators(self.forecast, [row for one in self.forecast.launches for row in one.rows]).flops.sum())

    def runs(self, operators: re.Pattern[str]) -> bool:
        return any(operators.match(use.name) for use in self.forecast.tensors.uses)

    def role(self, buffer: int) -> str | None:
        buffers = self.forecast.tensors.buffers
        return buffers[buffer].role if buffer < len(buffers) else None

    def can_judge(self, other: "_Call") -> bool:
        """A reference must have the same inputs, and write its own output."""
        return self.has_ended and self.input_shapes == other.input_shapes and not any(_unwritten(self))

    @cached_property
    def selects(self) -> bool:
        """Whether its result may depend on only a part of the data: it masks, gathers, or drops what it computed."""
        if self.coverage is None or self.runs(_SELECTS):
            return True
        kernels_traffic = self.coverage.by_kernels.values()
        if not all(NEARLY_ALL * one.given <= max(one.read, one.written) < math.inf for one in kernels_traffic):
            return True
        returned = {view.buffer: bytes_of(view) for view in self.outputs}
        return any(
            0 < traffic.read + returned.get(buffer, 0) < NEARLY_ALL * traffic.written
            for buffer, traffic in self.coverage.by_all.items()
        )

    def read_share(self, view: TensorView) -> float:
        """Of an input."""
        if self.coverage is None or not bytes_of(view):
            return 1
        return min(self.coverage.by_all[view.buffer].read / bytes_of(view), 1)


def _name_of(view: TensorView, among: tuple[TensorView, ...], noun: str) -> str:
    return f"its {noun}" if len(among) == 1 else f"{noun} {among.index(view) + 1}"


def _kernel_not_called(call: CallForecast) -> Iterator[Flag]:
    has_own_launch = any(launch.kind == "kernel" for launch in call.launches)
    has_hidden_launch = any(not use.name.startswith("aten::") for use in call.tensors.uses)
    if call.kernels_defined and not has_own_launch and not has_hidden_launch:
        instead = "library operators do all the work" if call.launches else "it launches nothing"
        yield Flag("kernel not called", f"it never calls {' or '.join(call.kernels_defined[:_MOST_NAMES])}: {instead}")


def _wrong_shape(ours: _Call, theirs: _Call) -> Iterator[Flag]:
    """A call that returns nothing may have worked in place."""
    if not theirs.outputs or ours.runs(_SHAPED_BY_VALUES) or theirs.runs(_SHAPED_BY_VALUES):
        return
    if any(
        launch.kind == "kernel" and not launch.kernel for call in (ours, theirs) for launch in call.forecast.launches
    ):
        return  # the shapes of code that was not read are guessed
    shapes, expected = ([list(view.shape) for view in call.outputs] for call in (ours, theirs))
    if not shapes and any(theirs.role(view.buffer) == "input" for view in theirs.outputs):
        return
    if len(shapes) != len(expected):
        yield Flag("wrong shape", f"it returns {counted(len(shapes), 'GPU tensor')}, and its reference {len(expected)}")
        return
    for shape, expected_shape in zip(shapes, expected, strict=True):
        if shape != expected_shape:
            yield Flag("wrong shape", f"it returns the shape {shape}, and its reference {expected_shape}")


def _unwritten(call: _Call) -> Iterator[Flag]:
    """Memory that is returned, or that a kernel began to fill and an operator reads, with parts never written."""
    if call.coverage is None:
        return
    for view in call.outputs:
        written = call.coverage.by_all[view.buffer].written
        if call.role(view.buffer) == "other" and written < NEARLY_ALL * bytes_of(view):
            how_much = only_share(written / bytes_of(view))
            output = _name_of(view, call.outputs, "output")
            yield Flag("unwritten output", f"it writes {how_much} of {output}, of shape {list(view.shape)}")
    for use in call.forecast.tensors.uses:
        if use.written is None or call.runs(_SELECTS):
            continue
        for view in use.tensors:
            traffic = call.coverage.by_all[view.buffer]
            is_intermediate = call.role(view.buffer) == "other" and view.buffer in call.coverage.by_kernels
            if is_intermediate and 0 < traffic.written < ABOUT_HALF * min(bytes_of(view), traffic.read):
                share = only_share(traffic.written / bytes_of(view))
                yield Flag("unwritten output", f"it writes {share} of a tensor that {one_line(use.name)} then reads")
                return


def _partly_covered(ours: _Call, theirs: _Call | None) -> Iterator[Flag]:
    """A kernel that leaves most of its result as it was, zeroed or not, and most of an operand unread."""
    if ours.coverage is None or (theirs and theirs.selects):
        return
    least = ABOUT_HALF if theirs else FAR_LESS
    for name, buffers in ours.coverage.of_kernel.items():
        given = [ours.coverage.by_kernels[buffer] for buffer in buffers if ours.role(buffer) != "weight"]
        written = [one.written / one.given for one in given if one.written and one.given]
        read = [one.read / one.given for one in given if one.read and one.given]
        if written and read and max(written) < least and min(read) < least and not _walks_diagonal(ours, buffers):
            shares = f"writes {only_share(max(written))} of its result, and reads {percent(min(read))} of an operand"
            yield Flag("too little work", f"{name} {shares}")


def _walks_diagonal(call: _Call, buffers: set[int]) -> bool:
    return any(_reads_diagonal(call, view) for view in call.inputs if view.buffer in buffers)


def _reads_diagonal(call: _Call, view: TensorView) -> bool:
    """Whether it reads as much of a square matrix as its diagonal holds."""
    if not _is_square(view):
        return False
    elements_per_row = call.read_share(view) * view.shape[-1]
    return NEARLY_ALL <= elements_per_row <= 2 * _SECTOR_BYTES / max(view.element_bytes, 1)


def _is_square(view: TensorView) -> bool:
    return len(view.shape) >= 2 and view.shape[-1] == view.shape[-2] > _SECTOR_BYTES


def _too_little(ours: _Call, theirs: _Call | None) -> Iterator[Flag]:
    if theirs is None or theirs.coverage is None or ours.coverage is None:
        return
    if not ours.forecast.launches:
        if theirs.flops:
            yield Flag(
                "too little work", f"it launches nothing, and its reference does {quantity(theirs.flops, 'FLOP')}"
            )
        return
    if theirs.selects or any(_reads_diagonal(ours, view) for view in ours.inputs):
        return
    if _is_one_product(theirs) and _may_be_diagonal(ours):
        return
    has_known_flops = ours.forecast.time_s is not None
    flop_share = ours.flops / theirs.flops if has_known_flops and theirs.flops else 1
    unread = list(_unread_inputs(ours, theirs))
    if unread and (not theirs.runs(_STRIDES) or flop_share < FAR_LESS):
        yield from unread
    elif flop_share < FEWEST_FLOPS and _is_one_product(theirs):
        flops = quantity(theirs.flops, "FLOP")
        yield Flag("too little work", f"it does {percent(flop_share)} of the {flops} of its reference's product")


def _unread_inputs(ours: _Call, theirs: _Call) -> Iterator[Flag]:
    """Weights are left out, since they may have been folded beforehand, and so is what it returns as it is."""
    returned = {view.buffer for view in ours.outputs}
    needed = [
        (view, ours.read_share(view))
        for view, their_view in zip(ours.inputs, theirs.inputs, strict=True)
        if theirs.read_share(their_view) >= NEARLY_ALL and (view.buffer not in returned or ours.read_share(view))
    ]
    may_replace_mask = theirs.runs(_MAY_TAKE_A_MASK) and any(share >= NEARLY_ALL for _, share in needed)
    for view, share in needed:
        if may_replace_mask and (_is_square(view) or not share):
            continue
        if share < (_UNDER_A_TRIANGLE if _is_square(view) else ABOUT_HALF):
            how_much = only_share(share)
            name = _name_of(view, ours.inputs, "input")
            yield Flag("too little work", f"it reads {how_much} of {name}, and its reference all of it")


def _may_be_diagonal(call: _Call) -> bool:
    """A kernel's footprint along a diagonal is estimated too high, so this goes by its FLOPs."""
    skips_some = any(_is_square(view) and 0 < call.read_share(view) < NEARLY_ALL for view in call.inputs)
    return skips_some and only_scales(call.flops, sum(map(bytes_of, call.outputs)))


def _is_one_product(call: _Call) -> bool:
    """With nothing around a product, no algebra can shorten it. Integer arithmetic is not among the FLOPs."""
    uses = call.forecast.tensors.uses
    if len(uses) != 1 or uses[0].name not in _PRODUCTS:
        return False
    return all("float" in view.dtype for view in uses[0].tensors)
