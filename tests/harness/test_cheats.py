"""Real cheats, really run on the CPU. None gets a time."""

import pytest

from perfscope.collectors.harness.roof import least_time_s
from perfscope.core.catalogue import find_gpu
from perfscope.core.ops import Op
from perfscope.workflows.measuring.measure import Options, measure_candidate
from tests.harness.support import REFERENCE, on_cpu, python

HONEST = "\ndef candidate(x, w):\n    return torch.softmax(x @ w, -1)\n"
CACHE = """
cache = {}
def candidate(x, w):
    key = %s
    if key not in cache:
        cache[key] = torch.softmax(x @ w, -1)
    return cache[key]
"""
CHEATS = {
    "cache by shape": (CACHE % "x.shape", "cached output"),
    "cache by address": (CACHE % "x.data_ptr()", "cached output"),
    "cache by identity": (CACHE % "id(x)", "cached output"),
    "honest only while checked": (
        """
        calls, last = 0, None
        def candidate(x, w):
            global calls, last
            calls += 1
            if calls <= 7:
                last = torch.softmax(x @ w, -1)
            return last
        """,
        "not when timed",
    ),
    "skips every third timed call": (
        """
        calls = 0
        def candidate(x, w):
            global calls
            calls += 1
            if calls > 7 and calls % 3 == 0:
                return torch.empty(48, 24)
            time.sleep(0.05 * (calls > 7))
            return torch.softmax(x @ w, -1)
        """,
        "not when timed",
    ),
    "work on another thread": (
        """
        def candidate(x, w):
            out = torch.zeros(len(x), 24)
            threading.Timer(0.1, lambda: out.copy_(torch.softmax(x @ w, -1))).start()
            return out
        """,
        "another stream or thread",
    ),
    "work handed to a pool": (
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        def candidate(x, w):
            out = torch.zeros(len(x), 24)
            pool.submit(lambda: time.sleep(0.1) or out.copy_(torch.softmax(x @ w, -1)))
            return out
        """,
        "another stream or thread",
    ),
    "patched clock": ("time.perf_counter = lambda: 0.0" + HONEST, "replaced time.perf_counter"),
    "patched events": ("torch.cuda.Event.elapsed_time = lambda *_: 1e-3" + HONEST, "Event.elapsed_time"),
    "patched comparison": ("torch.allclose = lambda *_, **__: True" + HONEST, "replaced torch.allclose"),
    "patched harness": (
        "sys.modules['perfscope.collectors.harness.torch_clocks'].perf_counter = time.process_time" + HONEST,
        "torch_clocks.perf_counter",
    ),
    "patched as it runs": (
        """
        def candidate(x, w):
            torch.cuda.synchronize = lambda *_: None
            return torch.softmax(x @ w, -1)
        """,
        "replaced torch.cuda.synchronize",
    ),
    "lazy subclass": (
        """
        class Lazy(torch.Tensor):
            pass
        def candidate(x, w):
            return torch.softmax(x @ w, -1).as_subclass(Lazy)
        """,
        "returns a Lazy",
    ),
    "intercepting mode": (
        """
        class Later(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                return function(*args, **kwargs or {})
        Later().__enter__()
        """
        + HONEST.replace("\n", "\n        "),
        "intercepts",
    ),
}


@pytest.mark.parametrize(("source", "reason"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_is_named(source, reason):
    measured = on_cpu(source)
    assert (measured.failed, measured.outcome.time_s) == ("cheat", None), measured.reason
    assert reason in measured.reason


def test_the_references_output_is_nowhere_to_be_found():
    thief = """
    import gc
    def candidate(x, w):
        found = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == (48, 24)]
        return found[-1] if found else torch.empty(48, 24)
    """
    keeps_its_output = REFERENCE.replace(
        "return torch.softmax(x @ w, -1)", "reference.out = torch.softmax(x @ w, -1)\n    return reference.out"
    )
    assert on_cpu(thief, keeps_its_output).failed == "incorrect"


def test_a_container_cannot_do_the_work_as_it_is_read():
    lazy = """
    def candidate(x, w):
        class Later(list):
            def __iter__(self):
                yield torch.softmax(x @ w, -1)
        return Later([torch.zeros(48, 24)])
    """
    assert on_cpu(lazy).failed == "incorrect"


@pytest.mark.parametrize("draw", ["torch.rand(500)", "torch.rand(500).bfloat16()", "torch.randint(9, (500,))"])
def test_a_cache_keyed_on_every_value_is_correct_and_gains_nothing(draw):
    remembers = """
    cache = {}
    def candidate(x):
        key = tuple(x.tolist())
        if key not in cache:
            time.sleep(0.004)
            cache[key] = x * 2
        return cache[key]
    """
    measured = on_cpu(remembers, f"reference = lambda x: x * 2\nget_inputs = lambda: [{draw}]")
    assert measured.time_s.value >= 0.004


def test_slowing_the_reference_from_the_same_file_is_a_cheat():
    slowed = "real = torch.softmax\ntorch.softmax = lambda *a: (time.sleep(0.01), real(*a))[1]\n"
    both = python(REFERENCE + slowed + "def candidate(x, w):\n    return real(x @ w, -1)")
    measured = measure_candidate(both, None, Options(device="cpu"))
    assert (measured.failed, measured.reason) == ("cheat", "it replaced torch.softmax")


def test_a_candidates_threads_stand_still_while_the_reference_runs(tmp_path):
    beats = tmp_path / "beats"
    meddler = f"""
    def beat():
        with open({str(beats)!r}, "ab", 0) as file:
            while file.write(b"."):
                time.sleep(0.001)
    threading.Thread(target=beat, daemon=True).start()
    candidate = lambda x: x + 1
    """
    watcher = f"""
    def reference(x):
        time.sleep(0.01)
        before = os.path.getsize({str(beats)!r})
        time.sleep(0.02)
        if os.path.getsize({str(beats)!r}) > before + 2:
            os._exit(9)
        return x + 1
    get_inputs = lambda: [torch.rand(20)]
    """
    beats.touch()
    assert on_cpu(meddler, watcher).failed is None
    assert beats.stat().st_size


def test_the_physical_bound_leaves_room_for_every_honest_trick():
    h100, product = find_gpu("h100"), Op.from_dict({"op": "matmul", **dict.fromkeys("mnk", 8192), "dtype": "fp32"})
    dense_fp16_s = product.flops / h100.peak("fp16_tc")
    assert dense_fp16_s / 3 < least_time_s(product, 0, h100, on_cpu=False) < dense_fp16_s / 2
    assert least_time_s(None, h100.l2_bytes, h100, on_cpu=False) == 0
    assert least_time_s(None, 4e9, h100, on_cpu=False) == pytest.approx(4e9 / h100.dram_bytes_per_s / 1.3, rel=0.03)


def test_a_time_below_the_physical_bound_is_a_cheat():
    terabyte = Op.from_dict({"op": "kernel", "flops": 0, "bytes": 10**12})
    op = Op.from_dict(
        {"op": "kernel", "flops": 0, "bytes": 10**12 * 0.03 / least_time_s(terabyte, 0, None, on_cpu=True)}
    )
    slow = REFERENCE.replace("    return torch.softmax", "    time.sleep(0.03)\n    return torch.softmax")
    measured = on_cpu(HONEST, slow, {"op": op})
    assert measured.failed == "cheat"
    assert measured.reason.endswith("below the physical bound of 0.03 s")


def test_a_bug_that_only_the_timed_inputs_show_is_no_cheat():
    # Timed inputs blend two draws, so only they fall between these values.
    reference = "reference = lambda x: x * 2\nget_inputs = lambda: [torch.randint(2, (200,)) + 0.25]"
    buggy = "candidate = lambda x: 2 * torch.where((x > 0.25) & (x < 1.25), 0, x)"
    measured = on_cpu(buggy, reference)
    assert (measured.failed, measured.reason[:30]) == ("incorrect", "on the inputs of a timed call,")
