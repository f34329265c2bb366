"""Datasets that do not divide evenly among lanes, batches or buckets."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from programs import (
    ROOT,
    assert_same_weights,
    ragged_pairs,
    random_images,
    read_field,
    refusal,
    shard,
    train,
    write_shards,
)


def assert_each_sample_once_an_epoch(run, count, epochs=2):
    used = defaultdict(list)
    for record in run.samples():
        used[record["epoch"]] += record["samples"]
    assert {epoch: sorted(positions) for epoch, positions in used.items()} == {
        epoch: list(range(count)) for epoch in range(epochs)
    }


def buckets_by_step(run):
    buckets = defaultdict(list)
    for record in run.samples():
        buckets[record["step"]].append(record["bucket"])
    return buckets


@pytest.fixture(params=["plain", "mixed"])
def uneven(request, words):
    if request.param == "plain":
        return words
    lines = Path(ROOT / "data/cmudict/cmudict.dict").read_text().splitlines(keepends=True)
    Path("some.dict").write_text("".join(lines[::337]))
    shard("lexicon", "some.dict", "--out", "mixed", "--shards", 7)
    return Path("mixed")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_lanes_share_a_bucket_and_use_each_sample_once(recipes, uneven, ranks):
    run = train(recipes["transformer"] | {"data.train": uneven, "log.samples": "true"}, ranks=ranks)
    lengths = [
        max(map(len, pair)) + 1
        for pair in zip(read_field(uneven, "input"), read_field(uneven, "target"), strict=True)
    ]
    assert_each_sample_once_an_epoch(run, len(lengths))
    start = run.events("start")[0]
    assert len(buckets_by_step(run)) == start["total_steps"] == 2 * start["steps_per_epoch"]
    assert {tuple(buckets) for buckets in buckets_by_step(run).values()} == {
        (bucket,) * ranks for bucket in range(3)
    }
    edges = [0, *start["bucket_edges"]]
    for record in run.samples():
        for position in record["samples"]:
            assert edges[record["bucket"]] < lengths[position] <= edges[record["bucket"] + 1]
            assert lengths[position] * len(record["samples"]) <= 100


@pytest.mark.quick
def test_without_agreement_lanes_draw_their_own_buckets(recipes):
    run = train(recipes["transformer"] | {"bucket.agree": "false", "log.samples": "true"}, ranks=3)
    assert_each_sample_once_an_epoch(run, 400)
    assert any(len(set(buckets)) > 1 for buckets in buckets_by_step(run).values())


@pytest.mark.parametrize("sizes", [[101], [50, 1, 50], [26, 25, 25, 25]])
def test_101_samples_in_batches_of_10_on_4_ranks_are_each_used_once(recipes, sizes):
    data = write_shards("data", *random_images(101), sizes=sizes)
    run = train(recipes["cnn"] | {"data.train": data, "batch.size": 10, "log.samples": "true"}, ranks=4)
    assert_each_sample_once_an_epoch(run, 101)
    assert run.events("start")[0]["steps_per_epoch"] == 3
    assert {len(record["samples"]) for record in run.samples()} == {8, 9}


@pytest.mark.parametrize(("model", "make"), [("cnn", random_images), ("transformer", ragged_pairs)])
def test_3_samples_and_an_empty_shard_on_4_ranks_give_one_ranks_result(recipes, model, make):
    data = write_shards("data", *make(3), sizes=[0, 2, 0, 1])
    keys = recipes[model] | {
        "data.train": data,
        "data.valid": data,
        "batch.lanes": 4,
        "optim.name": "sgd",
        "optim.lr": 0.02,
    }
    one, four = train(keys, "one"), train(keys, "four", ranks=4)
    assert_same_weights(one.weights(), four.weights(), tolerance=1e-6)
    assert four.column("valid", "count") == [3, 3]
    assert four.column("valid", "loss") == pytest.approx(one.column("valid", "loss"), abs=1e-5)


def test_a_lane_of_one_sample_leaves_batch_norm_finite(recipes):
    # The CNN's fourth block sees a single pixel, so its BatchNorm has only one value in each channel.
    data = write_shards("data", *random_images(6))
    weights = train(
        recipes["cnn"] | {"data.train": data, "batch.size": 1, "model.layers": 4}, ranks=2
    ).weights()
    assert all(np.isfinite(values).all() for values in weights.values())
    assert (weights["blocks.3.norm.running_var"] == 1).all()
    assert (weights["blocks.0.norm.running_var"] != 1).all()


def test_a_sample_longer_than_the_budget_is_named_at_the_start(recipes):
    Path("a").write_text("a b\n" * 20 + "a " * 150 + "\n" + "b\n" * 20)
    shard("text", "a", "a", "--tokens", "word", "--out", "data", "--shards", 3)
    message = refusal(recipes["transformer"] | {"data.train": "data"}, ranks=3)
    assert "('line 21') takes 151 tokens" in message
    assert "Raise batch.tokens to 151" in message
    assert not Path("run").exists()


def test_shards_sorted_by_class_train_as_well_as_shuffled_ones(fashion):
    pixels, labels = (np.stack(read_field(fashion / "train", field)) for field in ("input", "target"))
    chosen = np.concatenate([np.flatnonzero(labels == label)[:1200] for label in (0, 2, 4, 6)])
    held_out = np.setdiff1d(np.flatnonzero(np.isin(labels, (0, 2, 4, 6))), chosen)[:3000]
    keys = {
        "config": ROOT / "configs/fashion.ini",
        "batch.size": 16,
        "schedule.length": "3epochs",
        "log.samples": "true",
        "data.valid": write_shards("valid", pixels[held_out], labels[held_out]),
    }
    runs = {}
    for name, order in {"sorted": chosen, "shuffled": np.random.default_rng(0).permutation(chosen)}.items():
        data = write_shards(name, pixels[order], labels[order], sizes=[1200] * 4)
        runs[name] = train(keys | {"data.train": data}, f"{name}-run", ranks=4)
    accuracy = {name: run.column("valid", "accuracy")[-1] for name, run in runs.items()}
    assert accuracy["sorted"] > max(accuracy["shuffled"] - 0.02, 0.75)
    assert np.mean([len(set(labels[chosen[record["samples"]]])) for record in runs["sorted"].samples()]) > 3.8
