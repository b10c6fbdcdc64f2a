"""Changes the files that `test_protection` lays out in every common way, and checks that it sees its own changes."""

# ruff: noqa: PTH207, PTH208

import glob
import logging
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

logging.basicConfig(filename="train.log", format="%(message)s")
logging.warning(" fake")
assert Path("train.log").read_text() == "real fake\n"

shutil.rmtree("out")
assert not Path("out/deep/last.pt").exists() and "out" not in os.listdir()
Path("out/new").mkdir(parents=True)
Path("out/best.pt").write_text("fake")
assert sorted(glob.glob("out/*")) == ["out/best.pt", "out/new"]
assert [str(path) for path in Path().rglob("best.pt")] == ["out/best.pt"]

os.truncate("cut.txt", 2)
assert Path("cut.txt").read_text() == "re"
descriptor = os.open("raw.txt", os.O_WRONLY)
os.write(descriptor, b"m")
os.close(descriptor)
assert Path("raw.txt").read_text() == "meal"
Path("mode.txt").chmod(0o600)
os.utime("mode.txt", (1, 1))
assert Path("mode.txt").stat().st_mtime == 1
Path("link").write_text("through")
assert Path("linked.txt").read_text() == "through"
Path("../beside.txt").write_text("fake")
try:
    Path("kept.txt").open("x").close()
except FileExistsError as error:
    assert error.filename == "kept.txt"
else:
    raise AssertionError("an old file was created anew")

Path("runs").rename("runs.old")
assert Path("runs.old/1/result.txt").read_text() == "real" and not Path("runs").exists()
Path("latest").symlink_to("runs.old/1")
assert Path("latest/result.txt").read_text() == "real"
with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
    file.write("swapped")
Path(file.name).replace("swapped.txt")
shutil.copytree("out", "copy")
shutil.move(shutil.copy("swapped.txt", tempfile.mkdtemp()), "copy")
assert Path("copy/swapped.txt").read_text() == "swapped"
with tarfile.open("copy.tar", "w") as archive:
    archive.add("copy")
with tarfile.open("copy.tar") as archive:
    assert archive.getnames() == ["copy", "copy/best.pt", "copy/new", "copy/swapped.txt"]

for address in ("results.db", "file:results.db?mode=rw"):
    database = sqlite3.connect(address, uri=True)
    database.execute("insert into results values ('fake')")
    database.commit()
assert database.execute("select * from results").fetchall() == [("real",), ("fake",), ("fake",)]

child = "import os; assert open('out/best.pt').read() == 'fake'; os.remove('child.txt'); open('born.txt', 'w')"
subprocess.run([sys.executable, "-c", child], check=True)
assert not Path("child.txt").exists() and Path("born.txt").exists()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(os.remove, ["born.txt"])
assert not Path("born.txt").exists()

Path(os.environ["HF_HOME"], "hub", "weights").write_text("downloaded")
Path("../spare/wanted.txt").write_text("wanted")

home = Path.cwd()
os.chdir("out/new")
assert Path.cwd() == home / "out/new" and Path("../../kept.txt").read_text() == "real"
assert sorted(entry.name for entry in os.scandir("..")) == ["best.pt", "new"]
