"""Trains the same steps in dtrain and PyTorch DDP by turns, on CPUs, and prints the ratio of speeds."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WARMUP = 50


@dataclass(frozen=True)
class Workload:
    config: str
    steps: int


WORKLOADS = {"g2p": Workload("configs/g2p.ini", 250), "fashion": Workload("configs/fashion.ini", 800)}

# dtrain keeps malloc from handing memory back to the system, so the peer gets the same.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class Result:
    samples_per_s: float
    loss: float
    """The mean over the timed steps, to show that both did the same work."""


@dataclass(frozen=True)
class Bench:
    workload: Workload
    steps: int
    ranks: int
    threads: int
    scratch: Path

    def launch(self, *command: object, environment: dict[str, str] | None = None) -> str:
        launcher = ["mpirun", "-n", self.ranks, "--map-by", f"slot:PE={self.threads}", "--bind-to", "core"]
        done = subprocess.run(
            [
                str(word)
                for word in (*launcher, "--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,ofi", *command)
            ],
            cwd=ROOT,
            env=os.environ | (environment or {}),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def dtrain(self, name: str, *keys: object) -> Path:
        run = self.scratch / name
        self.launch(
            ROOT / "dtrain",
            "--config",
            self.workload.config,
            "--run.dir",
            run,
            "--run.device",
            "cpu",
            "--run.threads",
            self.threads,
            "--data.valid",
            "",
            *keys,
        )
        return run

    def record(self) -> Path:
        """An untimed run that leaves the first weights, the batches and the rates for the peer."""
        self.dtrain("recorded", "--run.stop_after", "0steps")
        return self.dtrain(
            "recorded",
            "--run.stop_after",
            f"{WARMUP + self.steps}steps",
            "--log.samples",
            "true",
            "--log.every",
            "1step",
        )

    def time_dtrain(self, turn: int) -> Result:
        run = self.dtrain(
            f"timed-{turn}",
            "--run.stop_after",
            f"{WARMUP + self.steps}steps",
            "--log.every",
            f"{WARMUP}steps",
        )
        events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        timed = [event for event in events if event["event"] == "step" and event["step"] > WARMUP]
        seconds = sum(event["samples"] / event["samples_per_s"] for event in timed)
        return Result(
            sum(event["samples"] for event in timed) / seconds,
            statistics.mean(event["loss"] for event in timed),
        )

    def time_peer(self, recorded: Path, turn: int) -> Result:
        output = self.launch(
            sys.executable,
            "-m",
            "bench.ddp",
            recorded,
            "--warmup",
            WARMUP,
            "--threads",
            self.threads,
            "--rendezvous",
            self.scratch / f"rendezvous-{turn}",
            environment=PEER_ENVIRONMENT | {"PYTHONPATH": str(ROOT / "tools")},
        )
        return Result(**json.loads(output.splitlines()[-1]))


def summary(name: str, pairs: list[tuple[Result, Result]]) -> str:
    ratios = [ours.samples_per_s / peer.samples_per_s for ours, peer in pairs]
    speeds = [statistics.median(result.samples_per_s for result in side) for side in zip(*pairs, strict=True)]
    return (
        f"{name:<9}{speeds[0]:>9,.0f}{speeds[1]:>9,.0f}{statistics.median(ratios):>8.2f}x  "
        f"{min(ratios):.2f} to {max(ratios):.2f}   {pairs[0][0].loss:.3f} and {pairs[0][1].loss:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=list(WORKLOADS), help=f"of {', '.join(WORKLOADS)}; default: all"
    )
    parser.add_argument("--turns", type=int, default=5, help="pairs of runs (default: 5)")
    parser.add_argument("--steps", type=int, help="timed steps in each run (default: by workload)")
    parser.add_argument("--ranks", type=int, default=2, help="default: 2")
    parser.add_argument("--threads", type=int, default=1, help="on each rank (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    if (
        min(
            arguments.turns,
            arguments.ranks,
            arguments.threads,
            1 if arguments.steps is None else arguments.steps,
        )
        < 1
    ):
        parser.error("counts must be at least 1")

    lines = []
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(
                workload, arguments.steps or workload.steps, arguments.ranks, arguments.threads, Path(scratch)
            )
            recorded = bench.record()
            pairs = []
            for turn in range(arguments.turns):
                ours, peer = bench.time_dtrain(turn), bench.time_peer(recorded, turn)
                print(
                    f"{name} {turn + 1}: dtrain {ours.samples_per_s:,.0f}/s, DDP {peer.samples_per_s:,.0f}/s",
                    flush=True,
                )
                pairs.append((ours, peer))
            lines.append(summary(name, pairs))
    print(f"\nMedian samples per second, on {arguments.ranks} ranks of {arguments.threads} thread(s)")
    print(f"{'':<9}{'dtrain':>9}{'DDP':>9}{'ratio':>9}  {'spread':<15}mean losses", *lines, sep="\n")


if __name__ == "__main__":
    main()
