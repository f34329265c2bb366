"""Checks dtrain on the available GPUs, or on CPUs if there are none, and writes one results file."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpucheck import machine
from gpucheck.budget import Budget
from gpucheck.checks import Check, all_checks
from gpucheck.context import Session
from gpucheck.report import FAILED, OUT_OF_TIME, Report
from gpucheck.runner import run_checks
from harness.launchers import Mpirun, Srun

BUDGET, QUICK_BUDGET = 3000, 460
EXIT_STATUS = {FAILED: 1, OUT_OF_TIME: 3}


def read_arguments(checks: list[Check]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check.sh", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: gpu-check-DATE-TIME.json")
    parser.add_argument("--quick", action="store_true", help="fewer cases, short runs, and no torch.compile")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="run only checks whose names contain TEXT")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")
    parser.add_argument(
        "--budget",
        type=int,
        metavar="SECONDS",
        help=f"time for all checks (default: {BUDGET}, or {QUICK_BUDGET} with --quick)",
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="checks to run in parallel (default: by cores and memory)"
    )
    parser.add_argument("--keep", action="store_true", help="keep the runs, in a folder beside the results")
    parser.add_argument("--srun", type=int, metavar="RANKS", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for text in args.only or []:
        if not any(text in check.name for check in checks):
            parser.error(
                f"no check has '{text}' in its name. They are: {' '.join(check.name for check in checks)}"
            )
    if args.budget is None:
        args.budget = QUICK_BUDGET if args.quick else BUDGET
    if args.budget < 1:
        parser.error("--budget must be at least 1")
    if args.jobs is not None and args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if args.srun and (args.jobs or 1) > 1:
        parser.error("each launch takes the whole of a Slurm job, so leave --jobs out")
    args.out = (args.out or Path(time.strftime("gpu-check-%Y%m%d-%H%M%S.json"))).absolute()
    if args.out.is_dir() or not os.access(args.out.parent, os.W_OK | os.X_OK):
        parser.error(f"cannot write {args.out}. Give --out a file in a folder that you can write to.")
    return args


def skip_reason(check: Check, args: argparse.Namespace) -> str | None:
    if args.only and check.name != "device":
        return None if any(text in check.name for text in args.only) else "left out by --only"
    return "left out by --quick" if args.quick and not check.is_quick else None


def open_session(args: argparse.Namespace, listed_gpus: int, budget: Budget) -> Session:
    # Require CUDA if the driver lists a GPU, because falling back to CPUs would hide that the GPU does not
    # work.
    device = "cuda" if args.device == "auto" and listed_gpus else args.device
    gpus = 0 if device == "cpu" else machine.usable_gpus(listed_gpus)
    # Under Slurm, keep the runs beside the results file, because other nodes cannot see this node's temporary
    # folder.
    scratch_parent = args.out.parent if args.srun or args.keep else None
    return Session(
        launcher=Srun() if args.srun else Mpirun(),
        nodes=min(int(os.environ["SLURM_JOB_NUM_NODES"]), args.srun) if args.srun else 1,
        available_ranks=args.srun or gpus,
        device=device,
        scratch=Path(tempfile.mkdtemp(prefix=f"{args.out.stem}-runs-", dir=scratch_parent)),
        quick=args.quick,
        budget=budget,
        jobs=1 if args.srun else args.jobs or machine.max_parallel_checks(gpus),
    )


def main() -> int:
    checks = all_checks()
    args = read_arguments(checks)
    budget = Budget(time.monotonic() + args.budget, timeout_scale=max(args.budget / BUDGET, 1))
    # Turn these signals into SystemExit, so that the cleanup code ends the current launch and removes the
    # runs.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(f"Interrupted. The results so far are in {args.out}"))

    gpus = machine.listed_gpus()
    session = open_session(args, len(gpus), budget)
    try:
        facts: dict[str, object] = {"machine": machine.describe(gpus), "versions": machine.versions()}
        not_run_reasons = {
            check.name: skip_reason(check, args) or "the run ended before its turn" for check in checks
        }
        report = Report(args.out, session, facts, not_run_reasons)
        run_checks([check for check in checks if not skip_reason(check, args)], session, report)
        report.finish()
    finally:
        if args.keep:
            print(f"The runs are in {session.scratch}")
        else:
            shutil.rmtree(session.scratch, ignore_errors=True)
    return EXIT_STATUS.get(report.result, 0)


if __name__ == "__main__":
    sys.exit(main())
