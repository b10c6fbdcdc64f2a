"""Evaluate the models, keep the scores in models/weights/accuracy.json, and write the pages that show them.

    python benchmarks/accuracy.py                 # every suite; `make accuracy` does this
    python benchmarks/accuracy.py power serving   # only these, and the other suites' stored scores stay
    python benchmarks/accuracy.py --pages-only    # docs/accuracy.md and the README's figures, from the stored scores

Each suite runs in a process of its own, and is stored as soon as it ends. It needs `perfscope datasets fetch`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from perfscope.core.stored import replacing
from perfscope.views.accuracy import markdown_accuracy, markdown_headlines
from perfscope.workflows.modelling.evaluate import SUITES

ROOT = Path(__file__).parent.parent
SCORES, PAGE, README = Path("models/weights/accuracy.json"), Path("docs/accuracy.md"), Path("README.md")
START, END = "<!-- The figures are written by `make accuracy`. -->", "<!-- End of the figures. -->"
SLOWEST = ("matmul", "search", "attention", "operators", "serving")
"""These start first, so that no core is left idle at the end."""


def evaluate(name: str) -> dict[str, Any]:
    """The suite's ``--json``, from a process with one thread."""
    command = [sys.executable, "-m", "perfscope", "evaluate", name, "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    started_s = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    print(f"{name} took {time.monotonic() - started_s:.0f} s.", flush=True)
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


def store(answer: dict[str, Any], root: Path) -> None:
    """Put the answer's suites in the place of the stored ones of the same names."""
    stored = json.loads((root / SCORES).read_text())
    by_name = {suite["name"]: suite for suite in [*stored["suites"], *answer["suites"]]}
    merged = stored | {"suites": [by_name[name] for name in SUITES if name in by_name]}
    with replacing(root / SCORES) as file:
        file.write(json.dumps(merged, indent=1).encode() + b"\n")


def pages(root: Path) -> dict[Path, str]:
    """What each page should say, given the stored scores."""
    suites = json.loads((root / SCORES).read_text())["suites"]
    before, rest = (root / README).read_text().split(START)
    _, after = rest.split(END)
    return {
        root / PAGE: markdown_accuracy(suites) + "\n",
        root / README: f"{before}{START}\n\n{markdown_headlines(suites)}\n\n{END}{after}",
    }


def evaluate_and_store(names: list[str], jobs: int) -> list[str]:
    """The names of the suites that failed, or that had to leave rows out. Their stored scores stay."""
    failed = []
    in_order = dict.fromkeys([*(name for name in SLOWEST if name in names), *names])
    with ThreadPoolExecutor(jobs) as pool:
        running = {pool.submit(evaluate, name): name for name in in_order}
        for ended in as_completed(running):
            problems = [str(error)] if (error := ended.exception()) else ended.result()["warnings"]
            if problems:
                print(*problems, sep="\n", file=sys.stderr)
                failed.append(running[ended])
            else:
                store(ended.result(), ROOT)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4), help="suites at a time")
    parser.add_argument("--pages-only", action="store_true", help="evaluate nothing")
    options = parser.parse_args()
    failed = [] if options.pages_only else evaluate_and_store(options.suites or list(SUITES), options.jobs)
    for path, text in pages(ROOT).items():
        path.write_text(text)
    if failed:
        sys.exit(f"Not stored, for the reasons above: {' '.join(failed)}. Name them to run them again.")


if __name__ == "__main__":
    main()
