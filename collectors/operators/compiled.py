"""The kernels that the virtual GPU fuses for ``torch.compile``.

Their arguments are their FLOPs and then what they read. Their outputs are what they write.
"""

from perfscope.collectors.operators.tensors import total_bytes
from perfscope.collectors.operators.work import Call, Work, vector_work

NAMESPACE = "compiled::"


def fused_kernel(call: Call) -> Work:
    is_double = any(tensor.dtype == "float64" for tensor in call.outputs)
    moved = total_bytes(call.inputs) + total_bytes(call.outputs)
    return vector_work(call.integer(0), moved, "float64" if is_double else "float32")
