"""Measures how long training waits for the checkpoints of a model with 100 million parameters."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from experiments.common.runs import print_table, train
from harness.events import Event, events

# This MLP has 784 × 6,900 + 2 × 6,900² weights, and AdamW saves two moments for each.
RECIPE = {"task": "classify", "model.width": 6900, "model.layers": 3, "batch.size": 32, "data.prefetch": 1}
LAYOUTS: dict[str, dict[str, object]] = {
    "contiguous": {},
    "chunked, gzip": {"chunks": True, "compression": "gzip"},
}


def write_shard(path: Path, options: dict[str, object]) -> Path:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.create_dataset("input", data=random.integers(0, 256, (40000, 784), np.uint8), **options)
        file.create_dataset("target", data=random.integers(0, 10, 40000), **options)
    return path


def row(log: list[Event]) -> list[str]:
    """Returns a table row of medians over the saves.

    The steps that overlap a write run from the saved step to the first step logged after the checkpoint
    event.
    """
    saves = [event for event in log if event["event"] == "checkpoint"][:-1]
    steps = [event for event in log if event["event"] == "step"]
    during = []
    for save in saves:
        ended = next(event["step"] for event in log[log.index(save) :] if event["event"] == "step")
        during.append([step for step in steps if save["step"] < step["step"] <= ended])
    quiet = [step for step in steps[3:] if not any(step in overlap for overlap in during)]

    if not quiet:
        sys.exit("Every step overlapped a write, so there is none to compare with. Give a larger --every.")

    def added(*phases: str) -> float:
        usual = statistics.median(sum(step["time"][phase] for phase in phases) for step in quiet)
        extra: float = statistics.median(
            sum(sum(step["time"][phase] for phase in phases) - usual for step in overlap)
            for overlap in during
        )
        return extra

    write = statistics.median(save["write_s"] for save in saves)
    stall = statistics.median(save["stall_s"] for save in saves)
    cells = [f"{value:z.2f} s" for value in (write, stall, added("data"), added(*steps[0]["time"]))]
    return [*cells[:2], f"{stall / write:.0%}", *cells[2:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--saves", type=int, default=3)
    parser.add_argument("--every", type=int, default=8, help="steps between saves; more than a write takes")
    parser.add_argument("--disk", type=Path, help="a folder on the disk to measure; it needs 3 GB")
    args = parser.parse_args()
    rows = []
    for ranks in args.ranks:
        for layout, options in LAYOUTS.items():
            with tempfile.TemporaryDirectory(dir=args.disk) as scratch:
                run = Path(scratch).absolute() / "run"
                keys = {
                    "data.train": write_shard(run.with_name("data.h5"), options),
                    "run.dir": run,
                    "schedule.length": f"{(args.saves + 1) * args.every}steps",
                    "checkpoint.every": f"{args.every}steps",
                    "checkpoint.keep": 1,
                    "log.every": "1step",
                }
                train(RECIPE | keys, ranks)
                parameters = events(run, "start")[0]["parameters"]
                rows.append([ranks, layout, *row(events(run, "step", "checkpoint"))])
    print(f"{parameters:,} parameters")
    heading = ["Ranks", "Shards", "Write", "Stall", "Stall ÷ write", "More waiting for data", "Slower steps"]
    print_table(heading, rows)


if __name__ == "__main__":
    main()
