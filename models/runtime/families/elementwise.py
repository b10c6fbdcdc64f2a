"""Elementwise operators, by which of PyTorch's kernels their tensors' layouts and types lead to."""

import numpy as np
import pandas as pd

from perfscope.core.ops import Elementwise
from perfscope.models.runtime.cards import Cards, Floats
from perfscope.models.runtime.families.streaming import is_well_timed
from perfscope.models.runtime.families.threads import (
    THREAD_PRIORS,
    Grid,
    limits_of,
    moving_s,
    running_clock_hz,
    shortest_kernel_s,
    traffic_s,
)
from perfscope.models.runtime.family import Constants, Mask, Physics, Prior, column

_THREADS, _ELEMENTS_PER_THREAD = 128, 4
_CHUNK_ELEMENTS, _CHUNKS_PER_LAUNCH, _CHUNK_THREADS = 65536, 320, 512
"""A kernel over lists of tensors gives each block one chunk, and its arguments have room for only so many."""
_VECTOR_INSTRUCTIONS = 6
"""For each element, to load, convert and store it in a vectorised kernel."""
_SECTOR_BYTES, _AMD_SECTOR_BYTES = 32, 64
"""The least that one load takes from L2."""
_MEASURED_INSTRUCTIONS = 4
"""The measurements cannot speak for functions that cost more than this."""


class ElementwiseFamily:
    name = "elementwise"
    kinds = (Elementwise,)
    sizes = ("elements",)
    unmeasured_range = (0.7, 1.5)
    # Instructions for each element, set from the development traces.
    priors = THREAD_PRIORS | {
        "scalar_instructions": Prior(25, 0.3),
        "dimension_instructions": Prior(9, 0.3),
        "cast_instructions": Prior(25, 0.3),
        "amd_function_cost": Prior(1.2, 0.2),
    }

    def learns_from(self, measurements: pd.DataFrame) -> Mask:
        return is_well_timed(measurements)

    def physics(self, ops: pd.DataFrame, cards: Cards, constants: Constants) -> Physics:
        elements, moved = column(ops, "elements"), column(ops, "dram_bytes")
        access = ops.access.to_numpy()
        chunked, transposed, casts = access == "chunked", access == "transposed", column(ops, "casts") > 0
        strided = transposed | (access == "strided")
        fewest_launches = np.where(chunked, np.ceil(elements / (_CHUNK_ELEMENTS * _CHUNKS_PER_LAUNCH)), 1)
        launches = np.maximum(column(ops, "launches"), fewest_launches)

        each = _instructions(ops, strided, casts, cards, constants)
        # PyTorch's scalar kernels store each result before they load the next, except the one that ROCm unrolls.
        one_at_a_time = casts | (strided & (cards.amd == 0))
        grid = _grid(elements / launches, each, chunked, one_at_a_time)

        # Each value of a transposed tensor comes with its whole sector, of which the block uses no more.
        sector_bytes = np.where(cards.amd, _AMD_SECTOR_BYTES, _SECTOR_BYTES)
        sectors_s = traffic_s(transposed * elements * sector_bytes, 1.0, cards, constants)
        memory_s = np.maximum(moving_s(moved, cards, constants), sectors_s)
        launch_s = launches * shortest_kernel_s(cards, constants)
        return Physics(
            time_s=launch_s + launches * limits_of(grid, memory_s / launches, cards, constants).time_s,
            launch_s=launch_s,
            features=lambda: {"inputs": np.log1p(column(ops, "inputs")), "l2_fill": np.log(moved / cards.l2_bytes)},
            sustained_clock_hz=running_clock_hz(cards),
            unlearned=strided | casts | chunked | (column(ops, "instructions") > _MEASURED_INSTRUCTIONS),
        )


def _instructions(ops: pd.DataFrame, strided: Mask, casts: Mask, cards: Cards, constants: Constants) -> Floats:
    """For each element: to find it, to convert it, and to compute the function."""
    access = np.where(strided | casts, constants["scalar_instructions"], _VECTOR_INSTRUCTIONS)
    offsets = strided * column(ops, "dimensions") * constants["dimension_instructions"]
    slow_pipe = np.maximum(cards.fp32_flops_per_s / cards.peak_flops_per_s, 1)
    function = column(ops, "instructions") * slow_pipe * np.where(cards.amd, constants["amd_function_cost"], 1)
    instructions: Floats = access + offsets + casts * constants["cast_instructions"] + function
    return instructions


def _grid(elements: Floats, instructions_each: Floats, chunked: Mask, one_at_a_time: Mask) -> Grid:
    """One launch."""
    threads = np.where(chunked, _CHUNK_THREADS, _THREADS)
    block_elements = np.minimum(elements, np.where(chunked, _CHUNK_ELEMENTS, _THREADS * _ELEMENTS_PER_THREAD))
    thread_elements = np.maximum(block_elements / threads, 1)
    trips = np.where(one_at_a_time, thread_elements, np.maximum(thread_elements / _ELEMENTS_PER_THREAD, 1))
    return Grid(elements / block_elements, threads, trips, thread_elements * instructions_each)
