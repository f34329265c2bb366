"""A run that is stopped, killed or moved resumes to the same result, and refuses changed settings."""

import os
import shutil
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from jobs import ENDLESS, Job
from programs import (
    DTRAIN,
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    execute,
    finish,
    refusal,
    start,
    train,
    train_flags,
    write_shards,
)

NOISY = {
    "transformer": {"model.dropout": 0.2, "optim.clip": 1},
    "cnn": {
        "model.dropout": 0.2,
        "augment.flip": "true",
        "augment.crop": 1,
        "optim.name": "sgd",
        "optim.lr": 0.01,
    },
    "mlp": {"model.dropout": 0.2, "optim.name": "adam"},
    "conformer": {"model.dropout": 0.2, "optim.clip": 1},
}


def as_bytes(weights):
    return {name: values.tobytes() for name, values in weights.items()}


@pytest.mark.parametrize(
    "model",
    [pytest.param(name, marks=[pytest.mark.quick] if name == "transformer" else []) for name in NOISY],
)
def test_a_run_stopped_in_warmup_mid_epoch_and_at_an_epochs_end_equals_an_unbroken_one(recipes, model):
    keys = recipes[model] | NOISY[model] | {"schedule.warmup": "4steps", "log.samples": "true"}
    whole = train(keys | {"data.workers": 3, "data.prefetch": 9}, "whole", ranks=2)
    epoch = whole.events("start")[0]["steps_per_epoch"]

    broken = train(keys | {"run.stop_after": "2steps"}, ranks=2)
    assert broken.status() == "stopped"
    for span in ("5steps", f"{epoch - 7}steps"):
        dtrain("--run.dir", "run", "--run.stop_after", span, ranks=2)
    dtrain("--run.dir", "run", ranks=2)

    assert broken.column("start", "step") == [0, 2, 7, epoch]
    assert broken.column("end", "reason") == ["stopped"] * 3 + ["finished"]
    assert_same_weights(whole.weights(), broken.weights())
    assert broken.samples() == whole.samples()
    for field in ("step", "epoch", "loss", "lr"):
        assert broken.column("step", field) == whole.column("step", field)


@pytest.mark.parametrize("model", NOISY)
def test_a_reproducible_run_has_the_same_bits_on_any_ranks(recipes, model):
    keys = recipes[model] | NOISY[model] | {"batch.lanes": 4, "run.reproducible": "true"}
    whole = train(keys, "whole")
    # Every model runs on each number of ranks below, for some of its steps.
    for ranks in (2, 3, 4) if model == "mlp" else ():
        assert as_bytes(train(keys, f"on {ranks}", ranks).weights()) == as_bytes(whole.weights())
    moved = train(keys | {"run.stop_after": "3steps"}, ranks=4)
    dtrain("--run.dir", "run", "--run.stop_after", "5steps", ranks=2)
    dtrain("--run.dir", "run", ranks=3)
    assert as_bytes(moved.weights()) == as_bytes(whole.weights())
    assert moved.column("step", "loss") == whole.column("step", "loss")


@pytest.mark.parametrize("model", NOISY)
def test_without_run_reproducible_the_first_losses_agree_on_any_ranks(recipes, model):
    keys = recipes[model] | NOISY[model] | {"batch.lanes": 4, "schedule.length": "20steps"}
    expected = train(keys, "alone").column("step", "loss")
    assert len(expected) == 20
    for ranks in (2, 3, 4) if model == "mlp" else (3,):
        assert train(keys, f"on {ranks}", ranks).column("step", "loss") == pytest.approx(
            expected, abs=1e-4, rel=0
        )


def test_fewer_ranks_keep_the_lanes_and_the_learning_rate_and_more_are_refused(recipes):
    keys = recipes["mlp"] | {"scale.reference_batch": 4}
    run = train(keys | {"run.stop_after": "3steps"}, ranks=2)
    assert "give --batch.lanes 3" in refusal(keys, ranks=3)
    train(keys)
    assert run.column("start", "lanes") == [2, 2]
    assert run.column("start", "peak_lr") == pytest.approx([0.001 * 2**0.5] * 2)


def test_a_killed_run_resumes_and_logs_each_step_once(recipes):
    keys = recipes["cnn"] | {
        "schedule.length": "2000steps",
        "checkpoint.every": "70steps",
        "log.samples": "true",
    }
    process = start(DTRAIN, *train_flags(keys))
    metrics = Path("run/metrics.jsonl")
    while process.poll() is None and not (
        Run("run").latest.exists() and metrics.read_text().count("\n") > 90
    ):
        time.sleep(0.002)
    os.kill(process.pid, signal.SIGKILL)
    finish(process)
    assert Run("run").status() == "running"

    run, whole = train(keys), train(keys, "whole")
    assert run.column("start", "step")[1] >= 70
    assert run.column("step", "step") == list(range(1, 2001))
    assert run.samples() == whole.samples()
    assert_same_weights(run.weights(), whole.weights())


def test_a_finished_run_says_so_and_trains_on_if_made_longer(recipes):
    run = train(recipes["mlp"])
    metrics = (run.folder / "metrics.jsonl").read_text()
    assert "already finished" in dtrain("--run.dir", "run").stdout
    assert (run.folder / "metrics.jsonl").read_text() == metrics
    dtrain("--run.dir", "run", "--schedule.length", "3epochs")
    assert run.column("end", "step") == [52, 78]


@pytest.mark.quick
def test_changed_keys_are_shown_and_refused(recipes):
    keys = recipes["mlp"] | {"run.stop_after": "3steps"}
    run = train(keys)
    message = refusal(keys | {"optim.lr": 0.5, "log.every": "2steps"})
    assert "optim.lr: '0.001' -> '0.5'" in message
    assert "--accept-changes" in message
    assert "log.every" not in message
    assert "model.width: '16' -> '32'" in error_of(
        dtrain("--run.dir", "run", "--model.width", 32, "--accept-changes", status=2)
    )
    assert run.status() == "stopped"
    dtrain("--run.dir", "run", "--optim.lr", 0.5, "--accept-changes")
    assert run.column("start", "peak_lr") == [0.001, 0.5]


def test_accepted_changes_outlive_a_kill_but_an_edited_config_is_not_accepted(recipes):
    keys = recipes["mlp"] | ENDLESS
    run = train(keys | {"run.stop_after": "3steps"})
    with Job(
        keys | {"optim.lr": 0.0005}, prefixes={0: ["sh", "-c", 'exec "$@" --accept-changes', "sh"]}
    ) as job:
        job.wait_for_step(5)
    dtrain("--run.dir", "run", "--run.stop_after", "1step")
    assert run.column("start", "peak_lr") == [0.001, 0.0005, 0.0005]
    config = run.folder / "config.ini"
    config.write_text(config.read_text().replace("lr = 0.0005", "lr = 0.5"))
    assert "'0.0005' -> '0.5'" in error_of(dtrain("--run.dir", "run", status=2))


def test_a_best_model_is_saved_even_if_its_last_step_was_skipped(recipes, vectors):
    inputs = np.full((8, 5), np.nan, np.float32)
    inputs[:7] = 1
    keys = {"data.train": write_shards("data", inputs, np.ones((8, 2))), "data.valid": vectors}
    run = train(
        recipes["mlp"]
        | keys
        | {"valid.every": "1step", "checkpoint.keep_best": 9, "schedule.length": "4epochs"}
    )
    assert sum(run.column("step", "skipped")) == 4
    assert len(list(run.folder.glob("checkpoints/step-*"))) == 8


def test_the_data_may_move_but_not_change(recipes, vectors):
    keys = recipes["mlp"] | {"run.stop_after": "3steps"}
    run = train(keys)
    shutil.copytree(vectors, "moved")
    train(keys | {"data.train": "moved"})
    assert run.column("end", "step") == [3, 6]
    with h5py.File("moved/part-001.h5", "a") as file:
        file["target"][...] *= 2
    assert "training data has changed" in refusal(keys | {"data.train": "moved"})


def test_the_saved_config_means_the_same_run_from_any_folder(recipes, vectors):
    odd = Path('a "data" #set; é')
    shutil.copytree(vectors, odd)
    first = train(
        recipes["mlp"] | {"data.train": odd, "optim.name": "sgd", "run.reproducible": "true"}, ranks=2
    )
    Path("elsewhere").mkdir()
    dtrain("--config", "../run/config.ini", "--run.dir", "again", cwd="elsewhere")
    assert_same_weights(first.weights(), Run("elsewhere/again").weights())


def test_a_failed_save_is_an_error_and_leaves_the_older_checkpoint(recipes):
    run = train(recipes["cnn"] | {"run.stop_after": "2steps"})
    before = run.latest.read_bytes()
    # A folder in the way of the temporary file fails the write, even for root.
    blocked = 'mkdir -p "run/checkpoints/.step-00000004.h5.tmp-$(uname -n)-$$/in-the-way"; exec "$@"'
    command = [DTRAIN, "--run.dir", "run", "--run.stop_after", "2steps"]
    assert "cannot write" in error_of(execute("sh", "-c", blocked, "sh", *command, status=1))
    assert run.latest.read_bytes() == before
    assert run.status() == "failed"


def test_a_new_run_overwrites_nothing(recipes):
    Path("mine").mkdir()
    Path("mine/config.ini").write_text("precious")
    assert "would overwrite its config.ini" in refusal(recipes["mlp"], "mine")
    assert Path("mine/config.ini").read_text() == "precious"
    for process in [start(DTRAIN, *train_flags(recipes["mlp"], "")) for _ in range(2)]:
        assert finish(process).returncode == 0
    assert [Run(folder).status() for folder in Path("runs").glob("regress-*")] == ["finished"] * 2


def test_a_run_that_has_no_checkpoint_yet_is_not_overwritten_by_another(recipes):
    keys = recipes["mlp"] | {"optim.name": "sgd", "optim.lr": 1e20}
    refusal(keys, status=1)
    assert "task: 'regress' -> 'classify'" in refusal(recipes["cnn"])
    dtrain(*train_flags(recipes["cnn"]), "--config", "/dev/null", "--accept-changes")
    assert Run("run").status() == "finished"


def test_a_shorter_schedule_does_not_make_a_stopped_run_finished(recipes):
    run = train(recipes["mlp"] | {"run.stop_after": "30steps"})
    assert "has already taken 30" in error_of(
        dtrain("--run.dir", "run", "--schedule.length", "1epoch", status=2)
    )
    assert run.status() == "stopped"


def test_after_a_resume_without_validation_the_newest_weights_are_used_and_the_best_is_kept(recipes, vectors):
    train(recipes["mlp"] | {"data.valid": vectors, "run.stop_after": "1epoch", "checkpoint.keep": 1})
    dtrain("--run.dir", "run", "--data.valid", "")
    assert "from step 52." in dtrain("eval", "run", "--data", vectors).stderr
    assert Path("run/checkpoints/step-00000026.h5").exists()
