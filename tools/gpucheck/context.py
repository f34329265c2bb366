"""The state that checks work with: Session is shared by all of them, and CheckContext belongs to one."""

import importlib.util
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpucheck.budget import Budget
from gpucheck.cases import MODEL_FILES, Case
from gpucheck.fast_path import require_fast_path
from harness.events import Event, events
from harness.launchers import Launcher
from harness.process import Environment, Failure, execute
from harness.programs import CONTRACT_TESTS, DTRAIN, SHARD, Keys, flags, python_environment

LANE_BATCH = 16
TORCH_IMPORT_TIMEOUT_S = 120
"""The longest that importing PyTorch should take, on a cold network file system."""


class NotRun(Exception):
    """A check cannot run on this machine. That is not a failure of dtrain."""


@dataclass
class Session:
    """The launcher, device, scratch folder and time budget that all checks share."""

    launcher: Launcher
    nodes: int
    available_ranks: int
    """The Slurm job's rank count, or the machine's GPU count.

    It is 0 if there is no GPU or the count is unknown.
    """
    device: str
    """The value of run.device. It may be "auto" until the first check has found the device."""
    scratch: Path
    quick: bool
    budget: Budget
    jobs: int = 1
    """How many checks may run in parallel."""
    launches: list[Event] = field(default_factory=list)
    """The start event of every launch on the device."""
    warnings: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    """dtrain's speed divided by that of each peer that finished the same work."""
    _locks: dict[Path, "threading.Lock"] = field(default_factory=dict)

    def lock(self, path: Path) -> "threading.Lock":
        """Returns the lock to hold while looking for, or creating, a file that several checks share."""
        return self._locks.setdefault(path, threading.Lock())

    @property
    def slots(self) -> int:
        """How many ranks can each have a GPU, or cores, to themselves."""
        return self.available_ranks or (1 if self.device == "cuda" else 2)

    @property
    def ranks(self) -> int:
        return max(self.slots, 2)

    @property
    def half_ranks(self) -> int:
        return self.ranks // 2

    @property
    def lanes(self) -> int:
        """One more lane than ranks, so that one rank takes two and gradient accumulation is checked too."""
        return self.ranks + 1

    @property
    def uses_test_device(self) -> bool:
        on_test_device = any("test device" in start["device_name"] for start in self.launches)
        return on_test_device or "standin" in DTRAIN.name + CONTRACT_TESTS.name

    @property
    def mode(self) -> str:
        if self.device != "cuda":
            return "cpu"
        return "test device" if self.uses_test_device else "gpu"

    @property
    def kernels(self) -> str | None:
        """The kernels that dtrain chose in the first launch, which leaves the choice to it."""
        return str(self.launches[0]["kernels"]) if self.launches else None

    @property
    def lacks_cuda_kernels(self) -> bool:
        return self.device == "cuda" and self.kernels == "aten"

    @property
    def uses_short_runs(self) -> bool:
        """Full recipes and long timings take minutes, so they run only on a real GPU and without --quick."""
        return self.quick or self.mode != "gpu"


@dataclass
class CheckContext:
    """One check's folder, measurements and output, with methods that launch dtrain for it."""

    session: Session
    folder: Path
    figures: dict[str, object] = field(default_factory=dict)
    """Measurements for the results file, which are kept whether the check passes or fails."""
    transcript: str = ""

    def require(self, condition: bool, message: str) -> None:
        if not condition:
            raise Failure(message)

    def launch(
        self,
        name: str,
        command: Sequence[object],
        ranks: int,
        environment: Environment = None,
        work: float = 0,
    ) -> str:
        """Runs a command on `ranks` ranks, and returns its output.

        `work` is the most seconds that the command needs after start-up, if that is more than a few.
        """
        session = self.session
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as private_tmp:
            # Give parallel launches separate TMPDIRs, or two mpiruns would race to create and remove one
            # session folder.
            variables = {**({"TMPDIR": private_tmp} if session.jobs > 1 else {}), **(environment or {})}
            argv = [*session.launcher.prefix(ranks), *command]
            output = execute(name, argv, variables, session.budget.deadline(work))
        self.transcript += f"$ {' '.join(map(str, command))}\n{output}"
        return output

    def train(
        self, run: Path, keys: Keys, ranks: int, environment: Environment = None, work: float = 0
    ) -> Event:
        """Trains on the session's device, unless `keys` names another. Returns the run's start event."""
        session = self.session
        settings: dict[str, object] = {
            "run.dir": run,
            "run.device": session.device,
            "run.threads": 1,
            # Time out before the launch's own limit, so that dtrain can report where a rank is stuck.
            "run.timeout": f"{session.budget.hang_timeout() / 2:.0f}s",
            **keys,
        }
        wanted = settings["run.device"]
        if wanted == "cuda" and ranks > session.slots:
            settings["run.share_gpus"] = "true"
        began = time.monotonic()
        self.launch(f"dtrain on {ranks} rank(s)", [DTRAIN, *flags(settings)], ranks, environment, work)
        if wanted == session.device and not work:
            session.budget.launches.append(time.monotonic() - began)

        start = events(run, "start")[-1]
        self.require(start["ranks"] == ranks, f"{ranks} ranks were started, and {start['ranks']} trained")
        is_as_asked = wanted == "auto" or (start["device"] == "cpu") == (wanted == "cpu")
        self.require(is_as_asked, f"run.device was {wanted}, and it trained on {start['device']}")
        if wanted == session.device:
            session.launches.append(start)
        if wanted == session.device and ranks == session.ranks:
            self.require(start["nodes"] == session.nodes, f"it saw {start['nodes']} of {session.nodes} nodes")
            session.warnings.update(
                {
                    event["kind"]: event["message"]
                    for event in events(run, "warning")
                    if "evidence" not in event
                }
            )
        require_fast_path(run, keys, environment)
        return start

    def model_keys(self, case: Case, dropout: float) -> dict[str, object]:
        if case.model not in MODEL_FILES:
            return {"model.name": case.model, "model.dropout": dropout}
        if not importlib.util.find_spec("torch"):
            raise NotRun(f"{sys.executable} has no PyTorch to write a model; name one in DTRAIN_PYTHON")
        module, extension = MODEL_FILES[case.model]
        file = self.session.scratch / f"{case.model}-{dropout}{extension}"
        with self.session.lock(file):
            if not file.exists():
                command = [sys.executable, "-m", module, file, dropout]
                deadline = self.session.budget.deadline(TORCH_IMPORT_TIMEOUT_S)
                execute(f"writing the {case.model} model", command, python_environment(), deadline)
        return {"model.file": file}

    def keys_for(self, case: Case, steps: int, dropout: float = 0) -> dict[str, object]:
        """Returns the config keys for a run of `steps` steps that is the same on any number of ranks.

        The first call for a dataset also shards it.
        """
        lanes = self.session.lanes
        shards = self.session.scratch / "data" / case.data.__name__ / "shards"
        with self.session.lock(shards):
            if not (shards / "manifest.json").exists():
                shards.parent.mkdir(parents=True, exist_ok=True)
                # Use so few samples that a run crosses the end of an epoch, where batches are smaller.
                source = case.data(shards.parent, 7 * LANE_BATCH * lanes + 5)
                command = [SHARD, *source, "--force", "--out", shards]
                execute("dtrain-shard", command, deadline=self.session.budget.deadline())
        return {
            "task": case.task,
            **self.model_keys(case, dropout),
            "data.train": shards,
            "data.valid": shards,
            "valid.every": f"{steps}steps",
            "batch.size": LANE_BATCH,
            "batch.lanes": lanes,
            "scale.reference_batch": LANE_BATCH * lanes,
            "schedule.length": f"{steps}steps",
            "schedule.warmup": "0steps",
            "log.every": "1step",
            **case.keys,
        }
