"""Compiles the grouped matrix product whose times were published, as a launch with a given shape would.

It compiles with Triton 3.2, which the times are from, and with later ones. It needs no GPU.
"""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from perfscope.models.evaluation.triton_matmul.kernel import product

ALIGNMENT = 16


def arguments(m, n, k):
    """For row-major operands."""
    return ("ptr", "ptr", "ptr", m, n, k, k, n, n)


def compiled(shape, parameters, capability):
    """What a launch with this shape compiles."""
    args = arguments(*shape)
    signature = {name: "*fp16" if arg == "ptr" else "i32" for name, arg in zip(product.arg_names, args, strict=False)}
    aligned = [place for place, arg in enumerate(args) if arg == "ptr" or arg % ALIGNMENT == 0]
    options = {name: value for name, value in parameters.items() if name.startswith("num_")}
    constants = {name: value for name, value in parameters.items() if name not in options}
    if triton.__version__.startswith("3.2."):
        properties = {"tt.divisibility": aligned, "tt.equal_to": []}
        described = {"cls": "AttrsDescriptor", "arg_properties": properties}
        attributes = triton.backends.compiler.AttrsDescriptor.from_dict(described)
    else:
        signature |= dict.fromkeys(constants, "constexpr")
        attributes = {(place,): [["tt.divisibility", ALIGNMENT]] for place in aligned}
    source = ASTSource(product, signature, constants, attributes)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)
