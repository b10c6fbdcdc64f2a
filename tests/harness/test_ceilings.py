"""``perfscope calibrate --measure`` on a stand-in GPU, and its ceilings in reports."""

import msgspec
import pytest

from perfscope.core.ceilings import ceilings_names, find_ceilings
from perfscope.core.errors import InputError, UnavailableError
from perfscope.workflows.modelling import calibrate_device
from tests.harness.support import run, run_json
from tests.standins.nvml import Card, Reading

NO_CUDA_BUILD = "PyTorch cannot use the GPU."


def test_ceilings_and_operators_are_learned_listed_and_removed(machine, gpu_operators, monkeypatch):
    nvml = machine(Card(readings=(Reading(instant_w=90),)))
    monkeypatch.setattr(calibrate_device, "SHAPES", 4)
    found = run_json("calibrate", "--measure")
    ceilings = find_ceilings("h100-sxm")
    assert found["ceilings"] == [msgspec.to_builtins(ceilings)]
    # The stand-ins' own rates.
    assert (ceilings.dram_bytes_per_s, ceilings.l2_bytes_per_s) == pytest.approx((3e12, 6e12), rel=1e-3)
    assert (ceilings.launch_s, ceilings.graph_launch_s) == pytest.approx((2e-6, 1e-6), rel=1e-3)
    peaks = ceilings.peak_flops_per_s
    assert (peaks["fp32"], peaks["fp16"], peaks["bf16_tc"]) == pytest.approx((15e12, 30e12, 494e12), rel=0.01)
    assert ceilings.power_w == dict.fromkeys(("idle", "dram", "fp32", "fp16_tc"), 90)
    matmul = next(family for family in found["calibrations"][0]["families"] if family["family"] == "matmul")
    assert (matmul["shapes"], matmul["used"]) == (12, True)
    assert not (nvml.folder / "changes").exists()

    assert "DRAM 3.00 TB/s 3.35 TB/s 90%" in " ".join(run("calibrate", "--list").stdout.split())
    run("calibrate", "--remove", "h100")
    assert run("calibrate", "--list").stdout == "There are no calibrations.\n"


def test_without_pytorch_the_ceilings_are_still_stored(machine, monkeypatch):
    machine(Card(faults={"*": 3}))
    monkeypatch.setattr(calibrate_device, "operators_lacking", lambda _: NO_CUDA_BUILD)
    found = run_json("calibrate", "--measure")
    assert set(find_ceilings("h100-sxm").peak_flops_per_s) == {"fp32", "fp64", "fp16"}
    assert (found["calibrations"], found["ceilings"][0]["power_w"]) == ([], {})
    assert [warning[:22] for warning in found["warnings"]] == [
        "This chip's tensor pea",
        "Power was not measured",
        "The ceilings are store",
    ]


def test_impossible_rates_are_not_stored(machine, monkeypatch):
    machine(Card(faults={"*": 3}))
    monkeypatch.setattr(calibrate_device, "operators_lacking", lambda _: NO_CUDA_BUILD)
    monkeypatch.setenv("STANDIN_CUDA_TIMER", "0.25")
    with pytest.raises(UnavailableError, match=r"DRAM measured 3\.6 times"):
        run("calibrate", "--measure")
    assert ceilings_names() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--measure --device cpu", "a CPU's times"),
        ("--measure --gpu l4", "but cuda is h100-sxm"),
        ("--measure --list", "Give measured runs"),
        ("--list --device cuda", "Give measured runs"),
    ],
)
def test_bad_input_is_refused(machine, arguments, message):
    machine()
    with pytest.raises(InputError, match=message):
        run("calibrate", *arguments.split())
