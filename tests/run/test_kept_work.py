"""No sequence of launches, stops and changed keys loses a run's best checkpoint or its newest step."""

import json
import os
import shutil
import signal
from pathlib import Path
from random import Random

import h5py
import numpy as np
import pytest

from harness.programs import flags
from jobs import ENDLESS, Job, Launch, as_prefix, file_system
from programs import Run, dtrain, error_of, ragged_pairs, refusal, shard, train, write_shards


def saved_steps(folder="run"):
    """Returns the step of each checkpoint, by its name."""
    steps = {}
    for path in Path(folder, "checkpoints").glob("[!.]*.h5"):
        with h5py.File(path) as file:
            steps[path.name] = int(file.attrs["step"])
    return steps


def noisy(name, count, seed):
    """Writes data that a model soon overfits, so that its best checkpoint is an old one."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 12))
    return write_shards(name, x, (x[:, 0] + random.normal(size=count) > 0).astype(int))


CHANGES = {
    "valid.metric": ["loss", "accuracy"],
    "data.valid": ["first", "second", ""],
    "valid.ema": ["true", "false"],
    "checkpoint.keep": [1, 2, 4],
    "checkpoint.keep_best": [1, 3],
    "checkpoint.each_epoch": ["true", "false"],
    "optim.lr": [0.01, 0.03],
    "model.width": [8, 16],
}
STOPS = ["run.stop_after", signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def launch_and_stop(arguments, random):
    """Launches the run, and ends it in a random way at a random moment. Returns its exit status."""
    stop = random.choice(STOPS)
    if stop == "run.stop_after":
        arguments = [*arguments, "--run.stop_after", f"{random.randrange(30)}steps"]
    with Launch(arguments) as launch:
        if stop != "run.stop_after":
            launch.wait_for_steps(random.choice([0, 1, 5, 25]))
            launch.process.send_signal(stop)
        return launch.process.wait(200), stop


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 14))])
def test_random_launches_signals_kills_and_changes_keep_the_best_and_the_newest_step(seed):
    random = Random(seed)
    noisy("first", 60, 1)
    noisy("second", 60, 2)
    keys = {"task": "classify", "data.train": noisy("data", 40, 0), "data.valid": "first", "run.dir": "run"}
    keys |= {
        "model.width": 8,
        "optim.lr": 0.03,
        "optim.ema": 0.5,
        "schedule.name": "constant",
        "run.threads": 1,
    }
    keys |= {
        "schedule.warmup": "0steps",
        "valid.every": "3steps",
        "checkpoint.every": "2steps",
        "log.every": "1step",
    }
    keys |= {"valid.metric": "loss", "batch.size": 8} | ENDLESS
    Path("empty.ini").touch()
    dtrain(*flags(keys | {"run.stop_after": "4steps"}))
    run, newest, best_of, bases = Run("run"), 4, {}, [("loss", "first", "true")]
    for _ in range(12):
        change = {
            key: random.choice(CHANGES[key]) for key in random.sample(sorted(CHANGES), random.randrange(3))
        }
        given = keys | {"config": "empty.ini"} if random.random() < 0.3 else {"run.dir": "run"}
        if random.random() < 0.15:
            Path("run/config.ini").unlink(missing_ok=True)
        status, stop = launch_and_stop([*flags(given | change), "--accept-changes"], random)
        if change.get("model.width") != 16:
            assert status == (-stop if stop == signal.SIGKILL else 0)

        steps = saved_steps()
        if len(run.events("start")) > len(bases):
            settings = dict(
                line.split(" =", 1)
                for line in Path("run/.launched.ini").read_text().splitlines()
                if " =" in line
            )
            # `ema` is in [optim] too, but the one in [valid] comes later.
            bases.append(
                (settings["metric"].strip(), Path(settings["valid"].strip()).name, settings["ema"].strip())
            )
        logged = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().split("\n")[:-1]]
        assert max(steps.values()) >= max([newest, *run.column("checkpoint", "step")])
        newest = max(steps.values())
        if status == 0 and logged[-1]["event"] == "end":
            assert steps["latest.h5"] == newest == logged[-1]["step"]

        # A validation counts once a checkpoint has recorded it, which a kill may have come before.
        launch, best_of = -1, {}
        for event in logged:
            launch += event["event"] == "start"
            if event["event"] == "valid" and event["step"] <= newest:
                metric = bases[launch][0]
                score = (event[metric] * (1 if metric == "loss" else -1), event["loss"], event["step"])
                best_of[bases[launch]] = min(best_of.get(bases[launch], score), score)
        assert {score[2] for score in best_of.values()} <= set(steps.values())
        assert all(Path(f"run/by-class/step-{score[2]:08}.json").exists() for score in best_of.values())
    assert best_of


@pytest.mark.quick
def test_another_metric_and_a_config_file_with_a_lower_keep_delete_nothing():
    keys = {
        "task": "classify",
        "data.train": noisy("data", 40, 0),
        "data.valid": noisy("held", 60, 1),
        "optim.lr": 0.03,
    }
    keys |= {
        "schedule.length": "99epochs",
        "valid.metric": "loss",
        "config": "/dev/null",
        "checkpoint.every": "5steps",
    }
    train(keys | {"checkpoint.keep": 6, "run.stop_after": "80steps"})
    before = saved_steps()
    assert before["best.h5"] < 50
    run = train(keys | {"valid.metric": "accuracy", "run.stop_after": "2steps"})
    assert set(saved_steps().values()) == {before["best.h5"], 60, 65, 70, 75, 80, 82}
    assert "checkpoints_kept" in run.column("warning", "kind")
    train(keys | {"checkpoint.keep": 1, "run.stop_after": "2steps"})
    after = saved_steps()
    assert (set(after.values()), after["best.h5"]) == ({before["best.h5"], 82, 84}, before["best.h5"])


def test_a_run_takes_its_config_from_its_checkpoint_and_is_not_begun_again_without_one(recipes):
    train(recipes["mlp"] | {"run.stop_after": "5steps"})
    shutil.copytree("run/checkpoints", "copy/checkpoints")
    dtrain("--run.dir", "copy")
    assert Run("copy").column("start", "step") == [5]
    assert "give --run.dir" in error_of(dtrain("--run.dir", "run/checkpoints", status=2))
    shutil.rmtree("run/checkpoints")
    log = Path("run/metrics.jsonl").read_text()
    assert "has lost its checkpoints" in error_of(dtrain("--run.dir", "run", status=2))
    assert Path("run/metrics.jsonl").read_text() == log


@pytest.mark.parametrize("field", ["input", "target"])
def test_one_changed_value_in_a_plain_file_is_noticed(field):
    keys = {"task": "classify", "data.train": noisy("data", 1000, 0), "run.stop_after": "1step"}
    train(keys)
    with h5py.File("data/part-000.h5", "r+") as file:
        file[field][501] = 1 - file[field][501]
    assert "training data has changed" in refusal(keys)


@pytest.mark.parametrize("saved", [True, False])
def test_data_that_is_unreadable_at_a_requeue_is_worth_a_retry(saved):
    train({"task": "classify", "data.train": noisy("data", 40, 0), "run.stop_after": "1step"})
    if not saved:
        shutil.rmtree("run/checkpoints")
        Path("run/metrics.jsonl").write_text("")
        Path("run/status").write_text("running\n")
    Path("data").rename("unmounted")
    dtrain("--run.dir", "run", env={"SLURM_RESTART_COUNT": "1", "DTRAIN_JOB_NOTES": "notes"}, status=1)
    dtrain("--run.dir", "run", env={"DTRAIN_JOB_NOTES": "notes"}, status=2)
    assert Path("notes").read_text() == "cause cluster\ncause input\n"


def test_the_steps_before_a_damaged_sample_are_saved():
    Path("data.csv").write_text("a,b\n" + "".join(f"{i},{i % 2}\n" for i in range(64)))
    shard("table", "data.csv", "--target", "b", "--out", "data")
    keys = {
        "task": "classify",
        "data.train": "data",
        "batch.size": 1,
        "log.samples": "true",
        "data.prefetch": 1,
    }
    (late,) = train(keys | {"run.stop_after": "40steps"}, "trial").samples()[-1]["samples"]
    with h5py.File("data/shard-0000.h5", "r+") as file:
        file["input"][late] += 1
    assert "does not match its checksum" in refusal(keys, ranks=1)
    assert saved_steps()["latest.h5"] == 39


@pytest.mark.parametrize("how", ["moved", "deleted"])
def test_a_job_whose_folder_is_gone_says_so(recipes, how):
    with Job(
        recipes["mlp"] | ENDLESS | {"checkpoint.every": "20steps"}, ranks=2, env={"DTRAIN_JOB_NOTES": "notes"}
    ) as job:
        job.wait_for(job.run.latest.exists)
        os.rename("run", "elsewhere")
        if how == "deleted":
            shutil.rmtree("elsewhere", ignore_errors=True)
        assert "the run's folder run is gone" in error_of(job.end(status=2))
    assert Path("notes").read_text().endswith("cause input\n")
    assert not Path("run").exists()


def test_deleting_the_later_steps_goes_back_even_if_an_alias_is_left_of_them():
    keys = {"task": "classify", "data.train": noisy("data", 64, 0), "checkpoint.each_epoch": "true"}
    run = train(keys | {"schedule.length": "5epochs"})
    for name in ("latest.h5", "step-00000006.h5", "step-00000008.h5", "step-00000010.h5"):
        Path("run/checkpoints", name).unlink()
    last_epoch = max(Path("run/checkpoints").glob("epoch-*"))
    os.link(last_epoch, "run/checkpoints/best.h5")
    for _ in range(2):
        dtrain("--run.dir", "run", "--run.stop_after", "1step")
    assert run.column("start", "step")[1:] == [4, 5]
    assert Path("run/checkpoints/best.h5.replaced").samefile(last_epoch)


def test_a_run_that_has_moved_is_not_begun_again_and_may_take_the_place_of_its_source():
    train({"task": "classify", "data.train": noisy("data", 64, 0), "run.stop_after": "1step"}, "a")
    dtrain("--run.from", "a/checkpoints/latest.h5", "--run.dir", "b", "--run.stop_after", "1step")
    shutil.rmtree("a")
    Path("b").rename("a")
    assert "has moved from" in error_of(dtrain("--config", "a/config.ini", status=2))
    dtrain("--run.dir", "a")
    assert Run("a").column("start", "step") == [1, 2]


def test_run_from_reads_one_checkpoint_even_if_the_old_run_saves_meanwhile():
    data = noisy("data", 64, 0)
    train({"task": "classify", "data.train": data, "run.stop_after": "1step"}, "old")
    Path("gate").touch()
    stuck = as_prefix(file_system(path="part-", gate=Path("gate").absolute()))
    with Job(
        {"run.from": "old/checkpoints/latest.h5", "run.stop_after": "0steps"}, prefixes={0: stuck}
    ) as job:
        job.wait_for(Path("gate.reached").exists)
        dtrain("--run.dir", "old")
        Path("gate").unlink()
        job.end()
    with h5py.File(job.run.latest) as file:
        assert (file.attrs["step"], file["optimizer/step"][()]) == (1, 1)


def test_another_limit_on_decoding_keeps_the_best_so_far(recipes):
    words = write_shards("few", *ragged_pairs(8, longest=6))
    keys = recipes["transformer"] | {"data.valid": words, "valid.every": "2steps"}
    train(keys | {"checkpoint.keep": 1, "run.stop_after": "2steps", "valid.metric": "loss"})
    dtrain("--run.dir", "run", "--decode.max_extra", 1, "--run.stop_after", "4steps")
    assert "step-00000002.h5" in saved_steps()


@pytest.mark.parametrize("model", ["mlp", "transformer"])
def test_a_run_that_began_with_the_former_limit_on_decoding_goes_on_with_its_best(recipes, model):
    keys = recipes[model] | {"data.valid": recipes[model]["data.train"], "valid.every": "1step"}
    keys |= {"valid.metric": "loss", "optim.lr": 0, "schedule.length": "9steps", "run.stop_after": "1step"}
    train(keys | {"decode.max_extra": 10})
    Path("my.ini").write_text("")
    dtrain("--config", "my.ini", "--run.dir", "run", *flags(keys))
    assert (saved_steps()["best.h5"], saved_steps()["latest.h5"]) == (1, 2)
