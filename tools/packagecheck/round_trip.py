"""Uses an installed dtrain as a new user would, in the current folder. tools/package-check.sh runs this.

It takes `dtrain`, `mpirun` and the Python package from its environment, and imports nothing else of the
checkout.
"""

import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor, nn

import dtrain

RANKS = 2
MPIRUN = ["mpirun", "-n", str(RANKS)]
RECIPE_STEPS = 100


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.features(images.unsqueeze(1)).mean((2, 3)))
        return outputs


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise SystemExit(f"error: it is not true that {claim}.")
    print(f"ok: {claim}", flush=True)


def run(*command: str) -> None:
    print("$", *command, flush=True)
    if status := subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise SystemExit(f"error: {command[0]} ended with status {status}.")


def train_default_recipe() -> None:
    run(*MPIRUN, "dtrain", "--run.stop_after", f"{RECIPE_STEPS}steps", "--log.every", "20steps")
    (log,) = Path("runs").glob("*/metrics.jsonl")
    events = [json.loads(line) for line in log.read_text().splitlines()]
    (start,) = (event for event in events if event["event"] == "start")
    steps = [event for event in events if event["event"] == "step"]
    require(start["ranks"] == RANKS, f"the {RANKS} processes trained as one run")
    first, last = steps[0]["loss"], steps[-1]["loss"]
    require(
        steps[-1]["step"] == RECIPE_STEPS and last < 0.9 * first,
        f"the default recipe's loss fell by a tenth in {RECIPE_STEPS} steps ({first:.3f} to {last:.3f})",
    )


def train_exported_model() -> None:
    """Trains a model to tell the mean and the deviation of an image's noise."""
    random = np.random.default_rng(0)
    targets = random.uniform([-1, 0.5], [1, 2], (640, 2)).astype(np.float32)
    means, deviations = targets.T.reshape(2, -1, 1, 1)
    images = random.normal(means, deviations, (640, 12, 12)).astype(np.float32)
    dtrain.write_shards(zip(images[:512], targets[:512], strict=True), "train")
    images, targets = images[512:], targets[512:]
    with h5py.File("held-out.h5", "w") as file:
        file["input"], file["target"] = images, targets

    torch.manual_seed(0)
    dtrain.export(Net(), (torch.randn(2, 12, 12),), "net.pt2")
    keys = "--task regress --model.file net.pt2 --data.train train --run.dir net"
    keys += " --batch.size 16 --optim.lr 0.02 --schedule.length 10epochs"
    run(*MPIRUN, "dtrain", *keys.split())
    run("dtrain", "predict", "net", "--data", "held-out.h5", "--out", "answers.h5")

    with torch.no_grad(), h5py.File("answers.h5") as answers:
        outputs = dtrain.load(Net(), "net").eval()(torch.from_numpy(images)).numpy()
        gap = np.abs(outputs - answers["output"][()]).max()
    r2 = (1 - ((outputs - targets) ** 2).mean(0) / targets.var(0)).min()
    require(r2 > 0.7, f"the loaded model has an r2 above 0.7 on held-out images ({r2:.3f})")
    require(gap < 1e-4, f"it gives in PyTorch what dtrain predicts (they differ by {gap:.1e})")


if __name__ == "__main__":
    run("dtrain", "--version")
    print("The Python package is in", Path(dtrain.__file__).parent, flush=True)
    train_default_recipe()
    train_exported_model()
