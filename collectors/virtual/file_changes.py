"""What a virtual run did to files: the writes that were discarded, and any that the system could not prevent."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

PROTECTION_VARIABLE, WRITABLE_VARIABLE = "PERFSCOPE_VIRTUAL_PROTECTION", "PERFSCOPE_VIRTUAL_WRITABLE"
LAYERS = "layers"
"""The folder of the scratch folder in which `sandbox` keeps its overlays."""
# These three are written by `inject.files`.
_SHADOW, _HIDDEN, _REFUSED = "shadow", "hidden", "refused"
_BEFORE = "files-before.json"
_MOST_NAMED = 3
_MOST_WATCHED = 200_000


def file_cautions(scratch: Path) -> list[str]:
    """The warnings about files after a run. There are none if it wrote nothing."""
    cautions = _real_changes(scratch)
    written = {*_written_to_layers(scratch / LAYERS), *_written_to_shadow(scratch)}
    if names := sorted(_short(path) for path in written if not _is_housekeeping(path)):
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        cautions.append(
            f"The script's changes to files were discarded ({', '.join(names[:_MOST_NAMED])}{more}), since its results "
            "come from placeholders."
        )
    if (scratch / _REFUSED).exists():
        cautions.append(
            "The script may have failed because --virtual protects your files. This system allows no overlay, so "
            "other programs and native libraries can neither write them nor see what Python wrote. "
            f"Skip that step, or name a spare folder for it in {WRITABLE_VARIABLE}."
        )
    return cautions


def watch_files(command: Sequence[str], scratch: Path, writable: Sequence[str]) -> None:
    """Remember the files of the working folder and of the command's paths, where the kernel does not protect them."""
    words = [word.rpartition("=")[2] for word in command[1:]]
    named = [Path(word).resolve() for word in words if word and os.access(word, os.F_OK)]
    folders = dict.fromkeys([Path.cwd(), *(path if path.is_dir() else path.parent for path in named)])
    roots = [str(folder) for folder in folders if folders.keys().isdisjoint(folder.parents)]
    before = {"roots": roots, "skipped": list(writable), "files": _states(roots, writable)}
    (scratch / _BEFORE).write_text(json.dumps(before))


def _real_changes(scratch: Path) -> list[str]:
    if not (scratch / _BEFORE).exists():
        return []
    watched = json.loads((scratch / _BEFORE).read_text())
    before, after = watched["files"], _states(watched["roots"], watched["skipped"])
    cautions = []
    if max(len(before), len(after)) == _MOST_WATCHED:
        after = {path: state for path in before if (state := _state(path))}
        cautions.append(
            f"This system protects your files only from Python, and only the first {_MOST_WATCHED:,} were checked for "
            "changes by other programs. Run from a smaller folder to have them all checked."
        )
    changes = [
        f"{_short(Path(path))} ({'new' if path not in before else 'changed' if path in after else 'deleted'})"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]
    if changes:
        cautions.append(
            "This system protects your files only from Python, and these really changed during the run: "
            f"{', '.join(changes)}. Check them for placeholders, or restore them."
        )
    return cautions


def _states(roots: Sequence[str], skipped: Sequence[str]) -> dict[str, list[int] | None]:
    paths = itertools.chain.from_iterable(_files_beneath(root, skipped) for root in roots)
    return {path: _state(path) for path in itertools.islice(paths, _MOST_WATCHED)}


def _state(path: str) -> list[int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _files_beneath(root: str | Path, skipped: Sequence[str] = ()) -> Iterator[str]:
    left_out = {*skipped, "/dev", "/proc", "/sys"}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != "__pycache__" and str(Path(folder, name)) not in left_out]
        yield from (os.path.join(folder, name) for name in names)  # noqa: PTH118 (several times faster)


def _written_to_layers(layers: Path) -> Iterator[Path]:
    """An overlay marks a deleted file with a device of the same name, so deletions are among these."""
    for covers in layers.glob("[0-9]*/covers"):
        place, upper, entries = (
            Path(os.fsdecode(covers.read_bytes())),
            covers.with_name("upper"),
            covers.with_name("entries"),
        )
        mount_points = json.loads(entries.read_text()) if entries.exists() else []
        for path in _files_beneath(upper):
            relative = Path(path).relative_to(upper)
            if str(relative) not in mount_points:
                yield place / relative


def _written_to_shadow(scratch: Path) -> Iterator[Path]:
    shadow = scratch / _SHADOW
    yield from (Path("/") / Path(path).relative_to(shadow) for path in _files_beneath(shadow))
    if (scratch / _HIDDEN).exists():
        hidden = [Path(os.fsdecode(name)) for name in (scratch / _HIDDEN).read_bytes().split(b"\0") if name]
        gone = {path for path in hidden if not (shadow / path.relative_to("/")).is_dir()}
        yield from (path for path in gone if path.parent not in gone)


def _is_housekeeping(path: Path) -> bool:
    """Libraries keep their settings and locks in shared memory and the home folder's dot files."""
    in_working_folder = path.is_relative_to(Path.cwd()) and not _short(path).startswith(".")
    return not in_working_folder and str(path).startswith(("/dev/shm/", os.path.expanduser("~/.")))  # noqa: PTH111


def _short(path: Path) -> str:
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return os.fsencode(name).decode(errors="replace")
