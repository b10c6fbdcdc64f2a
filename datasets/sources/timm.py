"""Whole vision models under mixed precision, timed on two GeForce cards with the same software."""

import pandas as pd

from perfscope.datasets.sources.converter import Converted, Files, read_csv


def convert(files: Files) -> Converted:
    """``models`` compares the two cards under PyTorch 2.4. ``batches`` is eager and compiled, under PyTorch 2.9."""
    models = [_file(path, data) for path, data in files.items() if "-pt240-" in path]
    batches = [
        _file(path, data).assign(mode="compiled" if "-dynamo" in path else "eager")
        for path, data in files.items()
        if "-pt291-" in path
    ]
    return Converted(tables={"models": pd.concat(models), "batches": pd.concat(batches)})


def _file(path: str, data: bytes) -> pd.DataFrame:
    rows, words = read_csv(data), path.removesuffix(".csv").removesuffix("-dynamo").split("-")
    return pd.DataFrame(
        {
            "model": rows["model"],
            "image_size": rows["infer_img_size"],
            "layout": "nhwc" if "nhwc" in words else "nchw",
            "gpu": f"rtx-{words[-1].removeprefix('rtx')}",
            "batch": rows["infer_batch_size"],
            "time_s": rows["infer_step_time"] * 1e-3,
        }
    )
