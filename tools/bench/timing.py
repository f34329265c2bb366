"""Times the same training steps in dtrain and in PyTorch DDP (the peer)."""

import importlib.util
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.peers import EAGER
from bench.workloads import Workload
from harness.events import events
from harness.launchers import Launcher
from harness.process import Environment, Failure, execute
from harness.programs import DTRAIN, Keys, flags, python_environment

# dtrain keeps freed memory and uses huge pages. For a fair comparison, these variables make the peer do so
# too.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass(frozen=True)
class Result:
    samples_per_s: float
    loss: float
    """The mean loss over the timed steps, which shows whether dtrain and the peer did the same work."""
    memory_mb: float
    """The peak resident memory of the rank that used most."""
    start_s: float = 0
    """Start-up time: from the launch to the end of the first step, less the time of an ordinary step."""
    operations: float = 0
    """FLOPs per sample, or 0 if they were not counted."""
    run: Path | None = None
    """The run folder, if this result is dtrain's."""


def missing_peer_requirement(device: str, compiled: bool) -> str | None:
    """Returns why this Python cannot run the peer, or None if it can."""
    if not importlib.util.find_spec("torch"):
        return f"{sys.executable} has no PyTorch; name one that has in DTRAIN_PYTHON"
    if not compiled:
        return None
    if device == "cpu" and not shutil.which(os.environ.get("CXX", "g++")):
        return "torch.compile needs a C++ compiler, and there is none"
    if device == "cuda" and not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "torch.compile needs a C compiler, and there is none"
    if device == "cuda" and not importlib.util.find_spec("triton"):
        return "torch.compile needs Triton, and it is not installed"
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        return "torch.compile needs Python's headers, and they are not installed"
    return None


def run_peer(
    name: str,
    module: Sequence[object],
    launcher: Launcher,
    ranks: int,
    scratch: Path,
    deadline: float | None = None,
) -> dict[str, float]:
    """Runs a Python module under tools/, with its arguments, on all ranks.

    Returns the result that it prints.
    """
    command = [
        *launcher.prefix(ranks),
        sys.executable,
        "-m",
        *module,
        "--rendezvous",
        launcher.rendezvous(scratch),
    ]
    output = execute(name, command, PEER_ENVIRONMENT | python_environment(), deadline)
    if not (printed := re.search(r"result (\{.*\})", output)):
        raise Failure("DDP printed no result", output)
    result: dict[str, float] = json.loads(printed[1])
    return result


@dataclass(frozen=True)
class Benchmark:
    """Times one workload in dtrain and in the peers.

    The methods raise Failure on an error. A `deadline` is a value of time.monotonic().
    """

    workload: Workload
    launcher: Launcher
    ranks: int
    threads: int
    device: str
    scratch: Path
    static_shapes: int = 12
    """The most batch shapes that the reduce-overhead peer compiles separately.

    With more, it uses dynamic sizes.
    """

    @property
    def all_steps(self) -> int:
        return self.workload.warmup + self.workload.steps

    @property
    def recorded_run(self) -> Path:
        return self.scratch / "recorded"

    def _model_keys(self, deadline: float | None) -> Keys:
        """Returns the key that names an exported model's file. The first call exports the model."""
        if not (name := self.workload.huggingface):
            return {}
        file = self.scratch / f"{name}.pt2"
        if not file.exists():
            command = [sys.executable, "-m", "bench.huggingface", name, file]
            execute("the export", command, python_environment(), deadline)
        return {"model.file": file}

    def _dtrain(
        self, run: Path, steps: int, keys: Keys, deadline: float | None, environment: Environment = None
    ) -> None:
        settings = {
            "config": self.workload.config,
            **self.workload.keys,
            **self._model_keys(deadline),
            "data.train": self.workload.shards,
            "run.dir": run,
            "run.device": self.device,
            "run.threads": self.threads,
            "run.precision": self.workload.precision,
            "run.stop_after": f"{steps}steps",
            "data.valid": "",
            # Each rank keeps the workload's batch, however many ranks there are.
            "scale.max_batch": "none",
        }
        command = [*self.launcher.prefix(self.ranks), DTRAIN, *flags({**settings, **keys})]
        execute("dtrain", command, environment, deadline)

    def record(self, deadline: float | None = None) -> None:
        """Makes an untimed dtrain run that records the initial weights, batches and learning rates for the
        peer.
        """
        if (self.recorded_run / f"checkpoints/step-{self.all_steps:08}.h5").exists():
            return
        shutil.rmtree(self.recorded_run, ignore_errors=True)
        self._dtrain(self.recorded_run, 0, {}, deadline)
        every_step = {"log.samples": "true", "log.every": "1step", "checkpoint.keep": 100}
        self._dtrain(self.recorded_run, self.all_steps, every_step, deadline)

    def time_dtrain(
        self, deadline: float | None = None, keys: Keys | None = None, environment: Environment = None
    ) -> Result:
        run = Path(tempfile.mkdtemp(dir=self.scratch, prefix="timed-"))
        warmup = self.workload.warmup
        self._dtrain(
            run, self.all_steps, {"log.every": f"{warmup}steps", **(keys or {})}, deadline, environment
        )
        timed = [event for event in events(run, "step") if event["step"] > warmup]
        if not timed:
            raise Failure(
                f"on {self.ranks} ranks, {self.workload.config} ends before the clock starts. Use fewer."
            )
        seconds = sum(event["samples"] / event["samples_per_s"] for event in timed)
        loss = sum(event["loss"] * event["count"] for event in timed) / sum(event["count"] for event in timed)
        return Result(
            sum(event["samples"] for event in timed) / seconds, loss, timed[-1]["max_memory_mb"], run=run
        )

    def time_start(self) -> float:
        run = Path(tempfile.mkdtemp(dir=self.scratch, prefix="start-"))
        log, began = run / "metrics.jsonl", time.monotonic()
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self._dtrain, run, 2, {"log.every": "1step"}, None)
            while not running.done() and not (log.exists() and '"samples_per_s"' in log.read_text()):
                time.sleep(0.02)
            seconds = time.monotonic() - began
            running.result()
        ordinary: float = sum(events(run, "step")[1]["time"].values())
        return seconds - ordinary

    @property
    def _launch_flags(self) -> list[str]:
        precision = events(self.recorded_run, "start")[0]["precision"]
        return flags({"threads": self.threads, "device": self.device, "precision": precision})

    def peak(self) -> float:
        """Measures the machine's peak FLOP/s, summed over all ranks."""
        module = ["bench.peak", *self._launch_flags]
        return run_peer("the peak FLOP/s measurement", module, self.launcher, self.ranks, self.scratch)[
            "peak"
        ]

    def time_peer(self, peer: str = EAGER, deadline: float | None = None, count: bool = False) -> Result:
        own = flags({"warmup": self.workload.warmup, "peer": peer, "static-shapes": self.static_shapes})
        if self.workload.huggingface:
            own += ["--huggingface", self.workload.huggingface]
        module = ["bench.ddp", self.recorded_run, *own, *self._launch_flags, *["--count"] * count]
        began = time.time()
        found = run_peer(f"the {peer} peer", module, self.launcher, self.ranks, self.scratch, deadline)
        return Result(start_s=found.pop("first_step_at") - began, run=None, **found)
