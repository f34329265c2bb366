"""Runs ops-tests, which compares each operation's CUDA kernel and ATen form with double precision."""

from collections import Counter

from gpucheck.context import CheckContext, NotRun
from gpucheck.contract import TIMEOUT_S, parse_test_results
from harness.programs import OPS_TESTS


def check_operations(context: CheckContext) -> str:
    if context.session.device != "cuda":
        raise NotRun("it needs a GPU")
    context.require(OPS_TESTS.exists(), f"there is no {OPS_TESTS}; tools/gpu-check.sh --build makes it")
    command = [OPS_TESTS, "--gtest_color=no", "--gtest_filter=Gpu/*"]
    results = parse_test_results(context.launch("ops-tests", command, ranks=1, work=TIMEOUT_S))
    passed = [name for name, result in results.items() if result == "passed"]
    context.figures |= Counter(name.rpartition("/")[2] for name in passed)
    context.require(bool(passed), "no case ran")
    on_kernels = any("/cuda_" in name for name in passed)
    context.require(on_kernels or context.session.lacks_cuda_kernels, "no case ran on the CUDA kernels")
    return f"{len(passed)} cases, {len(results) - len(passed)} skipped"
