"""Where the forecasts of real programs go wrong, operator by operator. It reads development programs only.

    python benchmarks/operator_errors.py traces [--only qwen] [--csv calls.csv]
    python benchmarks/operator_errors.py eager|compiled [--only resnet] [--csv calls.csv]

`traces` needs `perfscope datasets fetch tracelens`. The other two forecast timm's networks, and need the data set
`timm` and the package. `perfscope evaluate real` gives the same totals, beside those of the sealed programs.
"""

import argparse
import json
import re
from unittest.mock import patch

import pandas as pd

from perfscope.collectors.operators import TensorArg, registry
from perfscope.collectors.operators.tensors import tensors_in
from perfscope.models.evaluation.real.networks import MODES, forecast_networks
from perfscope.models.evaluation.real.split import NETWORKS, TRACED_PROGRAMS
from perfscope.models.evaluation.real.suite import network_score, trace_scores
from perfscope.models.evaluation.real.totals import BASELINE
from perfscope.models.evaluation.real.traces import forecast_trace, read_traces

LEAST_SHARE_SHOWN = 0.005
KERNEL_NAME_WIDTH = 90
NAME_NOISE = re.compile(r"void |at::native::|\(anonymous namespace\)::|c10::|std::|at::")


def described_in_full(inputs) -> str:
    """Takes the place of the operators table's short ``shapes`` text, which has no strides and no scalars."""
    tensors = list(tensors_in(inputs))
    fields = {
        "shapes": [tensor.shape for tensor in tensors],
        "strides": [tensor.strides for tensor in tensors],
        "dtypes": [tensor.dtype for tensor in tensors],
        "arguments": inputs,
    }
    return json.dumps(fields, default=lambda value: "tensor" if isinstance(value, TensorArg) else "?")


def write_calls(operators: pd.DataFrame, keys: list[str], times: list[str], path: str) -> None:
    """One row for each distinct call, with its count and its mean times in microseconds."""
    keys = [*keys, "name", "shapes", "ops", "flops", "dram_bytes"]
    groups = operators.groupby(keys, dropna=False, observed=True, sort=False)
    means_us = (groups[times].mean() * 1e6).round(3).rename(columns={BASELINE: "roofline"}).add_suffix("_us")
    calls = means_us.assign(count=groups.size()).reset_index().rename(columns={"name": "operator"})
    arguments = pd.DataFrame([json.loads(text) if isinstance(text, str) else {} for text in calls.pop("shapes")])
    calls.join(arguments.map(json.dumps, na_action="ignore")).to_csv(path, index=False)
    print(f"Wrote {len(calls):,} distinct calls to {path}.")


def with_launches(result) -> pd.DataFrame:
    """The trace's operators, with the names, grids and blocks of the kernels that each launched."""
    kernels = result.trace.kernels.dropna(subset="operator")

    def sizes(prefix: str) -> pd.Series:
        x, y, z = (kernels[f"{prefix}_{axis}"].astype("string").fillna("?") for axis in "xyz")
        return x + "x" + y + "x" + z

    launches = pd.DataFrame({"kernels": kernels.name.astype(str), "grid": sizes("grid"), "block": sizes("block")})
    joined = launches.groupby(kernels.operator.astype(int)).agg(" | ".join)
    return result.operators.join(joined).assign(program=result.trace.program)


def print_operators(operators: pd.DataFrame, kernel_time_s: float) -> None:
    print(f"  {'operator':44}{'calls':>6}{'share':>7}{'ratio':>7}{'covered':>8}  the kernels with the most time")
    groups = operators.groupby("name", observed=True)
    for name, measured_s in groups.measured.sum().sort_values(ascending=False).items():
        if measured_s < LEAST_SHARE_SHOWN * kernel_time_s:
            break
        rows = groups.get_group(name)
        known = rows.dropna(subset="forecast")
        figures = "unknown work"
        if len(known):
            covered = known.measured.between(known.low, known.high).mean()
            figures = f"{known.forecast.sum() / known.measured.sum():7.2f}{covered:8.0%}"
        kernels = NAME_NOISE.sub("", rows.groupby("kernels").measured.sum().idxmax())[:KERNEL_NAME_WIDTH]
        print(f"  {name[:43]:44}{len(rows):6}{measured_s / kernel_time_s:7.1%}{figures:>15}  {kernels}")


def print_score(score) -> None:
    text = f"{score.subject}: {score.statistic} error {score.error:.1%}"
    if score.coverage is not None:
        text += (
            f" (roofline {min(score.baselines.values()):.1%}), {score.coverage:.0%} covered, width {score.width:.2f}"
        )
    print(text)


def report_traces(only: str, csv: str | None) -> None:
    traces = [trace for trace in read_traces(TRACED_PROGRAMS["development"]) if only in trace.name]
    if not traces:
        raise SystemExit(f"No development trace has {only!r} in its name.")
    results = [forecast_trace(trace) for trace in traces]
    tables = [with_launches(result) for result in results]
    for result, operators in zip(results, tables, strict=True):
        total, known = result.total, result.known_operators
        error, low, high, roofline = (
            total[key] / total["measured"] - 1 for key in ("forecast", "low", "high", BASELINE)
        )
        print(
            f"{result.trace.name}: {total['measured'] * 1e3:.2f} ms, total {error:+.1%} ({low:+.0%} to {high:+.0%}), "
            f"roofline {roofline:+.1%}, {known.measured.between(known.low, known.high).mean():.0%} of operators "
            f"covered, {result.known_share:.0%} of kernel time known"
        )
        kernel_time_s = result.trace.kernels.time_s.sum()
        print_operators(operators, kernel_time_s)
        if (ownerless_share := 1 - operators.measured.sum() / kernel_time_s) >= LEAST_SHARE_SHOWN:
            print(f"  {'kernels whose operator was not recorded':50}{ownerless_share:7.1%}")
        print()
    for score in trace_scores(results, "development")[: -len(results)]:
        print_score(score)
    if csv:
        keys = ["program", "gpu", "kernels", "grid", "block"]
        write_calls(pd.concat(tables), keys, ["measured", "forecast", "low", "high", BASELINE], csv)


def report_networks(mode: str, only: str, csv: str | None) -> None:
    results = forecast_networks(NETWORKS["development"], mode)
    totals, operators = (
        rows[rows.model.str.contains(only, regex=False)] for rows in (results.totals, results.operators)
    )
    if totals.empty:
        raise SystemExit(f"No development network has {only!r} in its name.")
    forecast_s = operators.groupby(["model", "name"], observed=True).forecast.sum()
    print(f"{'network':30}{'batch':>6}{'ms':>8}{'error':>7}{'covered':>8}{'roofline':>9}  forecast ms by operator")
    for row in totals.to_dict("records"):
        error = row["forecast"] / row["measured"] - 1
        largest = forecast_s[row["model"]].nlargest(6).items()
        print(
            f"{row['model']:30}{row['batch']:6}{row['measured'] * 1e3:8.1f}{error:+7.0%}"
            f"{'yes' if row['low'] <= row['measured'] <= row['high'] else 'NO':>8}"
            f"{row[BASELINE] / row['measured'] - 1:+9.0%}  "
            + ", ".join(f"{name.removeprefix('aten::')[:28]} {time_s * 1e3:.1f}" for name, time_s in largest)
        )
    print_score(network_score(totals, mode, "development"))
    print(f"median signed error {(totals.forecast / totals.measured - 1).median():+.1%}")
    if csv:
        write_calls(operators, ["model"], ["forecast", "low", "high", BASELINE], csv)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["traces", *MODES])
    parser.add_argument("--only", default="", help="keep the traces or networks with this text in their name")
    parser.add_argument("--csv", help="write one row for each distinct call to this file")
    options = parser.parse_args()
    with patch.object(registry, "_describe_shapes", described_in_full if options.csv else registry._describe_shapes):
        if options.what == "traces":
            report_traces(options.only, options.csv)
        else:
            report_networks(options.what, options.only, options.csv)


if __name__ == "__main__":
    main()
