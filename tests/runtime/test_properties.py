"""What must hold of the shipped model for any op on any card."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from perfscope.core.catalogue import catalogue, find_gpu
from perfscope.core.gpu import Gpu
from perfscope.core.op_table import ops_table
from perfscope.core.ops import MAX_SIZE, Op
from perfscope.models.runtime import forecast_times
from perfscope.models.runtime.model import family_rows

CLEARLY_SHORTER = 0.9

sizes = st.one_of(st.integers(0, 16).map(lambda power: 2**power), st.integers(1, 300), st.integers(1, 50_000))
small = st.integers(1, 64)
large = st.integers(0, 34).flatmap(lambda power: st.integers(2**power, 2 ** (power + 1)))
dtypes = st.sampled_from(["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"])


def ops_of(op, **fields):
    timing = st.sampled_from(["device", "eager"])
    return st.fixed_dictionaries({"op": op, "dtype": dtypes, "timing": timing, **fields})


def pairs(values):
    return values.map(lambda value: [value, value])


OPS = {
    "matmul": ops_of(st.just("matmul"), m=sizes, n=sizes, k=sizes, batch=st.one_of(st.just(1), small)),
    "conv2d": ops_of(
        st.just("conv2d"),
        batch=small,
        in_channels=st.integers(1, 2048),
        out_channels=st.integers(1, 2048),
        size=pairs(st.integers(7, 256)),
        kernel=pairs(st.sampled_from([1, 3, 5, 7])),
        stride=pairs(st.integers(1, 2)),
    ),
    "attention": ops_of(
        st.just("attention"),
        batch=small,
        q_len=st.one_of(st.just(1), sizes),
        kv_len=sizes,
        heads=small,
        head_dim=st.sampled_from([64, 128]),
        causal=st.booleans(),
    ),
    "moe": ops_of(
        st.just("moe"), tokens=sizes, hidden=sizes, intermediate=sizes, experts=st.integers(8, 256), top_k=st.just(2)
    ),
    "elementwise": ops_of(st.just("elementwise"), elements=large, inputs=st.integers(1, 3)),
    "rows": ops_of(st.sampled_from(["softmax", "layernorm", "rmsnorm", "reduction"]), rows=sizes, cols=sizes),
    "copy": ops_of(st.just("copy"), bytes=large, direction=st.sampled_from(["device", "to_host"])),
    "collective": ops_of(st.just("collective"), kind=st.just("all_reduce"), elements=large, gpus=st.integers(2, 8)),
    "kernel": ops_of(st.just("kernel"), flops=large, bytes=large),
}


def sparse(bandwidth, fp32, tensor):
    peaks = {"fp32": fp32} | ({"fp16_tc": tensor * fp32, "bf16_tc": tensor * fp32} if tensor else {})
    return Gpu(id="sketch", name="sketch", source="file", dram_bytes_per_s=bandwidth, peak_flops_per_s=peaks)


gpus = st.one_of(
    st.sampled_from(catalogue()),
    st.builds(sparse, st.floats(5e10, 2e13), st.floats(1e12, 3e14), st.sampled_from([0, 4, 30])),
)


def with_each_size_doubled(fields):
    if fields["op"] == "matmul":
        # A doubled size can align the rows, which really does make a product quicker.
        fields = {**fields, "alignment": math.gcd(fields["n"], fields["k"], 16)}
    op = Op.from_dict(fields)
    ((family, _),) = family_rows(ops_table([op]))
    ops = [op]
    for name in family.sizes:
        field = name.removesuffix("_h").removesuffix("_w")
        value = getattr(op, field)
        if isinstance(value, tuple):
            ops.append(msgspec.structs.replace(op, **{field: (2 * value[0], value[1])}))
        elif value:
            ops.append(msgspec.structs.replace(op, **{field: 2 * value}))
    return ops


@pytest.mark.parametrize("kind", OPS)
@settings(max_examples=50, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data(), gpu=gpus)
def test_doubling_a_size_never_gives_a_clearly_shorter_time(kind, data, gpu):
    fields = data.draw(OPS[kind])
    assume(fields.get("q_len", 0) * 2 <= fields.get("kv_len", 0) or not fields.get("causal"))
    times = forecast_times(ops_table(with_each_size_doubled(fields)), gpu)
    assert (times.time_s >= CLEARLY_SHORTER * times.time_s[0]).all(), times.time_s.tolist()
    assert ((times.time_low_s > 0) & (times.time_low_s <= times.time_s) & (times.time_s < times.time_high_s)).all()
    assert np.isfinite(times.time_high_s).all()


@pytest.mark.parametrize(("m", "n", "k"), [(64, 251, 39640), (118, 48, 15067), (1, 2048, 2048)])
def test_few_tiles_or_a_second_product_give_no_dip(m, n, k):
    ops = with_each_size_doubled({"op": "matmul", "m": m, "n": n, "k": k, "dtype": "bf16"})
    times = forecast_times(ops_table(ops), find_gpu("l40")).time_s
    assert (times >= CLEARLY_SHORTER * times[0]).all()


@pytest.mark.parametrize("gpu", [find_gpu("h100"), find_gpu("gtx-980"), find_gpu("mi300x"), sparse(1e12, 2e13, 0)])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_tiny_and_enormous_products_stay_physical(gpu, dtype):
    shapes = [(1, 1, 1), (10**6, 10**6, 10**6), (MAX_SIZE, 1, 1), (1, 1, MAX_SIZE)]
    ops = ops_table([Op.from_dict({"op": "matmul", "m": m, "n": n, "k": k, "dtype": dtype}) for m, n, k in shapes])
    times = forecast_times(ops, gpu)
    roofline_s = np.maximum(times.compute_s, times.memory_s)
    assert 1e-6 < times.time_s[0] < 1e-5
    assert 0.95 < times.time_s[1] / roofline_s[1] < 6
    assert (times.time_s[2:] > 0.8 * roofline_s[2:]).all()
    assert np.isfinite(times.time_high_s).all()
    assert times.extrapolated[1:].all()
