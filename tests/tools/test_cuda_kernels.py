"""How the CUDA kernels are built: which nvcc, for which GPUs, and what fails the build."""

import os
import struct
from pathlib import Path

import pytest

from cuda_build import BUILD, configured, cuda_major
from gpu_check_results import script
from programs import ROOT, execute

PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(kernels LANGUAGES CXX)
list(APPEND CMAKE_MODULE_PATH [[{ROOT}/cmake]])
include(Toolchain)
find_package(LibTorch REQUIRED)
find_package(LibTorchCuda REQUIRED)
include(CudaKernels)
add_executable(program main.cpp)
target_link_libraries(program PRIVATE dtrain_cuda_kernels)
"""
KERNELS = Path("src/ops/cuda/kernels")
COMPILED = """
#include "kernel.cuh"
int has_kernels() {
  kernel<<<1, 1>>>(nullptr, 0);
  return 1;
}
"""
VALID_KERNEL = "__global__ void kernel(float* x, int n) { x[n] = 0; }\n"
# A block of 1,024 threads leaves each thread 64 registers, too few for 100 values.
SPILL = """
__global__ void __launch_bounds__(1024) kernel(volatile float* x, int) {
  float held[100];
#pragma unroll
  for (int i = 0; i < 100; ++i) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
}
"""
STACK_FRAME = """
__global__ void kernel(float* x, int n) {
  float held[100];
  for (int i = 0; i < n; ++i) held[i] = x[i];
  x[0] = held[n / 2];
}
"""


@pytest.fixture
def configure():
    """Configures a project of one small kernel with dtrain's own CMake modules."""
    if not (BUILD / "cuda-kernels.txt").read_text().startswith("dtrain's"):
        pytest.skip("this build has no nvcc; tools/setup.sh --cuda gets it")
    KERNELS.mkdir(parents=True)
    (KERNELS / "compiled.cu").write_text(COMPILED)
    (KERNELS / "kernel.cuh").write_text(VALID_KERNEL)
    (KERNELS / "none.cpp").write_text("int has_kernels() { return 0; }\n")
    Path("main.cpp").write_text("int has_kernels();\nint main() { return 10 + has_kernels(); }\n")
    Path("CMakeLists.txt").write_text(PROJECT)
    same = ("CMAKE_CXX_COMPILER", "LIBTORCH_ROOT", "LIBTORCH_CUDA_HEADERS", "DTRAIN_NVCC")
    options = [f"-D{name}={configured(name)}" for name in same]
    options += ["-DDTRAIN_CUDA=ON", "-DDTRAIN_WERROR=ON", "-DDTRAIN_CUDA_ARCHITECTURES=80"]
    return lambda *more, status=0: execute("cmake", "-GNinja", "-Bbuild", *options, *more, status=status)


def build(status=0):
    return execute("cmake", "--build", "build", status=status, env={"CCACHE_DIR": os.path.abspath("cache")})


def code_in(program):
    """Yields the architectures in a program's fat binary, as cuobjdump would list them."""
    execute("objcopy", "--output-target=binary", "--only-section=.nv_fatbin", program, "fatbin")
    fatbin = Path("fatbin").read_bytes()
    _, _, place, size = struct.unpack_from("<IHHQ", fatbin)
    end = place + size
    while place < end:
        kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", fatbin, place)
        yield f"{'compute' if kind == 1 else 'sm'}_{architecture}"
        place += header + payload


@pytest.mark.usefixtures("configure")
def test_dtrain_holds_code_for_each_gpu_from_the_t4_on_and_one_cuda_runtime():
    expected = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "compute_120"}
    assert set(code_in(ROOT / "dtrain")) == expected | ({"sm_70"} if cuda_major() == 12 else set())
    assert " U __cudaRegisterFatBinary" in execute("nm", ROOT / "dtrain").stdout


def test_a_spill_or_a_stack_frame_fails_the_build(configure):
    configure()
    build()
    execute("build/program", status=11)
    for kernel, error_message in ((SPILL, "Registers are spilled"), (STACK_FRAME, "Local memory used")):
        (KERNELS / "kernel.cuh").write_text(kernel)
        assert error_message in build(status=1).stdout

    assert "cannot compile for 35" in " ".join(
        configure("-DDTRAIN_CUDA_ARCHITECTURES=35;80", status=1).stderr.split()
    )


def test_an_unsuitable_nvcc_gives_a_build_without_the_kernels_that_says_why(configure):
    for release, reason in (
        (11, "is not an nvcc for CUDA"),
        (cuda_major(), "does not work with this compiler"),
    ):
        nvcc = script("nvcc", f'echo "Cuda compilation tools, release {release}.0"; test "$1" = --version')
        assert reason in " ".join(configure(f"-DDTRAIN_NVCC={nvcc}").stderr.split())
        build()
        execute("build/program", status=10)

        check = f". {ROOT}/tools/setup/common.sh; . {ROOT}/tools/setup/nvcc.sh; require_kernels build"
        execute("bash", "-c", check, env={"DTRAIN_REQUIRE_NVCC": None})
        assert reason in execute("bash", "-c", check, env={"DTRAIN_REQUIRE_NVCC": "1"}, status=2).stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    ("version", "expected_text"), [("13.0", "Could not get nvcc 13.0"), ("12.8", "with micromamba")]
)
def test_set_up_goes_on_when_it_cannot_get_nvcc(version, expected_text):
    Path(".deps").mkdir()
    command = f"""set -euo pipefail; . {ROOT}/tools/setup/common.sh; . {ROOT}/tools/setup/nvcc.sh
        root=$PWD; find_conda() {{ false; }}; nvcc=$(fetch_nvcc {version} false); echo "[$nvcc]"
    """
    done = execute("bash", "-c", command)
    assert (done.stdout, expected_text in done.stderr) == ("[]\n", True)
    assert not list(Path(".deps").glob("*/.specs"))
