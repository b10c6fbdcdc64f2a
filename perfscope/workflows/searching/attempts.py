"""What ``rank`` and ``tune`` are given, which is what ``measure`` is given: lists, Python files and folders of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfscope.core.candidate import Candidate
from perfscope.core.errors import InputError
from perfscope.surrogate.candidates import candidates_of
from perfscope.workflows.measuring.tasks import Task, read_tasks


class Attempts(NamedTuple):
    candidates: list[Candidate]
    folders: list[Path]
    """Where their source may include or import from."""
    own_folders: Mapping[str, Sequence[Path]]
    """By id, those of each Python candidate. Two folders may hold different files of one name."""


def read_attempts(paths: Sequence[Path], reference: Path | None = None) -> Attempts:
    """``reference`` is a Python file for all of them, or a folder with one of each candidate file's name."""
    tasks = read_tasks(paths, reference)
    if not tasks:
        raise InputError(f"There is nothing but the reference, {reference}. Name the candidates too.")
    candidates = candidates_of([_with_reference(task, is_named=reference is not None) for task in tasks])
    folders = list(map(Path, dict.fromkeys(folder for task in tasks for folder in task.folders)))
    own_folders = {task.candidate.id: list(map(Path, task.folders)) for task in tasks if task.candidate.is_python}
    return Attempts(candidates, folders, own_folders)


def _with_reference(task: Task, *, is_named: bool) -> Candidate:
    """A candidate of a list keeps the list's reference, unless one is named. A file alone holds its own."""
    candidate = task.candidate
    is_own_reference = candidate.is_python and task.reference.id == candidate.id and task.reference != candidate
    return replace(candidate, reference_source=task.reference.source) if is_named or is_own_reference else candidate
