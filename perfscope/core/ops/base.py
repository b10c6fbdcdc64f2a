"""What every kind of op has, and the types of their fields."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec

from perfscope.core.errors import InputError
from perfscope.core.fields import convert
from perfscope.core.gpu import Precision

DType = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4"]
Timing = Literal["device", "eager", "loop"]
MAX_SIZE = 10**13
Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIZE)]
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_SIZE)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e21)]

ELEMENT_BYTES: dict[DType, float] = {
    "fp64": 8,
    "fp32": 4,
    "tf32": 4,
    "fp16": 2,
    "bf16": 2,
    "fp8": 1,
    "int8": 1,
    "fp4": 0.5,
}
MATRIX_PRECISION: dict[DType, Precision] = {
    "fp64": "fp64_tc",
    "fp32": "fp32",
    "tf32": "tf32_tc",
    "fp16": "fp16_tc",
    "bf16": "bf16_tc",
    "fp8": "fp8_tc",
    "int8": "int8_tc",
    "fp4": "fp4_tc",
}


class Op(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="op", forbid_unknown_fields=True, omit_defaults=True, gc=False
):
    """One execution of an operator. Build one with `Op.from_dict`."""

    dtype: DType
    library: str | None = None
    """What implements it, such as ``pytorch`` or ``vllm``; ``None`` for a typical library."""
    timing: Timing = "device"
    """``device``: the GPU's time for it inside a program. ``eager``: the same, launched from PyTorch, so that a slow
    host shows. ``loop``: the GPU's time when it is repeated on the same tensors, as a microbenchmark does."""

    example: ClassVar[Mapping[str, int | str]]
    """Typical values of the fields that a command line gives by position, in that order."""
    usual_dtype: ClassVar[DType | None] = "bf16"
    """What a command line means if it names no type. ``None`` where the field has a default of its own."""
    backward_cost: ClassVar[float | None] = None
    """The gradients' work, in forward passes. ``None`` if there is no backward form, or `backward` spells it out."""
    fused: ClassVar[bool] = False
    """Whether one kernel mixes matrix products with other work, which keeps it further from the peak."""

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> "Op":
        """An op from its JSON form, such as ``{"op": "matmul", "m": 64, "n": 64, "k": 64, "dtype": "bf16"}``."""
        from perfscope.core.ops import KINDS, AnyOp  # they are made of this class's subclasses

        try:
            # msgspec keeps a class's schema between calls, but works a union's out each time.
            op: Op = convert(fields, KINDS.get(str(fields.get("op")), AnyOp), strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"This is not an op: {_problem(fields, error, KINDS)}. See docs/forecast/predict.md for the forms."
            ) from error
        return op

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

    @property
    def flops(self) -> float:
        raise NotImplementedError

    @property
    def dram_bytes(self) -> float:
        return self._elements_moved() * ELEMENT_BYTES[self.dtype]

    @property
    def footprint_bytes(self) -> float:
        """The memory that its tensors take."""
        return self.dram_bytes

    @property
    def precision(self) -> Precision:
        """The pipe that the arithmetic asks for. Outside matrix products, narrow types are computed in FP32."""
        return "fp64" if self.dtype == "fp64" else "fp32"

    def backward(self) -> list[tuple["Op", float]]:
        """Forward ops, each with how many times it counts, that amount to the gradients of all of its inputs."""
        if self.backward_cost is None:
            kind = self.__struct_config__.tag
            raise InputError(f"A {kind} has no backward form. Describe that pass as an op of its own.")
        return [(self, self.backward_cost)]

    def _elements_moved(self) -> float:
        raise NotImplementedError


def _problem(fields: Mapping[str, Any], error: msgspec.ValidationError, kinds: Iterable[str]) -> str:
    """The validator's complaint in the user's terms."""
    said, _, place = str(error).partition(" - at `$.")
    field = place.rstrip("`").partition("[")[0]
    choices: dict[str, Iterable[str]] = {
        "op": kinds,
        "dtype": get_args(DType),
        "timing": get_args(Timing),
    }
    if field in choices:
        said = f"expected one of {', '.join(choices[field])}"
    said = re.sub(r", got `(str|float|null|bool)`$", "", said)
    said = (
        said.replace("`int`", "a whole number").replace("`float`", "a number").replace("Object", "it").replace("`", "")
    )
    said = said[0].lower() + said[1:200]
    return f"{field} is {fields[field]!r:.60}: {said}" if field in fields else said


def any_true(flags: Any) -> bool:
    """For one value or an array. NumPy's own function would cost more than all the rest of building an op."""
    return bool(flags if isinstance(flags, int) else flags.any())


def least(a: int, b: int) -> int:
    """``min``, for arrays too."""
    return (a + b - abs(a - b)) // 2
