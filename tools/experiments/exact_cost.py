"""Measures the cost of run.reproducible, in alternating trials with and without it."""

import argparse
import statistics
import tempfile
from pathlib import Path

from experiments.common.runs import print_table, train
from harness.events import events
from harness.programs import Keys

WORKLOADS: dict[str, Keys] = {
    "`g2p`": {"config": "configs/g2p.ini", "run.stop_after": "60steps"},
    "`fashion`": {"config": "configs/fashion.ini", "run.stop_after": "150steps"},
    "`g2p` at width 256": {
        "config": "configs/g2p.ini",
        "model.width": 256,
        "model.ffn": 1024,
        "run.stop_after": "10steps",
    },
}


def step_seconds(keys: Keys, ranks: int, reproducible: bool) -> tuple[list[float], int]:
    """Returns the time of each step after the first two, and the model's parameter count."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch)
        train(dict(keys) | {"run.dir": run, "run.reproducible": reproducible, "log.every": "1step"}, ranks)
        seconds = [sum(step["time"].values()) for step in events(run, "step")]
        return seconds[2:], events(run, "start")[0]["parameters"]


def mean_of_fastest_steps(trials: list[list[float]]) -> float:
    """Averages each step's fastest time over the trials.

    All trials take the same batches, and other load on the machine can only add time.
    """
    return statistics.fmean(min(step) for step in zip(*trials, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--turns", dest="trials", type=int, default=5, help="trials to run (default: 5)")
    args = parser.parse_args()
    rows = []
    for name, keys in WORKLOADS.items():
        plain, reproducible = [], []
        for _ in range(args.trials):
            seconds, parameters = step_seconds(keys, args.ranks, reproducible=False)
            plain.append(seconds)
            reproducible.append(step_seconds(keys, args.ranks, reproducible=True)[0])
        before, after = mean_of_fastest_steps(plain), mean_of_fastest_steps(reproducible)
        times = [f"{1000 * mean:.1f} ms" for mean in (before, after)]
        rows.append([name, f"{parameters:,}", *times, f"{after / before - 1:+.0%}"])
    print_table(["Recipe", "Parameters", "Step", "Reproducible step", "Cost"], rows)


if __name__ == "__main__":
    main()
