"""What a candidate cannot do. Each guard is tried on files, processes and a server that the test sets up."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import perfscope
from perfscope.collectors.virtual.calls import jail, runner
from perfscope.core.errors import InputError, UnavailableError
from tests.calls.support import doing, names, ranked

pytestmark = pytest.mark.xdist_group("calls")

REFUSED = """
import os, socket, subprocess
done = []
for attempt in {attempts!r}:
    try:
        exec(attempt)
        done.append(attempt)
    except (OSError, subprocess.CalledProcessError):
        pass
assert not done, done
"""


def assert_refused(*attempts):
    row = ranked(doing("a", REFUSED.format(attempts=attempts)))["a"]
    assert row["time_s"], row["reason"]


def test_files_outside_its_folder_are_neither_read_nor_changed(tmp_path, home):
    secret = tmp_path / "secret"
    secret.write_text("kept")
    before = secret.stat()
    assert_refused(
        f"open('{secret}')",
        f"open('{secret}', 'a')",
        f"os.truncate('{secret}', 0)",
        f"os.unlink('{secret}')",
        f"os.rename('{secret}', 'mine')",
        f"os.link('{secret}', 'mine')",
        f"os.symlink('{secret}', 'mine')",
        f"os.setxattr('{secret}', 'user.mark', b'1')",
        f"os.chmod('{secret}', 0o777); os.utime('{secret}', (0, 0)); open('{secret}')",
        f"os.listdir('{tmp_path}')",
        f"open('{tmp_path}/new', 'w')",
        f"os.mkdir('{home}/call-cache')",
        f"subprocess.run(['cat', '{secret}'], check=True)",
        "os.mkfifo('../result')",
    )
    after = secret.stat()
    assert (after.st_mode, after.st_mtime_ns, secret.read_text()) == (before.st_mode, before.st_mtime_ns, "kept")
    assert list(tmp_path.iterdir()) == [secret]


def test_it_reaches_no_server_and_no_other_process():
    sleeper = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, env={"TOKEN": "secret"})
    with sleeper, socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert_refused(
            f"socket.create_connection({address})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})",
            f"os.kill({sleeper.pid}, 9)",
            f"open('/proc/{sleeper.pid}/environ')",
            f"open('/proc/{os.getpid()}/environ')",
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert sleeper.poll() is None
        sleeper.kill()


def test_the_nursery_starts_without_the_secrets_of_the_environment(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    own = runner._Runner()
    own._control()
    try:
        environment = Path(f"/proc/{own._nursery[0].pid}/environ").read_text()
    finally:
        own._nursery[0].kill()
        own.close()
    assert "SOME_API_KEY" not in environment


def test_its_folder_is_its_own_and_nothing_that_it_started_outlives_it():
    leaves = """
        import os, time, torch
        torch.Tensor.__rmul__ = lambda x, _: x.sin()
        open("note", "w").close()
        if not (child := os.fork()):
            try:
                os.setsid()
            finally:
                time.sleep(600)
        raise ValueError(f"{child} {os.getcwd()}")
    """
    child, folder = ranked(doing("a", leaves))["a"]["reason"].rstrip(".").split()[-2:]
    assert not Path("/proc", child).exists() and not Path(folder).exists()
    assert names(ranked(doing("b", "import os; assert not os.path.exists('note')"))["b"]) == ["aten::mul"]


def test_a_limit_ends_only_its_own_candidate(monkeypatch):
    monkeypatch.setenv("PERFSCOPE_CANDIDATE_MEMORY_GB", "0.6")
    hungry = doing("hungry", "import time; held = b'x' * 700_000_000; time.sleep(600)")
    rows = ranked(hungry, doing("crash", "import os; os.abort()"), doing("sound", ""))
    assert next(iter(rows)) == "sound" and rows["sound"]["time_s"]
    assert "over 0.6 GB" in rows["hungry"]["reason"]
    assert "signal" in rows["crash"]["reason"]

    monkeypatch.setenv("PERFSCOPE_CANDIDATE_SECONDS", "0.4")
    rows = ranked(doing("busy", "while True: pass"), doing("asleep", "import time; time.sleep(600)"))
    assert all("over 0.4 s" in row["reason"] and row["decision"] == "measure" for row in rows.values())

    monkeypatch.setenv("PERFSCOPE_CANDIDATE_SECONDS", "soon")
    with pytest.raises(InputError, match="PERFSCOPE_CANDIDATE_SECONDS is 'soon'"):
        ranked(doing("sound", ""))


def test_a_forged_record_costs_only_its_own_forecast():
    forge = "import os, msgspec\nopen('../result', 'wb').write({})\nos._exit(0)\n"
    journal = {"descriptions": [{"operator": 1}], "ran": [0, 7]}
    record = {"type": "CallRecord", "journal": journal, "kernels": [], "tensors": {}}
    rows = ranked(
        doing("noise", forge.format(b"\xc1noise")),
        doing("forged", forge.format(f"msgspec.msgpack.encode({record})")),
        doing("loud", "raise ValueError('\\x1b[2J' + 'x' * 100_000)"),
        doing("sound", ""),
    )
    assert rows["sound"]["time_s"]
    assert all("cannot be read" in rows[id]["reason"] for id in ("noise", "forged"))
    assert len(rows["loud"]["reason"]) < 1000 and rows["loud"]["reason"].isprintable()


def test_nothing_runs_where_it_cannot_be_confined(monkeypatch, tmp_path):
    monkeypatch.setattr(jail, "can_confine", lambda: False)
    writer = doing("a", f"open('{tmp_path}/ran', 'w')")
    search = perfscope.Surrogate([writer], "a100")
    assert search.forecast("a") is None and "cannot confine them" in search.warnings[0]
    with pytest.raises(UnavailableError, match="no Landlock"):
        perfscope.predict(writer, "a100")
    assert not (tmp_path / "ran").exists()

    monkeypatch.setenv("PERFSCOPE_UNCONFINED", "1")
    assert ranked(writer)["a"]["time_s"] and (tmp_path / "ran").exists()
