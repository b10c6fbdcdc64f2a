"""Triton's own autotuner and compiler, over a stand-in driver whose benchmark is a formula."""

import inspect
import math
import runpy
from types import SimpleNamespace

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import MockTensor

from perfscope.core.errors import InputError
from perfscope.integrations.triton import Pruner
from perfscope.surrogate.history import read_history
from tests.rank.support import snippets

HEAD = """import triton
import triton.language as tl

configs = [triton.Config({"BLOCK": 2**b}, num_warps=2**w) for b in range(5, 13) for w in range(4)]
"""
STRIDED = """import triton
import triton.language as tl

from perfscope.integrations.triton import Pruner

configs = [triton.Config({"STRIDE": stride}) for stride in (16, 2, 3, 8, 1)]


@triton.autotune(configs, key=["n"], prune_configs_by={"early_config_prune": Pruner(2, OPTIONS)})
@triton.heuristics({"BLOCK": lambda arguments: 1024})
@triton.jit
def copy(x, y, n, STRIDE: tl.constexpr, BLOCK: tl.constexpr, factor=2.0):
    tl.static_assert(STRIDE != 3)
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, factor * tl.load(x + offsets * STRIDE, mask=offsets < n), mask=offsets < n)
"""


class Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
        load_binary=lambda *arguments: (None, 1, 32, 0, 1024),
    )

    def __init__(self):
        self.timed, self.name = [], "NVIDIA A100-SXM4-80GB"

    def get_device_interface(self):
        return SimpleNamespace(get_device_name=lambda device: self.name)

    def get_current_target(self):
        return GPUTarget("cuda", 80, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *arguments: None

    def get_benchmarker(self):
        return self._benchmark

    def _benchmark(self, call, quantiles):
        arguments = inspect.getclosurevars(call).nonlocals["full_nargs"]
        block, warps = arguments["BLOCK"], arguments["num_warps"]
        self.timed.append((block, warps))
        if block > 2048:
            raise OutOfResources(block, 2048, "shared memory")
        return [arguments["n"] * 1e-6 * 1.2 ** (abs(math.log2(block / 256)) + abs(math.log2(warps / 2)))] * 3


@pytest.fixture
def driver(monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    monkeypatch.setattr(triton.runtime.driver, "_active", Driver())
    return triton.runtime.driver.active


def documented_kernel(folder):
    (folder / "kernel.py").write_text(HEAD + snippets("search/integrations.md", "python")[2])
    return runpy.run_path(str(folder / "kernel.py"))["scale"]


def timed_for(kernel, n, driver):
    driver.timed.clear()
    kernel[(1,)](MockTensor(triton.language.float32), n)
    assert (kernel.best_config.kwargs["BLOCK"], kernel.best_config.num_warps) == (256, 2)
    return driver.timed


def test_on_an_unknown_card_it_learns_from_the_first_key_and_keeps_that_for_later(driver, tmp_path):
    driver.name = "Prototype 9"
    kernel = documented_kernel(tmp_path)
    with pytest.warns(UserWarning, match="does not know the Prototype 9"):
        assert len(timed_for(kernel, 4096, driver)) == 32
    assert len(set(timed_for(kernel, 8192, driver))) == 6
    assert all(block <= 2048 for block, _ in driver.timed)

    rows = read_history(tmp_path / "scale.jsonl")
    assert (len(rows), sum(row.time_s is None for row in rows)) == (38, 4)
    assert min(row.time_s or 1 for row in rows) == pytest.approx(4096e-9)
    assert len(timed_for(documented_kernel(tmp_path), 1 << 20, driver)) == 6


def strided_kernel(folder, options):
    (folder / "strided.py").write_text(STRIDED.replace("OPTIONS", options))
    return runpy.run_path(str(folder / "strided.py"))["copy"]


def strides_timed_for(kernel, n):
    timed = []

    def benchmark(call, quantiles):
        timed.append(inspect.getclosurevars(call).nonlocals["full_nargs"]["STRIDE"])
        return [float(timed[-1])] * 3

    vars(kernel)["do_bench"] = benchmark
    tensor = MockTensor(triton.language.float32)
    kernel[lambda meta: (n // meta["BLOCK"],)](tensor, tensor, n=n)
    return sorted(timed)


def test_with_no_history_the_code_chooses_from_the_first_key(driver, tmp_path):
    kernel = strided_kernel(tmp_path, 'save="strided.jsonl"')
    assert strides_timed_for(kernel, 1 << 24) == [1, 2]
    assert [row.params["STRIDE"] for row in read_history(tmp_path / "strided.jsonl")] == [2, 1]
    later = strides_timed_for(kernel, 1 << 25)
    assert (len(later), later[0], 3 in later) == (2, 1, False)


def test_a_card_can_be_named(driver, tmp_path):
    driver.name = "Prototype 9"
    assert strides_timed_for(strided_kernel(tmp_path, 'gpu="a100"'), 1 << 24) == [1, 2]


def test_history_of_another_kernel_prunes_nothing(driver):
    configs = [triton.Config({"BLOCK": 2**b}) for b in range(5, 13)]
    pruner = Pruner(2, [{"params": {"tile": tile}, "gpu": "a100", "time_s": tile} for tile in (1, 2)])
    with pytest.warns(UserWarning, match="shares no parameter"):
        assert pruner(configs, {"n": 1}, configs=3) == configs


def test_top_k_is_a_count():
    with pytest.raises(InputError, match="number of configurations"):
        Pruner(0.5)
