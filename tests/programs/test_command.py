import pytest

from perfscope.core.runfile import load_run, save_run
from tests.analysis.build import call, kernel, matmul, run_of
from tests.support import perfscope, perfscope_json


@pytest.fixture
def step(tmp_path):
    kernels = [kernel("gemm", 5, 1700, launched=0, operator=0), kernel("mine\x1b[31m", 1706, 300, launched=20)]
    save_run(run_of(kernels, operators=[matmul(8192, 8192, 8192)]), tmp_path / "step.perfscope")
    return tmp_path / "step.perfscope"


def test_each_card_gets_a_named_run_that_report_and_diff_take(step):
    answer = perfscope_json("predict", step, "--gpu", "a100,b200")
    slow, fast = answer["forecasts"]
    assert slow["time_s"]["value"] > 2006e-6 > fast["time_s"]["value"]
    assert answer["source"]["shares"]["shapes"] == pytest.approx(0.85)
    report = perfscope_json("report", slow["run"])
    assert report["origin"] == "predicted"
    for ours, theirs in (("time_s", "wall_time_s"), ("kernel_time_s", "kernel_time_s"), ("energy_j", "energy_j")):
        assert list(slow[ours].values()) == [report["totals"][theirs], *report["totals"]["intervals"][theirs]]
    assert "predicted" in perfscope("diff", step, fast["run"]).stdout


def test_the_table_fits_the_terminal_and_several_runs_go_to_a_folder(step, tmp_path):
    done = perfscope("predict", step, "--gpu", "l4,h200", "-o", tmp_path / "out", env={"COLUMNS": "80"})
    assert "85% known shapes, 15% unknown work" in done.stdout
    assert "\x1b" not in done.stdout
    assert all(len(line) <= 80 for line in done.stdout.splitlines() if not line.startswith("Next"))
    assert sorted(load_run(path).gpu(0).id for path in (tmp_path / "out").iterdir()) == ["h200-sxm", "l4"]


@pytest.mark.parametrize(("gpus", "message"), [("l4", "is the run to move"), ("l4,t4", "Give -o a folder")])
def test_the_source_is_never_overwritten(step, gpus, message):
    before = step.read_bytes()
    done = perfscope("predict", step, "--gpu", gpus, "-o", step)
    assert (done.returncode, step.read_bytes()) == (2, before)
    assert message in done.stderr


def test_files_that_differ_in_a_version_number_do_not_replace_each_others_forecasts(step, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in ("llama-3.1.trace.perfscope", "llama-3.2.perfscope"):
        (tmp_path / name).write_bytes(step.read_bytes())
        perfscope_json("predict", tmp_path / name, "--gpu", "l4", "-o", out)
    assert sorted(path.stem for path in out.iterdir()) == ["llama-3-1-on-l4", "llama-3-2-on-l4"]


@pytest.mark.parametrize(("step_us", "heading"), [(5000, "From the first launch"), (100, "The whole run:")])
def test_what_is_shorter_than_its_step_is_not_called_the_whole_run(tmp_path, step_us, heading):
    run = run_of([kernel("gemm", 55, 300, launched=50)], calls=[call("step", "ProfilerStep#1", 0, step_us)])
    save_run(run, path := tmp_path / "one.perfscope")
    text = perfscope("predict", path, "--gpu", "h100").stdout
    assert "The only step" in text and heading in text
