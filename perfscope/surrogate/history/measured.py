"""Measurements of the very candidates that are being ranked."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from perfscope.analysis.units import counted
from perfscope.core.candidate import Candidate, Objective, Outcome
from perfscope.core.catalogue import match_name
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.surrogate.history.formats import read_recording
from perfscope.surrogate.history.records import Record
from perfscope.surrogate.history.table import merged
from perfscope.surrogate.params import ParamsKey, params_key


def read_outcomes(
    paths: Iterable[Path], candidates: Sequence[Candidate], gpu: Gpu, objective: Objective = "time"
) -> tuple[dict[str, Outcome], list[str]]:
    """By candidate id, and warnings. A row is matched by its id, or else by its parameters."""
    ids = {candidate.id for candidate in candidates}
    by_params: dict[ParamsKey, list[str]] = {}
    found: dict[str, list[Outcome]] = {}
    warnings = []
    for path in paths:
        recording = read_recording(path)
        _check_gpu(recording.named_gpus, gpu, path)
        if not by_params:
            for candidate in candidates:
                by_params.setdefault(_key(candidate), []).append(candidate.id)
        records = [one for one in recording.records if one.outcome.failed or one.outcome.cost(objective)]
        if lacking := len(recording.records) - len(records):
            if all(one.outcome.failed for one in records):
                raise InputError(f"{path} records no {objective}. Give it as --history, or change --objective.")
            warnings.append(f"{path}: left out {counted(lacking, 'row')} with no {objective}.")
        strangers = 0
        for record in records:
            same_params = by_params.get(_key(record), []) if record.params else []
            matches = [record.id] if record.id in ids else same_params
            if len(matches) == 1:
                found.setdefault(str(matches[0]), []).append(record.outcome)
            else:
                strangers += 1
        if strangers == len(records):
            raise InputError(f"{path}: no row has a candidate's id or parameters. Check it, or give it as --history.")
        warnings += recording.warnings
        if strangers:
            warnings.append(f"{path}: left out {counted(strangers, 'row')} with no one candidate's id or parameters.")
    return {id: merged(outcomes) for id, outcomes in found.items()}, warnings


def _key(row: Candidate | Record) -> ParamsKey:
    return params_key({name.lower(): value for name, value in row.params.items()})


def _check_gpu(labels: Iterable[str], gpu: Gpu, path: Path) -> None:
    cards = {card.id if (card := match_name(label)) else label: card for label in labels}
    if len(cards) > 1 or any(card and card.id != gpu.id and card.name != gpu.name for card in cards.values()):
        raise InputError(
            f"{path} was measured on {', '.join(cards)[:200]}, and the ranking is for {gpu.id}. Give it as --history."
        )
