"""Measures the all-reduce on CPUs: the bytes that a training step sends, and the time on a shaped network.

Any other arguments go to dtrain, as in: traffic --ranks 8 --reduce.precision bf16
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from experiments.all_reduce.network import METHODS, seconds_to_sum
from experiments.all_reduce.traffic import gradients_sent
from experiments.common.runs import print_table
from harness.process import Failure

RECIPE = {"config": "configs/g2p.ini", "batch.tokens": 64, "data.valid": "", "scale.max_batch": "none"}


def traffic(rank_counts: list[int], arguments: list[str]) -> None:
    rows = []
    for ranks in rank_counts:
        with tempfile.TemporaryDirectory() as scratch:
            sent = gradients_sent(RECIPE, ranks, Path(scratch), arguments)
        figures = max(sent), statistics.fmean(sent), 2 * (ranks - 1) / ranks
        rows.append([ranks, *(f"{figure:.3f}" for figure in figures)])
    print_table(["Ranks", "Gradients from the busiest", "From the mean rank", "The least possible"], rows)


def network(rank_counts: list[int], links: list[str], megabytes: float, trials: int) -> None:
    rows = []
    for link in links:
        for ranks in rank_counts:
            seconds: dict[str, list[float]] = {method: [] for method in METHODS}
            for _ in range(trials):
                for method, times in seconds.items():
                    times.append(seconds_to_sum(method, ranks, link, megabytes))
            cells = [
                f"{1e3 * statistics.median(times):,.0f} ms ({1e3 * min(times):,.0f}-{1e3 * max(times):,.0f})"
                for times in seconds.values()
            ]
            rows.append([link, ranks, *cells])
    print_table(["Link", "Ranks", *METHODS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["traffic", "network"])
    parser.add_argument("--ranks", type=int, nargs="+", help="default: 8 32 for traffic, 2 4 for network")
    parser.add_argument(
        "--links", nargs="+", default=["1gbit", "10gbit"], help="rates for tc, or 'memory' for shared memory"
    )
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--trials", type=int, default=5)
    args, for_dtrain = parser.parse_known_args()
    if args.part == "network" and for_dtrain:
        parser.error(f"network does not run dtrain, so it cannot take {for_dtrain[0]}")
    try:
        if args.part == "traffic":
            traffic(args.ranks or [8, 32], for_dtrain)
        else:
            network(args.ranks or [2, 4], args.links, args.megabytes, args.trials)
    except Failure as failure:
        sys.exit(f"{failure}\n{failure.output}")


if __name__ == "__main__":
    main()
