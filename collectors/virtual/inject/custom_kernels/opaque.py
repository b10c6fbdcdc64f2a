"""Recording a kernel whose inside is unknown: its name, and its tensors, each of which is taken to move once."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Hashable, Iterator, Sequence

from .. import internals, uses
from ..blocks import block_of, describe_tensor, on_gpu, tensors_in
from ..compiled import regions
from ..journal import journal
from ..operators import values

# An operator is given bytes only if it has an output, and which tensors a custom kernel writes is unknown.
_NO_OUTPUT = {"shape": [0], "dtype": "uint8", "strides": [1]}


class _Seen(threading.local):
    telling_kernels = 0
    """How many kernels have run whose work says more than their bytes: Triton's, products and attention."""


seen = _Seen()


def gpu_tensors(arguments: Sequence[Any]) -> list[Any]:
    """The GPU's tensors among the arguments, each once."""
    with internals.unseen_by_functions():
        return list({id(tensor): tensor for tensor in tensors_in(arguments) if on_gpu(tensor)}.values())


def layouts(tensors: Sequence[Any]) -> tuple[Hashable, ...]:
    with internals.unseen_by_functions():
        return tuple([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors])


def description(name: str, tensors: Sequence[Any]) -> dict[str, Any]:
    return {"operator": name, "inputs": list(map(describe_tensor, tensors)), "outputs": [_NO_OUTPUT], "tf32": False}


def record(name: str, tensors: Sequence[Any], key: Hashable = None, **extra: Any) -> None:
    regions.drain()  # the compiler fuses nothing across it
    journal.record((name, layouts(tensors), key), lambda: {**description(name, tensors), **extra})
    uses.note(name, 1, tensors)


@contextlib.contextmanager
def set_aside() -> Iterator[list[int]]:
    """Work goes into this list, and does not count as run."""
    regions.drain()
    work: list[int] = []
    outer, journal.capture = journal.capture, work
    try:
        yield work
    finally:
        regions.drain()
        journal.capture = outer


def doubt_contents(tensors: Sequence[Any]) -> None:
    """Any of them may have been written. Integers are mostly indices that were only read, so they keep their values."""
    with internals.unseen_by_functions():
        for tensor in tensors:
            if values.is_float(tensor):
                values.forget(tensor)
            block_of(tensor).guessed = True


def note_guessed_results(name: str) -> None:
    journal.note("guessed_results", name)
    journal.note(
        "caution",
        f"The results of {name} are unknown without a GPU, so they were given the shape of its first tensor. "
        "If that is wrong, wrap it in torch.library.custom_op and give the shapes with register_fake.",
    )
