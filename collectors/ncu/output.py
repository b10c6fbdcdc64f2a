"""A saved output of ncu as a run: what the CSV and text readers share."""

from perfscope.collectors.ncu.csv_pages import has_header, parse_csv
from perfscope.collectors.ncu.launches import build_run
from perfscope.collectors.ncu.problems import problem_in
from perfscope.collectors.ncu.text_pages import parse_text
from perfscope.collectors.readers.source import Source
from perfscope.core.reading.numbers import NumberProblem
from perfscope.core.run import Run

_EXPORT = "LC_ALL=C ncu --import REPORT --page raw --csv"


def read_output(source: Source) -> Run:
    """CSV or text. Which it is may show only after a long stretch of the program's own output."""
    text = source.text()
    try:
        launches, cut_off = parse_csv(text) if has_header(text) else parse_text(text)
    except NumberProblem as problem:
        raise source.error(f"{problem}. Import the .ncu-rep itself, or export it with: {_EXPORT}") from problem
    cut_off |= source.cut_off
    problem_logged = problem_in(text)
    if not launches:
        raise source.error(_why_empty(text, problem_logged, cut_off))
    lost = (
        f"{source.shown_as.name} is cut off: it holds {len(launches):,} launches, and later launches or metrics are "
        "lost. Copy or export it again."
    )
    warnings = [f"Launches may be missing. {problem_logged}"] if problem_logged else []
    return build_run(launches, lost=lost if cut_off else None, warnings=warnings)


def _why_empty(text: str, problem: str | None, cut_off: bool) -> str:
    if problem:
        return f"no launch was profiled. {problem}"
    if "==PROF== Report:" in text:
        return "this is only ncu's log; the results went to the .ncu-rep that its last line names. Import that file."
    if cut_off:
        return "it is cut off before the first launch's metrics. Copy or export it again."
    return "ncu profiled no kernels in it. Check ncu's kernel filters, and that the program launches a kernel."
