"""Candidates that differ in one parameter, whose costs the mock endpoint's oracle knows."""

import json

from typer.testing import CliRunner

from perfscope.cli.main import app
from perfscope.core.candidate import Candidate
from perfscope.core.catalogue import match_name
from perfscope.surrogate.forecaster import SearchEvidence
from tests.llm.mock_endpoint import cost_of
from tests.rank.support import write_lines


def command(*arguments):
    """What it prints. It runs in this process, which has the slow imports behind it."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def command_json(*arguments):
    return json.loads(command(*arguments, "--json"))


def tile(size, **fields):
    return Candidate(id=f"t{size}", params={"tile": size}, **fields)


def evidence(reference=None, **fields):
    return SearchEvidence(match_name("l4"), "time", reference or tile(1), **fields)


def ask(forecaster, *sizes):
    return forecaster.answer([tile(size) for size in sizes], evidence())


def write_candidates(folder, sizes):
    return write_lines(folder / "candidates.jsonl", [tile(size).to_dict() for size in sizes])


def write_table(folder, sizes):
    rows = [{"params": {"tile": size}, "gpu": "l4", "time_s": cost_of(size)} for size in sizes]
    return write_lines(folder / "table.jsonl", rows)
