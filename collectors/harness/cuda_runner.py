"""A CUDA candidate inside its worker. It has the methods of `TorchRunner`, and needs no PyTorch."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from perfscope.collectors.harness.arrays import STORAGE, Array, arrays_in, dtype_name, is_real, mapped
from perfscope.collectors.harness.card import Card
from perfscope.collectors.harness.kernel_arguments import kernel_values
from perfscope.collectors.harness.wire import CallLoop, CallOutputs, CandidateError, loop_for
from perfscope.collectors.source.compiled import InfeasibleError
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.includes import with_headers
from perfscope.collectors.source.nvrtc import compile_cuda
from perfscope.core.candidate import Buffer, Candidate

_MARGIN_BYTES = 4096
_POISON = 0xFF
"""NaN in every real type, so that an element that is never written shows."""
_MARGIN = 0xFE
_LARGEST_WHOLE = 100


class _Memory:
    """A buffer between two margins that nothing may write to, and room for copies of it."""

    def __init__(self, card: Card, buffer: Buffer) -> None:
        self.dtype, self.elements, self.role = dtype_name(buffer.dtype) or "", buffer.elements, buffer.role
        self.width = np.dtype(STORAGE[self.dtype]).itemsize
        self.size, self._card = self.elements * self.width, card
        self.live = card.allocate(self.size + 2 * _MARGIN_BYTES) + _MARGIN_BYTES
        card.fill(self.live - _MARGIN_BYTES, self.size + 2 * _MARGIN_BYTES, _MARGIN)
        self._copies: dict[str, int] = {}

    def spare(self, name: str) -> int:
        if name not in self._copies:
            self._copies[name] = self._card.allocate(self.size)
        return self._copies[name]

    def read(self, address: int) -> Array:
        return Array(self.dtype, [self.elements], self._card.download(address, np.empty(self.size, "uint8")))

    def is_overrun(self) -> bool:
        margins = (self.live - _MARGIN_BYTES, self.live + self.size)
        return any((self._card.download(at, np.empty(_MARGIN_BYTES, "uint8")) != _MARGIN).any() for at in margins)


class CudaRunner:
    def __init__(self, device: str, _folder: Path) -> None:
        self._card = Card(device)
        self._card.open()
        self._fastest: tuple[float, Any, Any, float] | None = None

    def verify(self) -> None:
        """No user's code runs on the host here."""

    def load(self, fields: dict[str, Any], _as_reference: bool, _is_reference: bool, folders: list[str]) -> Any:
        candidate, card = msgspec.convert(fields, Candidate), self._card
        source = with_headers(candidate.source or "", "kernel.cu", [Path(folder) for folder in folders], anywhere=True)
        capability = card.identity().attributes.compute_capability or ""
        try:
            compiled = compile_cuda(source, capability, candidate.kernel, candidate.params)
        except (InfeasibleError, NotModelledError) as error:
            raise CandidateError("compile", str(error)) from error
        self._buffers = [_Memory(card, argument) for argument in candidate.args if isinstance(argument, Buffer)]
        self._inputs = [memory for memory in self._buffers if memory.role != "out"]
        values = kernel_values(compiled.ptx, compiled.entry, candidate.args, [memory.live for memory in self._buffers])
        function = card.function(card.module(compiled.cubin), compiled.entry)
        self._launch = card.launcher(
            function, candidate.grid or (), candidate.block or (), candidate.shared_bytes, values
        )
        return []

    def build(self, _arguments: list[Any]) -> None:
        """A kernel has no constructor."""

    def draw(self, seed: int) -> list[Array]:
        """Reals have both signs but no mean of 0, which would leave a sum all rounding. Integers may be indices."""
        generator = np.random.default_rng(seed)
        top = min(_LARGEST_WHOLE, *(memory.elements for memory in self._buffers if memory.elements > 1), 1 << 30)
        return [
            Array.of(
                generator.uniform(-0.5, 1, memory.elements)
                if is_real(memory.dtype) or "complex" in memory.dtype
                else generator.integers(2 if memory.dtype == "bool" else top, size=memory.elements, dtype="int8"),
                memory.dtype,
            )
            for memory in self._inputs
        ]

    def run(self, inputs: Any, writes: list[int]) -> CallOutputs:
        self.stage(inputs, inputs, [], writes)
        self._prepare(0)
        self._launch()
        self._card.wait()
        for number, memory in enumerate(self._buffers, 1):
            if memory.is_overrun():
                raise CandidateError("incorrect", f"it writes outside buffer {number}")
        given = enumerate(zip(arrays_in(inputs), self._inputs, strict=True))
        changed = [index for index, (array, memory) in given if not array.same_bits(memory.read(memory.live))]
        return CallOutputs([memory.read(memory.live) for memory in self._outputs], changed)

    def stage(self, first: Any, second: Any, varied: list[int], writes: list[int]) -> None:
        """Timed launches get the start of one draw and the rest of another at the positions ``varied``."""
        ours = [f"{memory.elements} x {memory.dtype}" for memory in self._inputs]
        if ours != (theirs := [f"{array.raw.size} x {array.dtype}" for array in arrays_in(first)]):
            raise CandidateError(
                "incorrect", f"its inputs are {', '.join(ours)}, and the reference's {', '.join(theirs)}"
            )
        for index, (memory, array) in enumerate(zip(self._inputs, arrays_in(first), strict=True)):
            self._card.upload(memory.spare("first"), array.raw)
            if index in varied:
                self._card.upload(memory.spare("second"), arrays_in(second)[index].raw)
        self._first, self._second = first, {index: arrays_in(second)[index] for index in varied}
        self._outputs = [memory for memory in self._buffers if memory.role == "out"] + [self._inputs[i] for i in writes]

    def time(self, weights: list[float], flush: bool) -> list[float]:
        card, times = self._card, []
        for weight in weights:
            card.hold_up()
            self._prepare(weight)
            if flush:
                card.flush_l2()
            times.append(card.time_s(self._launch))
            if self._fastest is None or times[-1] < self._fastest[0]:
                self._fastest = times[-1], self._first, self._second, weight
                for memory in self._outputs:
                    card.copy(memory.spare("kept"), memory.live, memory.size)
        card.wait()
        return times

    def fastest(self) -> tuple[Any, CallOutputs]:
        assert self._fastest
        _, first, second, weight = self._fastest
        seconds = iter(second.get(index) for index in range(len(self._inputs)))

        def spliced(array: Array) -> Array:
            other, cut = next(seconds), int(weight * array.raw.size)
            raw = array.raw if other is None else np.concatenate([other.raw[:cut], array.raw[cut:]])
            return Array(array.dtype, array.shape, raw, array.strides)

        return mapped(first, Array, spliced), CallOutputs(
            [memory.read(memory.spare("kept")) for memory in self._outputs]
        )

    def loop(self, seconds: float, batch: int) -> CallLoop:
        def queue() -> None:
            for _ in range(batch):
                self._launch()

        replay = self._card.graph(queue)
        self._prepare(0)
        replays = loop_for(seconds, replay, 1, self._card.wait)
        return CallLoop(replays.calls * batch, replays.start_s, replays.end_s)

    def _prepare(self, weight: float) -> None:
        for index, memory in enumerate(self._inputs):
            cut = int(weight * memory.elements) * memory.width if index in self._second else 0
            if cut:
                self._card.copy(memory.live, memory.spare("second"), cut)
            self._card.copy(memory.live + cut, memory.spare("first") + cut, memory.size - cut)
        for memory in self._buffers:
            if memory.role == "out":
                self._card.fill(memory.live, memory.size, _POISON)
