"""Training on several datasets, each with a weight."""

import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from programs import (
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    ragged_pairs,
    refusal,
    shard,
    train,
    train_flags,
    write_shards,
)

LOGGED = {"log.samples": "true"}


def resume(*arguments, **options):
    return dtrain("--run.dir", "run", *arguments, **options)


def uses_in(run, epoch):
    return Counter(
        sample for record in run.samples() if record["epoch"] == epoch for sample in record["samples"]
    )


def shard_text(name, lines, *options):
    Path(f"{name}.txt").write_text("\n".join(lines) + "\n")
    vocabulary = [] if "--like" in options else ["--tokens", "word"]
    shard("text", f"{name}.txt", f"{name}.txt", *vocabulary, *options, "--out", name)
    return name


def test_weights_1_and_3_hold_on_three_ranks_and_after_resumes_on_other_ranks_and_lanes(recipes):
    inputs, targets = ragged_pairs(200)
    write_shards("large", inputs[:150], targets[:150], sizes=[100, 0, 50])
    write_shards("small, v2", inputs[150:], targets[150:])
    keys = recipes["transformer"] | LOGGED | {"data.train": "large,small, v2", "data.weights": "1,3"}
    run = train(keys | {"run.stop_after": "3steps"}, ranks=3)
    assert "small, v2: 50 samples at weight 3 give 150 in an epoch (50%)" in run.done.stdout
    resume("--run.stop_after", "2steps", ranks=2)
    resume("--batch.lanes", 4, ranks=2)

    for epoch in (0, 1):
        assert uses_in(run, epoch) == {sample: 1 if sample < 150 else 3 for sample in range(200)}
    first, _, last = run.events("start")
    assert first["datasets"] == [
        {"samples": 150, "weight": 1, "uses": 150},
        {"samples": 50, "weight": 3, "uses": 150},
    ]
    assert first["steps_per_epoch"] > 5
    assert run.column("end", "step")[-1] == last["total_steps"]
    buckets = defaultdict(set)
    for record in run.samples():
        buckets[record["step"]].add(record["bucket"])
        # A target has one token fewer than its input, and a sample's length counts one end token.
        lengths = [len(inputs[sample]) + 1 for sample in record["samples"]]
        assert set(np.searchsorted(first["bucket_edges"], lengths)) <= {record["bucket"]}
    assert [len(one) for one in buckets.values()] == [1] * last["total_steps"]
    assert set().union(*buckets.values()) == {0, 1, 2}


def test_fractions_take_turns_and_give_the_same_bits_staged_and_resumed_on_other_ranks(recipes):
    lines = [" ".join(map(str, tokens)) for tokens in ragged_pairs(80)[0]]
    shard_text("shards", lines, "--shards", 3)
    write_shards("plain", *ragged_pairs(10, seed=1))
    keys = recipes["transformer"] | LOGGED | {"batch.lanes": 2, "run.reproducible": "true"}
    keys |= {"data.train": "shards, plain/*.h5", "data.weights": "0.25, 1.5", "schedule.length": "4epochs"}
    whole = train(keys, "whole")
    assert [uses_in(whole, epoch).total() for epoch in range(4)] == [20 + 15] * 4
    assert sum((uses_in(whole, epoch) for epoch in range(4)), Counter()) == {
        sample: 1 if sample < 80 else 6 for sample in range(90)
    }
    steps = whole.column("start", "steps_per_epoch")[0]
    assert Counter(whole.column("step", "epoch")) == dict.fromkeys(range(4), steps)

    run = train(keys | {"run.stop_after": f"{steps + 1}steps", "data.stage": "."}, ranks=2)
    assert "has changed" in error_of(resume("--data.train", "plain,shards", status=2))
    shutil.move("plain", "moved")
    resume("--data.train", "shards,moved")
    assert_same_weights(run.weights(), whole.weights())


def test_weights_change_between_epochs_only_and_plan_knows_them(recipes):
    keys = recipes["mlp"] | LOGGED | {"data.weights": 2, "checkpoint.each_epoch": "true"}
    run = train(keys | {"run.stop_after": "60steps", "schedule.length": "3epochs"})
    assert run.column("start", "steps_per_epoch") == [51]
    assert "data.weights: '2' -> '0.5'" in error_of(resume("--data.weights", 0.5, status=2))
    refused = error_of(resume("--data.weights", 0.5, "--accept-changes", status=2))
    assert "data.weights can change only between epochs" in refused
    assert "--run.stop_after 42steps" in refused

    branch = ["--run.from", "run/checkpoints/epoch-0000.h5", "--run.dir", "less", "--data.weights", 0.5]
    assert "101 samples at weight 0.5 give 51 in an epoch" in dtrain("plan", *branch).stdout
    assert "data.weights was 2" in dtrain(*branch).stdout
    less = Run("less")
    assert [uses_in(less, epoch).total() for epoch in (1, 2)] == [51, 51]
    assert set(uses_in(less, 1) + uses_in(less, 2)) == set(range(101))
    assert less.column("end", "step") == [51 + 2 * 13]


def test_datasets_that_differ_are_refused_with_the_remedy(recipes):
    keys = recipes["transformer"]
    shard_text("english", ["a cat", "a dog"])
    shard_text("german", ["eine Katze", "ein Hund"])
    message = refusal(keys | {"data.train": "english,german"}, ranks=2)
    assert "english and german have different vocabularies" in message
    assert "Shard german again with --like english" in message
    write_shards("ids", [np.array([1, 99])], [np.array([2])])
    assert "has the id 99 in its field 'input'" in refusal(keys | {"data.train": "ids,english"})

    for name, labels in {"pets": (1, 2), "farm": (1, 3)}.items():
        Path(f"{name}.csv").write_text("mass,kind\n" + "".join(f"1.5,{label}\n" for label in labels))
        shard("table", f"{name}.csv", "--target", "kind", "--out", name)
    assert "have different classes" in refusal({"task": "classify", "data.train": "pets,farm"})
    assert train({"task": "regress", "data.train": "pets,farm"}, "numbers").status() == "finished"
    write_shards("wide", np.zeros((4, 6), np.float32), np.zeros((4, 2)))
    message = refusal(recipes["mlp"] | {"data.train": f"{recipes['mlp']['data.train']},wide"})
    assert "wide cannot be trained on together with" in message
    assert "its input is float32 [6], but the model's is float32 [5]" in message

    shard_text("alike", ["a Hund"], "--like", "english")
    run = train(keys | {"data.train": "english,alike", "data.valid": "alike"})
    assert "not_held_out" in run.column("warning", "kind")


def test_statistics_and_balanced_classes_are_those_of_the_samples_repeated():
    random = np.random.default_rng(0)
    inputs = np.concatenate([random.normal(0, 1, (8, 3)), random.normal(5, 2, (4, 3))]).astype(np.float32)
    labels = np.array([0, 0, 0, 0, 0, 0, 1, 2, 1, 1, 2, 1])
    write_shards("first", inputs[:8], labels[:8])
    write_shards("second", inputs[8:], labels[8:])
    repeated = [*range(8), *list(range(8, 12)) * 3]
    write_shards("repeated", inputs[repeated], labels[repeated])
    # One step takes the whole epoch, so the order of the samples does not matter.
    keys = {"task": "classify", "model.name": "mlp", "model.dropout": 0, "loss.class_weights": "balanced"}
    keys |= {"batch.size": 20, "optim.name": "sgd"}
    mixed = train(keys | {"data.train": "first,second", "data.weights": "1,3"})
    with h5py.File(mixed.latest) as file:
        spec = json.loads(file["data"][()])["input"]
    np.testing.assert_allclose(spec["mean"], inputs[repeated].mean(0), rtol=1e-5)
    np.testing.assert_allclose(spec["deviation"], inputs[repeated].std(0), rtol=1e-5)
    plain = train(keys | {"data.train": "repeated"}, "plain")
    assert mixed.column("step", "loss") == pytest.approx(plain.column("step", "loss"), rel=1e-5)


def test_each_use_of_a_cached_image_is_augmented_anew():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 48, 48, 3), dtype=np.uint8)
    for label, image in enumerate(pixels):
        Path(f"photos/{label}").mkdir(parents=True)
        Image.fromarray(image).save(f"photos/{label}/image.png")
    shard("images", "photos", "--out", "data")
    keys = {"task": "classify", "model.name": "resnet18", "model.width": 4, "image.size": 64, "batch.size": 1}
    # With weights that all but stand still, a step's loss depends on its image alone.
    keys |= {"data.train": "data", "data.weights": 3, "augment.area": 0.2, "optim.name": "sgd"}
    keys |= {"optim.lr": 1e-30, "schedule.length": "1epoch"}
    losses = train(keys | {"data.cache_gb": 0.01}).column("step", "loss")
    assert len(set(losses)) == 6
    assert losses == pytest.approx(train(keys, "uncached").column("step", "loss"))


def test_inspect_and_doctor_read_every_dataset():
    for name, value in {"low": -1, "high": 2}.items():
        write_shards(name, np.full((9, 3), value, np.float32), np.zeros((9, 1)))
    keys = {"task": "regress", "data.train": "low,high", "data.normalize": "none", "batch.size": 4}
    shown = json.loads(dtrain("inspect", *train_flags(keys), "--json").stdout)["tensors"][0]
    assert (shown["min"], shown["max"]) == (-1, 2)
    report = dtrain("doctor", "--data.train", "low,high", "--run.dir", "checked").stdout
    assert all(f"{name}: one thread reads" in report for name in ("low", "high"))
