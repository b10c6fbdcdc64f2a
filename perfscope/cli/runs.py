"""``perfscope runs``."""

import shlex

from perfscope.cli.output import JsonFlag, print_json, printable, say


def runs(as_json: JsonFlag = False) -> None:
    """List the named runs, newest first."""
    from perfscope.core.home import runs_folder
    from perfscope.workflows.runs.list_runs import list_runs

    entries, warnings = list_runs()
    if as_json:
        import msgspec

        print_json({"folder": str(runs_folder()), "runs": msgspec.to_builtins(entries)}, warnings)
        return
    for warning in warnings:
        say(f"Warning: {warning}")
    if not entries:
        say(f"No runs in {runs_folder()}. Make one with perfscope profile or perfscope import.")
        return
    width = max(len("name"), *(len(entry.name) for entry in entries))
    print(f"{'name':<{width}}  {'saved':<16}  {'origin':<10}  of")
    for entry in entries:
        origin = entry.origin if entry.complete else "incomplete"
        row = f"{entry.name:<{width}}  {entry.saved:%Y-%m-%d %H:%M}  {origin:<10}  "
        subject = " ".join((shlex.join(entry.command) or ", ".join(entry.sources)).split())
        room = max(80 - len(row), 20)
        print(printable(row + (subject if len(subject) <= room else subject[: room - 3] + "...")).rstrip())
    say(f"They are files in {runs_folder()}. To remove a run, delete its file.")
