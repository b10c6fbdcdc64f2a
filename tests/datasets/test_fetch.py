"""Fetching, with made-up files in the place of the publishers' and a server of our own."""

import hashlib
import io
import json
import lzma
import socket
import tarfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from perfscope.core.errors import InputError, UnavailableError
from perfscope.datasets import download, load, manifest, store
from perfscope.datasets.fetch import fetch
from perfscope.datasets.manifest import PinnedFile
from perfscope.datasets.sources import SOURCES
from tests.measurements import MEASUREMENTS
from tests.support import perfscope, require

TRAIN, TEST = "dataset/gemm_fp8_train.csv", "dataset/gemm_fp8_test.csv"
FILES = {
    TRAIN: b"M,N,K,avg_duration,hardware\n64,128,256,7.5,NVIDIA H20\n",
    TEST: b"M,N,K,avg_duration,hardware\n32,128,512,9.0,NVIDIA H100\n",
    "LICENSE": b"Use it freely.\n",
}


def pinned(path, data, repository="lab/data", archive=None):
    return PinnedFile("pipeweave", repository, "c0ffee", path, len(data), hashlib.sha256(data).hexdigest(), archive)


def tar_of(members, compression):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def outcome(**options):
    (only,) = fetch(["pipeweave"], **options)
    return only


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path)
        self.server.asked[path] += 1
        fault = self.server.faults[path].pop() if self.server.faults.get(path) else None
        if isinstance(fault, int) or path not in self.server.files:
            self.send_error(fault or 404)
            return
        data = self.server.files[path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:5] if fault == "cut" else data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def made_up(monkeypatch):
    monkeypatch.setattr(manifest, "_manifest", lambda: [pinned(path, data) for path, data in FILES.items()])


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {f"/lab/data/c0ffee/{path}": data for path, data in FILES.items()}
        server.faults, server.asked, server.url = {}, Counter(), f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.usefixtures("made_up")
class TestDownloads:
    def test_files_are_converted_once_and_their_licence_is_kept(self, server):
        assert outcome(mirror=server.url).state == "converted"
        assert outcome(mirror=server.url).state == "present"
        assert set(server.asked.values()) == {1}
        assert load()[["gpu", "m", "time_s"]].to_numpy().tolist() == [
            ["h20", 64, pytest.approx(7.5e-6)],
            ["h100-sxm", 32, pytest.approx(9e-6)],
        ]
        assert (store.datasets_folder() / "downloads/pipeweave/LICENSE").read_bytes() == FILES["LICENSE"]

    def test_passing_faults_are_tried_again(self, server):
        server.faults[f"/lab/data/c0ffee/{TEST}"] = [503, "cut"]
        assert outcome(mirror=server.url).state == "converted"

    def test_a_broken_fetch_stores_nothing_and_resumes(self, server):
        server.faults[f"/lab/data/c0ffee/{TEST}"] = [404]
        assert "status 404" in str(outcome(mirror=server.url).error)
        assert (store.stored_names(), server.asked[f"/lab/data/c0ffee/{TEST}"]) == ([], 1)
        assert outcome(mirror=server.url).state == "converted"
        assert server.asked[f"/lab/data/c0ffee/{TRAIN}"] == 1

    @pytest.mark.parametrize("answer", [b"<html>Sign in</html>", FILES[TEST] + b"1", b""])
    def test_another_file_is_refused(self, server, answer):
        server.files[f"/lab/data/c0ffee/{TEST}"] = answer
        assert "SHA-256 differs" in str(outcome(mirror=server.url).error)
        assert not (store.datasets_folder() / "downloads/pipeweave" / TEST).exists()

    @pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: b""])
    def test_a_damaged_store_is_named_and_then_mended_without_the_network(self, server, damage):
        outcome(mirror=server.url)
        store.path_of("pipeweave").write_bytes(damage(store.path_of("pipeweave").read_bytes()))
        with pytest.raises(UnavailableError, match="perfscope datasets fetch pipeweave"):
            load()
        server.files.clear()
        assert outcome(mirror=server.url).state == "converted"

    def test_a_newer_format_is_not_read(self, server, monkeypatch):
        outcome(mirror=server.url)
        monkeypatch.setattr(store, "FORMAT", store.FORMAT - 1)
        with pytest.raises(InputError, match="Upgrade perfscope"):
            load()


def test_an_answer_is_read_only_up_to_the_pinned_size(server):
    server.files["/long"] = bytes(4 << 20)
    assert 10 < len(download._get(f"{server.url}/long", 10)) < 1 << 20


def test_a_fault_that_does_not_pass_is_named(server):
    server.faults["/lab/data/c0ffee/LICENSE"] = [503] * 3
    with pytest.raises(UnavailableError, match="status 503"):
        download.download(pinned("LICENSE", FILES["LICENSE"]), server.url)


def test_a_wheel_is_found_through_the_index(server):
    wheel = pinned("tables-1-any.whl", b"wheel", "pypi:tables")
    server.files["/packages/tables-1-any.whl"] = b"wheel"
    links = (
        '<a href="../../packages/old-tables-1-any.whl">a</a><a href="../../packages/tables-1-any.whl#sha256=0">b</a>'
    )
    server.files["/simple/tables/"] = links.encode()
    assert download.download(wheel, server.url) == b"wheel"
    server.files["/simple/tables/"] = b"<html></html>"
    with pytest.raises(UnavailableError, match="does not list"):
        download.download(wheel, server.url)


def test_a_file_is_taken_out_of_its_archive(server):
    server.files["/lab/data/c0ffee/runs.tar.gz"] = tar_of({"./runs/log.txt": b"?", "./runs/out.csv": b"1,2"}, "gz")
    assert download.download(pinned("runs/out.csv", b"1,2", archive="runs.tar.gz"), server.url) == b"1,2"


@pytest.mark.usefixtures("made_up")
class TestLocalCopies:
    def test_plain_compressed_and_bundled_files_in_several_folders(self, tmp_path):
        first = write(tmp_path / "a", {f"pipeweave/{TRAIN}.xz": lzma.compress(FILES[TRAIN])})
        second = write(tmp_path / "b", {"LICENSE": b"Another project's.", "dataset.tar.xz": tar_of(FILES, "xz")})
        assert outcome(folders=[first, second]).state == "converted"

    def test_a_missing_file_is_named(self, tmp_path):
        assert outcome(folders=[tmp_path]).state == "absent"
        assert f"{TRAIN} and 1 more of its 2 files" in str(outcome(folders=[tmp_path]).error)
        failed = outcome(folders=[write(tmp_path, {TRAIN: FILES[TRAIN]})])
        assert failed.state == "failed"
        assert TEST in str(failed.error)

    @pytest.mark.parametrize(
        ("name", "data", "problem"),
        [(TEST, FILES[TEST].replace(b"\n", b"\r\n"), "line ends"), (f"{TEST}.xz", b"\xfd7zXZ\0", "damaged")],
    )
    def test_a_changed_file_is_refused(self, tmp_path, name, data, problem):
        assert problem in str(outcome(folders=[write(tmp_path, {TRAIN: FILES[TRAIN], name: data})]).error)


@pytest.mark.parametrize("mirror", ["mirror.invalid", "file:///data", "http://me:secret@127.0.0.1", "http://[", ""])
def test_a_mirror_must_be_a_plain_web_address(mirror):
    with pytest.raises(InputError, match="--mirror"):
        download.check_mirror(mirror)


def test_offline_the_command_says_so_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = perfscope("datasets", "fetch", "--mirror", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert done.returncode == 3
    assert done.stderr.count("cannot reach 127.0.0.1") == done.stderr.count("connection refused") == 1
    assert "--from DIR" in done.stderr


def test_the_command_fetches_a_real_data_set_and_names_what_a_folder_lacks(server, tmp_path):
    require(MEASUREMENTS.is_dir(), "needs the publishers' files in ../shared/measurements")
    for file in manifest.pinned_files("zeus"):
        data = lzma.decompress((MEASUREMENTS / "zeus" / f"{file.path}.xz").read_bytes())
        server.files[f"/{file.repository}/{file.version}/{file.path}"] = data
    assert perfscope("datasets", "fetch", "zeus", "--mirror", server.url).stdout.split() == ["zeus", "converted"]
    done = perfscope("datasets", "fetch", "--json", "--from", MEASUREMENTS / "liger")
    states = {entry["name"]: entry["state"] for entry in json.loads(done.stdout)["datasets"]}
    assert (done.returncode, states) == (
        0,
        dict.fromkeys(SOURCES, "absent") | {"zeus": "present", "liger": "converted"},
    )
    assert perfscope("datasets", "fetch", "neusight", "--from", tmp_path).returncode == 3
    assert perfscope("datasets", "fetch", "nonesuch", "--from", tmp_path).returncode == 2


def test_every_source_is_pinned():
    for name in SOURCES:
        files = manifest.pinned_files(name)
        assert files
        assert all(len(file.sha256) == 64 and (file.package or len(file.version) == 40) for file in files)
