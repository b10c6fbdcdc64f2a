import json

import pytest

from perfscope import predict
from perfscope.core.catalogue import catalogue, find_gpu
from perfscope.core.describe import DeviceAttributes, describe
from perfscope.core.errors import InputError
from tests.support import ROOT, perfscope, perfscope_json

GIB = 2**30


def test_every_card_is_found_by_id_and_by_nvml_name():
    assert len(catalogue()) == 87
    for card in catalogue():
        assert find_gpu(card.id) == find_gpu(card.name) == card
        assert card.peak("fp32") and card.dram_bytes_per_s and card.power_limit_w


@pytest.mark.parametrize(
    ("name", "card"),
    [
        ("h100", "h100-sxm"),
        ("A10", "a10"),
        ("a10g", "a10g"),
        ("L4", "l4"),
        ("H20", "h20"),
        ("4090", "rtx-4090"),
        ("RTX4090", "rtx-4090"),
        ("a6000", "rtx-a6000"),
        ("NVIDIA GH200 120GB", "gh200-96gb"),
    ],
)
def test_short_forms(name, card):
    assert find_gpu(name).id == card


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean h100"):
        find_gpu("h1000")


def test_ceilings_follow_what_the_card_has():
    assert find_gpu("h100").peak("bf16_tc") == 989.4e12
    assert find_gpu("a100").peak("fp64_tc") == 19.5e12
    assert find_gpu("t4").pipe("tf32_tc") == "fp32"
    assert find_gpu("a100").peak("fp8_tc") is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("card.toml", b'name = "X"\nbw_gbs = 1000\nfp32_tflops = 50.5\n'),
        ("card.toml", b'name = " X "\rbw_gbs =\xc2\xa01000\rfp32_tflops = 50.5\r'),
        ("card.csv", b"Name,BW GBs,fp32 tflops\nX,1000,50.5\n"),
        ("card.json", json.dumps({"name": "X", "bw_gbs": "1000", "fp32_tflops": 50.5}).encode("utf-16")),
        ("card.csv", b"\xef\xbb\xbfnvml_name;bw_gbs;fp32_tflops;l2_mb;note\r\nX;1000;50.5;;hi\r\n\r\n"),
    ],
)
def test_specification_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    card = find_gpu(str(tmp_path / name))
    assert (card.id, card.name, card.dram_bytes_per_s, card.peak("fp32")) == ("card", "X", 1e12, 50.5e12)
    assert card.peak("bf16_tc") is None


def test_the_example_specification_starts_from_a_known_card():
    card = find_gpu(str(ROOT / "examples" / "gpu.toml"))
    assert (card.source, card.dram_bytes_per_s, card.sm_count) == ("file", 6e12, 132)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("bw_gb = 1", "Did you mean bw_gbs"),
        ("bw_gbs = 1000", "needs bw_gbs and fp32_tflops"),
        ('like = "h100"\nbw_gbs = "3,350"', "may mean 3.35 or 3350"),
        ('like = "h100"\nbw_gbs = 3.35e12', "unit that the key names"),
        ('like = "h100"\nbw_gbs = 1e-300', "positive number"),
        ('like = "h100"\nsm_count = 1.5', "whole number"),
        ('like = "nothing"', "not a GPU that perfscope knows"),
        ("{", "not valid JSON"),
        ("", "not a GPU specification"),
    ],
)
def test_bad_specification_files(tmp_path, content, problem):
    (tmp_path / "card.toml").write_text(content)
    with pytest.raises(InputError, match=problem):
        find_gpu(str(tmp_path / "card.toml"))


def test_a_card_outside_the_catalogue_describes_itself():
    seen = DeviceAttributes(
        name="NVIDIA GeForce RTX 3050 Ti Laptop GPU",
        compute_capability="8.6",
        sm_count=20,
        clock_hz=1.485e9,
        memory_clock_hz=6.001e9,
        memory_bus_bits=128,
    )
    card = describe(seen)
    assert card.source == "device"
    assert card.dram_bytes_per_s == pytest.approx(192e9, rel=1e-3)
    assert card.peak("fp32") == pytest.approx(20 * 128 * 2 * 1.485e9, rel=0.01)
    assert card.peak("fp16_tc") == pytest.approx(2 * card.peak("fp32"), rel=0.01)


@pytest.mark.parametrize(
    ("seen", "bandwidth"),
    [
        (
            {"name": "NVIDIA A100-PG509-200", "compute_capability": "8.0", "sm_count": 108, "memory_bytes": 39 * GIB},
            1555e9,
        ),
        ({"name": "", "compute_capability": "9.4", "sm_count": 304, "memory_bytes": 192 * GIB}, 5300e9),
        ({"name": "OEM", "compute_capability": "8.0", "sm_count": 108, "memory_bytes": 79 * GIB}, None),
        ({"name": "NVIDIA A100-SXM4-40GB", "compute_capability": "8.0", "sm_count": 14, "memory_bytes": 5 * GIB}, None),
    ],
)
def test_attributes_pick_a_card_only_when_they_settle_its_ceilings(seen, bandwidth):
    assert describe(DeviceAttributes(**seen)).dram_bytes_per_s == bandwidth


def test_the_gpus_command():
    lines = perfscope("gpus").stdout.splitlines()
    assert len(lines) == 87 + 2
    assert max(map(len, lines)) <= 80
    listed = perfscope_json("gpus", "h100")
    assert listed["gpus"][0]["id"] == "h100-sxm"
    assert listed["warnings"] == []
    assert perfscope("gpus", "nope").returncode == 2


def test_a_stated_bandwidth_is_used():
    assert describe(DeviceAttributes(name="X", dram_bytes_per_s=1e12)).dram_bytes_per_s == 1e12


def test_the_catalogue_agrees_with_the_architectures():
    l4 = find_gpu("l4")
    assert l4.peak("fp32") == pytest.approx(l4.sm_count * 256 * l4.boost_clock_hz, rel=0.001)
    assert find_gpu("a10").peak("fp64") == pytest.approx(find_gpu("a10").peak("fp32") / 64, rel=0.01)
    for card in map(find_gpu, ("mi100", "mi210", "mi250", "mi250x")):
        assert card.roof("fp32") == pytest.approx(card.sm_count * 256 * card.boost_clock_hz, rel=0.002)
    assert l4.roof("fp32") == l4.peak("fp32")
    l2_mib = {"h100-nvl": 60, "rtx-3060-ti": 3, "rtx-4000-ada": 40, "rtx-5000-ada": 64}
    assert {name: find_gpu(name).l2_bytes / 2**20 for name in l2_mib} == l2_mib


def test_what_a_device_reports_wins_over_its_name():
    seen = {"name": "NVIDIA GeForce RTX 3080", "sm_count": 70, "memory_bytes": 11.7 * GIB, "l2_bytes": 6 << 20}
    card = describe(DeviceAttributes(**seen, memory_clock_hz=9.501e9, memory_bus_bits=384))
    assert (card.id, card.sm_count, card.memory_bytes, card.l2_bytes) == ("rtx-3080-12gb", 70, 11.7 * GIB, 6 << 20)
    assert (card.dram_bytes_per_s, card.peak("fp32")) == pytest.approx((912e9, 70 * 256 * 1.71e9), rel=0.001)
    assert describe(DeviceAttributes(**seen)).dram_bytes_per_s is None


def test_a_bare_name_does_not_pick_the_card():
    seen = {"name": "NVIDIA H100", "compute_capability": "9.0", "sm_count": 132, "clock_hz": 1.98e9}
    card = describe(DeviceAttributes(**seen, memory_bytes=93 * GIB, memory_clock_hz=1.593e9, memory_bus_bits=6144))
    assert (card.name, card.source, card.memory_bytes) == ("NVIDIA H100", "device", 93 * GIB)
    assert card.dram_bytes_per_s == pytest.approx(2447e9, rel=0.001)


def test_a_card_that_agrees_with_the_catalogue_stays_that_card():
    card = describe(DeviceAttributes(name="NVIDIA H100 80GB HBM3", sm_count=132, memory_bytes=85_018_279_936))
    assert (card.id, card.source, card.memory_bytes) == ("h100-sxm", "catalogue", 85_018_279_936)


@pytest.mark.parametrize("choice", [None, 4090, b"l4", [None], ["l4", 1.5], [["l4"]]])
def test_a_gpu_of_the_wrong_type_is_refused_in_words(choice):
    with pytest.raises(InputError, match=r"gpu is .*Give the name of the card"):
        predict({"op": "softmax", "rows": 8, "cols": 8, "dtype": "fp16"}, choice)
