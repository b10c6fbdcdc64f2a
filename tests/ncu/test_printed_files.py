"""CSV and text, as ncu writes them and as people save them."""

import csv
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfscope.collectors.readers import ncu_csv, ncu_text
from perfscope.collectors.readers.source import Source
from perfscope.core.errors import InputError
from tests.ncu.helpers import DURATION, details, read

LAUNCH = [(DURATION, "us", "84.48"), ("dram__bytes.sum", "Mbyte", "1.50")]
TEXT = """\
==PROF== Profiling "scale" - 0: 0%....50%....100% - 8 passes
[77] app@secret-host
  scale(float *, int) (40, 2, 1)x(256, 1, 1), Context 1, Stream 7, Device 1, CC 8.6
    Section: GPU Speed Of Light Throughput
    -------------------- --------------- ------------
    Metric Name              Metric Unit Metric Value
    -------------------- --------------- ------------
    Memory Throughput                  %        50.00
    Registers Per Thread register/thread           40
    Waves Per SM                                 1.25
    # SMs                             SM           82
    Memory Throughput            Gbyte/s       100.00
    Duration                          us     1,084.48
    -------------------- --------------- ------------

    OPT   Here the accesses cost a total of 300 excessive
          sectors (75% of the total 400 sectors).
"""
RAW = """\
"ID","Process ID","Kernel Name","Block Size","Grid Size","Device","CC","dram__bytes.sum","gpu__time_duration.sum"
"","","","","","","","Kbyte","ms"
"0","77","a","(32, 1, 1)","(4, 1, 1)","0","9.0","2.50","1.25"
"1","77","b","(32, 1, 1)","(4, 1, 1)","0","9.0","3.50","2.75"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        path = tmp_path / "saved"
        path.write_bytes(text.encode(encoding))
        return read(path)

    return load


def test_a_launch_fills_both_tables_and_keeps_the_host_out(load):
    run = load(details(LAUNCH))
    launch, counters = run.activities.iloc[0], run.counters.iloc[0]
    assert (launch["name"], launch.time_s, launch.stream, launch.grid_y) == ("scale(float *, int)", 84.48e-6, 7, 2)
    assert (counters.dram_bytes, counters.block_x, run.gpu(0).compute_capability) == (1.5e6, 256, "8.6")
    assert math.isnan(counters.flops_fp32)
    assert run.info.complete and not run.info.warnings and "secret" not in repr(run.info)


@pytest.mark.parametrize(
    ("unit", "duration", "clock"),
    [
        ("ns", "84480", "1500000000.25"),
        ("ns", "84,480", "1,500,000,000.25"),
        ("ns", "84.480", "1.500.000.000,25"),
        ("nsecond", "84\u202f480", "1\u202f500\u202f000\u202f000,25"),
        ("ns", "84'480", "1'500'000'000.25"),
        ("ns", "84,480", "1,50,00,00,000.25"),
        ("usecond", "84,48", "1,5E+09"),
        ("us", "84.480", "1.5E+09"),
        ("ms", "(!) 0.08448", "1500000000 (1; 2)"),
    ],
)
def test_numbers_in_every_locale(load, unit, duration, clock):
    row = load(details([("Duration", unit, duration), ("SM Frequency", "hz", clock)])).counters.iloc[0]
    assert (row.time_s, row.sm_clock_hz) == pytest.approx((84.48e-6, 1.5e9))


@pytest.mark.parametrize("value", ["84.480", "84,480"])
def test_nanoseconds_have_no_fractions_so_the_mark_groups(load, value):
    assert load(details([(DURATION, "ns", value)])).activities.time_s[0] == 84.48e-6


def test_a_metric_that_no_column_needs_can_settle_the_locale(load):
    assert load(details([(DURATION, "us", "1.250"), ("L2 Hit Rate", "%", "33,26")])).activities.time_s[0] == 1250e-6


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([(DURATION, "us", "1.250")], r"'1.250' is ambiguous: it may mean 1.25 or 1250.*LC_ALL=C"),
        (
            [(DURATION, "us", "1.250"), ("A", "%", "1.5"), ("B", "%", "2,5")],
            r"points .'1.5'. and decimal commas .'2,5'",
        ),
        ([(DURATION, "", "12")], "unit"),
        ([(DURATION, "us", "12-Mar")], "not a number"),
    ],
)
def test_a_value_in_doubt_is_refused(load, metrics, message):
    with pytest.raises(InputError, match=message):
        load(details(metrics))


def test_an_odd_value_costs_only_its_own_column(load):
    run = load(details([(DURATION, "us", "2.50"), ("dram__bytes.sum", "furlong", "3"), ("Waves Per SM", "", "1.50")]))
    assert (run.counters.time_s[0], run.counters.waves[0]) == (2.5e-6, 1.5) and math.isnan(run.counters.dram_bytes[0])
    assert "furlong" in run.info.warnings[0]


def test_columns_in_any_order_and_case(load):
    run = load(" Kernel Name ; METRIC NAME ; ID ; Metric Unit ; Metric Value\nscale;GPU__TIME_DURATION.SUM;0;us;2,5\n")
    assert run.activities.time_s.tolist() == [2.5e-6]


def test_units_vary_by_launch_and_nan_keeps_its_launch(load):
    run = load(details([(DURATION, "ms", "1.50")], [(DURATION, "ns", "(!) nan")], [(DURATION, "us", "2.50")]))
    assert run.activities.time_s.tolist() == pytest.approx([1.5e-3, math.nan, 2.5e-6], nan_ok=True)
    assert "1 of 3 launches have no duration" in run.info.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("text", [details(LAUNCH), TEXT, RAW], ids=["details", "text", "raw"])
def test_windows_encodings(load, text, encoding):
    assert load(text.replace("\n", "\r\n"), encoding).counters.equals(load(text).counters)


def test_program_output_above_between_and_below(load):
    header, first, *rest = details(LAUNCH, LAUNCH).splitlines(keepends=True)
    noise = 'it said "hello\n1,2,3\n'
    run = load(noise + "no line end" + header + first + noise + "".join(rest) + noise + "done")
    assert run.info.complete and run.counters.equals(load(details(LAUNCH, LAUNCH)).counters)


def test_a_table_behind_megabytes_of_program_output(load):
    assert len(load("==PROF== Connected\n" + "step done\n" * 150_000 + RAW).activities) == 2


def test_appended_runs_keep_their_own_units(load):
    run = load(RAW + RAW.replace('"ms"', '"us"'))
    assert run.activities.time_s.tolist() == [1.25e-3, 2.75e-3, 1.25e-6, 2.75e-6]


def test_saved_again_by_a_german_spreadsheet(load):
    text = details([(DURATION, "us", "84,48"), ("dram__bytes.sum", "Mbyte", "1,5")], delimiter=";")
    run = load(text.replace(";8.6;", ";9;"))
    assert (run.counters.time_s[0], run.counters.dram_bytes[0]) == (84.48e-6, 1.5e6)
    assert run.gpu(0).compute_capability == "9.0"


def test_units_in_the_titles(load):
    run = load('ID,Function Name,Grid Size,gpu__time_duration.sum [usecond]\n0,scale,"  64,   2,   1",3.50\n')
    assert (run.activities.time_s[0], run.activities.grid_x[0]) == (3.5e-6, 64)


def test_a_summary_counts_every_invocation(load):
    table = '"Process ID","Kernel Name","Invocations","Metric Name","Metric Unit","Minimum","Maximum","Average"\n'
    table += '"77","a","4","Duration","us","1.00","5.00","2.50"\n'
    text = "  a (1, 1, 1)x(32, 1, 1), Device 0, CC 8.6, Invocations 4\n  Duration us 1.00 5.00 2.50\n  -----\n"
    for run in (load(table), load(text)):
        assert (run.activities.launches[0], run.activities.time_s[0], run.counters.time_s[0]) == (4, 1e-5, 2.5e-6)


def test_text_tables_and_advice(load):
    run = load(TEXT)
    row = run.counters.iloc[0]
    assert (row.time_s, row.registers, row.waves, row.device) == (1084.48e-6, 40, 1.25, 1)
    assert (row.dram_bytes, row.global_sectors, row.global_sectors_ideal) == pytest.approx((108.448e6, 400, 100))
    assert run.info.complete and run.gpu(1).sm_count == 82


def test_text_from_before_2022(load):
    rule = "    ------------- ------- -----\n"
    heading = "  scale(float*), 2021-Mar-04 10:11:12, Context 1, Stream 7\n    Section: GPU Speed Of Light\n"
    run = load(f"{heading}{rule}    SOL DRAM   %   41.50\n    Duration   msecond   2.25\n{rule}")
    assert (run.counters.name[0], run.counters.dram_fraction[0]) == ("scale(float*)", 0.415)
    assert run.counters.time_s[0] == 2.25e-3 and run.info.complete


@pytest.mark.parametrize(
    ("text", "times"),
    [
        (RAW[:-4], [1.25e-3]),
        (RAW[:-7], [1.25e-3]),
        (RAW[:-40], [1.25e-3]),
        (details(LAUNCH, LAUNCH)[:-4], [84.48e-6] * 2),
        (details(LAUNCH, LAUNCH[:1]), [84.48e-6] * 2),
        (TEXT[: TEXT.index("4.48")], [math.nan]),
        (TEXT[: TEXT.index("4.48") + 5], [1084.48e-6]),
        (TEXT[:-9], [1084.48e-6]),
        (TEXT.splitlines(keepends=True)[0] + TEXT, [1084.48e-6]),
    ],
    ids=range(9),
)
def test_a_cut_off_file_gives_what_is_whole(load, text, times):
    run = load(text)
    assert run.activities.time_s.tolist() == pytest.approx(times, nan_ok=True)
    assert not run.info.complete and "cut off" in run.info.warnings[0]


@pytest.mark.parametrize("text", [RAW, TEXT, details(LAUNCH, quoting=csv.QUOTE_MINIMAL)], ids=range(3))
def test_a_missing_last_line_end_is_not_a_cut(load, text):
    assert load(text.rstrip()).info.complete


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - denied\n", "no permission.*NVreg_RestrictProfilingToAdminUsers=0"),
        ("==PROF== Connected\n==WARNING== No kernels were profiled.\n", "profiled no kernels"),
        ('==PROF== Profiling "a" - 0: 0%....100% - 8 passes\n==PROF== Report: /a/b.ncu-rep\n', "Import that file"),
    ],
)
def test_a_log_with_no_launches_says_why(load, log, message):
    with pytest.raises(InputError, match=message):
        load(log)


def test_other_tables_are_not_ours(tmp_path):
    path = tmp_path / "other.csv"
    path.write_text("Device ID,Kernel Name,Time\n0,a,1\n")
    assert not ncu_csv.recognises(Source(path)) and not ncu_text.recognises(Source(path))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    text=st.sampled_from([RAW, TEXT, details(LAUNCH, LAUNCH)]),
    start=st.integers(0, 900),
    length=st.integers(0, 40),
    inserted=st.sampled_from(["", '"', "\n", ",", "9" * 400, "-", "\0", "1e999", "\u00b2"]),
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, text, start, length, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:start] + inserted + text[start + length :])
    try:
        run = ncu_csv.read(Source(path))
    except InputError:
        return
    assert len(run.activities) == len(run.counters) > 0 and not (run.activities.time_s < 0).any()
