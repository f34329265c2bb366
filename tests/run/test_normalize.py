"""data.normalize: built-in models learn data in its own units, and everything else is left alone."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch import nn

from dtrain import load_model
from programs import dtrain, random_images, refusal, train, write_shards
from user_models import scripted

UNTRAINED = {"run.stop_after": "0steps"}


def spec_of(run):
    with h5py.File(run.latest) as file:
        return json.loads(file["data"][()])


@pytest.mark.quick
def test_physical_units_are_learnt_and_answered_in_from_a_checkpoint_and_an_export():
    z = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    is_rare = z[:, 2] > 0.9
    x = np.column_stack([1e9 + 5 * z[:, 0], 3e-12 * z[:, 1], is_rare, np.full(600, 7.0)])
    y = 300_000 + 50_000 * z[:, 0] - 20_000 * z[:, 1]
    data = write_shards("data", x, y, sizes=[350, 0, 250])
    keys = {"task": "regress", "data.train": data, "data.valid": data, "schedule.length": "15epochs"}
    run = train(keys, ranks=2)
    assert run.column("valid", "r2")[-1] > 0.99
    spec = spec_of(run)
    np.testing.assert_allclose(spec["input"]["mean"], [*x.mean(0)[:2], 0, 7], rtol=1e-9)
    np.testing.assert_allclose(spec["input"]["deviation"], [*x.std(0)[:2], 1, 1], rtol=1e-6)
    assert "normalize = input, target" in Path("run/config.ini").read_text()

    answers = np.array(dtrain("predict", "run", data).stdout.split(), float)
    assert np.abs(answers - y).mean() < 2000
    dtrain("export", "run", "--out", "model.safetensors")
    model = load_model("model.safetensors")
    description = model.description
    assert description["target"]["mean"] == pytest.approx([y.mean()])
    np.testing.assert_allclose(model(torch.tensor(x)).detach()[:, 0], answers, rtol=1e-6)
    for copy in (torch.jit.script(model), pickle.loads(pickle.dumps(model))):
        assert copy(torch.tensor(x)).equal(model(torch.tensor(x)))
    assert "already finished" in train(keys).done.stdout


@pytest.mark.parametrize(
    ("scale", "model", "expected"),
    [(None, "mlp", 0), (1 / 255, "mlp", 0), (1000.0, "cnn", 0), (1000.0, "mlp", 9 * 8 * 2)],
    ids=["bytes", "pixels from 0 to 1", "a cnn", "a field in its own units"],
)
def test_images_are_left_alone(scale, model, expected):
    pixels, labels = random_images(20)
    data = write_shards("data", pixels if scale is None else pixels * scale, labels)
    run = train({"task": "classify", "model.name": model, "data.train": data} | UNTRAINED)
    assert len(spec_of(run)["input"].get("mean", [])) == expected


def test_a_users_model_is_standardised_only_on_request(vectors, images):
    keys = {"task": "regress", "model.file": scripted(nn.Linear(5, 2)), "data.train": vectors} | UNTRAINED
    assert not any("mean" in field for field in spec_of(train(keys)).values())
    asked = spec_of(train(keys | {"data.normalize": "target,input"}, "asked"))
    assert [len(asked[side]["mean"]) for side in ("input", "target")] == [5, 2]
    keys = {"task": "classify", "data.train": images, "data.normalize": "input"}
    assert "is for real numbers" in refusal(keys, "bytes")


def test_a_run_that_began_without_it_goes_on_without_it(recipes):
    run = train(recipes["mlp"] | {"data.normalize": "none", "run.stop_after": "2steps"})
    train(recipes["mlp"] | {"config": "/dev/null"})
    assert run.status() == "finished"
    assert not any("mean" in field for field in spec_of(run).values())


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["channels last", "channels first"])
def test_each_channel_of_a_large_target_has_its_own_scale_and_a_crop_pads_with_the_mean(axes):
    random = np.random.default_rng(0)
    x = random.normal(300, 1, (32, 12, 12))
    y = random.normal([1e5, 1], [50, 0.01], (32, 12, 12, 2))
    data = write_shards("data", x, y.transpose(axes))
    run = train({"task": "regress", "data.train": data, "data.valid": data, "augment.crop": 2})
    assert max(run.column("step", "loss")) < 1.2
    assert sorted(set(spec_of(run)["target"]["mean"]), reverse=True) == pytest.approx(y.mean((0, 1, 2)))
    dtrain("predict", run.latest, "--data", data, "--out", "out.h5")
    with h5py.File("out.h5") as file:
        errors = file["output"][:] - y.transpose(axes)
    assert run.column("valid", "mae")[-1] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert run.column("valid", "r2")[-1] == pytest.approx(1 - (errors**2).mean() / y.var())


def test_a_map_that_is_not_square_has_one_scale_for_a_model_that_slides_over_it():
    x = np.random.default_rng(0).normal(size=(8, 20, 24)) * np.linspace(0.1, 2, 24)
    keys = {"task": "regress", "data.train": write_shards("data", x, 100 * x + 300)}
    model = scripted(nn.Sequential(nn.Unflatten(1, (1, 20)), nn.Conv2d(1, 1, 1), nn.Flatten(1, 2)))
    own = spec_of(train(keys | {"model.file": model, "data.normalize": "input, target"}))
    assert own["input"]["deviation"] == pytest.approx([x.std()])
    assert own["target"]["deviation"] == pytest.approx([100 * x.std()])
    assert spec_of(train(keys, "mlp"))["target"]["deviation"] == pytest.approx(100 * x.std((0, 1)))
