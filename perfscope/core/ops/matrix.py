"""Ops that are made of matrix products, and so can run on tensor cores."""

import bisect
import math
from typing import ClassVar, Literal

import msgspec

from perfscope.core.gpu import Precision
from perfscope.core.ops.base import ELEMENT_BYTES, MATRIX_PRECISION, Count, Op, Size, any_true, least
from perfscope.core.ops.masks import visible_pairs

Layout = Literal["nn", "nt", "tn", "tt"]
"""For the left operand and then the right: ``n`` if it is stored row by row, ``t`` if it is stored transposed."""
AttentionBackend = Literal["flash", "efficient", "cudnn"]


class MatrixOp(Op, frozen=True, kw_only=True):
    """An op whose type picks the pipe that it runs on."""

    @property
    def precision(self) -> Precision:
        return MATRIX_PRECISION[self.dtype]


class Matmul(MatrixOp, frozen=True, kw_only=True, tag="matmul"):
    """``batch`` products of an m x k and a k x n matrix."""

    m: Size
    n: Size
    k: Size
    batch: Size = 1
    layout: Layout | None = None
    """``None`` for the usual one: a linear layer's ``nt`` for one product, and ``nn`` for a batch."""
    alignment: Count = 0
    """The elements that divide every stride, where views make that fewer than the sizes imply. Otherwise 0."""
    block_scaled: bool = False
    """8-bit operands have a scale for every 128 elements along ``k``, which the kernel applies as it goes."""

    example: ClassVar = {"m": 4096, "n": 4096, "k": 4096}

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.m * self.n * self.k

    def backward(self) -> list[tuple[Op, float]]:
        # Each gradient multiplies that of the result by the other operand, transposed.
        left, right = self.layout or ("nt" if self.batch == 1 else "nn")
        of_left = msgspec.structs.replace(self, n=self.k, k=self.n, layout="nt" if right == "n" else "nn")
        of_right = msgspec.structs.replace(self, m=self.k, k=self.m, layout="tn" if left == "n" else "nn")
        return [(of_left, 1), (of_right, 1)]

    def _elements_moved(self) -> float:
        return self.batch * (self.m * self.k + self.k * self.n + self.m * self.n)


class Conv2d(MatrixOp, frozen=True, kw_only=True, tag="conv2d"):
    """A direct convolution. Winograd and FFT kernels do fewer FLOPs than this counts."""

    batch: Size
    in_channels: Size
    out_channels: Size
    size: tuple[Size, Size]
    kernel: tuple[Size, Size]
    stride: tuple[Size, Size] = (1, 1)
    padding: tuple[Count, Count] = (0, 0)
    dilation: tuple[Size, Size] = (1, 1)
    groups: Size = 1
    channels_last: bool = False
    kernel_depth: Size = 1
    """The taps along the third axis of a 3-D convolution. Its ``batch`` then counts each slice of the output."""
    gradient_of: Literal["input", "weight"] | None = None
    """What is computed in place of the output. A transposed convolution is the gradient of a plain one's input."""

    example: ClassVar = {"batch": 32, "in_channels": 128, "out_channels": 128, "size": 56, "kernel": 3}

    def __post_init__(self) -> None:
        if any_true((self._outputs_along(0) < 1) | (self._outputs_along(1) < 1)):
            raise ValueError("the kernel is larger than the padded input")
        if any_true(self.in_channels % self.groups + self.out_channels % self.groups):
            raise ValueError("groups must divide both channel counts")

    @property
    def output_size(self) -> tuple[int, ...]:
        return self._outputs_along(0), self._outputs_along(1)

    def _outputs_along(self, axis: int) -> int:
        reach = self.dilation[axis] * (self.kernel[axis] - 1)
        return (self.size[axis] + 2 * self.padding[axis] - reach - 1) // self.stride[axis] + 1

    @property
    def flops(self) -> float:
        return 2 * self.batch * math.prod(self.output_size) * self._weights()

    def backward(self) -> list[tuple[Op, float]]:
        """Of the three products among the input, the weights and the output, the two that this op is not."""
        others = [name for name in (None, "input", "weight") if name != self.gradient_of]
        return [(msgspec.structs.replace(self, gradient_of=name), 1) for name in others]

    def _weights(self) -> int:
        return self.out_channels * (self.in_channels // self.groups) * math.prod(self.kernel) * self.kernel_depth

    def _elements_moved(self) -> float:
        image = self.in_channels * math.prod(self.size) + self.out_channels * math.prod(self.output_size)
        return self.batch * image + self._weights()


class Attention(MatrixOp, frozen=True, kw_only=True, tag="attention"):
    """Fused attention. With ``causal`` the queries are the last ``q_len`` positions, and masked pairs do not count."""

    batch: Size
    q_len: Size
    kv_len: Size
    heads: Size
    head_dim: Size
    kv_heads: Size | None = None
    causal: bool = False
    window: Count = 0
    """With ``causal``, how many of the latest keys a query sees; 0 for all."""
    bias: bool = False
    """A tensor, such as a padding mask, is added to the scores."""
    backend: AttentionBackend | None = None
    """Which of PyTorch's kernels runs it. ``None`` leaves the choice to the library."""
    gradient_of: Literal["input"] | None = None
    """``input`` for the backward pass, which gives the gradients of the queries, keys and values."""

    example: ClassVar = {"batch": 4, "q_len": 2048, "kv_len": 2048, "heads": 32, "head_dim": 128}
    fused = True

    def __post_init__(self) -> None:
        if self.kv_heads is not None and any_true(self.heads % self.kv_heads):
            raise ValueError("kv_heads must divide heads")

    @property
    def flops(self) -> float:
        products = 2 + 3 * self._is_backward()
        return 2 * products * self.batch * self.heads * self.head_dim * self.pairs

    def backward(self) -> list[tuple[Op, float]]:
        if self.gradient_of:
            return super().backward()
        return [(msgspec.structs.replace(self, gradient_of="input"), 1)]

    @property
    def pairs(self) -> int:
        """The pairs of a query and a key that the mask leaves, in one head of one sequence."""
        masked = visible_pairs(self.q_len, self.kv_len, offset=self.kv_len - self.q_len, left=self._span() - 1, right=0)
        return self.causal * masked + (1 - self.causal) * self.q_len * self.kv_len

    @property
    def keys_read(self) -> int:
        """How many of a sequence's keys some query sees."""
        return least(self.kv_len, self._span() + self.q_len - 1)

    def with_window(self, window: int) -> "Attention":
        """The causal form in which a query sees at most its latest ``window`` keys."""
        return msgspec.structs.replace(self, causal=True, window=0 if window >= self.kv_len else window)

    def with_pairs(self, pairs: float) -> "Attention":
        """A stand-in for any mask: the narrowest causal window that leaves this many `pairs`, or else no mask."""
        windows = range(1, self.kv_len + 1)
        position = bisect.bisect_left(windows, pairs, key=lambda window: self.with_window(window).pairs)
        if position < len(windows) and pairs < self.q_len * self.kv_len:
            return self.with_window(windows[position])
        return msgspec.structs.replace(self, causal=False, window=0)

    def _is_backward(self) -> bool:
        return self.gradient_of == "input"

    def _span(self) -> int:
        """The most keys that one query sees."""
        windowed = self.causal * (self.window > 0)
        return windowed * least(self.window, self.kv_len) + (1 - windowed) * self.kv_len

    def _elements_moved(self) -> float:
        kv_heads = self.heads if self.kv_heads is None else self.kv_heads
        tensors = 2 * self.batch * self.head_dim * (self.q_len * self.heads + self.keys_read * kv_heads)
        return tensors * (1 + self._is_backward())  # each has a gradient of its own size


class Moe(MatrixOp, frozen=True, kw_only=True, tag="moe"):
    """The gated experts of one mixture-of-experts layer on one GPU, with tokens routed evenly at random."""

    tokens: Size
    hidden: Size
    intermediate: Size
    experts: Size
    top_k: Size

    example: ClassVar = {"tokens": 1024, "hidden": 4096, "intermediate": 14336, "experts": 8, "top_k": 2}
    backward_cost = 2  # the gradients of the input and of the weights
    fused = True

    def __post_init__(self) -> None:
        if any_true(self.top_k > self.experts):
            raise ValueError("top_k is more than the number of experts")

    @property
    def flops(self) -> float:
        return 6 * self.tokens * self.top_k * self.hidden * self.intermediate

    @property
    def dram_bytes(self) -> float:
        """Only the experts that get a token are read. ``dtype`` is the weights'; activations have 16 bits or more."""
        touched: float = self.experts * (1 - (1 - self.top_k / self.experts) ** self.tokens)
        width = ELEMENT_BYTES[self.dtype]
        return 3 * touched * self.hidden * self.intermediate * width + 2 * self.tokens * self.hidden * max(width, 2)

    @property
    def footprint_bytes(self) -> float:
        """Every expert is held, whether or not it gets a token."""
        weights = 3 * self.experts * self.hidden * self.intermediate * ELEMENT_BYTES[self.dtype]
        return weights + 4 * self.tokens * self.hidden
