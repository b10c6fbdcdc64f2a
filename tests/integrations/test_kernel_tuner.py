import json
import lzma

import numpy as np
import pytest
from kernel_tuner import tune_kernel

from perfscope.core.errors import InputError
from perfscope.integrations.kernel_tuner import Strategy
from perfscope.surrogate.history import read_history
from tests.rank.support import BEST, CONFIGS, SPACE, history, measurements, snippets, time_of, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:None of the tunable parameters specify thread block")
SOURCE = "__global__ void kernel(int n) {}"
ARGUMENTS = [np.int32(1)]


@pytest.fixture
def cache(tmp_path):
    spent = dict.fromkeys(("compile_time", "verification_time", "benchmark_time"), 1.0)
    entries = {}
    for params in CONFIGS:
        time = time_of(params)
        result = (
            {"time": time * 1e3, "nvml_energy": time * params["block"]} if time else {"time": "RuntimeFailedConfig"}
        )
        entries[",".join(map(str, params.values()))] = params | result | spent
    head = {"device_name": "NVIDIA L4", "kernel_name": "kernel", "tune_params_keys": list(SPACE), "tune_params": SPACE}
    (tmp_path / "l4.json").write_text(json.dumps(head | {"cache": entries}))
    return tmp_path / "l4.json"


def simulate(cache, strategy, name="kernel", space=SPACE, size=1, **options):
    options |= {"cache": str(cache), "simulation_mode": True, "quiet": True, "lang": "CUDA"}
    results, env = tune_kernel(
        name, SOURCE.replace("kernel", name), size, ARGUMENTS, space, strategy=strategy, **options
    )
    return [{name: result[name] for name in space} for result in results], env["best_config"]


def test_it_finds_the_best_and_stops_by_itself(cache):
    tried, best = simulate(cache, Strategy())
    assert BEST.items() <= best.items()
    assert len({str(params) for params in tried}) == len(tried) < len(CONFIGS) / 2
    assert simulate(cache, Strategy())[0] == tried != simulate(cache, Strategy(seed=1))[0]


def test_budget_and_restrictions_hold(cache):
    tried, _ = simulate(cache, Strategy(stop=False), strategy_options={"max_fevals": 12}, restrictions=["tile != 4"])
    assert len(tried) == 12
    assert all(params["tile"] != 4 for params in tried)


@pytest.mark.parametrize("score", [lambda p: 1 / p["time"], lambda p: 3 - p["time"]], ids=["rate", "either sign"])
def test_a_metric_is_maximised(cache, score):
    options = {"metrics": {"score": score}, "objective": "score", "objective_higher_is_better": True}
    _, best = simulate(cache, Strategy(stop=False), strategy_options={"max_fevals": 45}, **options)
    assert BEST.items() <= best.items()


def test_energy_is_guided_by_the_energy_in_the_history(cache):
    thriftiest = min((row for row in read_history(cache) if row.energy_j), key=lambda row: row.energy_j)
    options = {"objective": "nvml_energy", "objective_higher_is_better": False, "strategy_options": {"max_fevals": 1}}
    assert simulate(cache, Strategy(cache), **options)[0] == [thriftiest.params] != [BEST]


def test_it_starts_at_x0(cache):
    tried, _ = simulate(cache, Strategy(None), strategy_options={"x0": list(BEST.values()), "max_fevals": 3})
    assert (tried[0], tried.count(BEST), len(tried)) == (BEST, 1, 3)
    with pytest.raises(InputError, match="not in the search space"):
        simulate(cache, Strategy(), strategy_options={"x0": [0]})


def test_several_objectives_are_refused(cache):
    with pytest.raises(InputError, match="one objective"):
        simulate(cache, Strategy(), objectives={"time": False, "nvml_energy": False})


def test_the_documented_lines(cache, tmp_path):
    options = {"cache": str(cache), "simulation_mode": True, "quiet": True}
    names = {"tune_kernel": tune_kernel, "name": "kernel", "source": SOURCE, "size": 1, "arguments": ARGUMENTS}
    names |= {"tune_params": SPACE, "options": options, "caches": [write_lines(tmp_path / "h", history())]}
    exec(snippets("search/integrations.md", "python")[0], names)
    assert BEST.items() <= names["results"][0].items()


def test_a_published_cache_with_another_gpu_as_history(tmp_path):
    hub = measurements("benchmark_hub", "cachefiles", "convolution_milo")
    (tmp_path / "a4000.json").write_bytes(lzma.decompress((hub / "A4000.json.xz").read_bytes()))
    whole = json.loads((tmp_path / "a4000.json").read_text())
    space, entries = whole["tune_params"], whole["cache"]
    _, best = simulate(
        tmp_path / "a4000.json",
        Strategy(hub / "A100.json.xz", stop=False),
        whole["kernel_name"],
        space,
        whole["problem_size"],
        restrictions=lambda **p: ",".join(str(p[name]) for name in space) in entries,
        strategy_options={"max_fevals": 60, "searchspace_construction_options": {"framework": "bruteforce"}},
    )
    assert best["time"] < 1.05 * min(entry["time"] for entry in entries.values() if isinstance(entry["time"], float))
