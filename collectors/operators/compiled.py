"""The kernels that the virtual GPU fuses for ``torch.compile``.

Their arguments are their FLOPs and then what they read. Their outputs are what they write. Inductor knows every size
and stride when it writes a kernel, so broadcasts and casts cost it next to nothing, and it loads whole vectors.
"""

import math

from perfscope.collectors.operators.pointwise import INSTRUCTIONS, RANDOM_INSTRUCTIONS
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, tensors_in, total_bytes
from perfscope.collectors.operators.work import Call, Work, streaming_work

NAMESPACE = "compiled::"
_COSTLY_FUNCTIONS = INSTRUCTIONS | {"softmax": INSTRUCTIONS["exp"], "dropout": RANDOM_INSTRUCTIONS}


def fused_kernel(call: Call) -> Work:
    tensors = list(tensors_in([call.inputs, call.outputs]))
    if not tensors:
        raise UnknownWorkError
    flops, elements = call.integer(0), max(tensor.elements for tensor in tensors)
    is_double = any(tensor.dtype == "float64" for tensor in call.outputs)
    # Its name lists the operators that it fuses.
    words = set(call.name.removeprefix(NAMESPACE).split("_"))
    instructions = math.ceil(flops / max(elements, 1)) + sum(_COSTLY_FUNCTIONS.get(word, 0) for word in words)
    result = TensorArg((elements,), "float64" if is_double else "float32")
    return streaming_work(flops, total_bytes(tensors), result, instructions=max(instructions, 1))
