"""Large-batch training: LARS, LAMB, the learning rate cap, the moving average and the noise scale."""

import json

import numpy as np
import pytest

from programs import assert_same_weights, dtrain, read_group, train, write_shards


@pytest.mark.parametrize(("name", "peak"), [("lars", 0.4), ("lamb", 0.02)])
def test_lars_and_lamb_learn_scale_by_their_rules_and_resume_exactly(recipes, images, name, peak):
    keys = recipes["cnn"] | {
        "optim.name": name,
        "optim.lr": 0.1 if name == "lars" else 0.01,
        "optim.trust": 0.02,
    }
    keys |= {
        "optim.weight_decay": 0.01,
        "optim.decay_all": "false",
        "optim.ema": 0.9,
        "run.reproducible": "true",
    }
    keys |= {
        "batch.lanes": 4,
        "scale.reference_batch": 12,
        "schedule.length": "12epochs",
        "data.valid": images,
    }
    whole = train(keys, "whole")
    assert whole.column("start", "peak_lr") == pytest.approx([peak])
    assert whole.column("valid", "accuracy")[-1] > 0.9
    broken = train(keys | {"run.stop_after": "9steps"}, ranks=3)
    train(keys, ranks=2)
    for group in ("model", "ema"):
        assert_same_weights(read_group(whole.latest, group), read_group(broken.latest, group))


def test_max_lr_caps_the_peak(recipes):
    keys = {"optim.name": "sgd", "batch.lanes": 8, "scale.reference_batch": 4, "scale.max_lr": 0.005}
    keys |= {"scale.max_batch": "none"}
    run = train(recipes["mlp"] | keys)
    assert "peak learning rate 0.005, held at scale.max_lr" in run.done.stdout
    assert (run.column("step", "lr")[0], max(run.column("step", "lr"))) == pytest.approx((0.001, 0.005))


def test_the_ema_is_the_weighted_mean_of_the_steps_and_is_what_is_validated(recipes, images):
    keys = recipes["cnn"] | {"batch.lanes": 2, "scale.reference_batch": 12, "schedule.length": "12steps"}
    keys |= {"optim.lr": 0.02, "checkpoint.every": "1step", "checkpoint.keep": 9, "valid.every": "2steps"}
    keys |= {"data.valid": images}
    run = train(keys | {"optim.ema": 0.8})
    assert_same_weights(run.weights(), train(keys, "plain").weights())

    steps = [read_group(path, "model") for path in sorted(run.folder.glob("checkpoints/step-*"))]
    weights = (0.8**2) ** np.arange(6)[::-1]
    averages = read_group(run.latest, "ema")
    assert {name for name in steps[0] if "num_batches" not in name} == averages.keys()
    expected = {
        name: np.average([step[name] for step in steps], axis=0, weights=weights) for name in averages
    }
    assert_same_weights(averages, expected, 1e-6)

    def loss(*arguments):
        return json.loads(dtrain("eval", run.latest, "--json", *arguments).stdout)["loss"]

    assert loss() == pytest.approx(run.column("valid", "loss")[-1])
    assert loss("--valid.ema", "false") != pytest.approx(loss())


def test_an_ema_that_is_turned_on_later_begins_at_the_weights(recipes):
    run = train(recipes["mlp"] | {"run.stop_after": "5steps"})
    dtrain("--run.dir", "run", "--optim.ema", 0.9, "--accept-changes", "--run.stop_after", "0steps")
    assert_same_weights(read_group(run.latest, "ema"), run.weights())


@pytest.mark.parametrize(("ranks", "exact"), [(1, "false"), (3, "false"), (2, "true")])
def test_the_noise_scale_is_that_of_the_samples_own_gradients(ranks, exact):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(6400, 3)).astype(np.float32)
    targets = (inputs @ [1, -2, 1] + 6 * random.normal(size=6400)).astype(np.float32)
    keys = {"task": "regress", "data.train": write_shards("data", inputs, targets), "model.layers": 0}
    keys |= {"optim.lr": 0, "batch.size": 16, "batch.lanes": 16, "run.reproducible": exact}
    run = train(keys | {"data.normalize": "none"}, ranks=ranks)

    bias, weight = (values for _, values in sorted(run.weights().items()))
    errors = inputs @ weight[0] + bias - targets
    gradients = errors[:, None] * np.column_stack([inputs, np.ones(6400)])
    expected = gradients.var(axis=0).sum() / np.square(gradients.mean(axis=0)).sum()
    assert np.median(run.column("step", "noise_scale")[10:]) == pytest.approx(expected, rel=0.15)


@pytest.mark.quick
def test_one_lane_has_no_noise_scale_and_measuring_it_changes_no_weight(recipes):
    assert set(train(recipes["mlp"], "one").column("step", "noise_scale")) == {None}
    keys = recipes["cnn"] | {"batch.lanes": 3, "schedule.name": "constant", "schedule.warmup": "0steps"}
    keys |= {"run.stop_after": "20steps", "schedule.length": "100steps"}
    # A long schedule measures the noise scale less often than a short one.
    assert_same_weights(
        train(keys, "often").weights(), train(keys | {"schedule.length": "100000steps"}, "seldom").weights()
    )
