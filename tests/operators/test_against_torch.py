"""The rules against PyTorch itself: its FLOP counter, the tensors that operators really return, and real traces."""

import json
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map
from torch.utils.flop_counter import FlopCounterMode

from perfscope.collectors.operators import TensorArg, convolution, work_of
from perfscope.collectors.operators.registry import _RULES
from perfscope.collectors.readers.kineto.arguments import inputs_of

aten = torch.ops.aten


def t(*shape, dtype=torch.float32, device="meta"):
    return torch.ones(shape, dtype=dtype, device=device)


def half(*shape):
    return t(*shape, dtype=torch.bfloat16)


def described(value):
    if isinstance(value, torch.Tensor):
        return TensorArg(tuple(value.shape), str(value.dtype).removeprefix("torch."), value.stride())
    return str(value) if isinstance(value, torch.dtype) else value


def in_schema_order(operator, args, kwargs):
    rest = operator._schema.arguments[len(args) :]
    return tree_map(described, [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)])


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.seen.append(
                (str(operator), in_schema_order(operator, args, kwargs or {}), tree_map(described, result))
            )
        return result


def argument_names(name):
    operator = getattr(aten, name)
    overload = operator.default if "default" in operator.overloads() else operator.input
    return [argument.name for argument in overload._schema.arguments]


def calls_of(function):
    with Calls() as calls:
        function()
    return calls.seen


def size(*values):
    return sum(value.dense_bytes for value in tree_flatten(values)[0] if isinstance(value, TensorArg))


def with_backward(function, *tensors):
    def run():
        function(*(tensor.requires_grad_() for tensor in tensors)).sum().backward()

    return run


def matrix_flops(calls):
    works = [work_of(name, inputs) for name, inputs, _ in calls if any(x in name for x in ("mm.", "conv", "attention"))]
    return sum(work.flops for work in works)


QKV = (half(2, 8, 64, 32), half(2, 8, 96, 32), half(2, 8, 96, 32))
STATISTICS = t(2, 8, 64)
SEED = t(dtype=torch.int64)
FP8 = torch.float8_e4m3fn

COUNTED = {
    "mm": with_backward(torch.mm, t(5, 7), t(7, 3)),
    "linear": with_backward(F.linear, t(2, 5, 7), t(3, 7), t(3)),
    "broadcast matmul": with_backward(torch.matmul, t(2, 4, 5, 7), t(4, 7, 3)),
    "baddbmm": with_backward(torch.baddbmm, t(4, 5, 3), t(4, 5, 7), t(4, 7, 3)),
    "scaled": lambda: torch._scaled_mm(t(32, 64, dtype=FP8), t(16, 64, dtype=FP8).t(), t(), t(), out_dtype=torch.half),
    "conv1d": with_backward(lambda x, w: F.conv1d(x, w, stride=2, padding=1), t(2, 4, 17), t(6, 4, 3)),
    "conv2d": with_backward(lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2)), t(2, 4, 9, 11), t(6, 4, 3, 2)),
    "conv3d": with_backward(lambda x, w: F.conv3d(x, w, padding=1), t(2, 3, 5, 6, 7), t(4, 3, 3, 3, 3)),
    "weight gradient only": with_backward(lambda w: F.conv2d(t(2, 4, 9, 9), w), t(6, 4, 3, 3)),
    "grouped": lambda: F.conv2d(t(2, 8, 9, 9), t(6, 4, 3, 3), groups=2),
    "transposed": with_backward(lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), t(2, 4, 5, 5), t(4, 6, 3, 3)),
    "flash": lambda: aten._scaled_dot_product_flash_attention(*QKV),
    "efficient": lambda: aten._scaled_dot_product_efficient_attention(*QKV[:2], half(2, 8, 96, 16), None, True),
    "cudnn": lambda: aten._scaled_dot_product_cudnn_attention(*QKV, None, True),
    "flash backward": lambda: aten._scaled_dot_product_flash_attention_backward(
        QKV[0], *QKV, QKV[0], STATISTICS, None, None, 64, 96, 0.0, False, SEED, SEED
    ),
    "efficient backward": lambda: aten._scaled_dot_product_efficient_attention_backward(
        QKV[0], *QKV, None, QKV[0], STATISTICS, SEED, SEED, 0.0, [True, True, True, False]
    ),
}


@pytest.mark.parametrize("case", COUNTED)
def test_matrix_flops_equal_pytorchs_counter(case):
    with FlopCounterMode(display=False) as counter:
        COUNTED[case]()
    assert matrix_flops(calls_of(COUNTED[case])) == counter.get_total_flops() > 0


# Names with a namespace of their own are not ATen's, and have no schema.
ATTENTION_FORMS = [name for name in _RULES if "attention" in name and "::" not in name]


@pytest.mark.parametrize("name", ATTENTION_FORMS)
@pytest.mark.parametrize("causal", [False, True])
def test_every_attention_form_reads_its_own_schema(name, causal):
    by_position = name.startswith(("_flash", "_efficient"))
    tensor = TensorArg((2, 64, 8, 32) if by_position else (2, 8, 64, 32), "bfloat16")
    bias = TensorArg((2, 8, 64, 64), "bfloat16", (0, 0, 64, 1))
    given = dict.fromkeys(("query", "key", "value", "out", "grad_out", "grad_out_"), tensor)
    given |= dict.fromkeys(("bias", "attn_bias", "attn_mask"), bias)
    given |= {"is_causal": causal, "custom_mask_type": int(causal), "max_q": 64, "max_k": 64, "dropout_p": 0.5}
    names = argument_names(name)

    work = work_of(f"aten::{name}", [given.get(argument) for argument in names])
    pairs = 64 * 65 // 2 if causal else 64 * 64
    backward, biased = name.endswith("backward"), bias in map(given.get, names)
    assert work.flops == (10 if backward else 4) * 2 * 8 * 32 * pairs
    assert work.dram_bytes == (8 if backward else 4) * tensor.bytes + biased * 64 * 64 * 2
    if lengths := {"cum_seq_q", "cu_seqlens_q"} & set(names):
        given[lengths.pop()] = TensorArg((3,), "int32")
        assert work_of(f"aten::{name}", [given.get(argument) for argument in names]) is None


CONVOLUTION_FORMS = [name for name in convolution.RULES if "backward" not in name]


@pytest.mark.parametrize("name", CONVOLUTION_FORMS)
def test_every_convolution_form_reads_its_own_schema(name):
    axes = 1 if "1d" in name else 3 if "3d" in name else 2
    source, weight = t(2, 4, *[9] * axes), t(4, 4, *[3] * axes)
    names = argument_names(name)
    transposed = "transpose" in name
    geometry = {"stride": [3], "padding": [1], "dilation": [2 if "dilation" in names else 1], "groups": 1}
    geometry |= {"transposed": transposed, "output_padding": [2 * transposed]}
    result = aten.convolution(source, weight, None, **geometry)
    given = geometry | {"self": source, "input": source, "weight": weight, "bias": t(4), "z": result}
    inputs = [described(given.get(argument)) for argument in names]

    work = work_of(f"aten::{name}", inputs)
    assert work.flops == 2 * (source if transposed else result).numel() * weight[0].numel()
    assert work.dram_bytes == size(inputs, described(result))


INDICES = t(6, dtype=torch.int64)
MASK = t(4, 8, dtype=torch.bool)

STREAMING = {
    "broadcast": lambda: t(4, 1, 8) + t(3, 1),
    "mixed floats": lambda: half(4, 8) * t(4, 8, dtype=torch.float16),
    "widening": lambda: half(4, 8) + t(8),
    "integer and number": lambda: INDICES * 0.5,
    "integer division": lambda: INDICES / INDICES,
    "comparison": lambda: t(4, 8) > t(8),
    "where": lambda: torch.where(MASK, half(4, 8), half(8)),
    "masked_fill": lambda: half(4, 8).masked_fill(MASK, 1.0),
    "in place": lambda: half(4, 8).add_(t(8)),
    "addcmul": lambda: torch.addcmul(t(4, 8), t(4, 8), t(8)),
    "gelu_backward": lambda: aten.gelu_backward(half(4, 8), half(4, 8)),
    "cast": lambda: half(4, 8).double(),
    "cat": lambda: torch.cat([half(4, 8), t(2, 8)]),
    "sum": lambda: t(4, 8, 3).sum((0, -1)),
    "mean": lambda: t(4, 8).mean(),
    "max": lambda: t(4, 8).max(1),
    "argmax": lambda: half(4, 8).argmax(1),
    "any": lambda: t(4, 8).any(0),
    "var_mean": lambda: torch.var_mean(t(4, 8), 1),
    "norm": lambda: torch.linalg.vector_norm(t(4, 8), dim=1),
    "softmax": lambda: half(4, 8).softmax(-1),
    "softmax backward": lambda: aten._softmax_backward_data(t(4, 8), t(4, 8), 1, torch.float32),
    "dropout": lambda: aten.native_dropout(half(4, 8), 0.1, True),
    "max pool": lambda: F.max_pool2d(t(2, 3, 11, 11), 3, 2, 1),
    "max pool, ceiling": lambda: F.max_pool2d(t(2, 3, 5, 6), 2, 2, 1, ceil_mode=True),
    "average pool": lambda: F.avg_pool3d(t(2, 3, 8, 8, 8), 2),
    "adaptive pool": lambda: F.adaptive_avg_pool2d(t(2, 3, 11, 11), (3, 2)),
    "upsample": lambda: aten.upsample_bilinear2d(t(2, 3, 4, 4), [8, 8], False),
    "foreach": lambda: torch._foreach_addcmul([t(4), t(3, 3)], [t(4), t(3, 3)], [t(4), t(3, 3)]),
    "addmm": lambda: torch.addmm(half(3), half(5, 7), half(7, 3)),
    "int_mm": lambda: torch._int_mm(t(32, 8, dtype=torch.int8), t(8, 16, dtype=torch.int8)),
    "scaled_mm": COUNTED["scaled"],
}


def agree(virtual, traced):
    """A virtual run adds the kernels of inner operators, which a trace lists apart."""
    return replace(virtual, ops=virtual.ops[: len(traced.ops) or None]) == traced


@pytest.mark.parametrize("case", STREAMING)
def test_bytes_from_inputs_alone_equal_what_goes_in_and_comes_out(case):
    name, inputs, outputs = calls_of(STREAMING[case])[-1]
    assert work_of(name, inputs).dram_bytes == size(inputs, outputs)
    assert agree(work_of(name, inputs, outputs), work_of(name, inputs))


def test_every_rule_names_a_real_operator():
    retired = {"_cat"}
    names = {name for name in _RULES if "::" not in name and not name.startswith("_foreach")} - retired
    assert [name for name in names if not hasattr(aten, name) and not hasattr(aten, name + "_")] == []


def test_a_real_trace_gives_the_work_that_the_dispatcher_sees(tmp_path):
    torch.manual_seed(0)
    convolution, embedding = torch.nn.Conv1d(32, 32, 3, padding=1), torch.nn.Embedding(50, 32)
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu", batch_first=True)
    tokens = torch.randint(50, (2, 16))

    def step():
        hidden = block(convolution(embedding(tokens).mT).mT)
        F.cross_entropy(hidden.flatten(0, 1), tokens.flatten() % 32).backward()

    step()
    dispatched = {}
    for name, inputs, outputs in calls_of(step):
        dispatched.setdefault("aten::" + name.split(".")[1], []).append(work_of(name, inputs, outputs))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profiler:
        step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    traced = {}
    for event in sorted(json.loads((tmp_path / "trace.json").read_text())["traceEvents"], key=lambda e: e.get("ts", 0)):
        if event.get("cat") == "cpu_op":
            fields = (
                event["args"].get(key) for key in ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
            )
            inputs = inputs_of((event["name"], *(json.dumps(field).encode() for field in fields)))
            traced.setdefault(event["name"], []).append(work_of(event["name"], inputs))

    compared = """addmm convolution convolution_backward _scaled_dot_product_flash_attention_for_cpu gelu gelu_backward
        _scaled_dot_product_flash_attention_for_cpu_backward native_layer_norm native_layer_norm_backward _log_softmax
        _log_softmax_backward_data nll_loss_forward nll_loss_backward embedding embedding_dense_backward mm"""
    for name in compared.split():
        pairs = zip(dispatched[f"aten::{name}"], traced[f"aten::{name}"], strict=True)
        assert all(agree(virtual, listed) for virtual, listed in pairs), name
        assert all(work.flops is not None for work in traced[f"aten::{name}"])
