"""Real models run, with the work of their closed forms and the operators that real GPUs ran."""

import pytest

from perfscope.collectors.readers import read_file
from tests.support import ROOT, perfscope_json
from tests.virtual.recorded import PYTHON, Cases, case_names

# A trace names the innermost operator. These are the ones that the dispatcher sees around them.
OUTER_NAMES = {
    "_flash_attention_forward": "_scaled_dot_product_flash_attention",
    "cudnn_convolution": "convolution",
    "index_select": "embedding",
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases("models.py", tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("case", case_names("models.py"))
def test_the_model_runs_and_nearly_all_its_work_is_known(cases, case):
    kernels = cases.work(case).query("kind == 'kernel'")
    assert kernels.dram_bytes.notna().all()
    assert kernels.flops.notna().mean() > 0.9


def test_llamas_products_equal_the_closed_form(cases):
    work = cases.work("llama")
    weights = 2 * (2 * 128 * 128 + 2 * 128 * 64 + 3 * 128 * 256) + 128 * 1000
    products = work[work.name == "mm"]
    assert products.flops.sum() == 6 * weights * 64
    assert set(products.precision) == {"bf16_tc"}
    assert (work.name == "_scaled_dot_product_flash_attention").sum() == 2, "a mask of ones should be seen through"


def test_every_expert_gets_its_share_of_tokens(cases):
    shapes = cases.work("mixtral_expert_by_expert").query("name == 'mm'").shapes
    assert (shapes == "bf16[32, 128], bf16[128, 512]").sum() == 2 * 4


@pytest.mark.parametrize(("case", "trace"), [("bert_small_inference", "bert_h100"), ("vit_base_inference", "vit_h100")])
def test_the_operators_are_those_that_an_h100_ran(cases, profiles, case, trace):
    real = read_file(profiles / "kineto" / f"{trace}.json.gz")
    launched = real.activities.query("kind == 'kernel'").sort_values("start_ns").operator.drop_duplicates()
    expected = real.operators.iloc[launched.to_numpy(dtype=int)]
    expected = expected.assign(name=[OUTER_NAMES.get(name[6:], name[6:]) for name in expected.name])
    recorded = cases.work(case).query("kind == 'kernel'")
    # Each release of transformers looks at the mask and the positions in its own way, and may add in place.
    floats = [table[~table.shapes.str.match("int64|bool").fillna(True).astype(bool)] for table in (recorded, expected)]
    assert floats[0].name.str.rstrip("_").tolist() == floats[1].name.str.rstrip("_").tolist()
    assert floats[0].flops.tolist() == floats[1].flops.tolist()


def test_the_demo_through_the_command_equals_the_closed_form():
    steps, tokens, width, layers, vocabulary = 2, 8 * 1024, 768, 6, 16384
    report = perfscope_json("profile", "--virtual", "h100", "--", PYTHON, ROOT / "examples/train.py", "--steps", steps)
    flops = {kernel["name"]: kernel["flops"] for kernel in report["kernels"]}
    in_blocks, in_head = (2 * steps * tokens * weights for weights in (12 * layers * width**2, width * vocabulary))
    assert flops["aten::addmm"] == in_blocks
    assert flops["aten::mm"] == 2 * in_blocks + 3 * in_head
    assert flops["aten::_scaled_dot_product_flash_attention"] == steps * layers * 4 * tokens * width * 1025 / 2
    assert (report["origin"], report["program_exit_status"]) == ("predicted", 0)
    assert report["totals"]["origins"]["energy_j"] == "predicted"
