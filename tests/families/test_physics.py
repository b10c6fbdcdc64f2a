"""What every family's physics must do, whatever values its constants are fitted to."""

import msgspec
import numpy as np
import pytest

from perfscope.core.gpu import Gpu
from perfscope.core.op_table import table_from_columns
from perfscope.datasets import gpu_of
from perfscope.models.runtime.cards import cards_of
from perfscope.models.runtime.model import family_rows

COUNT = 3000
NORMALISATIONS = ("softmax", "layernorm", "rmsnorm", "groupnorm", "batchnorm")
GPUS = [gpu_of(name) for name in ("gtx-980", "t4", "a100-sxm4-80gb", "rtx-4090", "h100-sxm", "b200", "mi300x")]
BARE = Gpu(id="bare", name="bare", source="file", dram_bytes_per_s=5e11, peak_flops_per_s={"fp32": 2e13})


def random_columns(op, random):
    def size(most):
        return np.floor(most ** random.random(COUNT))

    def pick(*choices):
        return random.choice(np.array(choices, object), COUNT)

    kv_heads, q_len, top_k = size(64), size(2**14) ** random.integers(2, size=COUNT), size(16)
    columns = {
        "attention": {
            "batch": size(1024),
            "q_len": q_len,
            "kv_len": 2 * q_len + size(2**17) - 1,
            "heads": kv_heads * size(32),
            "kv_heads": kv_heads,
            "head_dim": 16 * size(16),
            "causal": pick(0, 1),
            "window": pick(0, 0, 128, 4096),
        },
        "moe": {
            "tokens": size(2**15),
            "hidden": size(2**13),
            "intermediate": size(2**14),
            "top_k": top_k,
            "experts": top_k * size(64),
        },
        "elementwise": {
            "elements": size(2**33),
            "inputs": pick(0, 1, 2, 5),
            "access": pick("contiguous", "strided", "transposed", "chunked"),
            "dimensions": size(6),
            "casts": pick(0, 1),
            "instructions": size(500),
            "launches": pick(1, 1, 7),
        },
        "copy": {"bytes": size(2**34), "direction": pick("device", "to_device", "to_host")},
        "collective": {
            "elements": size(2**32),
            "gpus": 1 + size(16),
            "kind": pick("all_reduce", "all_gather", "reduce_scatter", "all_to_all"),
        },
        "kernel": {
            "work_flops": size(1e13) - 1,
            "bytes": size(1e10) - 1,
            "blocks": size(1e6) - 1,
            "threads": size(1024) - 1,
        },
    }.get(op, {"rows": size(2**20), "cols": size(2**20), "access": pick("contiguous", "strided")})
    if op in NORMALISATIONS:
        columns |= {"backward_pass": pick(0, 1), "native": pick(0, 1)}
    return columns | {"op": op, "dtype": pick("bf16", "fp32", "fp8", "fp64"), "library": pick(None, "pytorch", "vllm")}


def physics(columns, gpu, seed):
    ops = table_from_columns(columns, COUNT)
    ((family, _),) = family_rows(ops)
    random = np.random.default_rng(seed)
    constants = {
        name: value * np.exp(spread * random.normal(0, 0.5)) for name, (value, spread) in family.priors.items()
    }
    return family.physics(ops, cards_of(ops, [gpu]), constants)


DOUBLED = {
    "attention": ["batch", "q_len", "kv_len", "head_dim", "heads kv_heads", "q_len kv_len", "window"],
    "moe": ["tokens", "hidden", "intermediate", "experts", "experts top_k"],
    "elementwise": ["elements", "inputs", "instructions", "dimensions"],
    **{op: ["rows", "cols"] for op in (*NORMALISATIONS, "reduction")},
    "copy": ["bytes"],
    "collective": ["elements"],
    "kernel": ["work_flops", "bytes", "work_flops bytes blocks"],
}


@pytest.mark.parametrize("op", DOUBLED)
def test_doubling_a_size_never_gives_a_clearly_shorter_time(op):
    for seed, gpu in enumerate(GPUS):
        columns = random_columns(op, np.random.default_rng(seed))
        before = physics(columns, gpu, seed).time_s
        for names in DOUBLED[op]:
            after = physics(columns | {name: 2 * columns[name] for name in names.split()}, gpu, seed).time_s
            assert (after / before).min() > 0.9, (gpu.id, names)


@pytest.mark.parametrize("op", DOUBLED)
def test_times_and_features_are_finite_even_on_a_card_with_few_figures(op):
    for gpu in (*GPUS, BARE):
        result = physics(random_columns(op, np.random.default_rng(0)), gpu, 0)
        assert np.all(np.isfinite(result.time_s) & (result.time_s >= result.launch_s) & (result.launch_s > 0))
        assert np.isfinite(list(result.features().values())).all()


@pytest.mark.parametrize("op", DOUBLED)
def test_a_card_is_known_by_its_figures_not_its_name(op):
    columns = random_columns(op, np.random.default_rng(0))
    renamed = msgspec.structs.replace(GPUS[4], id="mine", name="Mine", source="file")
    assert np.array_equal(physics(columns, renamed, 0).time_s, physics(columns, GPUS[4], 0).time_s)
