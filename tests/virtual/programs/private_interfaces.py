"""One case for each private PyTorch interface in `inject/internals.py`, so that a new PyTorch names what broke."""

import io
import re
import threading
from pathlib import Path

import torch
from _perfscope_virtual import internals
from _perfscope_virtual.operators import autocast
from harness import case, main

aten = torch.ops.aten


def on_gpu():
    return torch.empty(2, 2, device="cuda", requires_grad=True)


@case
def unseen_by_functions():
    tensor = on_gpu()
    with internals.unseen_by_functions():
        assert tensor.is_meta


@case
def unseen_by_dispatch():
    with internals.unseen_by_dispatch():
        assert not torch.empty(2, device="cuda").is_cuda


@case
def parse_to():
    assert internals.parse_to("cpu", torch.half) == (torch.device("cpu"), torch.half, False, None)


@case
def map_tensors():
    assert internals.map_tensors(len, ([torch.ones(2)], {"a": torch.ones(3), "b": 1})) == ([2], {"a": 3, "b": 1})


@case
def can_share_data():
    assert internals.can_share_data(torch.ones(1), on_gpu())


@case
def schema_of():
    add = internals.schema_of(aten.add_.Tensor)
    assert add[:5] == ("aten::add_", ("self", "other", "alpha"), (None, None, 1), (0,), (0,))
    assert internals.schema_of(aten.t.default).is_view and not add.is_view
    assert internals.schema_of(aten.linear.default).is_composite and not add.is_composite


@case
def find_operator():
    assert internals.find_operator("sum.dim_IntList") is aten.sum.dim_IntList and not internals.find_operator("no.such")


@case
def decompose():
    assert internals.decompose(aten.square.default, torch.tensor(3)) == 9


@case
def replace_composite():
    assert "NativeDropout" in type(torch.dropout(on_gpu(), 0.5, True).grad_fn).__name__


@case
def keep_whole():
    if internals.find_operator("_fused_rms_norm_backward"):
        assert "FusedRmsNorm" in type(torch.rms_norm(on_gpu(), [2]).grad_fn).__name__


@case
def autocast_operators():
    """Our lists against those that this PyTorch was compiled from."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(macro):
        body = header.partition(f"#define AT_FORALL_{macro}(_)")[2].partition("\n\n")[0]
        return set(re.findall(r"_\((?:ADD_NS\()?(\w+)", body))

    present = {name.partition(".")[0] for name in internals.autocast_operators()}
    not_in_header = {"_cudnn_rnn", "cudnn_convolution", "cudnn_convolution_transpose"}
    assert (present & autocast.LOWER_PRECISION) - not_in_header == listed("LOWER_PRECISION_FP")
    assert present & autocast.FLOAT32_RESULT == listed("FP32_SET_OPT_DTYPE")
    assert present & autocast.WIDEST_INPUT == listed("PROMOTE")
    rest = present - autocast.LOWER_PRECISION - autocast.FLOAT32_RESULT - autocast.WIDEST_INPUT
    assert rest == listed("FP32") | {"norm", "binary_cross_entropy"}


@case
def replace_autocast_and_below_autocast():
    with torch.autocast("cuda"):
        assert (on_gpu() @ on_gpu()).dtype == torch.half
        with internals.below_autocast():
            assert (on_gpu() @ on_gpu()).dtype == torch.float


@case
def is_wrapper_subclass():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(print)

    assert internals.is_wrapper_subclass(Wrapper) and not internals.is_wrapper_subclass(torch.nn.Parameter)


@case
def is_view():
    assert internals.is_view(on_gpu()[0]) and not internals.is_view(on_gpu())


@case
def swap_contents():
    first, second = torch.ones(1), torch.ones(2)
    internals.swap_contents(first, second)
    assert (len(first), len(second)) == (2, 1)


@case
def default_device_for():
    with torch.device("meta"):
        assert internals.default_device_for(torch.ones).type == "meta" and not internals.default_device_for(torch.sin)


@case
def keep_in_autograd():
    seen, tensor = [], on_gpu()
    tensor.register_hook(lambda gradient: seen.append(gradient.is_cuda))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: seen.append(saved.is_cuda) or saved, lambda saved: saved
    ):
        tensor.sin().sum().backward()
    assert seen == [True, True]


@case
def rename_grouped_device():
    groups = torch.optim.Optimizer._group_tensors_by_device_and_dtype([[on_gpu()]])
    assert list(groups) == [(torch.device("cuda:0"), torch.float32)]


@case
def skip_cuda_start_up():
    assert aten.ones([2], device=torch.device("cuda")).is_cuda


@case
def import_compiler():
    with internals.unseen_by_functions():
        from torch._dynamo.device_interface import CudaInterface
    assert CudaInterface.is_available()


@case
def wrap_truncated_normal():
    assert torch.nn.init.trunc_normal_(on_gpu()).is_cuda
    assert torch.nn.init.trunc_normal_(torch.empty(99), a=-1, b=1).abs().max() <= 1


@case
def wrap_threads_enter_modes_and_leave_modes():
    seen = []

    def look():
        seen.append(on_gpu().is_cuda)
        internals.leave_modes()
        seen.append(torch.overrides.has_torch_function([torch.ones(1)]))

    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    assert seen == [True, False]


@case
def layout_of():
    assert internals.layout_of(torch.empty(2, 4, 4, 3).permute(0, 3, 1, 2)[:, :2]) == torch.channels_last


@case
def watch_loaded_tensors_and_read_old_format_into():
    seen, saved = [], io.BytesIO()
    torch.save(torch.arange(3), saved, _use_new_zipfile_serialization=False)
    internals.watch_loaded_tensors(seen.append)
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cuda").tolist() == [0, 1, 2] and len(seen) == 1


@case
def allows_tf32():
    assert internals.allows_tf32(convolution=True) and not internals.allows_tf32(convolution=False)
    if hasattr(torch.backends.cudnn, "conv"):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    else:
        torch.backends.cuda.matmul.allow_tf32 = True
    assert internals.allows_tf32(convolution=False)


if __name__ == "__main__":
    main()
