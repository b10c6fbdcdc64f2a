"""PyTorch profiler traces of real programs, with shapes and strides.

The traces are kept as they were published, so that each reading works out their operators' work by the current rules.
"""

import pandas as pd

from perfscope.datasets.sources.converter import Converted, Files

_TRACES = {
    "h100/Qwen_Qwen1.5-0.5B-Chat__1016005": ("qwen", "h100-sxm"),
    "mi300/Qwen_Qwen1.5-0.5B-Chat__1016005": ("qwen", "mi300x"),
    "h100/facebook_timesformer-base-finetuned-k400__1016002": ("timesformer", "h100-sxm"),
    "mi300/facebook_timesformer-base-finetuned-k400__1016002": ("timesformer", "mi300x"),
    "mi300/resnet_act_checkpoint": ("resnet-step", "mi300x"),
    "perf_model/normalization/normalization_layer_test": ("norms", "mi300x"),
    "torch_compile_triton/trace": ("compiled-function", "mi300x"),
    "h100/gaunernst_bert-small-uncased__1016001": ("bert", "h100-sxm"),
    "mi300/gaunernst_bert-small-uncased__1016001": ("bert", "mi300x"),
    "h100/Falconsai_nsfw_image_detection__1016002": ("vit", "h100-sxm"),
    "mi300/Falconsai_nsfw_image_detection__1016002": ("vit", "mi300x"),
    "b200/eager_trace": ("b200-eager", "b200"),
}
"""Each trace's program and card. Some name their card as a virtual function, which has the whole MI300X."""


def convert(files: Files) -> Converted:
    """The table ``traces`` has each trace's ``program``, ``gpu`` and ``file``."""
    rows = [(program, gpu, f"tests/traces/{stem}.json.gz") for stem, (program, gpu) in _TRACES.items()]
    traces = pd.DataFrame(rows, columns=["program", "gpu", "file"])
    return Converted(tables={"traces": traces}, files={path: files[path] for path in traces.file})
