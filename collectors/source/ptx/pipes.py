"""The machine instructions that ptxas makes of each PTX instruction, counted by the pipe that runs them.

One PTX instruction can become many, as a division does, or none, as a multiplication that is fused into an addition.
The figures come from reading ptxas's output for sm_86.
"""

from collections.abc import Mapping
from typing import NamedTuple

from perfscope.collectors.source.ptx.accesses import MemoryAccess, element_bits, matrix_shape
from perfscope.collectors.source.ptx.flow import BasicBlock, ControlFlow
from perfscope.collectors.source.ptx.syntax import Instruction, bits_of, integer, is_literal

Pipes = dict[str, float]
"""Machine instructions by pipe: ``fp32``, ``integer``, ``memory`` and so on."""

_NOT_MODELLED = {
    **dict.fromkeys(("tex", "tld4", "txq", "suld", "sust", "sured", "suq"), "textures or surfaces"),
    "multimem": "memory of several GPUs",
    "alloca": "alloca",
    "call": "a recursive, indirect or external call",
}
_FREE = {"pragma", "mov", "cvta", "createpolicy", "prefetch", "prefetchu", "discard", "applypriority"}
_CONTROL = {"bra", "brx", "ret", "exit", "trap", "bar", "barrier", "membar", "fence", "nanosleep", "griddepcontrol"}
_CONTROL |= {"cp", "wgmma", "setmaxnreg", "pmevent", "brkpt", "printf", "clusterlaunchcontrol"}
_INTEGER = {"add", "sub", "mul", "mad", "mul24", "mad24", "addc", "subc", "madc", "sad", "abs", "neg", "min", "max"}
_INTEGER |= {"and", "or", "xor", "not", "cnot", "lop3", "shl", "shr", "shf", "bfe", "bfi", "bmsk", "szext", "prmt"}
_INTEGER |= {"setp", "set", "selp", "slct", "testp", "copysign", "dp4a", "dp2a", "vote", "activemask", "elect"}
_INTEGER |= {"isspacep", "fns", "mapa", "getctarank"}
_SPECIAL = {"ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "rcp", "sqrt", "div"}
_ACROSS_LANES = {"shfl", "match", "redux", "movmatrix", "mbarrier", "tensormap"}
_FLOPS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2} | dict.fromkeys(_SPECIAL, 1)
_TENSOR_TYPES = {"f16": "fp16", "f64": "fp64", "s8": "int8", "u8": "int8", "s4": "int4", "u4": "int4", "b1": "int1"}
_TENSOR_MEMORY_KINDS = {
    "f16": ("fp16", 16),
    "tf32": ("tf32", 8),
    "i8": ("int8", 32),
    **dict.fromkeys(("f8f6f4", "mxf8f6f4"), ("fp8", 32)),
    **dict.fromkeys(("mxf4", "mxf4nvf4"), ("fp4", 64)),
}
"""The inputs' type and K for each kind of ``tcgen05.mma``."""
_OPERAND_ROW_BYTES, _BF16_IN_DESCRIPTOR = 32, 1
_LOGIC = ("and", "or", "xor", "not")
_LONGEST_PREDICATED = 7
_WARPS_PER_GROUP = 4
_WAVEFRONT_BYTES = 128
_PROLOGUE = 3
"""Instructions with which every kernel sets up its stack and its access to memory."""


class TensorProduct(NamedTuple):
    """One warp's part of a tensor-core instruction."""

    dtype: str
    """Of the inputs."""
    flops: float
    shared_wavefronts: float = 0
    """For operands that the instruction itself reads from shared memory, as ``wgmma`` does."""


def not_modelled(instruction: Instruction) -> str | None:
    """The feature that keeps an instruction from being emulated, if any."""
    if instruction.op == "cp" and any(modifier.startswith("im2col") for modifier in instruction.modifiers):
        return "TMA's im2col mode"
    return _NOT_MODELLED.get(instruction.op)


def precision(instruction: Instruction) -> str | None:
    """The floating-point pipe for an instruction's type, or None for any other type."""
    return {"f32": "fp32", "f64": "fp64"}.get(instruction.type, "fp16" if "f16" in instruction.type else None)


def flops(instruction: Instruction) -> int:
    """Floating-point operations of one lane."""
    if not precision(instruction):
        return 0
    packed_values = 2 if instruction.type.endswith("x2") else 1
    return _FLOPS.get(instruction.op, 0) * packed_values


def tensor_product(instruction: Instruction) -> TensorProduct | None:
    """None also for ``tcgen05.mma``, whose shape is in a register: see `described_product`."""
    is_product = instruction.op == "mma" or {"mma", "mma_async"}.intersection(instruction.modifiers)
    if not is_product or instruction.op == "tcgen05":
        return None
    m, n, k = matrix_shape(instruction)
    input_type = instruction.types[1] if len(instruction.types) > 2 else "f16"
    dtype = _TENSOR_TYPES.get(input_type, "fp8" if input_type[0] == "e" else input_type)
    if instruction.op != "wgmma":
        products = 4 if (m, n, k, input_type) == (8, 8, 4, "f16") else 1  # Volta's shape: one for every eight lanes.
        return TensorProduct(dtype, 2 * m * n * k * products)
    a_is_in_registers = sum(not is_literal(source) for source in instruction.sources) > 4
    shared_bytes = (n if a_is_in_registers else n + m) * k * element_bits(input_type) / 8
    return TensorProduct(dtype, 2 * m * n * k / _WARPS_PER_GROUP, shared_bytes / _WAVEFRONT_BYTES / _WARPS_PER_GROUP)


def descriptor_of(instruction: Instruction) -> str | None:
    """The operand of ``tcgen05.mma [d], a or [a], b, {[sparsity],} descriptor, ...`` that holds its shape."""
    if instruction.op != "tcgen05" or "mma" not in instruction.modifiers:
        return None
    return next(iter(instruction.sources[1 if _takes_a_from_tensor_memory(instruction) else 2 :]), None)


def described_product(instruction: Instruction, descriptor: int) -> TensorProduct:
    """All of a ``tcgen05.mma``, which one thread issues for its block or for a pair of blocks.

    A sparse product counts as the dense one that takes as long.
    """
    kind = next((name.removeprefix("kind::") for name in instruction.modifiers if name.startswith("kind::")), "f16")
    dtype, k = _TENSOR_MEMORY_KINDS.get(kind, _TENSOR_MEMORY_KINDS["f16"])
    a_type, n, m = descriptor >> 7 & 0b111, 8 * (descriptor >> 17 & 0b111111), 16 * (descriptor >> 24 & 0b11111)
    if kind == "f16" and a_type == _BF16_IN_DESCRIPTOR:
        dtype = "bf16"
    shared_rows = n if _takes_a_from_tensor_memory(instruction) else m + n
    return TensorProduct(dtype, 2 * m * n * k, shared_rows * _OPERAND_ROW_BYTES / _WAVEFRONT_BYTES)


def _takes_a_from_tensor_memory(instruction: Instruction) -> bool:
    modifiers = instruction.modifiers
    other_addresses = 1 + ("sp" in modifiers) + 2 * ("block_scale" in modifiers)
    return len(instruction.addresses) > other_addresses


def is_predicated(block: BasicBlock) -> bool:
    """Whether ptxas would guard a block's instructions instead of branching around them."""
    if len(block.predecessors) != 1 or len(block.successors) != 1 or not block.predecessors[0].branch:
        return False
    issued = [
        instruction for instruction in block.instructions if instruction.op not in _FREE and instruction.op != "bra"
    ]
    has_branches = any(instruction.op in _CONTROL or instruction.op in ("div", "rem", "sqrt") for instruction in issued)
    return not has_branches and len(issued) <= _LONGEST_PREDICATED and block.loops == block.predecessors[0].loops


def find_pipes(
    flow: ControlFlow, accesses: Mapping[Instruction, list[MemoryAccess]]
) -> dict[Instruction, Pipes | None]:
    """What each instruction becomes: nothing where ptxas removes it, and None where it is unknown."""
    pipes: dict[Instruction, Pipes | None] = {}
    folding = _Folding(flow)
    for block in flow.blocks:
        for instruction in block.instructions:
            if instruction in accesses:
                pipes[instruction] = _memory(accesses[instruction], flow)
            elif folding.folds(instruction) or (instruction.op == "bra" and _branch_is_removed(block)):
                pipes[instruction] = {}
            else:
                pipes[instruction] = _non_memory(instruction, flow)
    if (first := next(iter(pipes), None)) and (own := pipes[first]) is not None:
        pipes[first] = own | {"uniform": own.get("uniform", 0) + _PROLOGUE}
    return pipes


def _branch_is_removed(block: BasicBlock) -> bool:
    """Whether the branch that ends a block gives way to predication, or only falls through to the next block."""
    if block.branch:
        return not block.leaves_loop and any(map(is_predicated, block.successors))
    return is_predicated(block) or block.successors[0].position == block.position + 1


def _memory(accesses: list[MemoryAccess], flow: ControlFlow) -> Pipes:
    if not accesses:
        return {}
    first = accesses[0]
    if first.space == "const":  # At a fixed address, a constant is just an operand.
        return {"uniform": 1} if first.base in flow.definitions else {}
    if (
        first.kind == "atomic" and first.space == "shared" and precision(first.instruction) and not first.bulk
    ):  # A loop of compare-and-swap.
        return {"memory": 2, "fp32": 1, "integer": 1, "control": 1}
    return {"memory": sum(access.requests for access in accesses)}


class _Folding:
    """Finds the instructions that become part of those that use their result. Ask about each once, in order."""

    def __init__(self, flow: ControlFlow) -> None:
        self._flow = flow
        self._fused: set[Instruction] = set()
        """Instructions that have absorbed another, and so have no room for more."""

    def folds(self, instruction: Instruction) -> bool:
        flow = self._flow
        if (
            len(instruction.results) != 1
            or flow.definition(instruction.results[0]) is not instruction
            or not instruction.sources
        ):
            return False
        op, result = instruction.op, instruction.results[0]
        users = flow.uses[result]
        if precision(instruction):
            if op in ("neg", "abs"):  # These are modifiers of an operand.
                return True
            rounding_is_free = all("rn" not in each.modifiers for each in (instruction, *users))
            return op == "mul" and rounding_is_free and self._fuse(instruction, into=("add", "sub"))
        if op == "add" and is_literal(instruction.sources[-1]) and all(result not in user.sources for user in users):
            return True  # It is used only in addresses, which have room for an offset.
        if op == "cvt" and instruction.types[0][1:] == "64":  # An index that is widened on its way into an address.
            return all(user.op in ("shl", "add", "mul", "mad") for user in users)
        if op in ("mul", "shl") and "hi" not in instruction.modifiers:
            scales_an_index = "wide" in instruction.modifiers and all(user.op == "add" for user in users)
            return scales_an_index or self._fuse(instruction, into=("add",))
        if instruction.type == "pred":  # A comparison can combine its result with another predicate.
            return op == "not" or any(map(self._is_comparison_used_once, instruction.sources))
        if op in _LOGIC:  # Three-input logic, LOP3.
            return self._fuse(instruction, into=_LOGIC)
        return op in ("add", "sub", "neg") and self._fuse(instruction, into=("add", "sub"))  # A three-input addition.

    def _fuse(self, instruction: Instruction, into: tuple[str, ...]) -> bool:
        """Fuse an instruction into its only user, if that is one of ``into``, in the same block and still unfused."""
        flow = self._flow
        users = flow.uses[instruction.results[0]]
        if len(users) != 1 or users[0].op not in into or users[0] in self._fused or instruction in self._fused:
            return False
        if flow.block_of[users[0]] is not flow.block_of[instruction]:
            return False
        self._fused.add(users[0])
        return True

    def _is_comparison_used_once(self, register: str) -> bool:
        producer = self._flow.definition(register)
        return producer is not None and producer.op == "setp" and len(self._flow.uses[producer.results[0]]) == 1


def _non_memory(instruction: Instruction, flow: ControlFlow) -> Pipes | None:
    op, float_pipe = instruction.op, precision(instruction)
    if product := tensor_product(instruction):
        return {"tensor": 2 if op == "wmma" and product.dtype != "fp64" else 1}
    if op == "tcgen05":
        return {"tensor" if "mma" in instruction.modifiers else "memory" if instruction.addresses else "control": 1}
    if op in _FREE:
        reads_special_register = instruction.sources and instruction.sources[0].startswith(("%tid", "%ctaid", "%lane"))
        return {"uniform": 1} if reads_special_register else {}
    if op in _CONTROL:
        return {"control": 1}
    if op in _ACROSS_LANES:
        return {"memory": 1}
    if op == "cvt":
        return _conversion(instruction)
    if float_pipe:
        if op in _SPECIAL:
            return _special_function(instruction, float_pipe)
        compares = op in ("setp", "set", "min", "max")  # For FP32, the integer pipe does these.
        if op in _FLOPS or op in ("neg", "abs") or (compares and float_pipe != "fp32"):
            return {float_pipe: 1}
    return _integer_arithmetic(instruction, flow)


def _integer_arithmetic(instruction: Instruction, flow: ControlFlow) -> Pipes | None:
    op, is_64_bit = instruction.op, bits_of(instruction.type) == 64
    if op in ("div", "rem"):
        return _integer_division(instruction, flow)
    if op in ("popc", "clz", "bfind", "brev"):
        return {"conversion": 2 if is_64_bit else 1}
    if op not in _INTEGER:
        return None
    if not is_64_bit:
        return {"integer": 1}
    producers = filter(None, map(flow.definition, instruction.sources))
    if op == "add" and any("wide" in producer.modifiers for producer in producers):  # One IMAD.WIDE does both.
        return {"integer": 1}
    return {"integer": 4 if op in ("mul", "mad") else 2}


def _integer_division(instruction: Instruction, flow: ControlFlow) -> Pipes:
    """The hardware has none: it multiplies by a reciprocal, which is cheap only if that is known already."""
    divisor, is_64_bit = instruction.sources[-1], bits_of(instruction.type) == 64
    if integer(divisor) is not None:
        return {"integer": 10 if is_64_bit else 4}
    loops, setters = flow.block_of[instruction].loops, flow.definitions.get(divisor, ())
    is_loop_invariant = bool(loops) and not any(flow.block_of[setter] in loops[-1].blocks for setter in setters)
    if is_loop_invariant and not is_64_bit:
        return {"integer": 11}
    is_signed = instruction.type[0] == "s"
    return {"integer": 70 if is_64_bit else 18 if is_signed else 13, "sfu": 1, "conversion": 2}


def _conversion(instruction: Instruction) -> Pipes:
    to, source = (*instruction.types, "b32", "b32")[:2]
    if "f64" in (to, source):
        return {"fp64": 1}
    if to[0] in "su" and source[0] in "su":
        extends_sign = bits_of(to) > bits_of(source) and source[0] == "s"
        return {"integer": 1} if extends_sign else {}
    if to == "f32" and "f16" in source:
        return {"fp16" if source == "f16" else "integer": 1}
    rounds_to_integer = any(modifier.endswith("i") for modifier in instruction.modifiers)
    if to == source == "f32" and not rounds_to_integer:
        return {}
    return {"conversion": 1}


def _special_function(instruction: Instruction, pipe: str) -> Pipes:
    """The special function unit gives an approximation. An exact result takes Newton steps and checks besides."""
    if "approx" in instruction.modifiers or "full" in instruction.modifiers:
        scales_subnormals = (
            pipe == "fp32" and "ftz" not in instruction.modifiers and instruction.op not in ("sin", "cos", "tanh")
        )
        multiplications = (2 if scales_subnormals else 0) + (1 if instruction.op in ("div", "sin", "cos") else 0)
        return {
            "sfu": 2 if instruction.type.endswith("x2") else 1,
            "fp32": multiplications,
            "integer": int(scales_subnormals),
        }
    if pipe == "fp64":
        return {"sfu": 1, "fp64": 5 if instruction.op == "rcp" else 8, "fp32": 1, "integer": 4, "control": 3}
    return {"sfu": 1, "fp32": {"div": 5, "sqrt": 4}.get(instruction.op, 3), "integer": 2, "control": 3}
