"""Runs the contract tests, which are GoogleTest tests that every all-reduce back end and device must pass."""

import re
from collections import Counter

from gpucheck.context import CheckContext
from harness.process import DeadlineExceeded, Failure
from harness.programs import CONTRACT_TESTS

TIMEOUT_S = 90
"""The longest that the tests should take after start-up."""


def count_status_lines(status: str, output: str) -> Counter[str]:
    """Counts the ranks that printed a GoogleTest status, such as RUN or OK, for each test, in test order."""
    return Counter(re.findall(rf"\[ +{status} +\] ([\w/]+\.[\w/]+)", output))


def has_ended(output: str) -> bool:
    return "[  PASSED  ]" in output


def parse_test_results(output: str) -> dict[str, str]:
    """Maps each test to passed, skipped or failed.

    A test fails unless every rank that began it finished it.
    """
    begun, passed, skipped, failed = (
        count_status_lines(status, output) for status in ("RUN", "OK", "SKIPPED", "FAILED")
    )
    results = {}
    for name, ranks in begun.items():
        if name not in failed and passed[name] + skipped[name] >= ranks:
            results[name] = "passed" if passed[name] else "skipped"
            continue
        results[name] = "failed"
        if not has_ended(output):
            # This test ended the launch. Ignore later tests, which a faster rank began and could not finish.
            break
    return results


def check_contract(context: CheckContext) -> str:
    session = context.session
    remedy = "tools/gpu-check.sh --build makes it"
    context.require(CONTRACT_TESTS.exists(), f"there is no {CONTRACT_TESTS}; {remedy}")
    # Without several GPUs, still use three ranks, which expose ordering bugs that two cannot.
    ranks = session.ranks if session.available_ranks > 1 else 3
    results: dict[str, str] = {}
    failures: list[Failure] = []
    # A failed test ends its launch, so launch again for the tests that remain.
    while True:
        others = f"--gtest_filter=*-{':'.join(results)}"
        command = [CONTRACT_TESTS, session.device, "--gtest_color=no", others]
        try:
            results |= parse_test_results(context.launch("contract-tests", command, ranks, work=TIMEOUT_S))
            break
        except Failure as failure:
            if session.budget.is_out_of_time(failure):
                if not failures and not count_status_lines("FAILED", failure.output):
                    raise
                # Do not blame the test that the budget cut off, but keep the failures before it.
                results |= dict.fromkeys(count_status_lines("FAILED", failure.output), "failed")
                failures.append(failure)
                break
            failures.append(failure)
            new_results = parse_test_results(failure.output).items() - results.items()
            results |= new_results
            if has_ended(failure.output) or isinstance(failure, DeadlineExceeded) or not new_results:
                break

    passed, failed, skipped = (
        sorted(name for name in results if results[name] == kind) for kind in ("passed", "failed", "skipped")
    )
    context.figures |= {"ranks": ranks, "passed": len(passed), "failed": failed, "skipped": skipped}
    if failures or failed:
        reasons = [*failed, *dict.fromkeys(map(str, failures))]
        output = "".join(failure.output for failure in failures)
        # Drop the lines of passed tests, which would push the failures out of the truncated output.
        noise = "|".join([r"\[( +OK +|-+|=+)\]", *(rf"\[ RUN +\] {re.escape(name)}$" for name in passed)])
        raise Failure("; ".join(reasons), re.sub(rf"(?m)^({noise}).*\n", "", output))
    context.require(bool(passed), "no test ran")
    return f"{len(passed)} tests on {ranks} ranks" + (f", {len(skipped)} skipped" if skipped else "")
