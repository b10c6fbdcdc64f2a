"""LSTMs and GRUs as a GPU runs them. PyTorch's plain form would launch a dozen small kernels for each time step.

A layer follows cuDNN's standard plan: one product for all the inputs, then one product and one fused cell a step.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch

from ..call import OperatorCall
from ..journal import journal

aten: Any = torch.ops.aten
GRU_KERNELS = ("aten::_thnn_fused_gru_cell", "aten::_thnn_fused_gru_cell_backward")


def infer_gru(call: OperatorCall) -> tuple[Any, ...]:
    """These two have no meta kernels. The workspace holds five values for each hidden unit."""
    if call.name == "aten::_thnn_fused_gru_cell":
        hidden = call.args[2]
        return hidden.new_empty(hidden.shape), hidden.new_empty((len(hidden), 5 * hidden.shape[1]))
    gradient, _, has_bias = call.args
    batch, width = gradient.shape
    gates = [gradient.new_empty((batch, 3 * width)) for _ in range(2)]
    biases = [gradient.new_empty(3 * width) if has_bias else None for _ in range(2)]
    return (*gates, gradient.new_empty((batch, width)), *biases)


def _lstm_cell(source: Any, state: list[Any], w_ih: Any, w_hh: Any, *biases: Any) -> Any:
    return aten._thnn_fused_lstm_cell(source.mm(w_ih.t()), state[0].mm(w_hh.t()), state[1], *biases)[:2]


def _gru_cell(source: Any, hidden: Any, w_ih: Any, w_hh: Any, *biases: Any) -> Any:
    return aten._thnn_fused_gru_cell(source.mm(w_ih.t()), hidden.mm(w_hh.t()), hidden, *biases)[0]


class _Pass(torch.autograd.Function):
    """One direction of one layer, on rows in time order. ``cell`` is ``None`` in a GRU. Only shapes are right."""

    @staticmethod
    def forward(ctx: Any, batches: list[int], training: bool, rows: Any, hidden: Any, cell: Any, *weights: Any) -> Any:
        w_ih, w_hh, *biases = weights
        fused_cell = aten._thnn_fused_gru_cell if cell is None else aten._thnn_fused_lstm_cell
        workspaces = []
        for gates in rows.mm(w_ih.t()).split(batches):
            state = hidden[: len(gates)]
            workspace = fused_cell(gates, state.mm(w_hh.t()), state, *biases)[-1]
            if training:
                workspaces.append(workspace)
        output = rows.new_empty((len(rows), hidden.shape[1]))
        ctx.is_lstm, ctx.state_shape, ctx.biases = cell is not None, hidden.shape, len(biases)
        ctx.save_for_backward(rows, output, w_ih, w_hh, *workspaces)
        ctx.set_materialize_grads(False)
        return output, hidden.new_empty(hidden.shape), None if cell is None else cell.new_empty(cell.shape)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        rows, output, w_ih, w_hh, *workspaces = ctx.saved_tensors
        for workspace in reversed(workspaces):
            state = output[: len(workspace)]
            if ctx.is_lstm:
                gates = aten._thnn_fused_lstm_cell_backward_impl(state, state, state, state, workspace, False)[0]
            else:
                gates = aten._thnn_fused_gru_cell_backward(state, workspace, False)[0]
            gates.mm(w_hh)
        gates = rows.new_empty((len(rows), len(w_ih)))
        gradients: list[Callable[[], Any]] = [
            lambda: gates.mm(w_ih),
            *[lambda: rows.new_empty(ctx.state_shape)] * 2,
            lambda: gates.t().mm(rows),
            lambda: gates.t().mm(output),
            *[lambda: gates.sum(0)] * ctx.biases,
        ]
        return (None, None, *(make() if wanted else None for make, wanted in zip(gradients, ctx.needs_input_grad[2:])))


def _packed(rows: Any, batch_sizes: Any, state: Any, weights: list[Any], *options: Any) -> Any:
    return _layers(rows, batch_sizes.tolist(), state, weights, *options)


def _padded(source: Any, state: Any, weights: list[Any], *options: Any) -> Any:
    *layer_options, batch_first = options
    source = source.transpose(0, 1) if batch_first else source
    steps, batch, _ = source.shape
    results = _layers(source.flatten(0, 1), [batch] * steps, state, weights, *layer_options)
    if results is None:
        return None
    output = results[0].unflatten(0, (steps, batch))
    return (output.transpose(0, 1) if batch_first else output, *results[1:])


def _layers(
    rows: Any,
    batches: list[int],
    state: Any,
    weights: list[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Any:
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(weights) != layers * directions * each:  # an LSTM with projections
        return _step_by_step()
    journal.note("cudnn_recurrent")
    states = list(state) if isinstance(state, (list, tuple)) else [state]
    if torch.is_autocast_enabled() and rows.dtype != torch.float64:
        dtype = torch.get_autocast_dtype("cuda")
        rows, states, weights = rows.to(dtype), [one.to(dtype) for one in states], [one.to(dtype) for one in weights]
    starts = list(zip(*(one.unbind() for one in states)))
    run = functools.partial(_Pass.apply, batches, torch.is_grad_enabled())
    passes: list[Any] = []
    for layer in range(layers):
        if layer:
            rows = torch.dropout(rows, dropout, train)
        for number in range(layer * directions, (layer + 1) * directions):
            hidden, cell = (*starts[number], None)[:2]
            passes.append(run(rows, hidden, cell, *weights[number * each : (number + 1) * each]))
        rows = torch.cat([passes[-2][0], passes[-1][0]], 1) if bidirectional else passes[-1][0]
    return (rows, *(torch.stack([results[1 + kind] for results in passes]) for kind in range(len(states))))


def _step_by_step(*_: Any) -> None:
    journal.note("recurrent")


COMPOSITES: dict[str, Callable[..., Any]] = {
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    "lstm.input": _padded,
    "gru.input": _padded,
    "lstm.data": _packed,
    "gru.data": _packed,
    **{f"rnn_{kind}.{form}": _step_by_step for kind in ("tanh", "relu") for form in ("input", "data")},
}
