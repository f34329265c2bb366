"""With model.init, a new run answers as the old one did, and run.from goes on from an earlier checkpoint."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from torch import nn

from programs import Run, assert_same_weights, dtrain, error_of, refusal, shard, train, write_shards
from sharing import shared_fixture
from user_models import scripted, seeded

UNTRAINED = {"run.stop_after": "0steps"}


def answers(run, *inputs):
    return dtrain("predict", run, *inputs).stdout.splitlines()


def warning_kinds(run):
    return run.column("warning", "kind")


@shared_fixture
def regression(folder):
    """A small mlp that was trained on all of a range, and a dataset with only the top of that range."""
    x = np.random.default_rng(0).uniform(100, 200, (200, 2))
    for name, rows in {"all": x, "top": x[x[:, 0] > 180]}.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(mass=rows, price=rows @ [[1000], [10]])
    keys = {"task": "regress", "data.input": "mass", "data.target": "price", "model.width": 16}
    train(keys | {"data.train": folder / "all.h5", "model.layers": 1}, folder / "run")
    dtrain("export", folder / "run", "--out", folder / "export.safetensors")
    return folder, answers(folder / "run", folder / "top.h5")


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("run", marks=pytest.mark.quick),
        "run/checkpoints/latest.h5",
        "moved.safetensors",
        "saved again",
    ],
)
def test_the_task_the_sizes_the_fields_and_the_statistics_come_with_the_weights(regression, source):
    folder, expected = regression
    init = folder / source
    if source == "moved.safetensors":
        init = shutil.copy(folder / "export.safetensors", source)
    elif source == "saved again":
        save_file(load_file(folder / "export.safetensors"), init := "again.safetensors")
        shutil.copy(folder / "export.json", "again.json")
    run = train({"data.train": folder / "top.h5", "model.init": init} | UNTRAINED)
    assert answers("run", folder / "top.h5") == expected
    assert "unmatched_weights" not in warning_kinds(run)


def test_a_resume_with_the_same_file_needs_no_source_and_a_fresh_head_gets_new_statistics(regression):
    folder, _ = regression
    shutil.copytree(folder / "run", "source")
    Path("my.ini").write_text(f"[data]\ntrain = {folder}/top.h5\n[model]\ninit = source\nfresh = output\n")
    run = train({"config": "my.ini"} | UNTRAINED)
    shutil.rmtree("source")
    assert train({"config": "my.ini"}).status() == "finished"
    with (
        h5py.File(run.latest) as file,
        h5py.File(folder / "top.h5") as top,
        h5py.File(folder / "all.h5") as whole,
    ):
        spec = json.loads(file["data"][()])
        assert spec["target"]["mean"] == pytest.approx(top["price"][:].mean(0))
        assert spec["input"]["mean"] == pytest.approx(whole["mass"][:].mean(0))


def test_another_quantity_or_a_fresh_head_on_plain_weights_gets_its_own_statistics(regression):
    folder, expected = regression
    with h5py.File(folder / "top.h5") as top, h5py.File("more.h5", "w") as file:
        file.update(mass=top["mass"][:], cost=top["price"][:], grams=top["price"][:] / 1e8)
        grams = file["grams"][:].mean()
    keys = {"data.train": "more.h5", "data.input": "mass", "model.init": folder / "run"} | UNTRAINED
    train(keys | {"data.target": "cost"}, "renamed")
    assert answers("renamed", "more.h5") == expected
    assert "other_scale" in warning_kinds(
        train(keys | {"data.target": "cost", "data.normalize": "none"}, "raw")
    )
    assert "other_ids" in warning_kinds(train(keys | {"data.target": "grams"}, "other"))

    save_file(load_file(folder / "export.safetensors"), "plain.safetensors")
    keys |= {"task": "regress", "model.width": 16, "model.layers": 1, "model.init": "plain.safetensors"}
    train(keys | {"data.target": "grams", "model.fresh": "output"}, "fresh")
    train(keys | {"data.target": "grams"}, "kept")
    for name, mean in {
        "other": [pytest.approx(grams)],
        "fresh": [pytest.approx(grams)],
        "kept": None,
    }.items():
        with h5py.File(Run(name).latest) as file:
            assert json.loads(file["data"][()])["target"].get("mean") == mean


def test_weights_that_were_trained_without_standardising_get_none(recipes, vectors):
    train(recipes["mlp"] | {"data.normalize": "none"}, "first")
    train(recipes["mlp"] | {"model.init": "first"} | UNTRAINED)
    assert answers("run", vectors) == answers("first", vectors)


def table(name, header, labels):
    """Shards a table whose label goes with its column `a`."""
    values = {
        "a": lambda i: i % len(labels) + i / 1000,
        "b": lambda i: i % 7,
        "kind": lambda i: labels[i % len(labels)],
    }
    rows = [",".join(str(values[column](i)) for column in header) for i in range(90)]
    Path(f"{name}.csv").write_text("\n".join([",".join(header), *rows]))
    shard("table", f"{name}.csv", "--target", "kind", "--out", name)
    return name


def test_classes_are_matched_by_name_and_other_ones_get_a_fresh_head_and_columns_must_agree():
    columns = ["a", "b", "kind"]
    keys = {"task": "classify", "model.width": 8, "data.train": table("old", columns, ["ant", "bee", "cat"])}
    old = train(keys, "first").weights()
    keys |= {"model.init": "first"} | UNTRAINED

    subset = train(keys | {"data.train": table("subset", columns, ["cat", "bee"])}, "of-subset").weights()
    assert_same_weights(subset, old | {name: old[name][1:] for name in ("output.weight", "output.bias")})

    other = train(keys | {"data.train": table("other", columns, ["x", "y", "z"]), "model.fresh": "hidden.1"})
    assert "other_ids" in warning_kinds(other)
    assert (other.weights()["output.bias"] != old["output.bias"]).all()
    assert (other.weights()["hidden.0.weight"] == old["hidden.0.weight"]).all()

    keys |= {"data.train": table("swapped", ["b", "a", "kind"], ["ant", "bee", "cat"])}
    message = refusal(keys, "of-swapped")
    assert "the columns a, b, but the data has b, a" in message
    assert "model.fresh: hidden.0" in message
    train(keys | {"model.fresh": "hidden.0"}, "of-swapped")


def test_a_users_head_that_keeps_its_size_is_matched_by_name_or_refused():
    columns = ["a", "b", "kind"]
    old, subset = table("old", columns, ["ant", "bee", "cat"]), table("subset", columns, ["cat", "bee"])
    keys = {"task": "classify", "data.train": old}
    first = train(keys | {"model.file": scripted(seeded(nn.Linear, 2, 3))}, "first").weights()
    run = train({"data.train": subset, "model.init": "first"} | UNTRAINED)
    assert_same_weights(run.weights(), {name: values[[1, 2, 0]] for name, values in first.items()})
    two = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 3))
    two.register_buffer("unrelated", torch.zeros(5))
    train(keys | {"model.file": scripted(two)}, "two")
    keys = {"data.train": subset, "model.init": "two"}
    assert "from among 0, 1" in refusal(keys, "of-two")
    del two.unrelated
    assert "from among 0, 1" in refusal(keys | {"model.file": scripted(two)}, "of-two")


def test_another_transformer_is_not_fine_tuned_by_the_default_recipe(recipes):
    train(recipes["transformer"] | UNTRAINED, "first")
    keys = {"model.init": "first", "data.train": recipes["transformer"]["data.train"], "batch.size": 8}
    assert train(keys | UNTRAINED).column("start", "peak_lr") == [0.001]


def test_data_that_lacks_the_highest_ids_keeps_the_embeddings_and_the_heads(recipes):
    first = train(
        recipes["transformer"] | {"model.norm": "post", "decode.beam": 2, "run.stop_after": "2steps"}, "first"
    )
    few = write_shards("few", [np.array([0, 1, 2])] * 4, [np.array([1, 0])] * 4)
    run = train({"data.train": few, "model.init": "first", "config": "/dev/null"} | UNTRAINED)
    assert_same_weights(run.weights(), first.weights())
    config = Path("run/config.ini").read_text()
    assert all(line in config for line in ("heads = 2", "norm = post", "beam = 2"))
    more = write_shards("more", [np.array([0, 9])] * 4, [np.array([1])] * 4)
    assert "(6 there, 10 here)" in refusal({"data.train": more, "model.init": "first"}, "of-more")


def test_how_images_were_prepared_comes_with_an_export_and_bytes_do_not_pass_for_them():
    random = np.random.default_rng(0)
    for i in range(4):
        Path(f"photos/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (20, 24, 3), np.uint8)).save(f"photos/{i % 2}/{i}.png")
    shard("images", "photos", "--out", "data")
    keys = {"task": "classify", "model.name": "cnn", "image.size": 12, "image.mean": 0.1, "image.centre": 0.6}
    train(keys | {"data.train": "data"}, "first")
    dtrain("export", "first", "--out", "model.safetensors")
    keys = {"data.train": "data", "data.valid": "data", "model.init": "model.safetensors"} | UNTRAINED
    train(keys)
    losses = [
        json.loads(dtrain("eval", run, "--data", "data", "--json").stdout)["loss"] for run in ("first", "run")
    ]
    assert losses[0] == losses[1]
    arrays = write_shards("arrays", np.zeros((4, 12, 12, 3), np.uint8), np.arange(4) % 2)
    assert "scaled differently" in refusal(keys | {"data.train": arrays}, "of-arrays")


def test_a_users_model_comes_with_its_run(vectors):
    model = scripted(seeded(nn.Linear, 5, 2))
    train(
        {"task": "regress", "model.file": model, "data.train": vectors, "data.normalize": "target"}, "first"
    )
    model.unlink()
    train({"data.train": vectors, "model.init": "first"} | UNTRAINED)
    assert answers("run", vectors) == answers("first", vectors)


def test_a_frozen_layer_must_be_in_the_file_and_most_names_must_match(regression):
    folder, _ = regression
    weights = load_file(folder / "export.safetensors")
    keys = {
        "task": "regress",
        "data.input": "mass",
        "data.target": "price",
        "model.width": 16,
        "model.layers": 1,
    }
    keys |= {"data.train": folder / "all.h5", "model.init": "part.safetensors"}
    save_file({name: values for name, values in weights.items() if "output" in name}, "part.safetensors")
    assert "would keep these tensors random" in refusal(keys | {"model.freeze": "hidden"})
    save_file(
        {name if name == "output.bias" else f"net.{name}": values for name, values in weights.items()},
        "part.safetensors",
    )
    assert "1 of this one's 4 tensors match" in refusal(keys)


@pytest.mark.quick
def test_run_from_goes_on_from_an_earlier_checkpoint_and_leaves_the_old_run_alone(recipes, vectors):
    keys = recipes["mlp"] | {"checkpoint.every": "10steps", "checkpoint.keep": 9, "data.valid": vectors}
    old = train(keys, "old")
    before = {path: path.read_bytes() for path in old.folder.rglob("*") if path.is_file()}
    earlier = ["--run.from", "old/checkpoints/step-00000020.h5"]
    dtrain(*earlier, "--run.dir", "new", "--run.stop_after", "3steps")
    dtrain(*earlier, "--run.dir", "new")
    new = Run("new")
    assert (new.column("start", "step"), warning_kinds(new)) == ([20, 23], [])
    assert_same_weights(new.weights(), old.weights())
    dtrain(*earlier, "--run.dir", "slower", "--optim.lr", 0.0001, "--run.stop_after", "1step")
    assert Run("slower").column("start", "peak_lr") == [0.0001]
    assert "Give a new run.dir" in error_of(dtrain(*earlier, "--run.dir", "old", status=2))
    assert {path: path.read_bytes() for path in old.folder.rglob("*") if path.is_file()} == before
