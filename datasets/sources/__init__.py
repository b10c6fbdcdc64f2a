"""The public data sets. Each has a module here with a function ``convert``, and its files in ``manifest.tsv``."""

from dataclasses import dataclass
from importlib import import_module

from perfscope.datasets.sources.converter import Converted, Files

NO_LICENCE = "none stated"


@dataclass(frozen=True)
class Source:
    name: str
    licence: str
    about: str
    required_tables: tuple[str, ...] = ()
    """A stored copy that lacks one of these still opens, but a fetch converts it again."""
    downloadable: bool = True
    """False where the pinned files are extracts that the publisher does not hold, so that only a copy can be read."""

    @property
    def trainable(self) -> bool:
        """Data without a licence is for evaluation only: nothing fitted to it is distributed."""
        return self.licence != NO_LICENCE

    def convert(self, files: Files) -> Converted:
        converted: Converted = import_module(f"{__name__}.{self.name.replace('-', '_')}").convert(files)
        return converted


SOURCES = {
    source.name: source
    for source in (
        Source("aiconfigurator", "Apache-2.0", "GEMM, attention, MoE and NCCL in vLLM, SGLang and TensorRT-LLM"),
        Source("neusight", "MIT", "FP32 operators and whole models in eager PyTorch, on NVIDIA and AMD cards"),
        Source("pipeweave", "Apache-2.0", "FP8 GEMM on Hopper cards, and LLM batches on 11 GPUs"),
        Source("kernelbench", "MIT", "Single operators in eager PyTorch, from T4 to B200"),
        Source("liger", "BSD-2-Clause", "Softmax and norms in Triton and PyTorch"),
        Source("gpperf", NO_LICENCE, "CUTLASS FP32 GEMM on an RTX 4070"),
        Source("energaizer", "MIT", "Power of whole networks with their operator lists, and a clock sweep"),
        Source("zeus", "Apache-2.0", "Training throughput and power under power limits"),
        Source("kernel-tuner-clocks", "Apache-2.0", "Power of one FP32 kernel over clocks"),
        Source("gpuptxmodel", "BSD-3-Clause", "Time and power of 165 programs over clocks on a GTX Titan X"),
        Source("nv-dvfs", NO_LICENCE, "Time, power and counters of 30 kernels over clocks"),
        Source("mlenergy-v2", "Apache-2.0", "Latency and power of LLMs in vLLM 0.5 and plain PyTorch"),
        Source("mlenergy-v3", "Apache-2.0", "Latency and power of LLMs in vLLM on H100 and B200"),
        Source("timm", "Apache-2.0", "Whole vision models on an RTX 3090 and an RTX 4090", ("batches",)),
        Source("tracelens", "MIT", "PyTorch profiler traces of real programs, with shapes, on NVIDIA and AMD cards"),
        Source("tuning-tables", "MIT", "Every configuration of four tunable kernels, on nine NVIDIA and AMD cards"),
        Source("triton-autotune", "Apache-2.0", "Configurations of a Triton matmul, A100 and H100", downloadable=False),
        Source("triton-sample", "Apache-2.0", "A part of triton-autotune that can be downloaded, for `evaluate llm`"),
    )
}
