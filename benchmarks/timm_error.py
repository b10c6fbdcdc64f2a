"""The virtual GPU's error on whole vision models, eager and compiled, against timm's published RTX 4090 results.

    python benchmarks/timm_error.py FOLDER [development]

FOLDER holds timm's `benchmark-infer-amp-nchw-pt291-cu128-4090[-dynamo].csv`, plain or compressed, and timm must be
importable. Each model runs one batch as timm's benchmark does: no gradients, float16 autocast, NCHW. The held-out
models were listed before any was run. Target: a median error of 15%, with 80% inside their 90% intervals.
"""

import json
import os
import sys
from pathlib import Path

DEVELOPMENT = """resnet50 vit_base_patch16_224 convnext_tiny efficientnet_b0 swin_tiny_patch4_window7_224
    mobilenetv3_large_100 regnety_032 densenet121 mixer_b16_224 vgg16
    resnet18 resnext50_32x4d wide_resnet50_2 seresnet50 res2net50_26w_4s inception_v3 xception41 dla60
    cspdarknet53 repvgg_b1 mobilenetv2_100 efficientnetv2_s rexnet_150 convnextv2_base poolformer_s24
    deit3_small_patch16_224 beit_base_patch16_224 eva02_small_patch14_224 cait_xxs24_224 xcit_small_12_p16_224
    pvt_v2_b2 maxvit_tiny_rw_224 mobilevit_s gmlp_s16_224"""
HELD_OUT = """resnet101 resnet34 resnest50d ecaresnet50d regnetx_040 dpn68 hrnet_w18 inception_resnet_v2 vgg13_bn
    ese_vovnet39b nfnet_l0 ghostnet_100 mnasnet_100 tf_efficientnet_b3 mobilenetv4_conv_medium convnext_small
    convformer_s18 vit_small_patch16_224 deit_base_patch16_224 swin_small_patch4_window7_224 twins_svt_small
    pit_s_224 coatnet_0_rw_224 resmlp_24_224"""
RESULTS = {
    "eager": "benchmark-infer-amp-nchw-pt291-cu128-4090.csv*",
    "compiled": "benchmark-infer-amp-nchw-pt291-cu128-4090-dynamo.csv*",
}
MARK = "aten::gcd_"


def run_models(cases):
    """On the virtual GPU. An operator that no model uses marks where each batch begins and ends."""
    import torch

    if not torch._C._has_cuda:  # torchvision's own library will not load
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    import timm

    marker = torch.empty(1, dtype=torch.uint8, device="cuda")
    for name, mode, size, batch in cases:
        model = timm.create_model(name).cuda().eval()
        model = torch.compile(model) if mode == "compiled" else model
        images = torch.empty(batch, 3, size, size, device="cuda")
        marker.gcd_(marker)
        with torch.no_grad(), torch.autocast("cuda", dtype=torch.float16):
            model(images)
        marker.gcd_(marker)


def measurements(folder, names):
    """For each model, the smallest image size that was measured."""
    import pandas as pd

    tables = [pd.read_csv(next(folder.glob(pattern))).assign(mode=mode) for mode, pattern in RESULTS.items()]
    table = pd.concat(tables).query("model in @names").sort_values("infer_img_size", kind="stable")
    return table.drop_duplicates(["model", "mode"]).sort_values(["mode", "model"], ignore_index=True)


def forecasts(table):
    """The time of each batch in ms, after its interval and before the derated roofline's time."""
    import numpy as np

    from perfscope.collectors.live.tracer import Launch
    from perfscope.core.catalogue import find_gpu
    from perfscope.models.roofline import operator_times_s
    from perfscope.workflows.profiling.virtual import profile_virtual

    cases = table[["model", "mode", "infer_img_size", "infer_batch_size"]].to_numpy().tolist()
    program = Launch([sys.executable, __file__, "--run", json.dumps(cases)], dict(os.environ))
    run = profile_virtual(program, find_gpu("rtx-4090"), stdout_to_stderr=True)
    marks = np.flatnonzero(run.activities.name == MARK).reshape(len(cases), 2)
    times = run.forecasts[["time_low_s", "time_high_s"]].assign(time_s=run.activities.time_s)
    by_operator = np.append(operator_times_s(run.operators, find_gpu("rtx-4090")), np.nan)
    times["roofline_s"] = by_operator[run.activities.operator.fillna(-1)]
    return np.array([times.iloc[start + 1 : end].sum() for start, end in marks]) * 1e3


def main(folder, models="held-out"):
    table = measurements(Path(folder), (DEVELOPMENT if models == "development" else HELD_OUT).split())
    table[["low", "high", "forecast", "roofline"]] = forecasts(table)
    table["error"] = table.forecast / table.infer_step_time - 1
    table["covered"] = table.infer_step_time.between(table.low, table.high)
    shown = ["mode", "model", "infer_batch_size", "infer_step_time", "forecast", "low", "high", "error", "covered"]
    print(table[shown].round(2).to_string(index=False))
    missed = False
    for mode, rows in table.groupby("mode"):
        error, covered = rows.error.abs().median(), rows.covered.mean()
        width = (rows.high / rows.low).median()
        baseline = (rows.roofline / rows.infer_step_time - 1).abs().median()
        print(
            f"{mode}: {len(rows)} models, median error {error:.1%} (signed {rows.error.median():+.1%}), "
            f"{covered:.0%} covered, by intervals whose ends are {width:.1f} times apart; "
            f"derated roofline {baseline:.1%}"
        )
        missed |= error > 0.15 or covered < 0.8
    return missed


if __name__ == "__main__":
    sys.exit(run_models(json.loads(sys.argv[2])) if sys.argv[1] == "--run" else bool(main(*sys.argv[1:])))
