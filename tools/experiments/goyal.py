"""Repeats the experiment of Goyal et al. (2017) on Fashion-MNIST: the same epochs, on ever more lanes."""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from experiments.common.runs import print_table, train
from harness.events import events
from harness.programs import ROOT, Keys

RECIPES: dict[str, Keys] = {
    "scaled, with warmup": {},
    "scaled, no warmup": {"schedule.warmup": "0steps"},
    "unscaled, no warmup": {"scale.rule": "none", "schedule.warmup": "0steps"},
    "LARS, scaled, with warmup": {"optim.name": "lars", "optim.trust": 0.05, "optim.decay_all": "false"},
}
# One lane has no learning rate to scale, so it skips the unscaled recipe. Only 32 lanes try LARS.
CASES = [(1, name) for name in list(RECIPES)[:2]] + [(10, name) for name in list(RECIPES)[:3]]
CASES += [(32, name) for name in RECIPES]


@dataclass(frozen=True)
class Trial:
    lanes: int
    recipe: str
    seed: int
    epochs: int
    out: Path

    @property
    def folder(self) -> Path:
        name = self.recipe.replace(",", "").replace(" ", "-")
        return self.out / f"{self.epochs}-epochs-{self.lanes}-lanes-{name}-seed-{self.seed}"

    def run(self) -> None:
        keys = {
            "config": "configs/fashion.ini",
            "run.dir": self.folder,
            "run.seed": self.seed,
            "batch.lanes": self.lanes,
            "scale.max_batch": "none",
            "schedule.length": f"{self.epochs}epochs",
            "valid.every": f"{self.epochs}epochs",
            "log.every": "10steps",
        }
        train(keys | dict(RECIPES[self.recipe]), may_diverge=True)

    def accuracy(self) -> float | None:
        last = events(self.folder, "valid")
        return 100 * last[-1]["accuracy"] if last else None

    def noise_scale(self, epoch: int) -> float | None:
        steps = [step for step in events(self.folder, "step") if step["epoch"] == epoch]
        scales = [step["noise_scale"] for step in steps if step["noise_scale"] is not None]
        return statistics.median(scales) if scales else None


def row(trials: list[Trial]) -> list[object]:
    first = trials[0]
    start = events(first.folder, "start")[0]
    accuracies = [trial.accuracy() for trial in trials]
    reached = [accuracy for accuracy in accuracies if accuracy is not None]
    noise = []
    for epoch in (0, first.epochs // 2, first.epochs - 1):
        scales = [scale for trial in trials if (scale := trial.noise_scale(epoch)) is not None]
        noise.append(f"{statistics.median(scales):,.0f}" if scales else "–")
    return [
        first.lanes,
        first.recipe,
        f"{start['total_steps']:,}",
        f"{start['peak_lr']:.3g}",
        f"{statistics.mean(reached):.2f}%" if reached else "–",
        ", ".join("diverged" if accuracy is None else f"{accuracy:.2f}" for accuracy in accuracies),
        " / ".join(noise) if first.lanes > 1 else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="runs at a time")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "runs/goyal", help="runs that are there are resumed, not repeated"
    )
    args = parser.parse_args()
    table = [
        [Trial(lanes, recipe, seed, args.epochs, args.out.absolute()) for seed in range(args.seeds)]
        for lanes, recipe in CASES
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(Trial.run, [trial for trials in table for trial in trials]))
    heading = ["Lanes", "Recipe", "Steps", "Peak learning rate", "Accuracy", "By seed", "Noise scale"]
    print_table(heading, [row(trials) for trials in table])


if __name__ == "__main__":
    main()
