"""A virtual run leaves the user's files as they were, and the script does not notice."""

import pytest

from tests.virtual.recorded import PROGRAMS, PYTHON, profile, profile_source, warning

OLD = [
    "last.pt",
    "opened.pt",
    "swapped.pt",
    "rotated.pt",
    "best.pt",
    "host.pt",
    "deleted.pt",
    "model.safetensors",
    "results.json",
    "embeddings.npy",
    "edited.txt",
    "old/weights.pt",
]
SCRIPT = """
    import os, pathlib, shutil, sys
    import numpy, safetensors.torch

    model = torch.nn.Linear(512, 512).cuda()
    torch.save({"model": model.state_dict(), "epoch": 3}, "last.pt")
    torch.save(model, pathlib.Path("new.pt"))
    with open("opened.pt", "wb") as file:
        torch.save(model.state_dict(), file)
    torch.save(model.state_dict(), "swapped.tmp")
    os.replace("swapped.tmp", "swapped.pt")
    os.rename("rotated.pt", "rotated.bak")
    shutil.copy("last.pt", "best.pt")
    shutil.copyfile("last.pt", "new-best.pt")
    torch.save({name: value.cpu().half() for name, value in model.state_dict().items()}, "host.pt")
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    pathlib.Path("deleted.pt").unlink()
    shutil.rmtree("old")
    pathlib.Path("results.json").write_text("placeholder")
    numpy.save("embeddings.npy", model.weight.detach().cpu().numpy())
    with open("edited.txt", "r+") as file:
        assert file.read() == "real"
        file.write("more")

    saved = torch.load("best.pt", map_location="cpu")
    assert saved["epoch"] == 3 and saved["model"]["weight"].is_cpu and os.path.getsize("last.pt")
    model.load_state_dict(saved["model"])
    model.load_state_dict(torch.load("swapped.pt"))
    model.load_state_dict(safetensors.torch.load_file("model.safetensors"))
    assert torch.load("new.pt", weights_only=False).weight.is_cuda and not os.path.exists("deleted.pt")
    assert open("results.json").read() == "placeholder"

    with open("log.txt", "a") as file:
        file.write(" and more")
    for text in ("first", "second"):
        pathlib.Path("fresh.txt").write_text(text)
    torch.save(torch.arange(3), "data.pt")
    assert torch.load("data.pt").tolist() == [0, 1, 2]
    sys.excepthook(OSError, OSError("No weights in new.pt."), None)
"""


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_old_files_are_kept_and_no_placeholder_is_left(tmp_path, monkeypatch, level):
    folder = tmp_path / "work"
    (folder / "old").mkdir(parents=True)
    for name in [*OLD, "log.txt"]:
        (folder / name).write_text("real")
    monkeypatch.chdir(folder)

    run = profile_source(
        tmp_path, SCRIPT, env={"PERFSCOPE_VIRTUAL_PROTECTION": level, "PERFSCOPE_VIRTUAL_WRITABLE": ""}
    )

    assert run.info.program_exit_status == 0
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert found == dict.fromkeys([*OLD, "log.txt"], b"real")
    assert "(best.pt, data.pt, deleted.pt and 15 more)" in warning(run, "were discarded")
    assert warning(run, "reads back placeholder weights")


def test_a_folder_cleared_before_the_first_cuda_call_keeps_its_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    for name in ("best.pt", "epoch-9.pt"):
        (tmp_path / "out" / name).write_text("real")

    run = profile(PYTHON, PROGRAMS / "clears_folder.py")

    assert run.info.program_exit_status == 0
    assert {path.name: path.read_text() for path in tmp_path.glob("out/*")} == {"best.pt": "real", "epoch-9.pt": "real"}
    assert "out/best.pt" in warning(run, "were discarded")
