"""Synchronised BatchNorm, compared with ordinary BatchNorm over the concatenated batch."""

import json

import h5py
import numpy as np
import pytest

from detection_data import rectangles
from programs import assert_same_weights, dtrain, random_images, refusal, train, write_shards
from standin_device import lines_of, ordinary_steps, train_on_device

SYNC = {"model.sync_norm": "true", "reduce.slice_mb": 0.001}
STEPS = {"optim.name": "sgd", "optim.lr": 0.01, "schedule.length": "3epochs", "scale.rule": "none"}


def keys_for(model, count, recipes):
    """Returns keys with which each step takes the whole dataset, on any number of lanes."""
    if model == "yolo":
        return recipes["yolo"] | STEPS | {"data.train": rectangles("set", count), "schedule.length": "1epoch"}
    data = write_shards("data", *random_images(count))
    return STEPS | {"task": "classify", "model.name": model, "model.width": 16, "data.train": data}


@pytest.mark.parametrize(
    ("model", "count", "ranks"), [("cnn", 9, 2), ("cnn", 2, 3), ("resnet18", 15, 2), ("yolo", 9, 2)]
)
def test_uneven_and_empty_lanes_get_the_gradients_of_the_joined_batch(recipes, model, count, ranks):
    keys = keys_for(model, count, recipes)
    joined = train(keys | {"batch.size": count}, "joined")
    lanes = keys | {"batch.size": -(-count // ranks)}
    shared = train(lanes | SYNC, "shared", ranks=ranks)
    assert shared.column("step", "grad_norm") == pytest.approx(joined.column("step", "grad_norm"), rel=1e-3)
    assert_same_weights(shared.weights(), joined.weights(), tolerance=1e-4)
    apart = train(lanes, "apart", ranks=ranks)
    assert apart.column("step", "grad_norm") != pytest.approx(joined.column("step", "grad_norm"), rel=1e-2)


@pytest.mark.quick
def test_on_the_test_device_sync_norms_all_reduces_end_before_the_gradients_begin(recipes):
    keys = recipes["cnn"] | SYNC | {"schedule.length": "6steps", "log.every": "1000steps"}
    train_on_device(keys, ranks=2)
    for step in ordinary_steps():
        sizes = [int(line.split()[1]) for line in lines_of("nccl", step)]
        assert sizes[:4] == [2 * 16 + 1, 2 * 32 + 1, 2 * 32, 2 * 16]
        assert len(sizes) > 5
        assert not [line for line in step if line.startswith(("read ", "wait "))]


def test_a_rank_that_cannot_read_its_batch_leaves_no_other_waiting(recipes):
    data = rectangles("set", 16)
    with h5py.File(sorted(data.glob("*.h5"))[-1], "r+") as file:
        file["input/values"][-20:] = np.zeros(20)
    keys = recipes["yolo"] | SYNC | {"data.train": data, "augment.mosaic": 0, "run.timeout": "60s"}
    assert "checksum" in refusal(keys, ranks=2)


def test_the_report_gives_the_cost_of_sync_norm(recipes):
    run = train(recipes["cnn"] | SYNC, ranks=2)
    (own,) = json.loads(dtrain("report", run.folder, "--json").stdout)["runs"]
    assert 0 < own["sync_norm_s"] <= own["time"]["reduce"]
    assert "synchronised BatchNorm took" in dtrain("report", run.folder).stdout
    assert "synchronised BatchNorm took" in (run.folder / "report.html").read_text()


def test_sync_norm_needs_one_lane_on_each_rank_and_a_batch_norm_layer(recipes):
    assert "there are 4 lanes on 2 ranks" in refusal(recipes["cnn"] | SYNC | {"batch.accumulate": 2}, ranks=2)
    assert "but the model is mlp" in refusal(recipes["mlp"] | SYNC)
