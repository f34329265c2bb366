"""Signals and time limits end a launch with one checkpoint, and lose nothing."""

import signal
import time
from pathlib import Path

import h5py
import pytest

from jobs import ENDLESS, Job, as_prefix, file_system
from programs import (
    ROOT,
    Run,
    assert_same_weights,
    dtrain,
    execute,
    random_images,
    train,
    train_flags,
    write_shards,
)


@pytest.mark.parametrize(
    ("number", "ranks"),
    [
        pytest.param(signal.SIGUSR1, [2], marks=pytest.mark.quick),
        (signal.SIGTERM, [0]),
        (signal.SIGTERM, [1, 2, 0]),
        (signal.SIGUSR1, []),
    ],
)
def test_a_signal_to_one_rank_or_all_or_mpirun_gives_one_checkpoint_at_one_step(recipes, number, ranks):
    keys = recipes["cnn"] | ENDLESS | {"log.samples": "true"}
    with Job(keys, ranks=3) as job:
        job.wait_for_step(5)
        for rank in ranks:
            job.signal(rank, number)
            time.sleep(0.003)
        if not ranks:
            job.process.send_signal(number)
        assert "on a signal" in job.end().stdout
    run = job.run
    [end] = run.events("end")
    assert (run.status(), end["cause"], run.column("checkpoint", "step")) == (
        "stopped",
        "signal",
        [end["step"]],
    )
    assert [record["lane"] for record in run.samples() if record["step"] >= end["step"]] == [0, 1, 2]
    asked = train(keys | {"run.stop_after": f"{end['step']}steps"}, "asked", ranks=3)
    assert_same_weights(run.weights(), asked.weights())


@pytest.mark.parametrize("at", [4, 8], ids=["midway", "at the end"])
def test_a_validation_that_a_signal_cuts_short_is_done_by_the_next_launch(recipes, at):
    keys = recipes["cnn"] | {
        "data.valid": write_shards("held", *random_images(600, seed=1)),
        "valid.every": f"{at}steps",
        "schedule.length": "8steps",
        "scale.reference_batch": 24,
    }
    prefixes = {1: as_prefix(file_system(path="/held/", delay_ms=20))}
    with Job(keys, ranks=2, prefixes=prefixes) as job:
        job.wait_for_step(at)
        job.signal(1, signal.SIGUSR1)
        job.end()
    run = job.run
    assert (run.status(), run.column("end", "step"), run.events("valid")) == ("stopped", [at], [])

    train(keys, ranks=2)
    whole = train(keys, "whole", ranks=2)
    assert run.status() == "finished"
    for field in ("step", "loss"):
        assert run.column("valid", field) == whole.column("valid", field)
    assert_same_weights(run.weights(), whole.weights())
    with h5py.File("run/checkpoints/best.h5") as ours, h5py.File("whole/checkpoints/best.h5") as theirs:
        assert ours.attrs["step"] == theirs.attrs["step"]


@pytest.mark.quick
def test_a_launch_stops_ahead_of_slurms_end_time_and_tells_the_job_script(recipes):
    environment = {"SLURM_JOB_END_TIME": str(int(time.time()) + 1000), "DTRAIN_JOB_NOTES": "notes"}
    done = dtrain(*train_flags(recipes["mlp"] | {"run.time_margin": "1h"}), ranks=2, env=environment)
    assert "ahead of the job's time limit" in done.stdout
    notes = [f"dir {Path('run').absolute()}", "lanes 2", "step 0", "step 1", "cause time_limit"]
    assert Path("notes").read_text().splitlines() == notes

    dtrain("--run.dir", "run", "--run.time_margin", "auto", env=environment)
    assert Run("run").column("end", "cause") == ["time_limit", "finished"]


def test_with_no_margin_given_a_launch_still_stops_for_the_end_time(recipes):
    # Start-up takes an unknown time, so try later end times until one falls during training.
    for seconds in (7, 30, 120):
        end = {"SLURM_JOB_END_TIME": str(int(time.time()) + seconds)}
        dtrain(
            *train_flags(recipes["mlp"] | ENDLESS | {"run.stop_after": f"{seconds}s", "log.every": "1h"}),
            env=end,
        )
        if Run("run").column("end", "cause")[-1] == "time_limit":
            return
    pytest.fail("it ran past the end time")


@pytest.mark.long
def test_killing_random_ranks_at_random_moments_changes_nothing():
    soak = ["python", "-m", "experiments.soak", "--kills", 300, "--seed", 1]
    assert "300 kills" in execute(*soak, env={"PYTHONPATH": str(ROOT / "tools")}, timeout=3600).stdout
