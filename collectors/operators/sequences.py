"""Operators that walk a sequence one time step after another: recurrent layers and CTC loss."""

from functools import partial

from perfscope.collectors.operators.algorithms import ROUND_TRIP_CYCLES, algorithm_work
from perfscope.collectors.operators.tensors import TensorArg, UnknownWorkError, total_bytes
from perfscope.collectors.operators.work import UNRECORDED, Call, Rule, Work, rules_for
from perfscope.core.ops import Kernel

_GATES_OF_MODE = (1, 1, 4, 3)
"""By cuDNN's number for a ReLU, tanh, LSTM and GRU layer."""


def _recurrent(call: Call, state_at: int, mode_at: int, backward: bool) -> Work:
    """Each token meets each weight once. A layer launches a product and a fused cell for each time step."""
    source, state = call.tensor(0), call.tensor(state_at)
    passes, batch, width = state.shape  # a pass is one direction of one layer
    tokens = source.elements // source.shape[-1]
    steps = -(-tokens // batch)
    weights = _weight_count(call, source, state, mode_at)
    products = 2 if backward else 1
    dtype = call.matrix_dtype(source)
    least_bytes = products * (source.bytes + (weights + tokens * width) * source.element_bytes)
    # About half of the weights are recurrent, and are read again at each step. The gates are written and read.
    traffic = products * (steps * weights / 2 + 4 * tokens * weights / max(width + source.shape[-1], 1))
    kernel = Kernel(
        work_flops=2 * products * tokens * weights,
        bytes=least_bytes + traffic * source.element_bytes,
        method="adaptive",
        stages=max(2 * passes * steps, 1),
        distinct_bytes=least_bytes,
        dtype=dtype,
    )
    return Work(kernel.flops, least_bytes, kernel.precision, (kernel,))


def _weight_count(call: Call, source: TensorArg, state: TensorArg, mode_at: int) -> int:
    """From the list of weights, else from cuDNN's flat copy of them, else from the sizes of a plain stack of layers."""
    listed = call.get(1)
    if isinstance(listed, list | tuple) and listed:
        return sum(weight.elements for weight in call.tensors(1) if len(weight.shape) == 2)
    if isinstance(flat := call.get(3), TensorArg) and "cudnn" in call.name:
        return flat.elements
    if call.get(mode_at) is UNRECORDED:
        raise UnknownWorkError
    passes, _, width = state.shape
    return _GATES_OF_MODE[call.integer(mode_at)] * width * (source.shape[-1] + (2 * passes - 1) * width)


def _ctc(call: Call, scores_at: int, backward: bool) -> Work:
    """Each time step updates every state of the alignment, which has a blank on both sides of each label."""
    scores, targets = call.tensor(scores_at), call.tensor(scores_at + 1)
    steps, batch, _ = scores.shape
    cells = steps * (2 * targets.elements + batch)
    table_bytes = cells * scores.element_bytes
    return algorithm_work(
        10 * cells,
        targets.bytes + min(table_bytes, scores.bytes) + table_bytes + backward * 2 * scores.dense_bytes,
        scores.dtype,
        stages=4 if backward else 1,
        accesses=3 * cells,
        serial_cycles=2 * steps * ROUND_TRIP_CYCLES,
        adaptive=True,
    )


def _fused_cell(call: Call, flops_each: int, results: tuple[int, int]) -> Work:
    """``results`` counts the tensors written with the shape of the first argument, and of the third."""
    gates = call.tensor(0)
    written = total_bytes(call.outputs) or results[0] * gates.dense_bytes + results[1] * total_bytes(call.inputs[2:3])
    return algorithm_work(flops_each * gates.elements, total_bytes(call.inputs) + written, gates.dtype)


RULES: dict[str, Rule] = {
    "_cudnn_rnn": partial(_recurrent, state_at=4, mode_at=6, backward=False),
    "_cudnn_rnn_backward": partial(_recurrent, state_at=4, mode_at=10, backward=True),
    "miopen_rnn": partial(_recurrent, state_at=3, mode_at=5, backward=False),
    "miopen_rnn_backward": partial(_recurrent, state_at=4, mode_at=10, backward=True),
    "_ctc_loss": partial(_ctc, scores_at=0, backward=False),
    "_ctc_loss_backward": partial(_ctc, scores_at=1, backward=True),
    # These compute the gradient together with the loss.
    **rules_for("_cudnn_ctc_loss miopen_ctc_loss", partial(_ctc, scores_at=0, backward=True)),
    "_thnn_fused_lstm_cell": partial(_fused_cell, flops_each=3, results=(1, 2)),
    "_thnn_fused_gru_cell": partial(_fused_cell, flops_each=3, results=(0, 6)),
    "_thnn_fused_lstm_cell_backward_impl": partial(_fused_cell, flops_each=16, results=(5, 0)),
    "_thnn_fused_gru_cell_backward": partial(_fused_cell, flops_each=16, results=(7, 0)),
}
