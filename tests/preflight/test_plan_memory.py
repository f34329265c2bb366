"""What dtrain plan says of a rank's memory."""

import json

import pytest

from programs import dtrain, flags, random_images, write_shards


def plan(keys, *more):
    return json.loads(dtrain("plan", *flags(keys | {"schedule.length": "300epochs"}), "--json", *more).stdout)


@pytest.mark.quick
def test_weights_gradients_and_state_are_counted_and_frozen_weights_have_only_the_first(recipes):
    keys = recipes["mlp"] | {"optim.shard": "true", "model.freeze": "output"}
    trained, frozen = (5 + 1) * 16 + (16 + 1) * 16, (16 + 1) * 2
    found = plan(keys, "--ranks-per-node", 4)
    memory = found["memory"]
    assert (found["sharded"], memory["weights"]) == (True, 4 * (trained + frozen))
    assert (memory["gradients"], memory["state"]) == (4 * trained, 8 * trained // 4)
    assert "memory" not in plan(keys, "--no-memory")


def test_the_remedy_makes_it_fit_and_keeps_the_batch_and_the_schedule():
    data = write_shards("data", *random_images(8192))
    keys = {"task": "classify", "model.name": "cnn", "data.train": data, "batch.size": 1024}
    needed = plan(keys, "--nodes", 4)["memory"]
    launch = ["--nodes", 4, "--memory-gb", (needed["total"] - needed["activations"] / 2) / 1e9]
    before = plan(keys, *launch)
    remedy = " ".join(before["memory"]["remedy"]["flags"])
    after = plan(keys, *launch, *remedy.split())
    assert "remedy" not in after["memory"]
    assert after["lanes"] > before["lanes"]
    for field in ["global_batch", "peak_lr", "warmup_steps"]:
        assert after[field] == before[field]
    assert remedy in dtrain("plan", *flags(keys), "--schedule.length", "300epochs", *launch).stdout


@pytest.mark.parametrize("model", ["transformer", "cnn", "conformer", "yolo"])
def test_a_larger_batch_of_any_model_needs_more_for_its_activations(recipes, model):
    keys = recipes[model]
    (key,) = keys.keys() & {"batch.size", "batch.tokens", "batch.seconds"}
    small, large = (plan(keys | {key: keys[key] * times})["memory"]["activations"] for times in [1, 4])
    assert 0 < 2 * small < large


def test_a_model_that_cannot_be_built_yet_leaves_the_rest_of_the_plan(images):
    keys = {"task": "classify", "data.train": images, "model.file": "later.pt2", "schedule.length": "1epoch"}
    text = dtrain("plan", *flags(keys)).stdout
    assert "unknown: model.file: there is no file later.pt2" in text
    assert "global batch" in text
