"""The GPU catalogue, and the names by which users pick a card."""

import csv
import difflib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, cast

import msgspec

from perfscope.core.architectures import architecture_of
from perfscope.core.datasheet import from_datasheet
from perfscope.core.errors import InputError
from perfscope.core.gpu import Gpu
from perfscope.core.gpu_file import read_gpu_file, with_numbers

GpuChoice = str | PathLike[str] | Gpu | Mapping[str, Any]
"""A name, a specification file, a `Gpu`, or a specification file's keys."""

SHORT_FORMS = {
    "a100": "a100-sxm4-80gb",
    "a100-40gb": "a100-sxm4-40gb",
    "a100-80gb": "a100-sxm4-80gb",
    "a100-pcie": "a100-pcie-80gb",
    "a100-sxm": "a100-sxm4-80gb",
    "a100-sxm4": "a100-sxm4-80gb",
    "a800": "a800-sxm4-80gb",
    "gh200": "gh200-96gb",
    "gh200-120gb": "gh200-96gb",
    "gv100": "quadro-gv100",
    "h100": "h100-sxm",
    "h100-80gb": "h100-sxm",
    "h100-sxm5": "h100-sxm",
    "h200": "h200-sxm",
    "h800": "h800-sxm",
    "p100": "p100-pcie-16gb",
    "v100": "v100-sxm2-32gb",
    "v100-16gb": "v100-sxm2-16gb",
    "v100-32gb": "v100-sxm2-32gb",
    "v100-pcie": "v100-pcie-32gb",
    "v100-sxm2": "v100-sxm2-32gb",
}


@cache
def catalogue() -> tuple[Gpu, ...]:
    """Every card that perfscope knows by name."""
    text = files("perfscope.core.data").joinpath("gpus.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(text.splitlines())
    return tuple(_with_implied_peaks(from_datasheet(row, "the catalogue", "catalogue", None)) for row in rows)


def match_name(name: str) -> Gpu | None:
    """The card with this id or NVML name. Case, punctuation and brand words aside, the match is exact."""
    return _by_key().get(_key(name))


def find_gpu(name: str) -> Gpu:
    """The GPU that a user means by an id, an NVML name, a short form or the path of a specification file."""
    if gpu := find_in_catalogue(name):
        return gpu
    path = Path(name)
    if "/" in name or path.suffix.lower() in (".json", ".toml", ".csv") or os.path.isfile(name):  # noqa: PTH113
        return _from_keys(read_gpu_file(path), str(path), path.stem)
    raise unknown_gpu(name)


def find_gpus(choices: GpuChoice | Iterable[GpuChoice]) -> list[Gpu]:
    """The GPUs meant by one or more choices, in order. Names may be comma-separated."""
    is_several = isinstance(choices, Iterable) and not isinstance(choices, str | bytes | Mapping)
    listed: list[Any] = list(cast(Iterable[Any], choices)) if is_several else [choices]
    gpus = [gpu for choice in listed for gpu in _gpus_of(choice)]
    if not gpus:
        raise InputError("No GPU is named. Give one or more, like --gpu h100,l4; `perfscope gpus` lists them.")
    return gpus


def _gpus_of(choice: object) -> list[Gpu]:
    if isinstance(choice, Gpu):
        return [choice]
    if isinstance(choice, Mapping):
        return [_from_keys(choice, "the GPU's specification", "custom")]
    if not isinstance(choice, str | PathLike):
        raise InputError(f'gpu is {choice!r:.80}. Give the name of the card, such as "h100", or a specification.')
    text = os.fsdecode(choice)
    names = [text] if os.path.lexists(text) else filter(None, map(str.strip, text.split(",")))
    return [find_gpu(name) for name in names]


def find_in_catalogue(name: str) -> Gpu | None:
    """As `find_gpu`, but it opens no file."""
    if "/" in name:
        return None
    return match_name(name) or match_name(f"rtx {name}") or match_name(f"gtx {name}")


def _from_keys(keys: Mapping[str, Any], label: str, default_id: str) -> Gpu:
    base = None
    given = with_numbers(keys, label)
    if like := given.get("like"):
        base = find_in_catalogue(str(like))
        if base is None:
            raise InputError(f"{label}: like: {unknown_gpu(str(like))}")
    name = given.get("name") or given.get("nvml_name") or given.get("id") or default_id
    gpu = from_datasheet({"id": default_id, "name": name, **given}, label, "file", base)
    if gpu.dram_bytes_per_s is None or "fp32" not in gpu.peak_flops_per_s:
        raise InputError(
            f"{label}: a GPU specification needs bw_gbs and fp32_tflops. "
            'Add them, or start from a known card with like = "h100-sxm".'
        )
    return _with_implied_peaks(gpu)


def _with_implied_peaks(gpu: Gpu) -> Gpu:
    """Adds the two peaks that data sheets seldom list, and that follow from the architecture."""
    peaks = dict(gpu.peak_flops_per_s)
    architecture = architecture_of(gpu)
    if architecture.packed_fp16_per_fp32:
        peaks.setdefault("fp16", architecture.packed_fp16_per_fp32 * peaks["fp32"])
    full_rate_fp64 = peaks.get("fp64", 0) > 0.4 * peaks["fp32"]
    if architecture.doubles_fp64_on_tensor_cores and full_rate_fp64:
        peaks.setdefault("fp64_tc", 2 * peaks["fp64"])
    return msgspec.structs.replace(gpu, peak_flops_per_s=peaks)


def unknown_gpu(name: str) -> InputError:
    close = difflib.get_close_matches(name.lower()[:80], [*(gpu.id for gpu in catalogue()), *SHORT_FORMS], n=3)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return InputError(
        f"{name[:80]!r} is not a GPU that perfscope knows.{guess} "
        "`perfscope gpus` lists them; any other card takes a specification file (docs/reference/gpus.md)."
    )


def _key(name: str) -> str:
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "".join(word for word in words if word not in ("nvidia", "geforce", "tesla", "amd", "instinct"))


@cache
def _by_key() -> dict[str, Gpu]:
    by_id = {gpu.id: gpu for gpu in catalogue()}
    names = {_key(gpu.name): gpu for gpu in catalogue()} | {_key(gpu.id): gpu for gpu in catalogue()}
    return {_key(short): by_id[full] for short, full in SHORT_FORMS.items()} | names
