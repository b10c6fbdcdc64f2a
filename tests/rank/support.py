"""A small tuning space with a known shape, and the commands in this process."""

import itertools
import json
import math
import re

import typer
from typer.testing import CliRunner

from perfscope.cli.rank import rank
from perfscope.cli.tune import tune
from tests.support import ROOT, require

SPACE = {"block": [16, 32, 64, 128, 256, 512], "tile": [1, 2, 4, 8], "unroll": [1, 2, 4], "cached": [0, 1]}
CONFIGS = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
BEST = {"block": 128, "tile": 4, "unroll": 2, "cached": 1}

_APP = typer.Typer()
_APP.command()(rank)
_APP.command()(tune)


def time_of(params):
    """Seconds, or ``None`` where it fails. Only `BEST` is within 5% of the least."""
    if params["block"] * params["tile"] > 1024:
        return None
    steps = sum(abs(math.log2(params[name] / BEST[name])) for name in ("block", "tile", "unroll"))
    return 1e-3 * 1.25**steps * (1 if params["cached"] else 1.4)


def history(gpu="other", scale=2.0):
    return [{"params": p, "gpu": gpu, "time_s": time_of(p) and time_of(p) * scale} for p in CONFIGS]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(*arguments):
    return CliRunner().invoke(_APP, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    done = run(*arguments, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def snippets(page, language):
    """A page's code blocks in one language. A console block counts as `sh`, less its prompts and its output."""
    found = []
    for marked, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        if marked == language:
            found.append(text)
        elif (marked, language) == ("console", "sh"):
            found.append("".join(re.findall(r"^\$ ((?:.*\\\n)*.*\n)", text, re.M)))
    return found


def measurements(*parts):
    path = ROOT.parent.joinpath("shared", "measurements", *parts)
    require(path.exists(), "needs the published tuning tables in ../shared/measurements")
    return path
