"""nvidia-smi's CSV and dmon logs."""

import re

import pytest

from perfscope.collectors.readers import read_file
from perfscope.core.errors import InputError
from tests.readers.samples import DMON, NOON_NS, SMI, UUIDS, read, warns

WATTS = [100.5, 200.5, 300.5, 200.5]
TWO_PM_NS = NOON_NS + 2 * 3600 * 10**9


def seconds(run):
    return ((run.power.time_ns - run.power.time_ns.min()) / 1e9).tolist()


def log(*rows, header="timestamp, power.draw [W]"):
    return "\n".join([header, *rows, ""])


def test_samples_are_in_base_units(tmp_path):
    run = read(tmp_path, SMI)
    assert run.power.loc[2, ["power_w", "utilization", "sm_clock_hz"]].tolist() == [300.5, 1.0, 1.395e9]
    assert (run.info.clock, run.power.time_ns[0], run.info.warnings) == ("local", TWO_PM_NS, ())
    (device,) = run.info.devices
    assert (device.gpu.sm_count, device.power_limit_w) == (108, 400)


def german(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(", ", ";")).replace("2025/06/16", "16.06.2025")


@pytest.mark.parametrize(
    "content",
    [
        SMI.encode("utf-16"),
        SMI.encode("utf-8-sig"),
        SMI.replace("\n", "\r\n"),
        SMI.replace("\n", ",,\n\n"),
        SMI.replace(", ", "\t"),
        german(SMI),
        re.sub(r" (W|%|MHz)\b", "", SMI),
        re.sub(r" \[.*?\]", "", SMI),
        re.sub(r"(\d+)\.50 W", r"\g<1>500 mW", SMI),
        re.sub(r"(?m)^(.+)$", r'"\1"', SMI),
        SMI.replace("2025/06/16 ", "2025-06-16T"),
        re.sub(r"2025/06/16 14(\S+)\.000", r"6/16/2025 2\1 PM", SMI),
        "$ nvidia-smi --query-gpu=timestamp,power.draw,name --format=csv -l 1\n" + SMI,
        "".join(SMI.splitlines(True)[0] + row for row in SMI.splitlines(True)[1:]),
        "".join([SMI.splitlines(True)[0], *SMI.splitlines(True)[:0:-1]]),
    ],
    ids=range(15),
)
def test_however_it_was_saved(tmp_path, content):
    run = read(tmp_path, content)
    assert run.power.power_w.tolist() == pytest.approx(WATTS)
    assert (run.power.time_ns[0], seconds(run), run.info.warnings) == (TWO_PM_NS, [0, 1, 2, 3], ())


def test_power_draw_comes_before_the_instant_reading_unless_it_is_absent(tmp_path):
    header = "power.draw [W], power.draw.instant [W]"
    both = read(tmp_path, log("100.00, 150.00", "[N/A], 160.00", header=header))
    assert (both.power.power_w.mean(), both.power.instant_power_w.mean()) == (100, 155)
    assert warns(both, "1 of 2 samples")
    assert read(tmp_path, log("[N/A], 150.00", header=header)).power.power_w.tolist() == [150]


def test_what_is_absent_has_a_reason(tmp_path):
    run = read(tmp_path, log("[Not Supported], 40", header="power.draw [W], temperature.gpu"))
    assert run.power.power_w.isna().all()
    assert {"power", "energy", "kernels"} == run.info.missing.keys()


def test_gpus_are_told_apart_by_uuid(tmp_path):
    rows = [f"GPU-{UUIDS[n % 2].upper()}, {n}.00" for n in range(4)]
    run = read(tmp_path, log(*rows, header="uuid, power.draw [W]"))
    assert run.power.device.tolist() == [0, 1, 0, 1]
    assert [device.uuid for device in run.info.devices] == [f"GPU-{uuid}" for uuid in UUIDS[:2]]


def test_unnamed_gpus_are_told_apart_by_their_rounds(tmp_path):
    rows = [f"2025/06/16 14:00:0{s}.00{3 * gpu}, {gpu + 1}00.00" for s in range(4) for gpu in range(3)]
    run = read(tmp_path, log(*rows))
    assert run.power.groupby("device").power_w.mean().tolist() == [100, 200, 300]
    assert warns(run, "read as 3 GPUs")


def test_the_same_index_on_two_hosts_is_two_gpus(tmp_path):
    rows = [f"0, GPU-{uuid}, 50.00" for uuid in UUIDS]
    assert read(tmp_path, log(*rows, header="index, uuid, power.draw [W]")).power.device.tolist() == [0, 1, 2]


def test_throttle_reasons_in_both_forms(tmp_path):
    mask = log("1.00, 0x0000000000000024", header="power.draw, clocks_event_reasons.active")
    words = "power.draw, clocks_throttle_reasons.sw_power_cap, clocks_throttle_reasons.hw_slowdown"
    assert read(tmp_path, mask).power.throttle_reasons.tolist() == [0x24]
    assert read(tmp_path, log("1.00, Active, Not Active", header=words)).power.throttle_reasons.tolist() == [4]


def test_other_lines_are_counted(tmp_path):
    run = read(tmp_path, SMI + "Unable to determine the device handle\nTotal,,,802.00,,,\n")
    assert run.power.power_w.tolist() == WATTS
    assert warns(run, "left out: 2, from line 6")


@pytest.mark.parametrize("lost", [2, 4, 8, 12, 60])
def test_a_half_written_line_is_dropped(tmp_path, lost):
    run = read(tmp_path, SMI[:-lost])
    assert (len(run.power), run.info.complete) == (3, False)


def test_a_whole_last_line_without_its_end_is_kept(tmp_path):
    run = read(tmp_path, SMI.rstrip())
    assert (len(run.power), run.info.complete) == (4, True)
    assert warns(run, "may be cut off")


@pytest.mark.parametrize(
    ("times", "clock", "elapsed_s"),
    [
        (("2025-06-16T14:00:00+02:00", "2025-06-16T12:00:02Z"), "unix", 2),
        (("1750075200.25", "1750075202.25"), "unix", 2),
        (("23:59:59", "00:00:01"), "relative", 2),
        (("59:59.5", "00:01.0"), "relative", 1.5),
        (("01/02/2025 10:00:00", "01/02/2025 10:00:02"), "relative", 2),
        (("01/02/2025 23:59:59", "02/02/2025 00:00:01"), "local", 2),
        (("2025/10/26 02:59:59.000", "2025/10/26 02:00:01.000"), "local", 2),
    ],
)
def test_forms_of_time(tmp_path, times, clock, elapsed_s):
    run = read(tmp_path, log(*(f"{time}, 50.00" for time in times)))
    assert (run.info.clock, seconds(run)) == (clock, [0, elapsed_s])


def test_a_gap_is_flagged(tmp_path):
    assert warns(read(tmp_path, SMI.replace("14:00:03", "14:10:03")), "gap of 601 s")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (log("6/16/2025 14:00, 50.00"), "have no seconds"),
        (log("soon, 50.00"), "cannot read the time 'soon'"),
        (log("0;1.234", header="index;power.draw"), "line 2, column power.draw: '1.234' is ambiguous"),
        (log("0;1.5", "0;2,5", header="index;power.draw"), "mixes decimal points"),
        (log("0, 5 hp", header="index, power.draw"), "unknown unit 'hp'"),
        (log(*["2025/06/16 14:00:00, 50.00"] * 4), "several GPUs or rounded times"),
        (SMI + log("2025/06/16 14:00:04.000, 50.00"), "columns change"),
        (log(), "no sample"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, content)


@pytest.mark.parametrize("content", [DMON, re.sub(r"(?<=\S) +", ", ", DMON), DMON.encode("utf-16")], ids=range(3))
def test_dmon_with_times(tmp_path, content):
    run = read(tmp_path, content)
    first = run.power[run.power.device == 0]
    assert (first.power_w.tolist(), first.utilization.tolist()) == ([100, 300], [0.1, 0.9])
    assert (run.info.clock, run.power.time_ns[0], seconds(run)) == ("local", TWO_PM_NS, [0, 0, 2, 2])


def test_dmon_samples_above_the_first_header_count(tmp_path):
    run = read(tmp_path, "    0    38    46\n# gpu   pwr  temp\n# Idx     W     C\n    0   141    50\n")
    assert (run.power.power_w.tolist(), run.power.temperature_c.tolist()) == ([38, 141], [46, 50])
    assert "--interval" in run.info.missing["energy"]


def test_dmon_cut_inside_its_last_number(tmp_path):
    run = read(tmp_path, DMON[:-2])
    assert (len(run.power), run.info.complete) == (3, False)


def test_dmon_with_carriage_returns_alone(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"# gpu   pwr  temp\r# Idx     W     C\r    0   111    83\r    0   113    84\r")
    assert read_file(path).power.power_w.tolist() == [111, 113]
