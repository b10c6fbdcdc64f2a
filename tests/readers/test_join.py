"""Several files, or a folder, as one run."""

import gzip

import pytest

from perfscope.analysis.joining.clocks import parse_utc_offset
from perfscope.core.errors import InputError
from perfscope.workflows.runs.load import load_reference, load_references
from tests.readers import samples
from tests.readers.samples import NCU_CSV, NOON_NS, SMI, STATS_CSV, UUIDS, kernel_totals, kineto, warns, write


@pytest.fixture
def join(tmp_path):
    def load(*contents, **options):
        return load_references([write(tmp_path / f"file{n}", text) for n, text in enumerate(contents)], **options)

    return load


@pytest.fixture
def nsys_trace(tmp_path):
    return samples.write_database(tmp_path / "database", samples.nsys_tables()).read_bytes()


@pytest.mark.parametrize("order", [1, -1])
def test_trace_counters_and_power(join, order):
    run = join(*[kineto(device=2), NCU_CSV, SMI][::order])
    assert kernel_totals(run) == (2, 0.002)
    assert (run.counters.device.tolist(), run.counters.dram_bytes.tolist()) == ([2], [4096])
    assert (set(run.power.device), run.power.time_ns[0], run.info.clock) == ({2}, NOON_NS, "unix")
    assert [(device.id, device.power_limit_w) for device in run.info.devices] == [(2, 400)]
    assert warns(run, "UTC+02:00")
    assert not run.info.missing.keys() & {"kernels", "power", "counters"}


def test_counters_of_another_program_are_pointed_out(join):
    assert warns(join(kineto(), NCU_CSV.replace("gemm", "other")), "its counters are not used")


def test_counters_and_power_without_a_trace(join):
    run = join(NCU_CSV, SMI)
    assert (kernel_totals(run), len(run.power)) == ((1, 0.0009), 4)


def test_a_long_log_needs_its_zone(join):
    long_log = SMI.replace("14:00:00", "13:00:00")
    with pytest.raises(InputError, match=r"UTC\+01:00 to UTC\+02:00.*--utc-offset"):
        join(kineto(), long_log)
    assert join(kineto(), long_log, utc_offset_s=7200).power.time_ns[1] == NOON_NS + 10**9


@pytest.mark.parametrize(
    ("at_s", "words"), [(100, "does not overlap the trace in any time zone"), (2.75, "covers only 50%")]
)
def test_a_log_that_misses_the_trace_is_flagged(join, at_s, words):
    assert warns(join(kineto(at_s=at_s), SMI), words)


def test_two_clocks_without_dates_never_overlap(join):
    run = join(samples.STATS_TRACE, "power.draw [W]\n50.00\n70.00\n", interval_s=2)
    assert run.power.time_ns.min() > run.activities.start_ns.max()
    assert run.power.time_ns.diff()[1] == 2 * 10**9
    assert warns(run, "cannot be lined up")


@pytest.mark.parametrize("other", [SMI, NCU_CSV], ids=["power", "counters"])
def test_another_gpu_model_is_left_out(join, other):
    run = join(kineto(gpu="Tesla T4"), other)
    assert (len(run.power), len(run.counters)) == (0, 0)
    assert warns(run, "as the kernels ran on GPU 0 (Tesla T4)")


def test_uuids_come_before_numbers(join, nsys_trace):
    rows = [f"2025/06/16 12:00:0{s}.000, {2 - n}, GPU-{UUIDS[n]}, {n}.00\n" for s in (0, 1) for n in range(3)]
    run = join(nsys_trace, "timestamp, index, uuid, power.draw [W]\n" + "".join(rows))
    watts = run.power.groupby("device").power_w.mean()
    assert {device.uuid[4:]: watts[device.id] for device in run.info.devices} == {UUIDS[1]: 1, UUIDS[2]: 2}


def test_matching_by_number_is_said(join):
    run = join(kineto(device=1), samples.DMON.replace("-      0 ", "-      7 "))
    assert run.power.power_w.tolist() == [50, 50]
    assert warns(run, "by number")


def test_the_only_busy_gpu_comes_before_numbers(join):
    run = join(kineto(device=1), samples.DMON)
    assert run.power.power_w.tolist() == [100, 300]
    assert warns(run, "only busy one")


@pytest.mark.parametrize("content", [kineto(), NCU_CSV, SMI, STATS_CSV], ids=range(4))
def test_the_same_data_twice_counts_once(join, content):
    once, twice = join(content), join(content, gzip.compress(content.encode()))
    assert (kernel_totals(twice), len(twice.power)) == (kernel_totals(once), len(once.power))
    assert warns(twice, "counted once")


def test_a_summary_beside_its_trace_is_left_out(join, nsys_trace):
    assert kernel_totals(join(STATS_CSV, nsys_trace)) == (3, 3.5e-6)


def test_what_would_double_is_refused(join, nsys_trace):
    for contents, words in [
        ((kineto(launches=3), kineto(launches=4)), "copy of part"),
        ((kineto(), nsys_trace), "different tools"),
        ((SMI, SMI.replace("100.50", "101.50")), "both have power"),
    ]:
        with pytest.raises(InputError, match=words):
            join(*contents)


def test_one_rank_twice_is_two_windows_or_two_processes(join):
    windows, processes = join(kineto(), kineto(at_s=9)), join(kineto(), kineto(device=1, at_s=1.1))
    assert (set(windows.activities["rank"]), len(windows.info.devices)) == ({0}, 1)
    assert warns(windows, "added up as windows")
    assert set(processes.activities["rank"]) == {0, 1}
    assert warns(processes, "file1 as rank 1")


def test_one_rank_on_two_models_keeps_both_gpus(join):
    run = join(kineto(), kineto(at_s=9, gpu="Tesla T4"))
    assert [run.gpu(device).sm_count for device in run.activities.device] == [108, 108, 40, 40]


def test_a_folder_of_ranks_on_two_hosts(tmp_path):
    for rank in range(4):
        write(tmp_path / f"worker{9 - rank}.json", kineto(rank=rank, device=rank % 2))
    write(tmp_path / "notes.txt", "ran on Tuesday")
    run = load_reference(tmp_path)
    assert set(zip(run.activities["rank"], run.activities.device, strict=True)) == {(n, n) for n in range(4)}
    assert (len(run.info.devices), run.info.complete) == (4, True)
    assert warns(run, "notes.txt")


def test_a_folder_with_a_broken_or_absent_rank(tmp_path):
    for rank in (0, 2):
        write(tmp_path / f"{rank}.json", kineto(rank=rank, device=rank))
    write(tmp_path / "1.json", kineto()[:20] + '"traceEvents": [')
    run = load_reference(tmp_path)
    assert (kernel_totals(run)[0], run.info.complete) == (4, False)
    assert warns(run, "1.json")
    assert warns(run, "Of ranks 0 to 2")


def test_a_folder_with_no_profile(tmp_path):
    (tmp_path / "host0").mkdir()
    with pytest.raises(InputError, match="only host0/"):
        load_reference(tmp_path)


def test_zones():
    assert [parse_utc_offset(text) for text in ("+05:30", "-0800", "2", "UTC-3")] == [19800, -28800, 7200, -10800]
    with pytest.raises(InputError, match="not a time zone"):
        parse_utc_offset("25")
