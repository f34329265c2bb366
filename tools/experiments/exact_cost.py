"""Measures what run.reproducible costs, by turns with and without it."""

import argparse
import statistics
import tempfile
from pathlib import Path

from experiments.runs import Keys, events, print_table, train

WORKLOADS: dict[str, Keys] = {
    "`g2p`": {"config": "configs/g2p.ini", "run.stop_after": "200steps"},
    "`fashion`": {"config": "configs/fashion.ini", "run.stop_after": "400steps"},
    "`g2p` at width 256": {
        "config": "configs/g2p.ini",
        "model.width": 256,
        "model.ffn": 1024,
        "run.stop_after": "40steps",
    },
}


def step_seconds(keys: Keys, ranks: int, exact: bool) -> tuple[float, int]:
    """The mean after the first tenth of the steps, and the model's parameters."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch)
        own = {"run.dir": run, "run.reproducible": exact, "data.valid": "", "log.every": "10steps"}
        train(dict(keys) | own, ranks)
        seconds = [sum(step["time"].values()) for step in events(run, "step")]
        return statistics.mean(seconds[max(len(seconds) // 10, 1) :]), events(run, "start")[0]["parameters"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    rows = []
    for name, keys in WORKLOADS.items():
        plain, exact = [], []
        for _ in range(given.turns):
            seconds, parameters = step_seconds(keys, given.ranks, exact=False)
            plain.append(seconds)
            exact.append(step_seconds(keys, given.ranks, exact=True)[0])
        costs = [b / a - 1 for a, b in zip(plain, exact, strict=True)]
        times = [f"{1000 * statistics.median(turns):.1f} ms" for turns in (plain, exact)]
        spread = f"{min(costs):+.0%}, {max(costs):+.0%}"
        rows.append([name, f"{parameters:,}", *times, f"{statistics.median(costs):+.0%}", spread])
    print_table(["Recipe", "Parameters", "Step", "Reproducible step", "Cost", "Lowest and highest"], rows)


if __name__ == "__main__":
    main()
