"""Kills random ranks at random moments and resumes each time. The result must equal an unbroken run's."""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py

from experiments.common.runs import command, train
from harness.events import events
from harness.programs import ROOT, Keys

LANES = 4
STEPS_PER_KILL = 16
RECIPE = {
    "data.train": "data/cmudict/valid/shard-0000.h5",
    "data.valid": "data/cmudict/valid/shard-0001.h5",
    "model.width": 32,
    "model.ffn": 64,
    "model.layers": 1,
    "batch.tokens": 256,
    "batch.lanes": LANES,
    "optim.ema": 0.9,
    "run.reproducible": "true",
    "checkpoint.every": "5steps",
    "log.every": "1step",
}


@dataclass(frozen=True)
class Launch:
    """One launch of dtrain. The folder `ids` holds its output and a file with each rank's process id."""

    process: subprocess.Popen[bytes]
    ids: Path
    run: Path

    def wait_for(self, condition: Callable[[], bool]) -> bool:
        """Waits until `condition` holds. Returns False if the launch ended first."""
        while self.process.poll() is None:
            if condition():
                return True
            time.sleep(0.0005)
        return False

    def process_id(self, rank: int) -> int:
        path = self.ids / str(rank)
        return int(path.read_text() or 0) if path.exists() else 0

    def has_logged(self, step: int, launches_before: int) -> bool:
        this_launch = log_of(self.run).split('"event":"start"')[launches_before + 1 :]
        return any(
            int(logged) >= step for logged in re.findall(r'"step":(\d+)', "".join(this_launch)[-1000:])
        )

    def is_saving(self) -> bool:
        return any(self.run.glob("checkpoints/.*.tmp*"))

    def kill(self, rank: int) -> bool:
        """Kills a rank, and waits for the launch to end. Returns False if the launch succeeded anyway."""
        try:
            if self.process.poll() is None:
                os.kill(self.process_id(rank), signal.SIGKILL)
        except ProcessLookupError:
            pass
        self.process.wait()
        output = (self.ids / "output").read_text(errors="replace")
        if "dtrain: error" in output or "is damaged" in output:
            sys.exit(f"A launch failed with an error that the kill does not explain:\n{output}")
        return self.process.returncode != 0


def log_of(run: Path) -> str:
    path = run / "metrics.jsonl"
    return path.read_text() if path.exists() else ""


def start(keys: Keys, ranks: int, run: Path) -> Launch:
    ids = Path(tempfile.mkdtemp(dir=run.parent))
    wrapper = ["sh", "-c", 'echo $$ > "$0/${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"; exec "$@"', str(ids)]
    argv = command(dict(keys) | {"run.dir": run}, ranks, wrapper)
    # Write the output to a file, because a long launch would fill a pipe before it is read.
    with (ids / "output").open("wb") as output:
        process = subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    return Launch(process, ids, run)


def kill_once(keys: Keys, run: Path, step: int, rng: random.Random) -> str | None:
    """Launches the run and kills one rank. Returns the kind of moment, or None if the run finished first."""
    ranks = rng.randint(1, LANES)
    moment = rng.choices(["at the start", "in training", "in a save"], [1, 3, 2])[0]
    victim = 0 if moment == "in a save" and rng.random() < 0.5 else rng.randrange(ranks)
    launches_before = log_of(run).count('"event":"start"')
    launch = start({"optim.shard": rng.choice(["true", "false"]), **keys}, ranks, run)
    launch.wait_for(lambda: launch.process_id(victim) > 0)
    if moment != "at the start":
        launch.wait_for(lambda: launch.has_logged(step, launches_before))
    if moment == "in a save":
        launch.wait_for(launch.is_saving)
    else:
        time.sleep(rng.uniform(0, 1.0 if moment == "at the start" else 0.05))
    return moment if launch.kill(victim) else None


def outcome(run: Path) -> dict[str, object]:
    """Returns the losses and weights of a run, which must not depend on the kills."""
    found: dict[str, object] = {
        "the log of steps": [(step["step"], step["loss"]) for step in events(run, "step")],
        "the log of validations": [(valid["step"], valid["loss"]) for valid in events(run, "valid")],
    }
    for name in ("latest.h5", "best.h5"):
        with h5py.File(run / "checkpoints" / name) as file:
            for group in ("model", "ema", "optimizer/exp_avg", "optimizer/exp_avg_sq"):
                found |= {f"{name}/{group}/{key}": item[()].tobytes() for key, item in file[group].items()}
    return found


def soak(kills: int, seed: int, shard: str | None, scratch: Path) -> Counter[str]:
    rng = random.Random(seed)
    steps = STEPS_PER_KILL * kills + 50
    keys = RECIPE | {"scale.reference_batch": 256 * LANES, "schedule.length": f"{steps}steps"}
    train(keys | {"run.dir": scratch / "unbroken"})
    expected = outcome(scratch / "unbroken")
    keys |= {"optim.shard": shard} if shard else {}
    moments: Counter[str] = Counter()
    # On a fast machine a run may finish before its last kills. A new run then takes the remaining ones.
    while (left := kills - moments.total()) > 0:
        run = Path(tempfile.mkdtemp(dir=scratch))
        for step in sorted(rng.randrange(STEPS_PER_KILL * kills) for _ in range(left)):
            if (moment := kill_once(keys, run, step, rng)) is None:
                break
            moments[moment] += 1
        train(keys | {"run.dir": run}, rng.randint(1, LANES))
        got = outcome(run)
        if different := [name for name in expected if got.get(name) != expected[name]]:
            sys.exit(f"After {moments.total()} kills, these differ from the unbroken run's: {different}")
    return moments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", choices=["true", "false"], help="by default, each launch tosses a coin")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        moments = soak(args.kills, args.seed, args.shard, Path(scratch))
    kinds = ", ".join(f"{count} {moment}" for moment, count in sorted(moments.items()))
    print(f"{moments.total()} kills ({kinds}): the weights and the logs equal the unbroken run's.")


if __name__ == "__main__":
    main()
