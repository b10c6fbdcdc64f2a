"""The work of operators whose arguments a trace records only in part."""

import math

import pytest

from perfscope.collectors.readers.kineto.arguments import inputs_of
from tests.readers.kineto_traces import launched, operator, read_events

IMAGE, FILTERS, FEATURES = [8, 3, 224, 224], [64, 3, 11, 11], [8, 64, 55, 55]
CONVOLUTION_FLOPS = 2 * math.prod(FEATURES) * 3 * 11 * 11


def older(name, ts, tensors, others=0, dur=10):
    """As PyTorch 1.13 writes an operator: with no values."""
    event = operator(name, ts, dur, inputs=[*((shape, "float") for shape in tensors), *[([], "")] * others])
    del event["args"]["Concrete Inputs"]
    return event


def test_the_next_operator_shows_what_a_convolution_and_a_pooling_made(tmp_path):
    events = [
        older("aten::cudnn_convolution", 0, [IMAGE, FILTERS], 7),
        older("aten::relu_", 20, [[8, 16, 55, 55]]),
        older("aten::max_pool2d_with_indices", 40, [FEATURES], 5),
        older("aten::relu_", 60, [[8, 64, 27, 27]]),
        *launched(1, 1),
        *launched(41, 2),
    ]
    operators = read_events(tmp_path, events).operators
    assert operators.flops[0] == CONVOLUTION_FLOPS
    assert operators.dram_bytes[1] == 4 * math.prod(FEATURES) + 8 * 64 * 27 * 27 * (4 + 8)


def test_a_convolution_whose_result_nothing_takes_stays_unknown(tmp_path):
    events = [older("aten::cudnn_convolution", 0, [IMAGE, FILTERS], 7), *launched(1, 1)]
    assert math.isnan(read_events(tmp_path, events).operators.flops[0])


@pytest.mark.parametrize(
    ("tensors", "flops"),
    [
        ([FEATURES, IMAGE, FILTERS], CONVOLUTION_FLOPS),
        ([FEATURES, FEATURES, [64, 64, 3, 3]], 2 * 2 * math.prod(FEATURES) * 64 * 9),
    ],
)
def test_a_backward_convolution_makes_both_gradients_unless_its_input_is_an_image(tmp_path, tensors, flops):
    events = [older("aten::convolution_backward", 0, tensors, 8), *launched(1, 1)]
    assert read_events(tmp_path, events).operators.flops[0] == flops


def test_an_embedding_stands_in_for_a_selection_whose_dimension_is_not_recorded(tmp_path):
    table, ids = ([1000, 64], "float"), ([10], "long int")
    events = [
        operator("aten::embedding", 0, 20, inputs=[table, ids]),
        operator("aten::index_select", 1, 10, inputs=[table, ([], "Scalar"), ids]),
        *launched(2, 1),
    ]
    assert read_events(tmp_path, events).operators.dram_bytes.tolist() == [2 * 10 * 64 * 4 + 80]


def test_a_sparse_product_is_not_counted_as_a_dense_one(tmp_path):
    product = operator("aten::mm", 0, 10, inputs=[([10**6, 10**6], "float"), ([10**6, 64], "float")])
    run = read_events(tmp_path, [product, *launched(1, 1, "void cusparse::csrmm_alg2_kernel<float>")])
    assert math.isnan(run.operators.flops[0])


def test_the_tensors_of_a_list_keep_their_strides():
    (parts,) = inputs_of(("aten::cat", b"[[[2,3],[2,3]]]", b'["TensorList"]', b"[[[3,1],[1,2]]]", b'[""]'))
    assert [part.strides for part in parts] == [(3, 1), (1, 2)]
