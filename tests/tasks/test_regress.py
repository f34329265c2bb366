"""Task regress: its losses, normalised targets and metrics.

Also predictions into HDF5 files, for every task.
"""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dtrain import load_model
from programs import dtrain, error_of, read_field, refusal, train, write_shards


@pytest.fixture
def data():
    """Writes a dataset with three targets of very different scales, one of which is constant."""
    random = np.random.default_rng(0)
    x = random.normal(size=(203, 4))
    y = np.stack([1e9 + 3 * x[:, 0], 1e-4 * (x[:, 1] + x[:, 2]), np.full(203, 7.1)], 1)
    return write_shards("data", x, y, sizes=[100, 0, 3, 100]), x, y


def keys_for(folder):
    return {"task": "regress", "data.train": folder, "data.valid": folder, "data.normalize": "target"}


def test_metrics_and_predictions_are_in_the_targets_own_units(data):
    folder, x, y = data
    run = train(
        keys_for(folder) | {"batch.size": 8, "optim.lr": 0.003, "schedule.length": "5epochs"}, ranks=3
    )
    dtrain("export", run.latest, "--out", "model.safetensors")
    model = load_model("model.safetensors")
    description = model.description
    target = description["target"]
    np.testing.assert_allclose(target["mean"], y.mean(0), rtol=1e-12)
    np.testing.assert_allclose(target["deviation"], [*y.std(0)[:2], 1], rtol=1e-7)

    guess = model.double()(torch.tensor(x)).detach().numpy()
    errors, last = guess - y, run.events("valid")[-1]
    r2 = 1 - (errors**2).mean(0)[:2] / y.var(0)[:2]
    assert [one["mae"] for one in last["targets"]] == pytest.approx(np.abs(errors).mean(0), rel=1e-4)
    assert [one["rmse"] for one in last["targets"]] == pytest.approx(np.sqrt((errors**2).mean(0)), rel=1e-4)
    assert [one["r2"] for one in last["targets"]] == [*map(pytest.approx, r2), None]
    overall = [np.abs(errors).mean(), np.sqrt((errors**2).mean()), r2.mean()]
    assert [last["mae"], last["rmse"], last["r2"]] == pytest.approx(overall, rel=1e-4)
    assert last["r2"] > 0.95
    assert "target 1 " in dtrain("eval", "run").stdout

    dtrain("predict", run.latest, "--data", folder, "--out", "out.h5")
    with h5py.File("out.h5") as file:
        assert (np.abs(file["output"][:] - guess) / target["deviation"]).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "function"),
    [
        pytest.param("mse", F.mse_loss, marks=pytest.mark.quick),
        ("mae", F.l1_loss),
        ("huber", lambda a, b: F.huber_loss(a, b, delta=0.3)),
    ],
)
def test_each_loss_is_pytorchs(vectors, name, function):
    keys = {
        "task": "regress",
        "data.train": vectors,
        "data.valid": vectors,
        "loss.name": name,
        "loss.delta": 0.3,
    }
    run = train(keys | {"batch.size": 101, "optim.lr": 0, "data.normalize": "none"})
    dtrain("export", "run", "--out", "model.safetensors")
    x, y = (torch.tensor(np.array(read_field(vectors, field))).float() for field in ("input", "target"))
    expected = pytest.approx(function(load_model("model.safetensors")(x), y).item(), rel=1e-5)
    assert (run.column("step", "loss")[0], run.column("valid", "loss")[0]) == (expected, expected)


def test_a_volume_is_one_target_and_an_mlp_takes_several_inputs():
    random = np.random.default_rng(0)
    a, b, y = (
        random.normal(size=(9, 2, 2)),
        random.integers(0, 255, (9, 3), np.uint8),
        random.normal(5, 2, (9, 7, 7, 7)),
    )
    with h5py.File("data.h5", "w") as file:
        file.update({"a": a, "b": b, "target": y})
    keys = keys_for("data.h5") | {"data.input": "a,b"}
    run = train(keys)
    dtrain("export", run.latest, "--out", "model.safetensors")
    dtrain("predict", run.latest, "--data", "data.h5", "--out", "out.h5")
    model = load_model("model.safetensors")
    guess = model(torch.tensor(np.hstack([a.reshape(9, -1), b / 255])).float()).detach().numpy()
    np.testing.assert_allclose(read_field(Path("out.h5"), "output"), guess.reshape(y.shape), atol=1e-5)
    assert len(run.events("valid")[-1]["targets"]) == 1
    assert "names 2 fields, but cnn takes one" in refusal(keys | {"model.name": "cnn"}, "other")
    assert "trained on 3 fields" in error_of(dtrain("eval", "run", "--data.input", "a", status=2))


def test_a_target_that_cannot_be_normalised_is_named(data):
    folder, x, y = data
    y[150, 1] = np.nan
    write_shards(folder, x, y, sizes=[100, 0, 3, 100])
    assert "part-003.h5: sample 47 has nan in its target" in refusal(keys_for(folder), ranks=2)


@pytest.mark.parametrize("model", ["mlp", "cnn", "transformer", "conformer"])
def test_predict_gives_the_same_file_in_the_samples_order_on_any_ranks(recipes, model):
    keys = recipes[model]
    # A CTC model first learns to output nothing, so the Conformer gets a learning rate that barely changes
    # it.
    train(keys | {"optim.lr": 1e-6 if model == "conformer" else 0.01, "schedule.length": "60steps"})
    small = ["--run.threads", 1, "--batch.size", 7]
    lines = dtrain("predict", "run", keys["data.train"], *small).stdout.splitlines()
    files = []
    for ranks in (1, 3):
        dtrain("predict", "run", "--data", keys["data.train"], "--out", f"{ranks}.h5", *small, ranks=ranks)
        with h5py.File(f"{ranks}.h5") as file:
            names = []
            file.visit(names.append)
            files.append(
                {name: file[name][:].tolist() for name in names if isinstance(file[name], h5py.Dataset)}
            )
    assert files[0] == files[1]
    assert len(set(lines)) > 1
    if model == "mlp":
        np.testing.assert_allclose(files[0]["output"], np.loadtxt(lines), atol=1e-6)
    else:
        assert [text.decode() for text in files[0]["text"]] == lines
    if model == "cnn":
        assert files[0]["label"] == np.argmax(files[0]["output"], 1).tolist() == list(map(int, lines))
        assert dtrain("predict", "run", "--data", keys["data.train"], ranks=2).stdout.splitlines() == lines


def test_a_predict_that_fails_on_one_rank_names_the_sample_and_leaves_no_file(data):
    folder, x, y = data
    train(keys_for(folder))
    x[150, 0] = np.inf
    broken = write_shards("broken", x, y)
    message = error_of(
        dtrain("predict", "run", "--data", broken, "--out", "out/answers.h5", ranks=3, status=2)
    )
    assert "part-000.h5: sample 150: an input has a NaN" in message
    assert list(Path("out").iterdir()) == []
    kept = folder / "part-000.h5"
    assert "exists. Remove it" in error_of(
        dtrain("predict", "run", "--data", folder, "--out", kept, status=2)
    )
    assert json.loads(dtrain("eval", "run", "--json").stdout)["count"] == 203
