"""Every way of stopping a launch keeps its work."""

import ctypes.util
import os
import pty
import signal
import subprocess
from pathlib import Path

import h5py
import pytest
import torch

from jobs import ENDLESS, Job, Launch, as_prefix, file_system
from programs import DTRAIN, Run, assert_same_weights, execute, finish, read_group, train, train_flags
from user_models import Pixels, scripted, seeded


def assert_stopped_and_saved():
    run = Run("run")
    with h5py.File(run.latest) as file:
        assert (run.status(), file.attrs["step"]) == ("stopped", run.column("step", "step")[-1])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("INT", marks=pytest.mark.quick),
        "HUP",
        "QUIT",
        "USR2",
        "XCPU",
        "ALRM",
        "PWR",
        "RTMIN",
        "PIPE",
        "ABRT",
    ],
)
def test_any_signal_that_can_be_caught_saves(recipes, name):
    with Launch(train_flags(recipes["mlp"] | ENDLESS)) as launch:
        launch.wait_for_steps(3)
        launch.process.send_signal(getattr(signal, f"SIG{name}"))
        assert launch.process.wait(200) == 0
    assert_stopped_and_saved()


@pytest.mark.parametrize("library", ["", "libucs.so.0"], ids=["plain", "ucx"])
def test_under_nohup_a_hangup_is_ignored_and_cont_saves_without_stopping(recipes, library):
    """Many builds of MPI link UCX, which puts its own handler on HUP as it loads."""
    if library and not ctypes.util.find_library("ucs"):
        pytest.skip("UCX is not installed")
    prefix = ["nohup", "env", f"LD_PRELOAD={library}"]
    with Launch(train_flags(recipes["mlp"] | ENDLESS), prefix=prefix) as launch:
        launch.wait_for_steps(3)
        launch.process.send_signal(signal.SIGHUP)
        launch.process.send_signal(signal.SIGCONT)
        while launch.process.poll() is None and not Run("run").events("checkpoint"):
            launch.wait_for_steps(len(Run("run").events("step")) + 50)
        launch.wait_for_steps(len(Run("run").events("step")) + 50)
        assert (launch.process.poll(), Run("run").status()) == (None, "running")


class StuckInFifthStep(Pixels):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.calls.add_(1)
        x = self.norm(self.conv(x.permute(0, 3, 1, 2) / 255))
        while bool(self.calls == 5):
            self.calls.add_(0)
        return self.head(x.flatten(1))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_launchers_notice_saves_the_steps_before_one_that_does_not_end(images, ranks):
    keys = {"task": "classify", "data.train": images, "model.file": scripted(seeded(StuckInFifthStep))}
    keys["optim.shard"] = "true"
    with Job(keys, ranks=ranks) as job:
        job.wait_for_step(4)
        job.signal(0, signal.SIGCONT)
        job.wait_for(lambda: job.run.events("checkpoint"))
    whole = train(keys | {"run.stop_after": "4steps"}, "whole", ranks)
    for group in ["model", "optimizer/exp_avg"]:
        assert_same_weights(read_group(job.run.latest, group), read_group(whole.latest, group))
    assert train(keys | {"run.stop_after": "0steps"}).column("start", "step") == [0, 4]


class StuckInValidation(StuckInFifthStep):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.calls.add_(int(self.training))
        while bool(self.calls == 4) and not self.training:
            self.calls.add_(0)
        return self.head(self.norm(self.conv(x.permute(0, 3, 1, 2) / 255)).flatten(1))


@pytest.mark.parametrize("shard", ["false", "true"])
def test_a_launchers_notice_saves_the_steps_before_a_validation_that_does_not_end(images, shard):
    keys = {"task": "classify", "data.train": images, "model.file": scripted(seeded(StuckInValidation))}
    keys |= {"optim.ema": 0.9, "optim.shard": shard}
    with Job(keys | {"data.valid": images, "valid.every": "4steps"}, ranks=2) as job:
        job.wait_for_step(4)
        job.signal(0, signal.SIGCONT)
        job.wait_for(lambda: job.run.events("checkpoint"))
    whole = train(keys | {"run.stop_after": "4steps"}, "whole", ranks=2)
    for group in ["model", "ema"]:
        assert_same_weights(read_group(job.run.latest, group), read_group(whole.latest, group))


def test_an_output_that_is_closed_saves(recipes):
    with Launch(train_flags(recipes["mlp"] | ENDLESS), stdout=subprocess.PIPE) as launch:
        launch.process.stdout.readline()
        launch.process.stdout.close()
        assert launch.process.wait(200) == 0
    assert_stopped_and_saved()


def test_a_terminal_that_is_closed_saves(recipes):
    master, terminal = pty.openpty()
    take_terminal = ["sh", "-c", f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0', "sh"]
    with Launch(train_flags(recipes["mlp"] | ENDLESS), prefix=take_terminal) as launch:
        launch.wait_for_steps(3)
        os.close(terminal)
        os.close(master)
        assert launch.process.wait(200) == 0
    assert_stopped_and_saved()


def test_with_no_standard_streams_nothing_is_printed_into_the_runs_files(recipes):
    execute("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", DTRAIN, *train_flags(recipes["mlp"]))
    assert Run("run").status() == "finished"
    assert not [
        path
        for path in Path("run").rglob("*")
        if path.is_file() and b"finished at" in path.read_bytes() and path.suffix != ".html"
    ]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_signal_ends_a_start_up_that_is_stuck_and_changes_nothing(recipes, ranks):
    run = train(recipes["mlp"] | {"run.stop_after": "2steps"}, ranks=ranks)
    log = Path("run/metrics.jsonl").read_text()
    Path("gate").touch()
    stuck = as_prefix(file_system(path="part-", gate=Path("gate").absolute()))
    with Job(recipes["mlp"], ranks=ranks, prefixes={0: stuck}, env={"DTRAIN_JOB_NOTES": "notes"}) as job:
        job.wait_for(Path("gate.reached").exists)
        job.signal(ranks - 1, signal.SIGTERM)
        finish(job.process)
        assert "stopped during start-up" in (job.ids / "out").read_text()
    assert (Path("notes").read_text(), run.status()) == ("cause signal\n", "stopped")
    assert Path("run/metrics.jsonl").read_text() == log


def test_a_signal_during_staging_leaves_no_copy_and_no_run(recipes):
    Path("gate").touch()
    Path("disk").mkdir()
    stuck = as_prefix(file_system(path="dtrain-stage", gate=Path("gate").absolute()))
    with Job(recipes["mlp"] | {"data.stage": "disk"}, prefixes={0: stuck}) as job:
        job.wait_for(Path("gate.reached").exists)
        job.signal(0, signal.SIGINT)
        Path("gate").unlink()
        assert "stopped during start-up" in job.end().stdout
    assert (list(Path("disk").iterdir()), Path("run").exists()) == ([], False)


@pytest.mark.long
def test_by_default_a_run_saves_by_itself(recipes):
    run = train(recipes["mlp"] | ENDLESS | {"run.stop_after": "100s", "log.every": "10s"})
    assert len(run.events("checkpoint")) == 2
