"""Each level of protection, on programs that never import torch."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from perfscope.collectors.live.tracer import CommandLine
from perfscope.collectors.source.confinement import landlock_version
from perfscope.collectors.virtual import protection
from perfscope.collectors.virtual.file_changes import file_cautions
from perfscope.collectors.virtual.launch import virtual_launch
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError
from tests.virtual.recorded import PROGRAMS, PYTHON

OLD = ["train.log", "out/best.pt", "out/deep/last.pt", "runs/1/result.txt"]
OLD += [f"{name}.txt" for name in ("cut", "raw", "mode", "linked", "kept", "swapped", "child", "../beside")]
NOBODY, SYSTEM_PYTHON = 65534, "/usr/bin/python3"
IS_ROOT = os.geteuid() == 0
every_level = pytest.mark.parametrize("level", protection.PROTECTIONS)


@pytest.fixture
def top(monkeypatch):
    """Not tmp_path, which other users may not enter."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name).resolve()
        for old in OLD:
            (top / "user/work" / old).parent.mkdir(parents=True, exist_ok=True)
            (top / "user/work" / old).write_text("real")
        (top / "user/spare").mkdir()
        monkeypatch.chdir(top / "user/work")
        Path("link").symlink_to("linked.txt")
        with closing(sqlite3.connect("results.db")) as database:
            database.executescript("create table results (value); insert into results values ('real')")
        monkeypatch.setattr("perfscope.collectors.virtual.launch._check", lambda program: None)
        yield top


def contents(folder):
    files = [path for path in folder.rglob("*") if "spare" not in path.parts]
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns) for path in files
    }


def run(top, level, *command, user=None):
    env = {
        **os.environ,
        "HF_HOME": str(top / "hf"),
        "PERFSCOPE_VIRTUAL_PROTECTION": level,
        "PERFSCOPE_VIRTUAL_WRITABLE": str(top / "user/spare"),
    }
    launch = virtual_launch(CommandLine([str(word) for word in command], env), find_gpu("h100"), top / "scratch")
    if f'"protection": "{level}"' not in launch.env["PERFSCOPE_VIRTUAL_FILES"]:
        pytest.skip(f"this system allows no {level}")
    options = {}
    if user:
        subprocess.run(["chown", "-hR", f"{user}:{user}", top], check=True)
        options = {"user": user, "group": user, "extra_groups": []}
    done = subprocess.run(launch.command, env=launch.env, capture_output=True, text=True, **options)
    if user and "cannot protect" in done.stderr:
        pytest.skip(done.stderr)
    return done


def check_writes(top, level, python, **options):
    before = contents(top / "user")

    done = run(top, level, python, PROGRAMS / "writes.py", **options)

    assert done.returncode == 0, done.stderr
    assert contents(top / "user") == before
    assert (top / "hf/hub/weights").read_text() == "downloaded"
    assert (top / "user/spare/wanted.txt").read_text() == "wanted"
    assert f"discarded ({top}/user/beside.txt, child.txt, copy.tar and " in file_cautions(top / "scratch")[-1]


@every_level
def test_a_script_reads_back_its_changes_and_none_is_real(top, level):
    check_writes(top, level, PYTHON)
    assert len(file_cautions(top / "scratch")) == 1


@every_level
@pytest.mark.skipif(not IS_ROOT, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_is_protected_too(top, level, monkeypatch):
    readable = ["setpriv", f"--reuid={NOBODY}", SYSTEM_PYTHON, "-c", f"import sqlite3; open({__file__!r})"]
    if not shutil.which("setpriv") or subprocess.run(readable, capture_output=True).returncode:
        pytest.skip("an ordinary user has no Python here, or cannot read the tests")
    monkeypatch.setattr(sys, "executable", SYSTEM_PYTHON)
    monkeypatch.setenv("XDG_CACHE_HOME", str(top / "cache"))
    for variable in ("HOME", "TORCH_HOME"):
        monkeypatch.setenv(variable, str(top / "home"))
    check_writes(top, level, SYSTEM_PYTHON, user=NOBODY)


@every_level
def test_other_programs_are_stopped_or_their_changes_named(top, level):
    before = contents(top / "user")
    shell = "echo fake >> train.log; echo fake > new.txt; rm -r out/deep"

    done = run(top, level, PYTHON, "-c", f"import subprocess; subprocess.run({shell!r}, shell=True, check=True)")

    (caution,) = file_cautions(top / "scratch")
    assert (contents(top / "user") == before) == (level != "python")
    assert done.returncode == (1 if level == "landlock" else 0)
    assert {
        "overlay": "discarded (new.txt, out/deep, train.log)",
        "landlock": "may have failed because --virtual protects your files",
        "python": "new.txt (new), out/deep/last.pt (deleted), train.log (changed)",
    }[level] in caution


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_parquet_is_written_and_read_back(top, level):
    pytest.importorskip("pyarrow")
    before = contents(top / "user")
    script = """
import pandas, pyarrow.parquet
pandas.DataFrame({"loss": [1]}).to_parquet("kept.txt")
pyarrow.parquet.write_table(pyarrow.parquet.read_table("kept.txt"), "new.parquet")
assert pandas.read_parquet("new.parquet").loss.tolist() == [1]
"""
    done = run(top, level, sys.executable, "-c", script)

    assert done.returncode == 0, done.stderr
    assert contents(top / "user") == before


@every_level
def test_a_run_that_writes_only_temporary_files_has_no_warning(top, level):
    done = run(top, level, PYTHON, "-c", "import tempfile; tempfile.mkstemp(); print(open('kept.txt').read())")
    assert done.stdout == "real\n" and file_cautions(top / "scratch") == []


@pytest.mark.skipif(not (IS_ROOT and shutil.which("setpriv") and landlock_version()), reason="needs root and Landlock")
def test_a_container_that_may_not_mount_gets_landlock(top, monkeypatch):
    sandbox = protection._sandbox
    monkeypatch.setattr(
        protection, "_sandbox", lambda *given: ["setpriv", "--bounding-set=-sys_admin", *sandbox(*given)]
    )
    launch = protection.protected(CommandLine(["rm", "kept.txt"], {"PATH": os.environ["PATH"]}), top / "scratch")
    assert "landlock" in launch.command
    assert subprocess.run(launch.command, env=launch.env, capture_output=True).returncode == 1
    assert Path("kept.txt").exists()


def test_trackers_and_uploads_are_off(top):
    pytest.importorskip("huggingface_hub")
    Path("wandb.py").write_text("def init(mode=None): return mode")
    script = """
import os, socket
socket.socket.connect = socket.getaddrinfo = None
import huggingface_hub as hub, wandb
assert wandb.init(mode="online") == os.environ["WANDB_MODE"] == "disabled"
assert hub.create_repo("me/model").repo_id == "me/model"
assert hub.HfApi().upload_folder(repo_id="me/model", folder_path="out", run_as_future=True).result().oid == "0"
assert hub.upload_file(repo_id="me/model", path_or_fileobj="kept.txt", path_in_repo="kept.txt").oid == "0"
"""
    done = run(top, "python", sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("variable", ["PERFSCOPE_VIRTUAL_PROTECTION", "PERFSCOPE_VIRTUAL_WRITABLE"])
def test_a_wrong_setting_is_named(top, variable):
    with pytest.raises(InputError, match=f"{variable} .*absent"):
        protection.protected(CommandLine(["true"], {variable: "absent"}), top / "scratch")
