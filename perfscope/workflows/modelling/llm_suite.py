"""The built-in suite of `evaluate llm`: configurations of a Triton matmul as Python candidates, with published times.

The rules that choose the shapes, the configurations and the references look at no time.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from perfscope.core.candidate import Candidate
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import UnavailableError
from perfscope.datasets.fetch import fetch
from perfscope.datasets.library import contents_of, load_table
from perfscope.models.evaluation.triton_matmul.sample import PARAMETERS, SHAPE, is_aligned, is_quick_to_compile
from perfscope.surrogate.forecaster import Floats, SearchEvidence
from perfscope.surrogate.llm.bins import LOG_EDGES
from perfscope.surrogate.llm.pool import MeasuredPool
from perfscope.surrogate.panel import Panel
from perfscope.surrogate.params import params_label
from perfscope.surrogate.space import Space

SOURCE = "triton-sample"
_SHAPES = 2
"""For each GPU, of the aligned shapes and of the others."""
_FEWEST_MULTIPLICATIONS = 10**7
"""A smaller product takes little more than its launch, whatever the configuration."""
_CALL = """

import torch

M, N, K = {m}, {n}, {k}
BLOCK_SIZE_M = BLOCK_SIZE_N = BLOCK_SIZE_K = GROUP_SIZE_M = num_warps = num_stages = None  # set from params


def get_inputs():
    return [torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)]


def candidate(a, b):
    c = torch.empty(M, N, dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(M, BLOCK_SIZE_M) * triton.cdiv(N, BLOCK_SIZE_N),)
    tiles = (BLOCK_SIZE_M, BLOCK_SIZE_N, BLOCK_SIZE_K, GROUP_SIZE_M)
    product[grid](a, b, c, M, N, K, K, N, N, *tiles, num_warps=num_warps, num_stages=num_stages)
    return c
"""


@dataclass(frozen=True)
class Reading:
    """What the virtual GPU makes of a pool."""

    probabilities: Floats
    """Candidates x the bins that a language model answers in, with NaN where there is no forecast."""
    notes: Mapping[str, Mapping[str, Any]]
    """By id, the counters and reasons that a language model is shown in a ranking."""
    warnings: Sequence[str]


def suite_pools(announce: Callable[[str], None]) -> list[MeasuredPool]:
    """A pool for each shape on each GPU. The timings are downloaded if they are not here yet."""
    (outcome,) = fetch([SOURCE], announce=announce)
    if outcome.error:
        raise UnavailableError(
            f"The built-in suite needs `perfscope datasets fetch {SOURCE}`, which failed: {outcome.error}"
        )
    return [_pool(gpu, rows) for gpu in sorted(contents_of(SOURCE).rows) for rows in _shapes(load_table(SOURCE, gpu))]


def _shapes(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    is_large = table[SHAPE].prod(axis=1) >= _FEWEST_MULTIPLICATIONS
    table = table[is_large & is_quick_to_compile(table)].drop_duplicates(SHAPE + PARAMETERS)
    for _, alike in table.groupby(is_aligned(table)):
        shapes = {"x".join(map(str, shape)): rows for shape, rows in alike.groupby(SHAPE)}
        for name in sorted(shapes, key=lambda name: hashlib.sha256(name.encode()).digest())[:_SHAPES]:
            yield shapes[name]


def _pool(gpu: str, rows: pd.DataFrame) -> MeasuredPool:
    """The reference is the configuration that the rules of thumb would try first."""
    m, n, k = rows[SHAPE].iloc[0].tolist()
    kernel = files("perfscope.models.evaluation.triton_matmul").joinpath("kernel.py").read_text(encoding="utf-8")
    source = kernel + _CALL.format(m=m, n=n, k=k)
    configurations = [dict(zip(PARAMETERS, values, strict=True)) for values in rows[PARAMETERS].to_numpy().tolist()]
    usual = int(Space(configurations).oddness.argmin())
    candidates = [
        Candidate(id=params_label(params), params=params, source=source, language="triton", reference=place == usual)
        for place, params in enumerate(configurations)
    ]
    times_s = rows["time_s"].to_numpy(np.float64)
    evidence = SearchEvidence(find_gpu(gpu), "time", candidates.pop(usual))
    return MeasuredPool(evidence, candidates, times_s[usual] / np.delete(times_s, usual))


def read_on_virtual_gpu(pool: MeasuredPool) -> Reading:
    from perfscope.surrogate.python_forecaster import PythonForecaster

    everyone = [pool.evidence.reference, *pool.candidates]
    panel = Panel([PythonForecaster()])
    panel.consult(everyone, np.arange(len(everyone)), pool.evidence, costly=False)
    unknown = np.full(len(everyone), np.nan)
    log_cost, spread = (panel.advice.log_cost[0], panel.advice.spread[0]) if panel.advice.names else (unknown, unknown)
    log_speed_ups, spreads = log_cost[0] - log_cost[1:], np.hypot(spread[0], spread[1:])
    below_edges = ndtr((LOG_EDGES - log_speed_ups[:, None]) / spreads[:, None])
    probabilities = np.diff(below_edges, prepend=0.0, append=1.0)
    return Reading(probabilities, panel.notes_with_verdicts(everyone, pool.evidence), panel.warnings)
