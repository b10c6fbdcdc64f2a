"""``perfscope datasets``."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from perfscope.cli.output import JsonFlag, print_json, printable, say

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="The measurements that models are trained and judged on. Forecasting needs none of them.",
)


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the public data sets and your own."""
    from perfscope.workflows.modelling.datasets import list_datasets

    datasets, warnings = list_datasets()
    if as_json:
        print_json({"datasets": datasets}, warnings)
        return
    print(f"{'name':<21}{'rows here':>10}  {'licence':<14}about")
    for entry in datasets:
        rows = "-" if entry["rows"] is None else f"{entry['rows']:,}"
        start = f"{printable(entry['name']):<21}{rows:>10}  {entry['licence']:<14}"
        print(textwrap.fill(entry["about"] or "-", 80, initial_indent=start, subsequent_indent=" " * 47))
    for warning in warnings:
        say(warning)
    if absent := [entry["download_bytes"] for entry in datasets if entry["rows"] is None and entry["download_bytes"]]:
        say(f"`perfscope datasets fetch` brings the {len(absent)} that are not here ({sum(absent) / 1e6:.0f} MB).")


@app.command()
def fetch(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    folders: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="DIR", help="Read a local copy instead of downloading. Repeatable."),
    ] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Download from here, not the publishers.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Get public data sets at their pinned versions, check their hashes and convert them."""
    from perfscope.datasets.fetch import fetch

    outcomes = list(fetch(names or (), folders=folders or (), mirror=mirror, announce=say))
    names_by_problem: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.error:
            names_by_problem.setdefault(str(outcome.error), []).append(outcome.name)
    problems = [f"{', '.join(affected)}: {problem}" for problem, affected in names_by_problem.items()]
    if as_json:
        print_json({"datasets": [{"name": outcome.name, "state": outcome.state} for outcome in outcomes]}, problems)
    else:
        for outcome in outcomes:
            print(f"{outcome.name:<21}{outcome.state}", flush=True)
        for problem in problems:
            say(problem)
    # A folder need not hold every data set, but it must hold those that were asked for, and at least one.
    absence_fails = bool(names) or all(outcome.error for outcome in outcomes)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.state != "failed"):
        if outcome.error and (outcome.state == "failed" or absence_fails):
            raise typer.Exit(outcome.error.exit_status)


@app.command()
def show(name: Annotated[str, typer.Argument(metavar="NAME")], as_json: JsonFlag = False) -> None:
    """Describe a data set: its origin, what it holds and what was left out."""
    from perfscope.workflows.modelling.datasets import describe_dataset

    _print(describe_dataset(name), as_json)


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the data set.")],
    references: Annotated[list[str], typer.Argument(metavar="RUN_OR_CSV...", help="Measured runs or CSV files.")],
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="The card of the runs, and of CSV rows that name none.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace your data set of that name.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Keep your own measurements as a data set."""
    from perfscope.workflows.modelling.datasets import add_dataset, describe_dataset

    add_dataset(name, references, gpu=gpu, replace=replace)
    _print(describe_dataset(name), as_json)


def _print(dataset: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(dataset)
        return
    lines = [f"{dataset['name']}: {dataset['about']}"]
    lines += [f"From {publisher}" for publisher in dataset["publishers"]]
    lines += [f"Licence: {dataset['licence']}{'' if dataset['trainable'] else ', so it is used for evaluation only'}"]
    for table in dataset["tables"]:
        powered = f", {table['rows_with_power']:,} with power" if table["rows_with_power"] else ""
        lines += ["", f"{table['name']}: {table['rows']:,} {'row' if table['rows'] == 1 else 'rows'}{powered}"]
        for facet, values in table.items():
            if isinstance(values, list) and values:
                text = f"  {facet + ':':<11}{', '.join(values)}"
                lines += textwrap.wrap(text, 100, subsequent_indent=" " * 13, break_on_hyphens=False)
    if dataset["left_out"]:
        lines += ["", "Left out:", *(f"{count:>11,}  {reason}" for reason, count in dataset["left_out"].items())]
    print(printable("\n".join(lines)))
