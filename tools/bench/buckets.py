"""Benchmarks ranks that share a length bucket in each step against ranks that choose their own.

It measures throughput and waiting time on utterances of log-normal length, in dtrain and in DDP with Lhotse.
"""

import shutil
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from bench.timing import run_peer
from harness.events import events
from harness.launchers import Launcher
from harness.process import execute
from harness.programs import DTRAIN, Keys, flags
from twins.run import read_lane_samples

FRAMES_PER_SECOND = 100
WARMUP_STEPS = 3
DEFAULT_STEPS = 60
"""The approximate number of timed steps in the epoch, unless --steps is given."""
BATCH_SECONDS = 70
KEYS = {
    "config": "configs/an4.ini",
    "scale.max_batch": "none",
    "data.valid": "",
    "data.normalize": "none",
    "augment.freq_masks": 0,
    "augment.time_masks": 0,
    "batch.seconds": BATCH_SECONDS,
    "bucket.count": 10,
    "scale.rule": "none",
    "schedule.length": "1epoch",
    "schedule.warmup": "auto",
    "log.every": "1step",
    "log.samples": "true",
}


@dataclass(frozen=True)
class EpochResult:
    audio_per_s: float
    """Seconds of audio trained on in a second, without padding."""
    waiting: float
    """The fraction of their time that the ranks spent waiting for a slower rank."""


def write_utterances(path: Path, seconds: float) -> list[int]:
    """Writes about `seconds` of noise with random transcripts. Returns each utterance's frame count."""
    random = np.random.default_rng(0)
    mean = 6 * np.exp(0.7**2 / 2)
    lengths = np.clip(random.lognormal(np.log(6), 0.7, round(seconds / mean)), 0.5, 35)
    frames = np.round(lengths * FRAMES_PER_SECOND).astype(int)
    tokens = np.ceil(3 * lengths).astype(int)
    with h5py.File(path, "w") as file:
        file["input/values"] = random.standard_normal((frames.sum(), 80), dtype=np.float32)
        file["input/offsets"] = np.cumsum([0, *frames])
        file["target/values"] = random.integers(0, 100, tokens.sum())
        file["target/offsets"] = np.cumsum([0, *tokens])
    return [int(count) for count in frames]


class BucketBenchmark:
    """Trains the same model for one epoch in dtrain and in DDP, each on batches from its own sampler."""

    def __init__(self, launcher: Launcher, ranks: int, keys: Keys, steps: int | None, scratch: Path) -> None:
        self.launcher, self.ranks, self.scratch = launcher, ranks, scratch
        data = scratch / "utterances.h5"
        self.frames = write_utterances(
            data, ((steps or DEFAULT_STEPS) + WARMUP_STEPS) * ranks * BATCH_SECONDS * 0.8
        )
        self.keys = {**KEYS, **keys, "data.train": data}
        self.initial_run = self._dtrain("first", {"run.stop_after": "0steps"})

    def _dtrain(self, name: str, keys: Keys) -> Path:
        run = self.scratch / name
        shutil.rmtree(run, ignore_errors=True)
        settings = flags({**self.keys, **keys, "run.dir": run})
        execute("dtrain", [*self.launcher.prefix(self.ranks), DTRAIN, *settings])
        return run

    def time_dtrain(self, agree: str) -> EpochResult:
        run = self._dtrain("timed", {"bucket.agree": agree})
        times = [event["time"] for event in events(run, "step")[WARMUP_STEPS:]]
        frames = sum(
            self.frames[i] for step in read_lane_samples(run)[WARMUP_STEPS:] for lane in step for i in lane
        )
        seconds = sum(sum(phases.values()) for phases in times)
        return EpochResult(
            frames / FRAMES_PER_SECOND / seconds, sum(phases["wait"] for phases in times) / seconds
        )

    def time_lhotse(self, sync: bool) -> EpochResult:
        options = flags({"warmup": WARMUP_STEPS, "threads": self.keys["run.threads"]})
        peer = ["bench.lhotse_ddp", self.initial_run, *options, *["--sync-buckets"] * sync]
        return EpochResult(**run_peer("DDP with Lhotse", peer, self.launcher, self.ranks, self.scratch))

    def trial(self) -> Iterator[tuple[str, EpochResult]]:
        yield "dtrain, bucket.agree true", self.time_dtrain("true")
        yield "DDP, Lhotse with sync_buckets", self.time_lhotse(sync=True)
        yield "dtrain, bucket.agree false", self.time_dtrain("false")
        yield "DDP, Lhotse without", self.time_lhotse(sync=False)


def run_bucket_trials(benchmark: BucketBenchmark, trials: int) -> str:
    """Runs the trials, and returns a table of their medians."""
    outcomes: dict[str, list[EpochResult]] = {}
    for trial in range(trials):
        for name, outcome in benchmark.trial():
            print(
                f"buckets {trial + 1}: {name}: {outcome.audio_per_s:,.0f}/s, waiting {outcome.waiting:.1%}",
                flush=True,
            )
            outcomes.setdefault(name, []).append(outcome)
    lines = [
        f"Medians over an epoch of {len(benchmark.frames):,} log-normal utterances, "
        f"on {benchmark.ranks} ranks",
        f"{'':<32}{'waiting':>8}{'audio, s/s':>12}  spread",
    ]
    for name, results in outcomes.items():
        speeds = [outcome.audio_per_s for outcome in results]
        waiting = statistics.median(outcome.waiting for outcome in results)
        lines.append(
            f"{name:<32}{waiting:>8.1%}{statistics.median(speeds):>12,.0f}  "
            f"{min(speeds):,.0f} to {max(speeds):,.0f}"
        )
    return "\n".join(lines)
