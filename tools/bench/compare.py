"""Trains the same steps in dtrain and in PyTorch DDP, alternately, and prints the ratio of their speeds."""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bench.peers import EAGER, PEERS
from bench.synthetic import make_shards
from bench.table import HEADING, Trials, speed_text
from bench.timing import Benchmark, missing_peer_requirement
from bench.workloads import WORKLOADS
from harness.events import events
from harness.launchers import Mpirun
from harness.process import DeadlineExceeded, Failure

BUCKETS = "buckets"
PEER_TIMEOUT_S = 3600


def choose_workloads(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[str]:
    available = WORKLOADS[args.device]
    plain = args.device == "cpu" and args.peer in (None, EAGER) and args.precision in (None, "fp32")
    if BUCKETS in args.workloads and not plain:
        parser.error(f"{BUCKETS} runs on CPUs, in fp32 and with the eager peer")
    if unknown := set(args.workloads) - {*available, BUCKETS}:
        parser.error(
            f"there is no workload {', '.join(sorted(unknown))} for --device {args.device}; "
            f"choose from {', '.join(available)}"
        )
    defaults = [name for name, workload in available.items() if workload.target or args.device == "cpu"]
    chosen = []
    for name in args.workloads or defaults:
        missing = available[name].missing_requirement() if name in available else None
        if not missing:
            chosen.append(name)
            continue
        problem = f"{name} needs {missing}"
        if args.workloads:
            parser.error(problem)
        print(f"Skipped, because {problem}")
    return chosen


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"on CPUs, of {', '.join(WORKLOADS['cpu'])} (default: all that can run here) and {BUCKETS}; "
        f"on GPUs, of {', '.join(WORKLOADS['cuda'])} (default: the first three)",
    )
    parser.add_argument(
        "--turns",
        dest="trials",
        type=int,
        default=5,
        help="trials, each of which times dtrain and every peer (default: 5)",
    )
    parser.add_argument("--steps", type=int, help="timed steps in each run (default: by workload)")
    parser.add_argument("--ranks", type=int, help="default: 2 on CPUs, 1 on GPUs; each needs its own GPU")
    parser.add_argument("--threads", type=int, default=1, help="threads on each rank (default: 1)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    parser.add_argument(
        "--precision",
        choices=["fp32", "tf32", "bf16", "fp16", "mixed"],
        help="for dtrain and the peer (default: fp32 on CPUs, by workload on GPUs)",
    )
    parser.add_argument(
        "--peer", choices=PEERS["cuda"], help="the only PyTorch mode to time (default: all for the device)"
    )
    parser.add_argument(
        "--peer-limit",
        type=int,
        default=PEER_TIMEOUT_S,
        metavar="SECONDS",
        help=f"time limit for each run of a peer, including compilation (default: {PEER_TIMEOUT_S})",
    )
    args = parser.parse_args()
    args.workloads = choose_workloads(parser, args)
    counts = (args.trials, args.ranks, args.threads, args.steps, args.peer_limit)
    if any(count is not None and count < 1 for count in counts):
        parser.error("counts must be at least 1")
    if missing := missing_peer_requirement(args.device, args.peer != EAGER and args.workloads != [BUCKETS]):
        parser.error(missing)
    args.ranks = args.ranks or (2 if args.device == "cpu" else 1)
    return args


def make_benchmark(name: str, args: argparse.Namespace, scratch: Path) -> Benchmark:
    workload = WORKLOADS[args.device][name]
    if callable(workload.source):
        make_shards(workload.source, workload.shards)
    workload = replace(workload, steps=args.steps or workload.steps)
    if args.precision not in (None, workload.precision):
        workload = replace(workload, precision=args.precision, target=None)
    # Bind ranks to cores only on CPUs. A GPU rank has loader, backward and NCCL threads that need more cores.
    launcher = Mpirun(cores=args.threads if args.device == "cpu" else None)
    return Benchmark(workload, launcher, args.ranks, args.threads, args.device, scratch)


def time_peer(benchmark: Benchmark, peer: str, limit: float, trials: Trials) -> str:
    """Times one peer, adds the result to `trials`, and returns a short summary.

    A peer that fails or times out is recorded in `trials.failures`, so that later trials skip it.
    """
    try:
        result = benchmark.time_peer(peer, time.monotonic() + limit, count=not trials.peers)
    except DeadlineExceeded:
        trials.failures[peer] = f"the {peer} peer ran out of time after {limit} s; raise --peer-limit"
        return f"{peer} DDP out of time"
    except Failure as failure:
        print(failure.output, file=sys.stderr)
        trials.failures[peer] = f"the {peer} peer failed ({failure})"
        return f"{peer} DDP failed"
    trials.peers.setdefault(peer, []).append(result)
    return f"{peer} DDP {speed_text(result.samples_per_s)}/s"


def time_one_rank(benchmark: Benchmark, trials: Trials) -> list[str]:
    """Times dtrain on one rank, which on CPUs then also gets the cores of all. Returns short summaries."""
    trials.single_rank.append(replace(benchmark, ranks=1).time_dtrain())
    summaries = [f"dtrain on one rank {speed_text(trials.single_rank[-1].samples_per_s)}/s"]
    if benchmark.device == "cpu":
        cores = benchmark.ranks * benchmark.threads
        threaded = replace(benchmark, ranks=1, threads=cores, launcher=Mpirun(cores=cores))
        trials.threaded.append(threaded.time_dtrain())
        summaries.append(f"with {cores} threads {speed_text(trials.threaded[-1].samples_per_s)}/s")
    return summaries


def run_trials(name: str, benchmark: Benchmark, args: argparse.Namespace) -> tuple[Trials, float]:
    """Returns the results of all trials, and the machine's peak FLOP/s."""
    benchmark.record()
    if args.device == "cuda":
        start = events(benchmark.recorded_run, "start")[-1]
        graphs = "on" if start["graphs"] else "off"
        print(f"{name}: dtrain has {start['precision']}, {start['kernels']} kernels and graphs {graphs}")
        for warning in events(benchmark.recorded_run, "warning"):
            if warning["kind"].endswith("_fallback"):
                print(f"{name}: warning: {warning['message']}")
    trials, peaks, start_s = Trials(), [], benchmark.time_start()
    for trial in range(args.trials):
        trials.dtrain.append(replace(benchmark.time_dtrain(), start_s=start_s))
        summaries = [f"dtrain {speed_text(trials.dtrain[-1].samples_per_s)}/s"]
        for peer in [args.peer] if args.peer else PEERS[args.device]:
            if peer not in trials.failures:
                summaries.append(time_peer(benchmark, peer, args.peer_limit, trials))
        if args.ranks > 1:
            summaries += time_one_rank(benchmark, trials)
        peaks.append(benchmark.peak())
        print(
            f"{name} {trial + 1}: {', '.join(summaries)}; the peak is {peaks[-1] / 1e9:,.0f} GFLOP/s",
            flush=True,
        )
    return trials, max(peaks)


def bucket_table(args: argparse.Namespace, scratch: Path) -> str:
    # Import this late: it needs h5py and NumPy, and the other workloads must run with PyTorch alone.
    from bench.buckets import BucketBenchmark, run_bucket_trials

    keys = {"run.device": "cpu", "run.threads": args.threads}
    benchmark = BucketBenchmark(Mpirun(cores=args.threads), args.ranks, keys, args.steps, scratch)
    return run_bucket_trials(benchmark, args.trials)


def main() -> None:
    args = read_arguments()
    lines, notes, tables, any_peer_failed = [], [], [], False
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if name == BUCKETS:
                    tables.append(bucket_table(args, Path(scratch)))
                    continue
                benchmark = make_benchmark(name, args, Path(scratch))
                trials, peak = run_trials(name, benchmark, args)
            except Failure as failure:
                sys.exit(f"{failure}\n{failure.output}")
        lines.append(trials.row(name, peak))
        notes += trials.notes(name, benchmark.workload.target)
        any_peer_failed |= bool(trials.failures)
    if lines:
        per_rank = f"{args.threads} thread(s)" if args.device == "cpu" else "one GPU each"
        print(
            f"\nMedians on {args.ranks} ranks of {per_rank}, in samples a second. In a pair, dtrain is first."
        )
        print(HEADING, *lines, *notes, sep="\n")
        if args.ranks > 1:
            print("The last columns are dtrain's gains over one rank, with all cores as ranks or as threads.")
    for table in tables:
        print(f"\n{table}")
    sys.exit(int(any_peer_failed))


if __name__ == "__main__":
    main()
