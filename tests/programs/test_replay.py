import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfscope.models.programs.replay import EAGER_LAUNCH_S, Schedule
from tests.analysis.build import EPOCH_NS, call, kernel, run_of


def starts_us(kernels, scale, calls=(), host=1.0):
    run = run_of(kernels, calls=calls)
    schedule = Schedule.traced(run.activities, run.calls, EPOCH_NS)
    starts = np.empty(len(kernels))
    starts[schedule.rows] = schedule.replay(run.activities.time_s.to_numpy() * scale, host).start_s * 1e6
    return starts.tolist()


def test_launch_bound_kernels_start_when_they_did_on_a_faster_card_and_queue_on_a_slower_one():
    kernels = [kernel("k", 50 * n + 8, 10, launched=50 * n) for n in range(3)]
    assert starts_us(kernels, 0.1) == pytest.approx([8, 58, 108])
    assert starts_us(kernels, 10) == pytest.approx([8, 109, 210])
    assert starts_us(kernels, 1, host=2) == pytest.approx([8, 108, 208])


def test_queued_kernels_speed_up_until_they_catch_the_host():
    kernels = [kernel("k", 6 + 101 * n, 100, launched=20 * n) for n in range(3)]
    assert starts_us(kernels, 0.5) == pytest.approx([6, 57, 108])
    assert starts_us(kernels, 0.01) == pytest.approx([6, 26, 46])


def test_a_sync_passes_the_gpus_gain_on_to_the_host_and_the_hosts_pause_stays():
    kernels = [kernel("k", 5, 1000, launched=0), kernel("k", 1505, 10, launched=1500)]
    sync = [call("sync", "cudaDeviceSynchronize", 10, 1000)]
    assert starts_us(kernels, 0.1, sync) == pytest.approx([5, 605])
    assert starts_us(kernels, 2, sync) == pytest.approx([5, 2505])
    assert starts_us(kernels, 0.1) == pytest.approx([5, 1505])


def test_a_blocking_copy_follows_the_kernels_that_it_waited_for():
    copy = kernel("Memcpy DtoH", 1012, 2, launched=10, kind="copy") | {"launch_time_s": 1010e-6}
    kernels, sync = [kernel("k", 5, 1000, launched=0), copy], [call("sync", "cudaMemcpyAsync", 10, 1010)]
    assert starts_us(kernels, 1, sync) == pytest.approx([5, 1012])
    assert starts_us(kernels, 0.1, sync) == pytest.approx([5, 112])


def test_another_threads_sync_does_not_hold_up_the_launches():
    kernels = [
        kernel("k", 5, 1000, launched=0),
        kernel("k", 1006, 1, launched=500),
        kernel("k", 1505, 1, launched=1500),
    ]
    assert starts_us(kernels, 0.1, [call("sync", "cudaEventSynchronize", 10, 1000)])[2] == pytest.approx(1505)


def test_streams_that_overlapped_still_do_and_one_that_followed_another_still_follows():
    kernels = [
        kernel("a", 5, 100, launched=0, stream=1),
        kernel("b", 15, 50, launched=10, stream=2),
        kernel("c", 107, 10, launched=20, stream=2),
    ]
    assert starts_us(kernels, 3) == pytest.approx([5, 15, 307])


def test_a_graph_shrinks_with_its_kernels():
    kernels = [kernel("k", 10 + 101 * n, 100, launched=0, in_graph=True) for n in range(3)]
    assert starts_us(kernels, 0.1) == pytest.approx([10, 21, 32])


def test_a_host_held_back_by_the_full_queue_is_not_mistaken_for_a_slow_one():
    kernels, launched = [], 0.0
    for n in range(3000):
        # From the 1,000th on, a call returns only when the kernel a thousand before it has ended.
        length = max(6 + 101 * (n - 1000) + 100 - launched, 4)
        kernels.append(kernel("k", 6 + 101 * n, 100, launched=launched) | {"launch_time_s": length * 1e-6})
        launched += length + 6
    assert starts_us(kernels, 1)[-1] == pytest.approx(6 + 101 * 2999)
    assert starts_us(kernels, 0.2)[-1] == pytest.approx(6 + 21 * 2999, rel=0.01)


def test_without_launch_calls_the_gaps_are_kept():
    assert starts_us([kernel("k", 0, 100), kernel("k", 130, 100)], 0.5) == pytest.approx([0, 80])


def test_an_eager_host_waits_for_a_copy_back():
    run = run_of([{"name": "k"}, {"name": "Memcpy DtoH", "kind": "copy"}, {"name": "k"}])
    starts = Schedule.eager(run.activities).replay(np.array([1e-3, 2e-6, 1e-6])).start_s
    assert starts[2] == pytest.approx(1e-3 + EAGER_LAUNCH_S, abs=5e-6)


def test_an_eager_host_gets_only_a_queues_length_ahead():
    lengths = np.r_[1.0, np.full(10_000, 1e-6)]
    ends = Schedule.eager(run_of([{"name": "k"}] * len(lengths)).activities).replay(lengths).end_s
    assert ends[-1] - 1 == pytest.approx((10_000 - 1024) * EAGER_LAUNCH_S, rel=0.01)


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(2, 60), st.integers(1, 90), st.integers(0, 2), st.booleans()), min_size=1, max_size=25
    )
)
def test_measured_lengths_give_the_measured_starts_and_longer_ones_none_earlier(steps):
    kernels, calls, host, free = [], [], 0, [0, 0, 0]
    for pause, length, stream, waits in steps:
        host += pause
        start = max(host + 5, free[stream] + 1)
        kernels.append(kernel("k", start, length, launched=host, stream=stream))
        free[stream] = start + length
        if waits:
            calls.append(call("sync", "cudaDeviceSynchronize", host + 1, max(free) + 3 - host))
            host = max(free) + 4
    measured = [(row["start_ns"] - EPOCH_NS) / 1000 for row in kernels]
    assert starts_us(kernels, 1, calls) == pytest.approx(measured)
    assert np.all(np.array(starts_us(kernels, 1.7, calls)) >= np.array(measured) - 1e-6)
