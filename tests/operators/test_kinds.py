"""PyTorch's operators kind by kind: each has work, the same from a trace as from the dispatcher, and the right one."""

import pytest
import torch
from torch.nn import functional as F

from perfscope.collectors.operators import UNRECORDED, TensorArg, work_of
from perfscope.collectors.operators.registry import _RULES
from tests.operators.test_against_torch import aten, calls_of


def fp32(*shape):
    return TensorArg(shape, "float32")


def int64(*shape, strides=None):
    return TensorArg(shape, "int64", strides)


def real(*shape, **options):
    return torch.rand(shape, **options) + 0.1


def trained(*shape):
    return real(*shape).requires_grad_()


def positive_definite():
    return (torch.eye(6) + 0.01).expand(2, 6, 6).contiguous()


IDS = torch.arange(8)
KINDS = {
    "embedding bag": lambda: F.embedding_bag(IDS.view(2, 4), trained(50, 16), mode="sum").sum().backward(),
    "weighted bag": lambda: (
        F.embedding_bag(IDS.view(2, 4), trained(50, 16), mode="sum", per_sample_weights=trained(2, 4)).sum().backward()
    ),
    "renormalised embedding": lambda: F.embedding(IDS, trained(50, 16), max_norm=1).sum().backward(),
    "indexing": lambda: trained(9, 9, 4)[IDS, :, IDS % 4].sum().backward(),
    "take": lambda: trained(9, 9).take(IDS).sum().backward(),
    "slices": lambda: trained(9, 4).index_fill(0, IDS, 1).index_add(0, IDS, real(8, 4)).sum().backward(),
    "masks": lambda: trained(8).masked_select(IDS > 2).sum().backward(),
    "ordering": lambda: (real(4, 9).sort(0), real(9).topk(2), real(9).median(), real(3, 9).kthvalue(2), IDS.unique()),
    "counting": lambda: (IDS.bincount(), real(9).histc(4), torch.searchsorted(IDS, IDS), torch.bucketize(IDS, IDS)),
    "scans": lambda: (trained(3, 9).logcumsumexp(1).sum().backward(), real(9).cummax(0)),
    "sampling": lambda: (
        real(2, 9).multinomial(2),
        torch.randperm(9),
        torch.poisson(real(9)),
        (real(9) / 2).bernoulli(),
    ),
    "factorisations": lambda: [
        getattr(torch.linalg, name)(positive_definite())
        for name in ("cholesky", "qr", "svd", "eigh", "eig", "inv", "det", "lu", "pinv", "matrix_exp")
    ],
    "solves": lambda: [solve(positive_definite(), real(2, 6, 3)) for solve in (torch.linalg.solve, torch.linalg.lstsq)],
    "fourier": lambda: torch.fft.irfft2(torch.fft.rfft2(trained(2, 8, 8)) * 2j).sum().backward(),
    "distances": lambda: (
        torch.cdist(trained(5, 3), real(4, 3), p=1).sum() + torch.cdist(real(30, 3), real(30, 3)).sum()
    ).backward(),
    "pairwise distances": lambda: F.pdist(trained(5, 3)).sum().backward(),
    "bilinear": lambda: F.bilinear(trained(5, 3), real(5, 4), trained(6, 3, 4)).sum().backward(),
    "ctc": lambda: F.ctc_loss(trained(9, 2, 5), torch.ones(2, 3, dtype=torch.int64), [9, 9], [3, 3]).backward(),
    "grid": lambda: F.grid_sample(trained(1, 2, 5, 5), real(1, 3, 3, 2), align_corners=True).sum().backward(),
    "windows": lambda: F.fold(F.unfold(trained(1, 2, 6, 6), 3), 6, 3).unfold(2, 2, 1).sum().backward(),
    "interpolation": lambda: F.interpolate(trained(1, 2, 4, 4), scale_factor=2, mode="bicubic").sum().backward(),
    "padding": lambda: F.pad(trained(1, 2, 4, 4), (1, 2, 1, 0), "reflect").sum().backward(),
    "special functions": lambda: (F.logsigmoid(trained(9)).sum().backward(), torch.special.i0e(real(9))),
}
LAUNCH_NOTHING = ("empty", "_unsafe_view", "_local_scalar_dense", "_linalg_check_errors", "squeeze_", "resize_")


def launching_calls(function):
    return [call for call in calls_of(function) if not any(name in call[0] for name in LAUNCH_NOTHING)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_operator_of_the_kind_has_known_arithmetic(kind):
    works = {name: work_of(name, inputs, outputs) for name, inputs, outputs in launching_calls(KINDS[kind])}
    assert works
    assert [name for name, work in works.items() if work is None or work.flops is None] == []


@pytest.mark.parametrize(
    "kind", ["embedding bag", "fourier", "bilinear", "ctc", "grid", "windows", "interpolation", "padding", "solves"]
)
def test_a_trace_which_records_no_results_gives_the_same_work(kind):
    compared = 0
    for name, inputs, outputs in launching_calls(KINDS[kind]):
        if traced := work_of(name, inputs):
            dispatched = work_of(name, inputs, outputs)
            assert (traced.flops, traced.dram_bytes) == (dispatched.flops, dispatched.dram_bytes), name
            compared += any(op.to_dict()["op"] == "kernel" for op in traced.ops)
    assert compared


def test_every_core_and_every_pointwise_operator_has_a_rule():
    overloads = [
        getattr(getattr(aten, name), overload or "default", None)
        for name, _, overload in (
            full.removeprefix("aten::").partition(".")
            for full in torch._C._dispatch_get_all_op_names()
            if full.startswith("aten::")
            and not torch._C._dispatch_has_kernel_for_dispatch_key(full, "CompositeImplicitAutograd")
        )
    ]
    names = {
        operator.overloadpacket.__name__
        for operator in overloads
        if operator and {torch.Tag.core, torch.Tag.pointwise} & set(operator.tags) and not operator.is_view
    }
    lacking = {name for name in names if name not in _RULES and name.removesuffix("_") not in _RULES}
    assert {name for name in lacking if not any(word in name for word in LAUNCH_NOTHING)} == set()


def test_a_bag_is_charged_for_its_rows_and_not_for_the_table():
    work = work_of("aten::_embedding_bag_forward_only", [fp32(10_000_000, 128), int64(1024), int64(128)])
    assert work.dram_bytes == 1024 * 512 + 128 * 512 + 1024 * 8 + 128 * 8


def test_a_lone_element_costs_a_sector_and_an_expanded_index_picks_whole_rows():
    table = fp32(1_000_000, 64)
    scattered = work_of("aten::gather", [table, 0, int64(100, 64, strides=(64, 1))])
    whole_rows = work_of("aten::gather", [table, 0, int64(100, 64, strides=(1, 0))])
    assert scattered.dram_bytes == 6400 * (32 + 8 + 4)
    assert whole_rows.dram_bytes == 6400 * (4 + 4) + 100 * 8


def test_atomic_sums_into_few_places_wait_for_each_other():
    def waiting_cycles(places):
        return work_of("aten::scatter_add_", [fp32(places), 0, int64(10**6), fp32(10**6)]).ops[0].serial_cycles

    assert waiting_cycles(8) == 10**6 == 64 * waiting_cycles(10**7)


def test_a_trace_shows_the_size_of_an_indexed_update_by_its_values():
    work = work_of("aten::_index_put_impl_", [fp32(10**6, 64), None, fp32(10, 64), False, False])
    assert work.dram_bytes == 2 * 10 * 64 * 4


@pytest.mark.parametrize(
    ("name", "inputs", "flops"),
    [
        ("mm", [TensorArg((64, 32), "complex64"), TensorArg((32, 16), "complex64")], 8 * 64 * 32 * 16),
        (
            "_trilinear",
            [fp32(5, 3), fp32(6, 3, 4), fp32(5, 4), [1, 3], [0], [1, 2], [2, 3], 1],
            2 * 5 * 6 * 4 * (3 + 1),
        ),
        ("linalg_cholesky_ex", [fp32(2, 30, 30)], 2 * 30**3 / 3),
        ("linalg_lu_factor_ex", [fp32(30, 30)], 2 * 30**3 / 3),
        ("linalg_solve_triangular", [fp32(30, 30), fp32(30, 7)], 30 * 30 * 7),
        ("_fft_c2c", [TensorArg((3, 1024), "complex64"), [1], 0, True], 3 * 5 * 1024 * 10),
        ("_fft_c2r", [TensorArg((3, 513), "complex64"), [1], 0, 1024], 3 * 2.5 * 1024 * 10),
        ("_cdist_forward", [fp32(2, 5, 3), fp32(4, 3), 1.0], 3 * 2 * 5 * 4 * 3),
        (
            "_weight_int4pack_mm",
            [TensorArg((2, 256), "bfloat16"), TensorArg((8, 2, 32, 4), "int32"), 32, fp32(8, 64, 2)],
            2 * 2 * 256 * 64,
        ),
        ("_sparse_semi_structured_mm", [fp32(64, 64), TensorArg((64, 8), "int16"), fp32(128, 16)], 64 * 128 * 16),
        ("sort", [fp32(100), -1], 0),
    ],
)
def test_flops_equal_the_closed_form(name, inputs, flops):
    assert work_of(f"aten::{name}", inputs).flops == pytest.approx(flops)


def test_cudnns_layer_meets_each_weight_with_each_token_also_in_an_older_trace():
    weights = [fp32(1024, 128), fp32(1024, 256), fp32(1024), fp32(1024)]
    source, state, flat = fp32(50, 8, 128), fp32(1, 8, 256), fp32(1024 * 386)
    work = work_of("aten::_cudnn_rnn", [source, weights, 4, flat, state, state, 2])
    older = work_of("aten::_cudnn_rnn", [source, [], UNRECORDED, flat, state, state, UNRECORDED])
    assert (work.flops, work.ops[0].stages) == (2 * 50 * 8 * 1024 * 384, 2 * 50)
    assert older.flops == pytest.approx(work.flops, rel=0.01)


def test_a_fused_cell_reads_and_writes_each_tensor_once():
    gates, state = fp32(8, 256), fp32(8, 64)
    work = work_of("aten::_thnn_fused_lstm_cell", [gates, gates, state], [state, state, gates])
    assert (work.flops, work.dram_bytes) == (3 * 8 * 256, 4 * 8 * 3 * (256 + 64))
    assert work_of("aten::_thnn_fused_lstm_cell", [gates, gates, state]) == work


def test_constant_padding_does_no_arithmetic_and_needs_its_output():
    assert work_of("aten::constant_pad_nd", [fp32(8, 64), [0, 192], 0], fp32(8, 256)).flops == 0
    assert work_of("aten::constant_pad_nd", [fp32(8, 64), [0, 192], 0]) is None


def test_inductors_kernels_move_their_arguments_but_not_a_whole_table():
    rows = fp32(100, 64)
    assert work_of("triton_poi_fused_add_0", [rows, rows, 6400]).dram_bytes == 2 * rows.bytes
    lookup = work_of("triton_poi_fused_embedding_1", [int64(100), fp32(10**6, 64), rows, 6400])
    assert lookup.dram_bytes == 800 + 2 * rows.bytes
    assert work_of("triton_tem_fused_mm_2", [rows, rows, rows]) is None
