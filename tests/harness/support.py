"""Candidates to measure, and a way to run commands in this process."""

import json
import textwrap

import msgspec
import psutil
import typer
from typer.testing import CliRunner

from perfscope.cli import calibrate, measure, report
from perfscope.core.candidate import Candidate
from perfscope.workflows.measuring.measure import Options, measure_candidate
from tests.support import ROOT

REFERENCE = """
import torch

def reference(x, w):
    return torch.softmax(x @ w, -1)

def get_inputs():
    return [torch.rand(48, 32), torch.randn(32, 24)]
"""
KERNELS = (ROOT / "tests" / "standins" / "kernels.cu").read_text()
ELEMENTS = 1000

app = typer.Typer()
for command in (measure.measure, calibrate.calibrate, report.report):
    app.command()(command)


def python(source, name="candidate", **fields):
    text = "import os, sys, threading, time\nimport torch\n" + textwrap.dedent(source)
    return Candidate(id=name, language="python", source=text, **fields)


def on_cpu(source, reference=REFERENCE, fields=None, **options):
    options = Options(**{"device": "cpu", "max_time_s": 0.001, "seed": 0} | options)
    return measure_candidate(python(source, **fields or {}), python(reference, "reference"), options)


def kernel_fields(name, x_role="in", **fields):
    buffers = [{"dtype": "fp32", "elements": ELEMENTS, "role": role} for role in (x_role, "in", "out")]
    launch = {"kernel": name, "grid": [4], "block": [256], "args": [ELEMENTS, 3, *buffers]}
    return {"id": name, "source": KERNELS, **launch, **fields}


def kernel(name, x_role="in", **fields):
    return msgspec.convert(kernel_fields(name, x_role, **fields), Candidate)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
