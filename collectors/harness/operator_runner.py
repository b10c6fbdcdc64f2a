"""PyTorch's own operators inside a worker, timed as the public data sets were: in a CUDA graph, with L2 left warm."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

import torch
from torch.nn import functional

from perfscope.collectors.harness.torch_clocks import cuda_device
from perfscope.collectors.harness.wire import CallLoop, CandidateError
from perfscope.core import ops

_DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}
_PLAIN_FIELDS = {
    *("op", "dtype", "library", "timing", "batch", "m", "n", "k", "elements", "inputs", "rows", "cols"),
    *("in_channels", "out_channels", "size", "kernel", "stride", "padding", "dilation", "groups"),
    *("q_len", "kv_len", "heads", "head_dim", "kv_heads", "causal"),
}
_BATCH_S, _MOST_CALLS = 0.005, 200
_WARM_UP_S = 0.05


class OperatorRunner:
    def __init__(self, device: str, _folder: Path) -> None:
        self._on_gpu = device != "cpu"
        self._device = cuda_device(device) if self._on_gpu else torch.device("cpu")
        torch.set_grad_enabled(False)

    def verify(self) -> None:
        """No user's code runs here."""

    def version(self) -> str:
        return str(torch.__version__)

    def prepare(self, fields: dict[str, Any]) -> None:
        op = ops.Op.from_dict(fields)
        # Let go of the last op's tensors. The call is kept, because a graph does not keep its inputs alive.
        self._call: Callable[[], Any] = list
        self._batch: Callable[[], Any] = list
        if self._on_gpu:
            torch.cuda.empty_cache()
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = op.dtype == "tf32"
        call = self._call = self.call_for(op)
        call()
        self._calls = max(1, min(round(_BATCH_S / self._time_s(call)), _MOST_CALLS))
        self._batch = partial(_repeat, call, self._calls)
        if self._on_gpu and op.timing != "eager":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._batch()
            self._batch = graph.replay
        self.loop(_WARM_UP_S if self._on_gpu else 0)

    def call_for(self, op: ops.Op) -> Callable[[], Any]:
        """What is timed. A subclass may give the op other operands."""
        return operator_call(op, self._device)

    def time(self, repeats: int) -> list[float]:
        return [self._time_s(self._batch) / self._calls for _ in range(repeats)]

    def loop(self, seconds: float) -> CallLoop:
        calls, start_s = 0, monotonic()
        while not calls or monotonic() < start_s + seconds:
            self._time_s(self._batch)
            calls += self._calls
        return CallLoop(calls, start_s, monotonic())

    def _time_s(self, work: Callable[[], Any]) -> float:
        if not self._on_gpu:
            start_s = perf_counter()
            work()
            return perf_counter() - start_s
        event: Any = torch.cuda.Event
        start, end = event(enable_timing=True), event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


def _repeat(call: Callable[[], Any], calls: int) -> None:
    for _ in range(calls):
        call()


def _is_plain(op: ops.Op) -> bool:
    """Whether it asks only for what `operator_call` sets up. A time must not be filed under a layout that never ran."""
    return op.to_dict().keys() <= _PLAIN_FIELDS


def operator_call(op: ops.Op, device: torch.device) -> Callable[[], Any]:
    """The op on random values, since zeros draw less power and so run faster."""

    def tensor(*shape: int) -> torch.Tensor:
        if op.dtype == "int8":
            return torch.randint(-128, 128, shape, dtype=torch.int8, device=device)
        dtype = _DTYPES[op.dtype]
        return torch.randn(shape, dtype=torch.float16 if op.dtype == "fp8" else dtype, device=device).to(dtype)

    match op:
        case _ if op.dtype not in _DTYPES or not _is_plain(op):
            pass
        case ops.Matmul() if op.layout or op.alignment or op.block_scaled:
            pass
        case ops.Conv2d() if op.channels_last or op.gradient_of or op.kernel_depth > 1:
            pass
        case ops.Attention() if op.bias or op.backend or op.gradient_of:
            pass
        case ops.Matmul(batch=1, dtype="fp8"):
            one, narrow = torch.ones((), device=device), (tensor(op.m, op.k), tensor(op.n, op.k).t())
            return partial(torch._scaled_mm, *narrow, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        case ops.Matmul(batch=1, dtype="int8"):
            return partial(torch._int_mm, tensor(op.m, op.k), tensor(op.n, op.k).t())
        case ops.Matmul(batch=1):
            return partial(functional.linear, tensor(op.m, op.k), tensor(op.n, op.k))
        case ops.Matmul():
            return partial(torch.bmm, tensor(op.batch, op.m, op.k), tensor(op.batch, op.k, op.n))
        case ops.Conv2d():
            image = tensor(op.batch, op.in_channels, *op.size)
            weight = tensor(op.out_channels, op.in_channels // op.groups, *op.kernel)
            return partial(torch.conv2d, image, weight, None, op.stride, op.padding, op.dilation, op.groups)
        case ops.Attention(window=0) if not op.causal or op.q_len in (1, op.kv_len):
            query, kv_heads = tensor(op.batch, op.heads, op.q_len, op.head_dim), op.kv_heads or op.heads
            key, value = (tensor(op.batch, kv_heads, op.kv_len, op.head_dim) for _ in range(2))
            options: dict[str, Any] = {"enable_gqa": True} if kv_heads != op.heads else {}
            # PyTorch's causal mask would give a lone query the first key alone, and not all of them.
            options["is_causal"] = op.causal and op.q_len > 1
            return partial(functional.scaled_dot_product_attention, query, key, value, **options)
        case ops.Elementwise(inputs=1 | 2 | 3):
            function = (torch.neg, torch.add, torch.addcmul)[op.inputs - 1]
            return partial(function, *(tensor(op.elements) for _ in range(op.inputs)))
        case ops.Softmax():
            return partial(torch.softmax, tensor(op.rows, op.cols), -1)
        case ops.LayerNorm():
            return partial(functional.layer_norm, tensor(op.rows, op.cols), [op.cols], tensor(op.cols), tensor(op.cols))
        case ops.RmsNorm():
            return partial(functional.rms_norm, tensor(op.rows, op.cols), [op.cols], tensor(op.cols))
        case ops.Reduction():
            return partial(torch.sum, tensor(op.rows, op.cols), -1)
    raise CandidateError("runtime", "PyTorch has no single operator for it")
