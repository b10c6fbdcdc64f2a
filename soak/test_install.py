"""perfscope installs outside the checkout, with and without each extra, and resolves for other systems."""

import json
import subprocess
import sys
import tomllib

import pytest

from tests.rank.support import history, write_lines
from tests.readers import samples
from tests.support import ROOT

EXTRAS = list(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
KERNEL = f"predict kernel {ROOT}/examples/transpose.cu --gpu l4 --grid 8,8 --block 32,8 --args ptr,ptr,256"
WITH_NO_EXTRA = [
    "report trace.json",
    "diff trace.json trace.json",
    "predict matmul 512 512 512 --gpu l4",
    "predict llm Llama-3.1-8B --gpu h100",
    f"rank {ROOT}/examples/candidates.jsonl --gpu l4",
    "tune --replay table.jsonl --budget 5",
]
NEEDING = {
    "cuda": KERNEL,
    "torch": f"measure {ROOT}/examples/scaled_softmax.py --device cpu --max-time 0.1",
    "llm": "train llm table.jsonl --examples 8 --held-out 4 --steps 1",
    "mcp": "mcp",
}
IMPORTS = {
    "cupti": "cupti",
    "datasets": "pyarrow.parquet",
    "cluster": "distributed, perfscope.workflows.searching.fleet",
}
UNIX_ONLY = ("fcntl", "resource", "termios", "pwd", "grp")


def uv(*arguments, **options):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    uv("build", "--wheel", "--out-dir", folder, folder / "clone")
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(tmp_path):
    samples.write(tmp_path / "trace.json", samples.kineto())
    write_lines(tmp_path / "table.jsonl", history("l4"))
    python = tmp_path / "venv" / "bin" / "python"

    def run(*arguments, status=0):
        done = subprocess.run([python, *arguments], cwd=tmp_path, input="", capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), (arguments, done.stderr)
        return done

    def install(requirement):
        uv("venv", "--python", sys.executable, tmp_path / "venv")
        uv("pip", "install", "--python", python, requirement)
        return run

    return install


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_jobs_need_no_extra_and_the_rest_name_theirs(install, wheel, source):
    run = install(wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    for line in WITH_NO_EXTRA:
        assert run("-m", "perfscope", *line.split()).stdout
    assert "Wrote" in run("-m", "perfscope", "report", "trace.json", "--html", "report.html").stderr
    for extra, line in NEEDING.items():
        assert f"[{extra}]" in run("-m", "perfscope", *line.split(), status=3).stderr
    page = "from perfscope.dashboard.app import *; print(create_dashboard().server.test_client().get('/').status_code)"
    assert run("-c", page).stdout == "200\n"
    tops = "import importlib.metadata as m, json; print(json.dumps(m.packages_distributions()))"
    assert [name for name, owners in json.loads(run("-c", tops).stdout).items() if "perfscope" in owners] == [
        "perfscope"
    ]


def test_the_main_jobs_import_nothing_that_windows_lacks(install, wheel):
    run = install(wheel)
    # Libraries choose by the platform's name, so only our own imports are refused.
    script = f"""
import builtins
def refusing(name, scope=None, *rest, plain=builtins.__import__, **more):
    assert not (name in {UNIX_ONLY} and (scope or {{}}).get("__name__", "").startswith("perfscope")), name
    return plain(name, scope, *rest, **more)
builtins.__import__ = refusing
import perfscope.dashboard.app, perfscope.server.app, perfscope.cli.main
perfscope.cli.main.main()"""
    for line in WITH_NO_EXTRA:
        assert run("-c", script, *line.split()).stdout


@pytest.mark.parametrize("extra", EXTRAS)
def test_each_extra_brings_what_it_is_for(install, wheel, extra):
    run = install(f"{wheel}[{extra}]")
    run("-m", "perfscope", *WITH_NO_EXTRA[0].split())
    run(*(("-m", "perfscope", *NEEDING[extra].split()) if extra in NEEDING else ("-c", f"import {IMPORTS[extra]}")))


@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-manylinux_2_28"])
@pytest.mark.parametrize("extra", [None, *EXTRAS])
def test_wheels_exist_for_other_systems(wheel, tmp_path, platform, extra):
    (tmp_path / "wanted.txt").write_text(f"{wheel}[{extra}]" if extra else str(wheel))
    options = ["--python-platform", platform, "--only-binary", ":all:", "-o", tmp_path / "found.txt"]
    uv("pip", "compile", tmp_path / "wanted.txt", *options)
    assert "numpy==" in (tmp_path / "found.txt").read_text()
