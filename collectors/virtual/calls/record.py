"""What one call did. All of it was written by the candidate's process, so it is checked like any other input."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from perfscope.collectors.virtual.compiled_launches import RecordedKernel, read_compiled_launches
from perfscope.collectors.virtual.journals import JournalContents, read_journals

_RESULT = "result"
_MOST_RESULT_BYTES = 64 << 20
_MOST_LAUNCHES, _MOST_DISTINCT_LAUNCHES = 500_000, 20_000
_MOST_REASON_CHARACTERS = 600
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class TensorView(msgspec.Struct, frozen=True):
    """A tensor on the virtual GPU."""

    buffer: Count
    """Its allocation, as a position in `CallTensors.buffers`. Views of one another share it."""
    shape: tuple[Count, ...]
    strides: tuple[Count, ...]
    offset: Count
    """Strides and offset count elements."""
    dtype: str
    element_bytes: Count


class Allocation(msgspec.Struct, frozen=True):
    size_bytes: Count
    role: Literal["input", "weight", "other"]
    """A module's parameters and buffers are its weights."""


class TensorUse(msgspec.Struct, frozen=True):
    """One operator, copy or launch of the call, with its tensors. Views and `torch.empty` are no uses."""

    name: str
    rows: tuple[Count, ...]
    """Its rows in the run's activities. There are none where torch.compile fuses it into a later kernel."""
    tensors: tuple[TensorView, ...]
    """Its arguments."""
    written: tuple[TensorView, ...] | None
    """``None`` for a Triton or CUDA kernel, which may write any of its arguments."""
    pointers: tuple[tuple[Count, Count], ...] = ()
    """Of such a kernel, pairs of a position among its launch's arguments and the one of `tensors` that it points to."""


class CallTensors(msgspec.Struct, frozen=True, kw_only=True):
    buffers: tuple[Allocation, ...] = ()
    inputs: tuple[TensorView, ...] = ()
    outputs: tuple[TensorView, ...] = ()
    """The GPU tensors that it returned."""
    uses: tuple[TensorUse, ...] = ()
    """In order. What a CUDA graph replays is not among them."""


class CallFailure(msgspec.Struct, frozen=True, tag=True):
    kind: Literal["compile", "runtime", "not modelled", "limit"]
    """The first two would happen on a real GPU too. The others only say that it cannot be read here."""
    reason: str

    @property
    def is_certain(self) -> bool:
        return self.kind in ("compile", "runtime")

    @property
    def sentence(self) -> str:
        """The reason may open with the name of a kernel, which keeps its case."""
        first, opens_with_word = self.reason[:1], self.reason.partition(" ")[0].isalpha()
        return f"{first.upper() if opens_with_word else first}{self.reason[1:].rstrip('.')}."


class CallRecord(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    journal: JournalContents
    """Of the call alone, without building the module, making the inputs, autotuning or a first call."""
    kernels: list[RecordedKernel]
    tensors: CallTensors


class _Report(msgspec.Struct, frozen=True):
    """What `inject.one_call` returns."""

    failure: CallFailure | None = None
    tensors: CallTensors = CallTensors()


decode_call = msgspec.msgpack.Decoder(CallRecord | CallFailure).decode


def write_call(folder: Path, report: dict[str, Any]) -> None:
    """Runs in the candidate's process. A journal names files, and only there is it safe to open them."""
    said = msgspec.convert(report, _Report)
    journals = [journal for journal in read_journals(folder) if journal.launches] or [JournalContents()]
    result: CallRecord | CallFailure
    if said.failure:
        result = said.failure
    elif len(journals) > 1:
        result = CallFailure("not modelled", "it uses the GPU from several processes")
    else:
        result = CallRecord(journal=journals[0], kernels=read_compiled_launches(folder), tensors=said.tensors)
    (folder / _RESULT).write_bytes(msgspec.msgpack.encode(result))


def read_call(folder: Path) -> CallRecord | CallFailure | None:
    """From the scratch folder of a process that has ended. ``None`` if it ended before it could report."""
    try:
        with (folder / _RESULT).open("rb") as file:
            data = file.read(_MOST_RESULT_BYTES + 1)
        if len(data) > _MOST_RESULT_BYTES:
            return CallFailure("limit", f"the record of its call takes over {_MOST_RESULT_BYTES >> 20} MB")
        result: CallRecord | CallFailure = decode_call(data)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        return damaged(error)
    if isinstance(result, CallFailure):
        return CallFailure(result.kind, one_line(result.reason))
    if len(result.journal.ran) > _MOST_LAUNCHES or len(set(result.journal.ran)) > _MOST_DISTINCT_LAUNCHES:
        return CallFailure("limit", "its call has too many launches to forecast")
    return result


def damaged(error: Exception) -> CallFailure:
    """For a record that is not what the virtual GPU writes. It may hold anything, and so raise anything."""
    return CallFailure("not modelled", f"the record of its call cannot be read ({type(error).__name__})")


def one_line(text: str) -> str:
    """A candidate's own words, made fit to show."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text[: 8 * _MOST_REASON_CHARACTERS])
    return " ".join(printable.split())[:_MOST_REASON_CHARACTERS]
