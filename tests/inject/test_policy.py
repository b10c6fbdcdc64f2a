from perfscope.collectors.live.inject.policy import Policy, WindowSettings
from perfscope.collectors.live.inject.torch_work import Growth

DEFAULT = WindowSettings(
    launched_s=0, skip_s=None, duration_s=None, on_demand=False, max_operators=1, max_records=1, steady_s=20, warm_s=3
)


def opened(**changes):
    policy = Policy(DEFAULT._replace(**changes))
    policy.opened(0)
    return policy


def run(policy, start_s, end_s, *, worked=True, fullness=0.0, setting_up=False):
    for now_s in range(start_s, end_s + 1):
        policy.observe(now_s, worked=worked, fullness=fullness, setting_up=setting_up)
    return policy.reason_to_close(end_s)


def recorded_mb(samples_mb):
    growth = Growth()
    return sum(growth.recorded(sample * 1e6, 0.1) for sample in samples_mb) / 1e6


def test_steady_growth_counts_against_the_bound_and_loading_does_not():
    assert recorded_mb([10, 12] * 20) > 400
    assert recorded_mb([0.1] * 1000) > 99
    assert recorded_mb([30, 35, 0, 120, 25, 0, 0, 38] * 2) < 15
    assert recorded_mb([200] * 20) < 25


def test_compiling_and_idling_do_not_use_the_window_up():
    policy = opened()
    assert run(policy, 0, 300, setting_up=True) is None
    assert run(policy, 301, 900, worked=False) is None
    assert run(policy, 901, 920) is None
    assert run(policy, 921, 921) == "enough"


def test_slow_steps_keep_the_window_open_past_warm_up():
    policy = opened()
    policy.steps = 4
    assert run(policy, 0, 100) is None
    policy.steps = 5
    assert run(policy, 101, 101) == "enough"
    policy.closed()
    assert policy.finished


def test_the_bound_on_work_overrides_a_duration():
    assert run(opened(duration_s=60), 0, 59) is None
    assert run(opened(duration_s=60), 0, 60) == "duration"
    assert run(opened(duration_s=60), 0, 1, fullness=1) == "full"


def test_a_server_that_filled_the_window_while_starting_gets_one_more():
    policy = opened()
    assert run(policy, 0, 5, fullness=1, setting_up=True) == "full"
    policy.closed()
    run(policy, 6, 60, worked=False)
    assert not policy.should_open(60, demanded=False)
    run(policy, 61, 65)
    assert policy.should_open(65, demanded=False)
    policy.opened(65)
    policy.closed()
    assert policy.finished


def test_steady_inference_gets_one_window_unless_training_follows():
    policy = opened()
    assert run(policy, 0, 1, fullness=1) == "full"
    policy.closed()
    run(policy, 2, 100)
    assert not policy.should_open(100, demanded=False)
    policy.steps = 4
    assert policy.should_open(100, demanded=False)


def test_a_window_that_was_asked_for_opens_then_and_only_once():
    skipping, waiting = Policy(DEFAULT._replace(skip_s=5)), Policy(DEFAULT._replace(on_demand=True))
    assert [skipping.should_open(now_s, demanded=False) for now_s in (4, 5)] == [False, True]
    assert [waiting.should_open(99, demanded=demanded) for demanded in (False, True)] == [False, True]
    waiting.opened(99)
    waiting.closed()
    assert not waiting.should_open(100, demanded=True)
