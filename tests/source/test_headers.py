"""Source that nvcc compiles is never called infeasible."""

import os
import sys
from pathlib import Path

import pytest

from perfscope.collectors.source import libraries, nvrtc
from perfscope.collectors.source.compiled import InfeasibleError, UnnamedKernelError
from perfscope.collectors.source.confinement import can_confine
from perfscope.collectors.source.counts import NotModelledError
from perfscope.collectors.source.includes import with_headers
from perfscope.collectors.source.nvrtc import compile_cuda
from perfscope.collectors.source.ptx import emulate
from perfscope.core.errors import UnavailableError
from tests.support import require


def compiled(header, body):
    return compile_cuda(f"#include <{header}>\n__global__ void k(float* x, int64_t n, uintptr_t p) {{ {body} }}", "8.0")


@pytest.mark.parametrize(
    ("header", "body", "instruction"),
    [
        ("cstdint", "x[max(n, 0L)] = uint_fast32_t(UINT64_C(1));", "max.s64"),
        ("cuda_pipeline.h", "x[n] = uint64_t(p);", "cvt.rn.f32.u64"),
        ("limits", "x[n] = std::numeric_limits<int>::max() + FLT_MAX;", "st.global"),
        ("algorithm", "std::swap(x[6], x[std::min<int>(9, std::clamp(12, 1, 8))]);", "+32]"),
        ("thrust/device_vector.h", "x[n] = 1;", "st.global"),
        (
            "cub/cub.cuh",
            "using Sum = cub::WarpReduce<float>; __shared__ Sum::TempStorage t; x[n] = Sum(t).Sum(x[threadIdx.x]);",
            "shfl.sync",
        ),
    ],
)
def test_usual_headers_and_integer_types_compile_together(header, body, instruction):
    assert instruction in compiled(header, body).ptx


def test_what_only_nvrtc_lacks_is_not_modelled():
    with pytest.raises(NotModelledError, match=r"std::midpoint at kernel.cu\(2\)"):
        compiled("numeric", "*x = std::midpoint(x[1], x[2]);")
    with pytest.raises(NotModelledError, match="NVRTC cannot compile"):
        compiled("cub/util_allocator.cuh", "cub::CachingDeviceAllocator* pool;")


def test_a_tensor_map_is_the_type_that_cudas_headers_declare():
    source = "#include <cuda.h>\n#include <cuda/barrier>\n__global__ void k(int* x, CUtensorMap* m) { *x = sizeof *m; }"
    assert ", 128;" in compile_cuda(source, "9.0").ptx


def test_a_declaration_of_ours_gives_way_to_the_sources():
    source = """
    enum ushort { seven = 7 };
    __global__ void k(int* x) {
    #ifndef __CUDA_ARCH__
      std::cerr << "on the host";
    #endif
      *x = seven;
    }"""
    assert ", 7;" in compile_cuda(source, "8.0").ptx


def test_an_error_inside_cutlass_names_the_line_that_leads_to_it(tmp_path):
    (tmp_path / "cute").mkdir()
    (tmp_path / "cute/even.hpp").write_text(
        "#include CUDA_STD_HEADER(cstdint)\n"
        "template <int N> int half() { static_assert(N % 2 == 0); return N / 2; }\n"
        "template <class T> int size(T t) { return t.size; }"
    )

    def compile_call(call):
        text = f"#include <cute/even.hpp>\n__global__ void k(int* x) {{ *x = {call}; }}"
        return compile_cuda(with_headers(text, "k.cu", [tmp_path]), "9.0")

    with pytest.raises(InfeasibleError, match=r"cute/even.hpp\(2\).*static assertion.*from line 2 of k.cu"):
        compile_call("half<3>()")
    with pytest.raises(NotModelledError, match=r"part of CUTLASS.*cute/even.hpp\(3\).*from line 2 of k.cu"):
        compile_call("size(3)")


def test_a_name_in_angle_brackets_is_not_looked_for_beside_its_header(tmp_path):
    (tmp_path / "arch").mkdir()
    (tmp_path / "arch/wmma.h").write_text("#include <mma.h>")
    (tmp_path / "arch/mma.h").write_text("#error this is not CUDA's")
    assert with_headers('#include "arch/wmma.h"', "k.cu", [tmp_path]).headers == {"wmma.h": "#include <mma.h>"}


CUTE_COPY = """
#include <cute/tensor.hpp>
using namespace cute;
__global__ void k(const float* a, float* b, int n) {
  auto own = [&](auto* data) {
    auto tile = local_tile(make_tensor(make_gmem_ptr(data), make_shape(n)), Shape<_1024>{}, blockIdx.x);
    return local_partition(tile, Layout<_256>{}, threadIdx.x);
  };
  copy(own(a), own(b));
}"""


def test_a_copy_in_cute_moves_its_bytes():
    require("PERFSCOPE_TEST_CUTLASS" in os.environ, "needs PERFSCOPE_TEST_CUTLASS: CUTLASS's include folder")
    kernel = compile_cuda(with_headers(CUTE_COPY, "k.cu", [Path(os.environ["PERFSCOPE_TEST_CUTLASS"])]), "9.0")
    footprint = emulate(kernel.ptx, None, (16384,), (256,), ("ptr", "ptr", 2**24)).footprint
    assert footprint.read_bytes == footprint.written_bytes == 4 * 2**24


def test_a_wrong_name_is_answered_with_the_right_ones():
    source = "__global__ void __launch_bounds__(64) one() {}\ntemplate <int N> __global__ void two() {}"
    with pytest.raises(InfeasibleError, match=r"no kernel called tow.*Name one of one, two"):
        compile_cuda(source, "8.0", "tow")
    with pytest.raises(UnnamedKernelError, match=r"'two<\.\.\.>'"):
        compile_cuda(source, "8.0", "two")


@pytest.mark.skipif(not can_confine(), reason="needs Landlock")
def test_the_compiler_cannot_open_a_file_even_if_its_include_gets_through(tmp_path, monkeypatch):
    header = tmp_path / "private.h"
    header.write_text("#define VALUE 1")
    monkeypatch.setattr(nvrtc, "closed", lambda text: (text, set()))
    with pytest.raises(InfeasibleError, match="cannot open source file"):
        compile_cuda(f'#include "{header}"\n__global__ void k(int* x) {{ *x = VALUE; }}', "8.0")


def test_without_the_cuda_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(UnavailableError, match=r"needs cuda-pathfinder.*cuda extra"):
        libraries.load_library("nvrtc")
