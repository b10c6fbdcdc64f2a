"""A stand-in for nsys's interactive commands, which exports the launches that the stand-in CUDA driver logs.

As a program it needs only the standard library. ``$STANDIN_NSYS_FAILS`` names a command that then fails. With
``$STANDIN_NSYS_BLIND_TO``, a command line that holds this text gets an environment in which nothing is traced. With
``$STANDIN_NSYS_RAW``, it leaves only a raw trace, as nsys does when its importer cannot start.
"""

import json
import os
import shlex
import sqlite3
import sys
import time
from contextlib import closing
from itertools import takewhile
from pathlib import Path

SCHEMA = """
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
    CREATE TABLE TARGET_INFO_GPU (id, name, uuid, smCount, computeMajor, computeMinor);
"""
KERNELS = """CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId INTEGER, streamId INTEGER,
    globalPid INTEGER, demangledName INTEGER, gridX INTEGER, gridY INTEGER, gridZ INTEGER, blockX INTEGER,
    blockY INTEGER, blockZ INTEGER)"""


def install_nsys(folder):
    """Write the command into ``folder``, and return the variable that makes perfscope use it."""
    state = Path(folder) / "nsys-state"
    state.mkdir()
    command = state / "nsys"
    command.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-S", __file__, str(state)])} "$@"\n')
    command.chmod(0o755)
    return {"PERFSCOPE_NSYS": str(command)}


def export(launches, output, since_ns):
    rows = [line.split() for line in launches.read_text().splitlines(keepends=True) if line.endswith("\n")]
    rows = [(name, *map(int, numbers)) for name, *numbers in rows if int(numbers[0]) >= since_ns]
    names = sorted({row[0] for row in rows})
    digits = os.environ.get("STANDIN_CUDA", "0" * 32)
    uuid = "-".join(digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))
    with closing(sqlite3.connect(f"{output}.sqlite")) as database, database:
        database.executescript(SCHEMA + (KERNELS if rows else ""))
        database.execute("INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (?)", (since_ns,))
        database.execute("INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA H100 80GB HBM3', ?, 132, 9, 0)", (uuid,))
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(names))
        for name, start_ns, time_ns, grid, block, pid in rows:
            start = start_ns - since_ns
            database.execute(
                "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 0, 7, ?, ?, ?, 1, 1, ?, 1, 1)",
                (start, start + time_ns, pid << 24, names.index(name), grid, block),
            )


def main(state, command, *words):
    options = dict(word.split("=", 1) for word in takewhile(lambda word: word.startswith("--"), words))
    launches, window, sessions = (Path(state) / name for name in ("launches", "window", "sessions"))
    print("[1/2] [=====40%      ] progress, which must not reach the user", flush=True)
    if os.environ.get("STANDIN_NSYS_FAILS") == command:
        sys.exit("The agent is not responding.")
    if command == "launch":
        launches.touch()
        sessions.write_text(options.get("--session-new") or options["--session"])
        program = words[len(options) :]
        blind = os.environ.get("STANDIN_NSYS_BLIND_TO", "\0") in shlex.join(program)
        os.execvpe(program[0], program, {**os.environ, "STANDIN_LAUNCHES": os.devnull if blind else str(launches)})
    elif command == "sessions" and sessions.exists():
        print(sessions.read_text())
    elif command == "start":
        window.write_text(json.dumps([options["--output"], time.time_ns()]))
    elif command == "stop" and "STANDIN_NSYS_RAW" in os.environ:
        Path(f"{json.loads(window.read_text())[0]}.qdstrm").touch()
    elif command == "stop":
        export(launches, *json.loads(window.read_text()))
        window.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
