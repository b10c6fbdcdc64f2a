"""An extension's host code runs, its launches are analysed, and its failures are told apart from perfscope's."""

import shutil

import pytest

from perfscope.collectors.source.includes import SourceText
from perfscope.collectors.virtual.inject.host_programs import toolchain
from perfscope.collectors.virtual.inject.host_programs.errors import ExtensionCompileError, NotFollowed
from perfscope.collectors.virtual.inject.host_programs.sources import inline_sources
from perfscope.collectors.virtual.protection import own_cache_folder
from tests.virtual.recorded import Cases, warning

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
N = 1 << 20
H100_SMS = 132


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases("extensions.py", tmp_path_factory.mktemp("extensions"))


def test_a_dispatched_kernel_has_its_type_its_launch_and_only_the_buffers_that_it_is_given(cases):
    work = cases.work("dispatch")
    assert work.name.tolist() == ["mine::scale"] * 2
    assert (work.grid_x.tolist(), work.block_x.tolist()) == ([N // 256] * 2, [256] * 2)
    assert work.dram_bytes.tolist() == pytest.approx([2 * 2 * N, 3 * 4 * N], rel=0.01)


def test_accessors_carry_their_sizes_to_the_kernel(cases):
    assert cases.work("accessors").dram_bytes.tolist() == pytest.approx([2 * 4 * 512 * 512], rel=0.01)


def test_calls_of_the_runtime_are_work_and_see_the_card(cases):
    work = cases.work("runtime")
    assert [name.partition(" (")[0] for name in work.name] == [
        *("fill_", "mine::fill", "mine::fill", "sum", "Memcpy DtoD", "zeros", "Memcpy HtoD", "Memcpy DtoH")
    ]
    assert work.dram_bytes.iloc[1] == 8 * 32 * H100_SMS


def test_cublas_is_a_product_in_the_precision_of_its_handle(cases):
    work = cases.work("blas")
    assert work.flops.tolist() == [2 * 256 * 512 * 1024] * 2
    assert work.precision.tolist() == ["fp32", "tf32_tc"]


def test_operators_of_aten_are_recorded_as_the_scripts_own(cases):
    assert cases.names("aten") == ["clone", "convolution", "avg_pool2d", "max", "mul", "cumsum", "_to_copy"]


def test_what_fails_on_a_gpu_fails_here(cases):
    assert cases.names("errors") == []
    assert "65,536 bytes" in warning(cases.run, "cudaFuncSetAttribute")


def test_a_crash_or_a_hang_has_a_reason_and_spoils_only_its_own_function(cases):
    assert cases.names("crashes")[:4] == ["mine::read_on_host", "mine::hang", "fill_", "mine::fill"]
    assert "GPU memory directly" in warning(cases.run, "mine::read_on_host was not followed")
    assert "with no launch" in warning(cases.run, "mine::hang was not followed")


def test_load_follows_headers_and_definitions(cases):
    work = cases.work("files")
    assert (work.block_x.tolist(), work.dram_bytes.tolist()) == ([64], [4 * N])


def test_only_flags_that_change_the_code_reach_nvrtc():
    flags = ("-O3", "-use_fast_math", "-maxrregcount", "64", "-I/etc", "--pre-include=/etc/passwd", "--fmad=false")
    assert SourceText("", flags=flags).code_options == ["--use_fast_math", "--maxrregcount=64", "--fmad=false"]


DECLARED = "void run(torch::Tensor x);"


@pytest.mark.parametrize(
    ("cpp", "cuda", "failure", "words"),
    [
        ("", "void run(torch::Tensor x) {}", ExtensionCompileError, "cpp_sources does not declare"),
        (DECLARED, "void run(const torch::Tensor& x) {}", ExtensionCompileError, "the same parameters"),
        (DECLARED, "\nvoid run(torch::Tensor x) { x.size(axis); }", ExtensionCompileError, "cuda.cu:2: 'axis'"),
        (DECLARED, "#include <torch/extention.h>", ExtensionCompileError, "PyTorch does not have"),
        (DECLARED, "void run(torch::Tensor x) { x.is_quantized(); }", NotFollowed, "stand-ins"),
        (DECLARED, "void run(torch::Tensor x) { cudaGraph_t graph; }", NotFollowed, "cudaGraph_t"),
    ],
)
def test_a_source_is_blamed_only_for_what_the_real_headers_refuse_too(tmp_path, cpp, cuda, failure, words):
    sources = inline_sources({"cpp_sources": cpp, "cuda_sources": cuda, "functions": "run"})
    with pytest.raises(failure, match=words):
        toolchain.build(sources, toolchain.prepare(own_cache_folder(tmp_path) / "extensions"), tmp_path)


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotFollowed, match=r"needs the C\+\+ compiler g\+\+"):
        toolchain.prepare(tmp_path)
