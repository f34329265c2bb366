"""Named validation sets, quick validations, early stopping and averaged checkpoints."""

import json
import shutil

import h5py
import numpy as np
import pytest

from programs import assert_same_weights, dtrain, error_of, ragged_pairs, train, write_shards


def scores(event):
    return {name: event[name] for name in ("count", "loss", "accuracy", "bleu")}


def evaluate(*arguments):
    return json.loads(dtrain("eval", *arguments, "--json", "--run.threads", 1).stdout)


@pytest.fixture
def keys(recipes):
    valid = write_shards("valid", *ragged_pairs(40, seed=1, longest=6))
    return recipes["transformer"] | {"data.valid": valid, "schedule.length": "8steps", "batch.lanes": 2}


def test_each_named_set_is_scored_and_only_the_main_one_chooses_the_best(keys, tmp_path):
    write_shards("a, b", *ragged_pairs(7, seed=2))
    # Token 9 occurs in no other dataset.
    write_shards("c", [[9, 1]], [[9]])
    more = {"valid.sets": "news=a, b, web = c", "valid.every": "4steps", "data.stage": tmp_path}
    run = train(keys | more | {"run.stop_after": "5steps"}, ranks=2)
    (tmp_path / "elsewhere").mkdir()
    dtrain("--run.dir", tmp_path / "run", cwd="elsewhere")
    found = run.events("valid")
    assert [(event["step"], event.get("set")) for event in found] == [
        (step, name) for step in (4, 8) for name in (None, "news", "web")
    ]
    for event, data in zip(found[3:], ("valid", "a, b", "c"), strict=True):
        assert scores(event) == scores(evaluate(run.latest, "--data", data))
    assert not [line for line in run.done.stdout.splitlines() if " on news" in line and "best" in line]


@pytest.mark.quick
def test_a_quick_validation_is_the_loss_alone_and_changes_nothing(keys):
    full = train(keys | {"valid.every": "2steps"}, "full")
    run = train(keys | {"valid.every": "4steps", "valid.quick_every": "2steps"})
    assert run.column("valid", "step") == [4, 8]
    assert run.column("quick_valid", "loss") == full.column("valid", "loss")[::2]
    assert set(run.events("quick_valid")[0]) == {"event", "step", "count", "loss", "seconds"}
    assert_same_weights(run.weights(), full.weights())


def test_a_quick_subset_is_always_the_same_samples(keys):
    keys |= {"valid.quick_every": "3steps", "valid.quick_samples": 9, "optim.lr": 1e-30}
    found = [
        scores(event) for ranks in (1, 2) for event in train(keys, f"{ranks}", ranks).events("quick_valid")
    ]
    assert found == [found[0]] * 4
    assert found[0]["count"] == 9


def test_patience_ends_a_run_on_all_ranks_and_is_kept_across_launches(keys):
    keys |= {"optim.lr": 1e-30, "valid.every": "1step", "valid.metric": "loss", "valid.patience": 3}
    train(keys | {"run.stop_after": "2steps"})
    run = train(keys | {"log.every": "100steps"}, ranks=2)
    assert run.column("step", "step") == [1, 2, 4]
    assert run.column("valid", "step") == [1, 2, 3, 4]
    assert run.events("early_stop") == [{"event": "early_stop", "step": 4, "validations": 3}]
    assert (run.status(), run.column("end", "step")[-1]) == ("finished", 4)
    assert "give a larger --valid.patience" in train(keys).done.stdout
    assert train(keys | {"valid.patience": 5}).column("early_stop", "step") == [4, 6]
    assert train(keys | {"valid.metric": "bleu"}).column("end", "step")[-1] == 8


def test_patience_that_is_given_later_waits_for_the_next_validation(keys):
    keys |= {"optim.lr": 1e-30, "valid.every": "1step"}
    train(keys | {"run.stop_after": "4steps"})
    assert train(keys | {"valid.patience": 2}).column("early_stop", "step") == [5]


@pytest.mark.quick
def test_patience_starts_again_with_each_improvement(recipes):
    keys = recipes["mlp"] | {"valid.every": "1step", "valid.patience": 8, "optim.lr": 0.1}
    keys |= {"data.normalize": "none"}
    run = train(keys | {"data.valid": keys["data.train"], "schedule.length": "20epochs"})
    losses = run.column("valid", "loss")
    improved = "".join(
        "y" if loss < min(losses[:i], default=np.inf) else "n" for i, loss in enumerate(losses)
    )
    assert "ny" in improved
    assert improved.index("n" * 8) == len(improved) - 8


@pytest.mark.parametrize(("model", "more"), [("transformer", {}), ("cnn", {"optim.ema": 0.5})])
def test_average_uses_the_mean_of_the_newest_checkpoints(recipes, model, more):
    keys = recipes[model] | more | {"checkpoint.every": "2steps", "checkpoint.keep": 4, "optim.lr": 0.01}
    run = train(keys | {"schedule.length": "10steps"})
    data = sorted(keys["data.train"].iterdir())[2]
    shutil.copy(run.latest, "mean.h5")
    group = "ema" if more else "model"
    with h5py.File("mean.h5", "r+") as mean:
        del mean["checksums"]
        newest = [h5py.File(run.folder / f"checkpoints/step-{step:08}.h5") for step in (6, 8, 10)]
        for name, values in mean[group].items():
            values[...] = np.mean([file[group][name] for file in newest], axis=0)
    averaged = evaluate("run", "--average", 3, "--data", data)
    assert averaged["averaged"] == [6, 8, 10]
    assert averaged["loss"] == pytest.approx(evaluate("mean.h5", "--data", data)["loss"], rel=1e-6)
    assert averaged["loss"] != pytest.approx(evaluate("run", "--data", data)["loss"], rel=1e-4)
    assert dtrain("predict", "run", data, "--average", 3).stdout == dtrain("predict", "mean.h5", data).stdout


def test_average_is_an_error_if_too_few_were_kept_and_an_old_best_does_not_count(keys):
    worsening = {"optim.lr": 3, "valid.every": "1step", "valid.metric": "loss", "checkpoint.keep_best": 4}
    train(keys | worsening | {"checkpoint.every": "1step", "checkpoint.keep": 1, "run.stop_after": "7steps"})
    run = train(keys | worsening | {"checkpoint.keep": 5})
    assert len(list(run.folder.glob("checkpoints/step-*.h5"))) > 2
    assert "needs the 3 newest checkpoints, but run kept 2" in error_of(
        dtrain("eval", "run", "--average", 3, status=2)
    )
    assert "needs a run's folder" in error_of(dtrain("predict", run.latest, "--average", 2, status=2))
