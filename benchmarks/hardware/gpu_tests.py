"""The self-test, and the tests that are marked as needing a GPU."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.hardware.steps import ROOT, Bench, Outcome, Part, Step

_FIRST = ("inject", "capture", "ncu")
"""Profiling is what most users come for."""
PYTEST = (sys.executable, "-m", "pytest", "-m", "gpu", "-o", "markers=gpu\nxdist_group", "-p", "no:cacheprovider")
"""The tests use a marker of pytest-xdist, which is not loaded."""
_SAME_AS_SELF_TEST = "test_every_installed_collector_gives_the_known_answers"


def self_test(bench: Bench) -> Outcome:
    checks = bench.perfscope("self-test", "doctor", "--self-test")["checks"]
    statuses = {check["status"] for check in checks}
    detail = "\n".join(f"{check['name']}: {check['status']}. {check['detail']}" for check in checks)
    if statuses == {"unavailable"}:
        return Outcome("not run", detail)
    return Outcome("failed" if "wrong" in statuses else "ok", detail)


def doctor(bench: Bench) -> Outcome:
    checks = bench.perfscope("doctor", "doctor")["checks"]
    detail = ", ".join(f"{check['name']}: {check['status']}" for check in checks)
    return Outcome("failed" if any(check["status"] == "wrong" for check in checks) else "ok", detail)


def gpu_test_files() -> list[Path]:
    """Named one by one, since collecting the whole suite needs packages that a bare machine lacks."""
    files = [path for path in sorted(ROOT.glob("tests/*/test_*.py")) if "pytest.mark.gpu" in path.read_text()]
    return sorted(files, key=lambda path: _FIRST.index(path.parent.name) if path.parent.name in _FIRST else len(_FIRST))


def run_tests(name: str, path: Path, bench: Bench) -> Outcome:
    report = bench.folder / f"{name}.xml"
    report.unlink(missing_ok=True)
    options = ["-k", f"not {_SAME_AS_SELF_TEST}", "-v", "--tb=short", "--durations=0", f"--junitxml={report}"]
    # Other plugins that happen to be installed can take many seconds to load.
    options += ["-p", "pytest_timeout", "--timeout=120"]
    status = bench.run(name, *PYTEST, *options, path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    if not report.exists():
        raise bench.failure(name, status)
    counts: Counter[str] = Counter()
    notes = []
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
            notes.append(f"failed: {case.get('name')} (see {name}.out)")
        elif (skipped := case.find("skipped")) is not None:
            counts["skipped"] += 1
            notes.append(f"skipped: {skipped.get('message')}")
        else:
            counts["passed"] += 1
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
    detail = "\n".join([totals, *dict.fromkeys(notes)])
    if status:
        return Outcome("failed", detail, dict(counts))
    return Outcome("ok" if counts["passed"] else "not run", detail, dict(counts))


def _test_step(path: Path) -> Step:
    name = f"tests-{path.parent.name}-{path.stem.removeprefix('test_')}"
    return Step(name, partial(run_tests, name, path), 300)


PART = Part(
    "tests",
    [
        Step("doctor", doctor, 120, needs_gpu=False),
        Step("self-test", self_test, 240),
        *map(_test_step, gpu_test_files()),
    ],
)
