"""Runs the checks in order, in parallel where allowed. A failure in one check does not stop the others."""

import itertools
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from gpucheck.checks import Check
from gpucheck.context import CheckContext, NotRun, Session
from gpucheck.report import FAILED, NOT_RUN, OUT_OF_TIME, PASSED, Outcome, Report
from harness.process import Failure, terminate_all

MAX_OUTPUT_CHARS = 24_000


def run_check(check: Check, session: Session) -> Outcome:
    budget, began = session.budget, time.monotonic()
    if budget.left() <= budget.launch_s:
        return Outcome(OUT_OF_TIME, "the budget ended before its turn")
    context = CheckContext(session, session.scratch / check.name)
    try:
        context.folder.mkdir(parents=True)
        status, reason, output = PASSED, check.run(context), ""
    except NotRun as missing:
        status, reason, output = NOT_RUN, str(missing), ""
    except Failure as failure:
        status, reason, output = FAILED, str(failure), failure.output or context.transcript
        if budget.is_out_of_time(failure):
            status, reason = OUT_OF_TIME, f"too little of the budget was left: {reason}"
    except Exception as error:
        # Probably a run did not write an expected file or event. Report that as a failed check.
        status, reason, output = (
            FAILED,
            f"{type(error).__name__}: {error}",
            context.transcript + traceback.format_exc(),
        )
    if len(output) > MAX_OUTPUT_CHARS:
        # Keep the start of the output as well as its end, because the first error often causes the others.
        output = f"{output[: MAX_OUTPUT_CHARS // 3]}\n[…]\n{output[-2 * MAX_OUTPUT_CHARS // 3 :]}"
    return Outcome(status, reason, round(time.monotonic() - began, 1), context.figures, output)


def run_in_parallel(checks: Iterable[Check], session: Session, report: Report) -> None:
    with ThreadPoolExecutor(session.jobs) as pool:
        try:
            names = {pool.submit(run_check, check, session): check.name for check in checks}
            for done in as_completed(names):
                report.add(names[done], done.result())
        except BaseException:
            # Only the main thread gets a signal, so it must end the launches of the worker threads.
            pool.shutdown(wait=False, cancel_futures=True)
            terminate_all()
            raise


def run_checks(checks: Sequence[Check], session: Session, report: Report) -> None:
    for runs_alone, group in itertools.groupby(checks, lambda check: check.runs_alone or session.jobs == 1):
        if runs_alone:
            for check in group:
                report.add(check.name, run_check(check, session))
        else:
            run_in_parallel(group, session, report)
