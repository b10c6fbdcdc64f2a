"""The operators that one GPU runs in a forward pass."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfscope.core.op_table import table_from_columns
from perfscope.core.ops import ELEMENT_BYTES
from perfscope.models.serving.language_model import Projection, per_gpu
from perfscope.models.serving.quantisation import Part
from perfscope.models.serving.schedule import ForwardPass
from perfscope.models.serving.workload import Workload

ROLES = ("projections", "experts", "prompt_attention", "cache_attention", "vector", "sampling", "collectives")
_UNFUSED_PASSES = 3
"""About how many times more plain PyTorch moves the activations than an engine's fused kernels do."""
_WIDENING_COST = 1.1
"""The arithmetic of a product whose weights must be unpacked, over a plain one's. Assumed."""
_COLUMN_STEP = 64
Row = dict[str, Any]
_OWN_COLUMNS = ("step", "role", "count", "widened")


def operators_of(passes: Sequence[tuple[Workload, ForwardPass]]) -> pd.DataFrame:
    """An op table, with the ``step`` that each row is in, its ``role`` there and its ``count`` in one pass.

    A ``widened`` row has narrow weights and 16-bit arithmetic.
    """
    rows = [
        {"dtype": workload.wide_type, "library": workload.engine.library, "step": number, **row}
        for number, (workload, step) in enumerate(passes)
        for row in _pass(workload, step)
    ]
    columns = dict.fromkeys(key for row in rows for key in (*row, *_OWN_COLUMNS))
    given = pd.DataFrame(rows).reindex(columns=list(columns))
    ops = table_from_columns({key: given[key] for key in columns if key not in _OWN_COLUMNS}, len(given))
    widened = given.widened.notna().to_numpy()
    return ops.assign(
        precision=pd.Series(np.where(widened, given.widened, ops.precision), dtype=object),
        widened=widened,
        **{key: given[key] for key in ("step", "role", "count")},
    )


def _pass(workload: Workload, step: ForwardPass) -> Iterator[Row]:
    model, gpus = workload.model, workload.tensor_parallel
    tokens, requests = math.ceil(step.tokens), round(step.requests)
    for one in model.projections(gpus):
        yield {"role": "projections", "count": one.layers, "op": "matmul", **_product(workload, one, tokens)}
    head = {"m": requests, "n": per_gpu(model.vocabulary, gpus), "k": model.hidden}
    yield {"role": "projections", "count": 1, "op": "matmul", **head}
    yield {"role": "sampling", "count": 1, "op": "softmax", "rows": requests, "cols": model.vocabulary, "dtype": "fp32"}
    if experts := model.experts:
        shape = {"tokens": tokens, "hidden": model.hidden, "intermediate": per_gpu(experts.width, gpus)}
        routing = {"experts": experts.total, "top_k": experts.top_k}
        yield {
            "role": "experts",
            "count": experts.layers,
            "op": "moe",
            **shape,
            **routing,
            **_types(workload, "experts"),
        }
    yield from _attention(workload, step)
    yield from _vector(workload, tokens)
    if gpus > 1:
        collective = {"role": "collectives", "op": "collective", "gpus": gpus, "library": None}
        sums_per_layer = 1 if model.parallel_blocks else 2
        sums = sums_per_layer * model.layers + 1  # The embedding is split as well.
        yield collective | {"count": sums, "kind": "all_reduce", "elements": tokens * model.hidden}
        yield collective | {"count": 1, "kind": "all_gather", "elements": requests * model.vocabulary}


def _product(workload: Workload, matrix: Projection, tokens: int) -> Row:
    types, stored = _types(workload, matrix.part), workload.model.quantisation
    if stored is None or "widened" not in types:
        # The measurements of narrow products include quantising their input.
        return {"m": tokens, "n": matrix.outputs, "k": matrix.inputs, **types}
    # No such product was measured. A 16-bit one with fewer columns and more rows has its bytes and its FLOPs.
    columns = _COLUMN_STEP * math.ceil(matrix.outputs * stored.weight_bytes / 2 / _COLUMN_STEP)
    rows = math.ceil(tokens * _WIDENING_COST * matrix.outputs / columns)
    return {"m": rows, "n": columns, "k": matrix.inputs, "dtype": "fp16", "widened": types["widened"]}


def _types(workload: Workload, part: Part | None) -> Row:
    """The fields in which an operator on quantised weights differs from a plain one."""
    stored = workload.model.quantisation
    if stored is None or part not in stored.parts:
        return {}
    if stored.weight_only:
        return {"dtype": stored.storage, "widened": "fp16_tc"}
    return {"dtype": stored.storage}


def _attention(workload: Workload, step: ForwardPass) -> Iterator[Row]:
    model, gpus = workload.model, workload.tensor_parallel
    heads = per_gpu(model.heads, gpus)
    for group in model.attention:
        prompt = cached = {"heads": heads, "kv_heads": per_gpu(group.kv_heads, gpus), "head_dim": model.head_dim}
        if latent := model.latent:
            prompt = {"heads": heads, "kv_heads": heads, "head_dim": (model.head_dim + latent.value_dim) // 2}
            # One cached vector is both key and value. Half its width and twice the heads give the same bytes and FLOPs.
            cached = {"heads": 2 * heads, "kv_heads": 1, "head_dim": (latent.kv_rank + latent.rope_dim) // 2}
        attention = {"op": "attention", "causal": True, "library": workload.engine.attention_library}
        if step.prompt_tokens:
            length = round(step.prompt_length)
            batch = max(1, round(step.prompt_tokens / length))
            sizes = {
                "batch": batch,
                "q_len": length,
                "kv_len": length,
                "window": group.window if group.window < length else 0,
            }
            count = group.layers * step.prompt_tokens / (batch * length)
            yield {"role": "prompt_attention", "count": count, **attention, **prompt, **sizes}
        if step.decoding:
            keys = min(step.context, group.window or np.inf)
            # A narrower cache is as many bytes as a shorter one, and decoding is bound by bytes.
            keys *= ELEMENT_BYTES[workload.cache_type] / ELEMENT_BYTES[workload.wide_type]
            sizes = {"batch": round(step.decoding), "q_len": 1, "kv_len": max(1, round(keys))}
            yield {"role": "cache_attention", "count": group.layers, **attention, **cached, **sizes}
            if not workload.engine.paged:
                # The cache grows by being copied.
                kept = round(step.decoding * keys * model.cached_per_token(group, gpus))
                yield {"role": "vector", "count": group.layers, "op": "elementwise", "elements": kept, "inputs": 1}


def _vector(workload: Workload, tokens: int) -> Iterator[Row]:
    """The norms, the rotary embedding and the MLPs' activation functions."""
    model, gpus = workload.model, workload.tensor_parallel
    rotary_width = per_gpu(model.heads + model.attention[0].kv_heads, gpus) * model.head_dim
    unfused = 1 if workload.engine.paged else _UNFUSED_PASSES

    def elementwise(count: int, width: int, inputs: int) -> Row:
        op = {"op": "elementwise", "elements": tokens * width, "inputs": inputs, "library": None}
        return {"role": "vector", "count": count * unfused, **op}

    # Engines fuse a norm with the residual sum, in a kernel that is bound by its bytes as an elementwise one is.
    yield elementwise(model.norms * model.layers, model.hidden, inputs=3)
    yield elementwise(model.layers, rotary_width, inputs=1)
    if model.dense_layers:
        yield elementwise(model.dense_layers, per_gpu(model.mlp_width, gpus), inputs=model.mlp_branches)
    if model.experts and model.experts.shared_width:
        yield elementwise(model.experts.layers, per_gpu(model.experts.shared_width, gpus), inputs=2)
