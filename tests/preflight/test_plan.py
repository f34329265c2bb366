"""dtrain plan, compared with the runs that it predicts."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from programs import Run, dtrain, error_of, flags, read_field, train, train_flags
from recorded_runs import rewrite

PREDICTED_FIELDS = ["ranks", "lanes", "global_batch", "scale", "peak_lr", "warmup_steps", "ramp_steps"]
PREDICTED_FIELDS += ["steps_per_epoch", "total_steps", "bucket_edges", "buckets", "excluded", "step"]


def plans(*arguments):
    return [json.loads(line) for line in dtrain("plan", *arguments, "--json").stdout.splitlines()]


def plan(keys, *more, folder="run"):
    (one,) = plans(*train_flags(keys, folder), *more)
    return one


def warnings_of(planned):
    return {warning["kind"] for warning in planned["warnings"]}


def assert_plan_matches_run(planned, run):
    start = run.events("start")[-1]
    assert {field: planned[field] for field in PREDICTED_FIELDS} == {
        field: start[field] for field in PREDICTED_FIELDS
    }
    assert planned["rates"] == [step["lr"] for step in run.events("step") if step["step"] > start["step"]]


@pytest.mark.parametrize(
    ("model", "ranks", "keys"),
    [
        ("transformer", 1, {}),
        pytest.param(
            "transformer", 3, {"scale.reference_batch": 100, "bucket.max_length": 10}, marks=pytest.mark.quick
        ),
        ("transformer", 2, {"bucket.agree": "false", "batch.lanes": 5, "schedule.length": "1epoch"}),
        ("conformer", 2, {"batch.accumulate": 2, "schedule.name": "cosine"}),
        ("cnn", 3, {"scale.reference_batch": 12, "optim.name": "sgd", "schedule.length": "40steps"}),
        ("mlp", 2, {"run.reproducible": "true"}),
    ],
)
def test_the_steps_and_learning_rates_are_exactly_those_of_the_run(recipes, model, ranks, keys):
    planned = plan(recipes[model] | keys, "--ranks-per-node", ranks, "--rates")
    assert not list(Path().iterdir())
    assert_plan_matches_run(planned, train(recipes[model] | keys, ranks=ranks))


@pytest.mark.parametrize("agree", ["true", "false"])
def test_padding_and_waiting_are_those_of_the_batches_that_the_run_draws(recipes, speech, agree):
    keys = recipes["conformer"] | {"bucket.agree": agree, "schedule.length": "1epoch", "log.samples": "true"}
    planned = plan(keys, "--ranks-per-node", 2)
    run = train(keys, ranks=2)
    lengths = np.array([len(sample) for sample in read_field(speech, "input")])
    padded_frames = [len(lane["samples"]) * lengths[lane["samples"]].max(initial=0) for lane in run.samples()]
    padded_frames = np.reshape(padded_frames, (-1, 2))
    assert planned["padding"] == pytest.approx(1 - lengths.sum() / padded_frames.sum())
    assert planned["waiting"] == pytest.approx(
        1 - padded_frames.sum() / (2 * padded_frames.max(axis=1).sum())
    )
    account = run.events("account")[-1]
    assert (account["padding"], account["same_bucket"]) == pytest.approx(
        (planned["padding"], planned["same_bucket"])
    )
    assert (planned["same_bucket"] == 1) == (agree == "true")


def test_plan_says_what_resuming_would_do_and_changes_nothing(recipes):
    run = train(recipes["transformer"] | {"run.stop_after": "9steps", "scale.reference_batch": 100})
    before = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    resume = ["--run.dir", "run", "--batch.lanes", 3]
    (planned,) = plans(*resume, "--ranks-per-node", 3, "--rates")
    assert "resumed at step 9" in dtrain("plan", *resume).stdout
    assert "optim.lr" in error_of(dtrain("plan", *resume, "--optim.lr", 1, status=2))
    assert before == {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    dtrain(*resume, ranks=3)
    assert_plan_matches_run(planned, run)
    finished = dtrain("plan", *resume, "--batch.lanes", 8)
    assert "nothing would be done" in finished.stdout
    assert ("changed" in finished.stdout, finished.stderr) == (False, "")


@pytest.mark.quick
def test_a_list_of_node_counts_shows_where_the_recipe_stops_scaling(recipes):
    keys = recipes["transformer"] | {"schedule.length": "100epochs", "scale.reference_batch": 100}
    arguments = [*flags(keys | {"schedule.warmup": "15epochs"}), "--nodes", "1,2,64"]
    assert "too little for 64 lanes" in plans(*arguments)[-1]["refusal"]
    arguments += ["--scale.max_batch", "none"]
    one, two, many = plans(*arguments)
    assert [each["global_batch"] for each in (one, two, many)] == [100, 200, 6400]
    assert (warnings_of(one), warnings_of(two)) == (set(), set())
    assert warnings_of(many) == {"too_few_steps", "warmup_too_short", "starved_batches"}
    done = dtrain("plan", *arguments)
    assert [line.split()[0] for line in done.stdout.splitlines()[-3:]] == ["1", "2", "64"]
    assert "on 64 nodes: " in done.stderr
    twice = dtrain("plan", *arguments, "--nodes", "64,64").stderr
    assert (twice.count("warning: "), "on 64 nodes" in twice) == (3, False)


def test_the_estimate_follows_the_measured_times_and_doctors_bandwidth(recipes):
    keys = recipes["mlp"] | {"batch.size": 1, "schedule.length": "100epochs", "scale.reference_batch": 1}
    run = train(keys | {"run.stop_after": "10steps"}, "timed")

    def a_tenth_of_a_second_a_step(events):
        (account,) = (event for event in events if event["event"] == "account")
        account["ranks"] |= {
            phase: [0] for phase in ("data", "wait", "reduce", "update", "saving", "logging")
        }
        account["ranks"] |= {"compute": [1], "startup": [5], "loading": [0]}
        return [event for event in events if event["event"] != "checkpoint"]

    rewrite(run.folder, a_tenth_of_a_second_a_step)
    alone = plan(keys, "--from", "timed")["estimate"]
    assert (alone["seconds"], alone["efficiency"]) == pytest.approx((5 + 1010, 1), rel=1e-3)
    assert "all-reduce is not counted" in dtrain("plan", *flags(keys), "--from", "timed", "--nodes", 2).stdout

    all_reduce_seconds = 0.05
    bandwidth = run.events("start")[0]["parameters"] * 4 / all_reduce_seconds
    doctor = {"event": "doctor", "nodes": 2, "ranks": 2, "device": "cpu", "bandwidth": bandwidth}
    Path("doctor.json").write_text(json.dumps(doctor))
    planned = plan(keys, "--from", "timed", "--nodes", 2)
    two = planned["estimate"]
    assert two["time"]["compute"] == pytest.approx(1010 / 2)
    assert two["time"]["reduce"] == pytest.approx(planned["total_steps"] * all_reduce_seconds)
    assert two["efficiency"] == pytest.approx(alone["seconds"] / (2 * two["seconds"]))
    assert two["node_hours"] == pytest.approx(2 * two["seconds"] / 3600)
    text = dtrain("plan", *flags(keys | {"model.width": 99}), "--from", "timed", "--nodes", "1,2").stdout
    assert "Times are estimates" in text
    assert "another model.width" in text
    relative = keys | {"data.train": os.path.relpath(keys["data.train"])}
    assert "had another" not in dtrain("plan", *flags(relative), "--from", "timed").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--nodes", 0], "nodes"),
        (["--nodes", "2,many"], "many"),
        (["--from", "absent"], "absent does not exist"),
        (["--doctor", "doctor.json"], "--from RUN"),
        (["--data.train", "absent"], "absent"),
        (["--data.valid", "absent"], "absent"),
    ],
)
def test_wrong_arguments_are_refused(recipes, arguments, expected):
    keys = {key: value for key, value in recipes["mlp"].items() if f"--{key}" not in arguments}
    assert expected in error_of(dtrain("plan", *train_flags(keys), *arguments, status=2))


def test_a_file_that_is_not_doctors_is_refused(recipes):
    train(recipes["mlp"], "timed")
    arguments = [
        "plan",
        *train_flags(recipes["mlp"]),
        "--from",
        "timed",
        "--doctor",
        Run("timed").folder / "status",
    ]
    assert "timed/status is not what dtrain doctor writes" in error_of(dtrain(*arguments, status=2))
