"""scale.max_batch: past it, more lanes split the same global batch. And wsd, whose runs can be lengthened."""

import json
import re
import shutil
from pathlib import Path

import pytest

from programs import ROOT, Run, assert_same_weights, dtrain, error_of, refusal, train, train_flags
from twins.run import read_lane_samples


def plans(*arguments):
    return [json.loads(line) for line in dtrain("plan", *arguments, "--json").stdout.splitlines()]


@pytest.mark.parametrize(
    ("model", "reference", "lanes"),
    [pytest.param("mlp", 4, 13, marks=pytest.mark.quick), ("transformer", 100, 24), ("conformer", 2, 9)],
)
def test_past_the_limit_the_steps_and_the_rates_stay_those_of_the_limit(recipes, model, reference, lanes):
    keys = recipes[model] | {"scale.reference_batch": reference, "log.samples": "true"}
    keys |= {"model.sync_norm": "false", "run.reproducible": "true", "batch.lanes": lanes}
    run = train(keys, ranks=2)
    (start,) = run.events("start")
    assert (start["global_batch"], start["max_batch"], start["scale"]) == (4 * reference, 4 * reference, 4)
    assert "scale.max_batch (auto) holds the global batch at" in run.done.stdout
    assert "the most that help are" in run.done.stdout
    fewer = train(keys | {"batch.lanes": 5}, "fewer")
    for field in ("lr", "samples"):
        assert run.column("step", field) == fewer.column("step", field)
    steps = read_lane_samples(run.folder)
    used = sorted(sample for step in steps for lane in step for sample in lane)
    assert used == sorted(2 * list(range(used[-1] + 1)))

    broken = train(keys | {"run.stop_after": "3steps"}, "broken", ranks=3)
    train(keys, "broken")
    assert_same_weights(run.weights(), broken.weights())


def test_none_lifts_the_limit_and_a_number_sets_it(recipes):
    keys = recipes["mlp"] | {"scale.reference_batch": 4, "batch.lanes": 16}
    for limit, batch in [("auto", 16), ("none", 64), (22, 22), (1000, 64)]:
        (planned,) = plans(*train_flags(keys | {"scale.max_batch": limit}))
        assert (planned["global_batch"], planned["scale"]) == (batch, batch / 4)
    for wrong in ("0", "-3", "1.5", "8k"):
        assert "write auto, none, or a whole number" in refusal(keys | {"scale.max_batch": wrong})


def test_lanes_too_small_for_batch_norm_raise_auto_a_little_and_are_then_refused(recipes):
    keys = recipes["cnn"] | {"scale.reference_batch": 12}
    assert train(keys | {"batch.lanes": 7}).column("start", "global_batch") == [56]
    message = refusal(keys | {"batch.lanes": 8}, "refused", ranks=2)
    room = "8 samples for BatchNorm: even if raised to 60, it has room for 7 lanes"
    for part in ("global batch to 48", room, "3 nodes of 2 ranks", "--scale.max_batch 64"):
        assert part in message
    planning = dtrain(
        "plan", *train_flags(keys | {"batch.lanes": 8}, "refused"), "--ranks-per-node", 2, status=2
    )
    assert message.startswith(error_of(planning))
    sizes = plans(*train_flags(keys, "refused"), "--nodes", "1,3,4", "--ranks-per-node", 2)
    assert [one.get("refusal") for one in sizes] == [None, None, message.splitlines()[0]]
    assert train(keys | {"batch.lanes": 8, "scale.max_batch": 64}, "lifted").status() == "finished"


def test_a_resume_on_more_lanes_keeps_the_limit_even_if_the_run_is_lengthened(recipes):
    keys = recipes["mlp"] | {"scale.reference_batch": 4, "log.samples": "true"}
    train(keys | {"run.stop_after": "7steps"})
    more = ["--batch.lanes", 12, "--schedule.length", "900epochs", "--run.stop_after", "5steps"]
    run = Run("run", dtrain("--run.dir", "run", *more, ranks=2))
    assert run.column("start", "global_batch") == [4, 16]
    used = sorted(sample for step in read_lane_samples(run.folder) for lane in step for sample in lane)
    assert used == list(range(101))


def test_an_automatic_limit_that_rose_does_not_rise_again_on_a_resume(recipes):
    train(recipes["cnn"] | {"scale.reference_batch": 12, "batch.lanes": 7, "run.stop_after": "1step"})
    assert "room for 7 lanes" in error_of(dtrain("--run.dir", "run", "--batch.lanes", 8, status=2))
    assert plans("--run.dir", "run")[0]["global_batch"] == 56
    assert plans("--run.dir", "run", "--batch.lanes", 6)[0]["global_batch"] == 48


@pytest.mark.parametrize("limit", [40, "none"])
def test_a_resume_keeps_a_stated_limit_unless_a_flag_asks_for_auto(recipes, limit):
    keys = recipes["mlp"] | {"scale.reference_batch": 4, "batch.lanes": 10}
    train(keys | {"scale.max_batch": limit, "run.stop_after": "1step"})
    assert plans(*train_flags(keys))[0]["global_batch"] == 40
    assert f"scale.max_batch: '{limit}' -> 'auto'" in refusal(keys | {"scale.max_batch": "auto"})
    run = Run("run", dtrain("--run.dir", "run", "--scale.max_batch", "auto", "--accept-changes"))
    assert run.column("start", "global_batch") == [40, 16]


def test_a_run_from_before_the_limit_resumes_with_the_batch_that_it_had():
    shutil.copytree(ROOT / "tests/formats/v2/run", "run")
    data = ROOT / "tests/formats/v1/shards"
    keys = ["--run.dir", "run", "--data.train", data, "--data.valid", data, "--batch.lanes", 7]
    for _ in range(2):
        run = Run("run", dtrain(*keys, "--schedule.length", "900epochs", "--run.stop_after", "2steps"))
        start = run.events("start")[-1]
        assert (start["global_batch"], start["max_batch"], start["scale"]) == (7, None, 7)
    recipe = re.sub(r"max_batch = auto", "max_batch = 3", Path("run/config.ini").read_text())
    Path("recipe.ini").write_text(recipe)
    assert "max_batch = 3" in recipe
    assert plans("--config", "recipe.ini", "--optim.lr", 0.01, "--accept-changes")[0]["global_batch"] == 7
    assert "give --scale.max_batch 3" in dtrain("plan", "--config", "recipe.ini").stderr


def test_a_wsd_run_that_is_lengthened_before_its_cooldown_is_the_long_run(recipes):
    keys = recipes["mlp"] | {"schedule.name": "wsd", "schedule.warmup": "5steps", "checkpoint.keep": 1}
    short = train(keys | {"schedule.length": "50steps", "checkpoint.every": "3steps"}, "short")
    assert short.column("step", "lr")[39:42] == pytest.approx([0.001, 0.001, 0.0009])
    kept = short.folder / "checkpoints/before-cooldown.h5"
    dtrain("--run.from", kept, "--run.dir", "longer", "--schedule.length", "100steps")
    assert_same_weights(Run("longer").weights(), train(keys | {"schedule.length": "100steps"}).weights())

    again = Run("short", dtrain("--run.dir", "short", "--schedule.length", "100steps"))
    rates = again.column("step", "lr")
    assert rates[49] < rates[55] < rates[70] == rates[30]
