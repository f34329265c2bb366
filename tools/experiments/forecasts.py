"""Compares dtrain's time breakdown, ETA and plan estimate with wall time, and times dtrain plan itself."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from experiments.common.runs import command, print_table
from harness.events import events
from harness.launchers import Mpirun
from harness.process import execute
from harness.programs import DTRAIN, Keys, flags

RECIPES: dict[str, Keys] = {
    "g2p": {"config": "configs/g2p.ini"},
    "fashion": {"config": "configs/fashion.ini"},
}


def timed(argv: list[object]) -> tuple[float, str]:
    begin = time.perf_counter()
    output = execute("dtrain", argv)
    return time.perf_counter() - begin, output


def format_error(value: float, truth: float) -> str:
    return f"{value:.1f} s, {value / truth - 1:+.1%}"


def forecast(keys: Keys, scratch: Path) -> list[str]:
    """Estimates a recipe's time on two ranks from a short one-rank run and dtrain doctor, then runs the
    recipe.
    """
    one, two = scratch / "one", scratch / "two"
    execute("dtrain", command({**keys, "run.dir": one, "run.stop_after": "2epochs"}))
    same = {"run.device": "cpu", "run.threads": 1}
    execute("dtrain doctor", [*Mpirun().prefix(2), DTRAIN, "doctor", *flags(same | {"run.dir": scratch})])
    plan = [DTRAIN, "plan", *flags({**keys, **same}), "--from", one, "--ranks-per-node", 2, "--json"]
    estimate = json.loads(execute("dtrain plan", plan))["estimate"]["seconds"]

    wall, _ = timed([*command({**keys, "run.dir": two}, ranks=2)])
    accounted = events(two, "account")[-1]["seconds"]
    steps = events(two, "step")
    tenth = next(step for step in steps if 10 * step["step"] >= steps[-1]["step"])
    return [
        f"{wall:.1f} s",
        format_error(accounted, wall),
        format_error(estimate, wall),
        format_error(tenth["eta_s"], accounted - tenth["elapsed_s"]),
    ]


def plan_seconds(scratch: Path) -> float:
    """Times dtrain plan for a million sequences on 1,024 ranks."""
    random = np.random.default_rng(0)
    for shard in range(20):
        lengths = random.lognormal(3.2, 0.6, 50_000).clip(2, 250).astype(int)
        with h5py.File(scratch / f"part-{shard:02}.h5", "w") as file:
            for field in ("input", "target"):
                file[f"{field}/values"] = random.integers(0, 30_000, lengths.sum(), np.int32)
                file[f"{field}/offsets"] = np.concatenate([[0], lengths.cumsum()])
    keys = {"task": "seq2seq", "data.train": scratch, "batch.tokens": 1000, "schedule.length": "30epochs"}
    return timed([DTRAIN, "plan", *flags(keys), "--nodes", 128, "--ranks-per-node", 8])[0]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    for name, keys in RECIPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows.append([f"`{name}`", *forecast(keys, Path(scratch))])
    print_table(["Recipe", "Wall time", "Sum of the phases", "Estimate", "ETA at a tenth"], rows)
    with tempfile.TemporaryDirectory() as scratch:
        print(f"\nplan takes {plan_seconds(Path(scratch)):.1f} s for a million samples on 1,024 ranks.")


if __name__ == "__main__":
    main()
