"""Reads the CMake settings of the build under test, and probes whether NVRTC works inside its programs."""

import re
from pathlib import Path

from programs import ROOT, execute

BUILD = ROOT / "build/current"

# The probe is preloaded into dtrain, and opens NVRTC by name as LibTorch, cuDNN and cuBLAS do.
PROBE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CALL(library, name, ...) ((int (*)())dlsym(library, name))(__VA_ARGS__)

__attribute__((constructor)) static void probe(void) {
  if (strcmp(program_invocation_short_name, "dtrain") != 0) return;
  void* nvrtc = dlopen("libnvrtc.so." MAJOR, RTLD_NOW);
  if (nvrtc == NULL) {
    puts(dlerror());
  } else {
    static char text[1 << 16];
    void* program;
    const char* source = "extern \"C\" __global__ void halve(float* x) { *x /= 2; }";
    CALL(nvrtc, "nvrtcCreateProgram", &program, source, "probe.cu", 0, NULL, NULL);
    const int failed = CALL(nvrtc, "nvrtcCompileProgram", program, 0, NULL);
    CALL(nvrtc, failed ? "nvrtcGetProgramLog" : "nvrtcGetPTX", program, text);
    puts(text);
  }
  fflush(stdout);
  _exit(0);
}
"""


def configured(name):
    """Returns a variable's value from the build's CMakeCache.txt, or "" if it is not there."""
    return "".join(re.findall(rf"(?m)^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text()))


def has_cuda():
    return configured("DTRAIN_CUDA") == "ON"


def cuda_major():
    header = Path(configured("LibTorchCuda_cuda_runtime_api_h"), "cuda_runtime_api.h")
    return int(re.search(r"#define CUDART_VERSION +(\d+)", header.read_text())[1]) // 1000


def build_nvrtc_probe(library):
    options = ["-std=gnu11", "-shared", "-fPIC", f'-DMAJOR="{cuda_major()}"']
    execute(configured("CMAKE_C_COMPILER"), *options, "-x", "c", "-", "-o", library, "-ldl", stdin=PROBE)


def assert_nvrtc_compiled(output):
    assert ".entry halve" in output, output
