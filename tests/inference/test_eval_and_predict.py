"""Validation, dtrain eval and dtrain predict, compared with PyTorch on the same checkpoint."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from dtrain.models.transformer import END, SPECIAL_TOKENS, START
from programs import (
    ROOT,
    dtrain,
    error_of,
    ragged_pairs,
    random_images,
    shard,
    train,
    write_idx,
    write_shards,
)
from twins.run import ReferenceRun


def evaluate(*arguments, ranks=1):
    event = json.loads(dtrain("eval", *arguments, "--json", ranks=ranks).stdout)
    del event["seconds"]
    return event


def reference_on(run, data):
    reference = ReferenceRun(run.folder / "checkpoints/best.h5")
    reference.use_data(data)
    reference.model.eval().requires_grad_(False)
    return reference


def greedy(reference, position):
    """Decodes one sample greedily, with no key-value cache."""
    source = reference.batch([position]).inputs[0]
    prefix = [START]
    while len(prefix) <= 2 * (source.shape[1] - 1) + 10:
        token = int(reference.model(source, torch.tensor([prefix]))[0, -1, END:].argmax()) + END
        if token == END:
            break
        prefix.append(token)
    return [token - SPECIAL_TOKENS for token in prefix[1:]]


def test_validation_of_7_samples_on_4_ranks_is_exact(recipes):
    valid = write_shards("valid", *random_images(7, seed=1), sizes=[3, 4])
    run = train(recipes["cnn"] | {"data.valid": valid, "batch.size": 2, "schedule.length": "1epoch"}, ranks=4)
    reference = reference_on(run, valid)
    batch = reference.batch(range(7))
    logits = reference.model(*batch.inputs)
    event = run.events("valid")[-1]
    assert event["count"] == 7
    assert event["loss"] == pytest.approx(reference.summed_loss(logits, batch).item() / 7, abs=1e-5)
    assert event["accuracy"] == (logits.argmax(1) == batch.target).sum().item() / 7
    del event["seconds"]
    assert evaluate("run", "--run.threads", 1) == evaluate("run", "--run.threads", 1, ranks=3) == event


def test_greedy_decoding_is_pytorchs_and_is_scored_on_whole_sequences(recipes):
    data = write_shards("train", *ragged_pairs(3000, longest=7))
    valid = write_shards("valid", *ragged_pairs(60, seed=1, longest=9))
    keys = {
        "data.train": data,
        "data.valid": valid,
        "optim.lr": 0.004,
        "batch.tokens": 200,
        "model.dropout": 0,
        "schedule.length": "4epochs",
    }
    run = train(recipes["transformer"] | keys)
    reference = reference_on(run, valid)
    expected = [greedy(reference, position) for position in range(60)]
    assert dtrain("predict", "run", valid).stdout.splitlines() == [
        " ".join(map(str, ids)) for ids in expected
    ]

    event = evaluate("run", ranks=3)
    assert (
        event["accuracy"]
        == sum(ids == list(target) for ids, target in zip(expected, reference.targets, strict=True)) / 60
    )
    assert 0.3 < event["accuracy"] < 1
    batch = reference.batch(range(60))
    assert event["loss"] == pytest.approx(
        reference.summed_loss(reference.model(*batch.inputs), batch).item() / batch.count, abs=1e-5
    )
    assert (
        evaluate("run", "--decode.max_ratio", 0, "--decode.max_extra", 2)["cut_short"]
        == sum(len(ids) > 2 for ids in expected) / 60
    )


@pytest.mark.parametrize("tokens", ["bpe", "char", "word"])
def test_a_checkpoint_alone_translates_text(recipes, tokens):
    pairs = {"one cat": "eine Katze", "two dogs": "zwei Hunde", "the door": "die Tür"}
    Path("en").write_text("\n".join(pairs))
    Path("de").write_text("\n".join(pairs.values()))
    shard("text", "en", "de", "--tokens", tokens, "--out", "data")
    run = train(
        recipes["transformer"]
        | {"data.train": "data", "bucket.count": 1, "optim.lr": 0.01, "schedule.length": "120epochs"}
    )
    shutil.move(run.latest, "model.h5")
    shutil.rmtree("run")
    shutil.rmtree("data")
    assert dtrain("predict", "model.h5", *pairs).stdout.splitlines() == list(pairs.values())
    assert dtrain("predict", "model.h5", "./en").stdout.splitlines() == list(pairs.values())
    assert (
        dtrain("predict", "model.h5", stdin="\ufeffthe door\r\n\r\none cat").stdout
        == "die Tür\n\neine Katze\n"
    )


@pytest.mark.quick
def test_a_classifier_takes_images_numbers_and_shards(recipes):
    pixels, labels = random_images(300)
    pixels = pixels[..., 0]
    shard(
        "idx",
        write_idx("x", pixels),
        write_idx("y", labels.astype(np.uint8)),
        "--classes",
        "top, high up,low",
        "--out",
        "data",
    )
    run = train(recipes["cnn"] | {"data.train": "data", "data.valid": "data", "schedule.length": "6epochs"})
    reference = reference_on(run, Path("data"))
    names = [
        ["top", "high up", "low"][label]
        for label in reference.model(*reference.batch(range(300)).inputs).argmax(1)
    ]
    assert len(set(names)) == 3
    assert len(set(names[:9])) > 1
    assert dtrain("predict", "run", "data").stdout.splitlines() == names

    forms = [
        Image.fromarray,
        lambda x: Image.fromarray(x).convert("RGB"),
        lambda x: Image.fromarray(x.astype(np.uint16) * 257),
    ]
    for i in range(9):
        forms[i % 3](pixels[i]).save(f"{i}.png")
    numbers = ",".join(map(str, pixels[9].flatten()))
    assert (
        dtrain("predict", "run", *(f"{i}.png" for i in range(9)), numbers).stdout.splitlines() == names[:10]
    )
    Path("images").mkdir()
    for i in range(9):
        shutil.copy(f"{i}.png", "images")
    assert dtrain("predict", "run", "images").stdout.splitlines() == names[:9]
    Image.fromarray(pixels[0]).save("images/a.jpg")
    assert "images/a.jpg is no PNG" in error_of(dtrain("predict", "run", "images", status=2))
    Path("images/.unfinished").mkdir()
    assert "has not finished" in error_of(dtrain("predict", "run", "images", status=2))
    Path("images/.unfinished").rmdir()
    with h5py.File("images/all.nc", "w") as file:
        file["input"] = pixels[:20]
    assert dtrain("predict", "run", "images").stdout.splitlines() == names[:20]
    Image.new("L", (5, 5)).save("small.png")
    assert "5 by 5 pixels, but the model takes 8 by 9" in error_of(
        dtrain("predict", "run", "small.png", status=2)
    )
    assert "neither a file that exists, nor 72 numbers" in error_of(
        dtrain("predict", "run", "1 2 3", status=2)
    )


@pytest.mark.parametrize("reproducible", ["false", "true"])
def test_regression_learns_targets_near_10000(reproducible):
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    data = write_shards("data", inputs, 10000 + inputs @ [30, -20])
    keys = {
        "task": "regress",
        "model.layers": 0,
        "data.train": data,
        "data.valid": data,
        "optim.name": "sgd",
        "optim.lr": 0.05,
        "batch.size": 10,
        "schedule.length": "60epochs",
        "run.reproducible": reproducible,
    }
    assert train(keys, ranks=2).column("valid", "mae")[-1] < 0.1
    answers = dtrain("predict", "run", "0 0", "-1,2").stdout.split()
    assert list(map(float, answers)) == pytest.approx([10000, 9930], abs=0.2)


def test_augmentation_differs_by_sample_and_epoch_and_spares_validation(recipes):
    # With a learning rate of 0 and identical samples, a step's loss depends only on its sample's
    # augmentation.
    data = write_shards("data", np.repeat(random_images(1)[0], 12, axis=0), np.ones(12, int))
    keys = {
        "task": "classify",
        "data.train": data,
        "data.valid": data,
        "batch.size": 1,
        "optim.lr": 0,
        "log.samples": "true",
    }
    plain = train(keys, "plain")
    assert len(set(plain.column("step", "loss"))) == 1
    run = train(keys | {"augment.flip": "true", "augment.crop": 2})
    losses = np.zeros((2, 12))
    for record, loss in zip(run.samples(), run.column("step", "loss"), strict=True):
        losses[record["epoch"], record["samples"][0]] = loss
    assert len(set(losses[0])) > 6
    assert (losses[0] != losses[1]).sum() > 8
    assert run.column("valid", "loss") == plain.column("valid", "loss")


def test_dropout_differs_by_step_and_lane():
    data = write_shards("data", np.ones((2, 4)), np.ones(2))
    keys = {"task": "regress", "data.train": data, "batch.size": 1, "optim.lr": 0, "model.dropout": 0.5}
    one_lane = train(keys, "one").column("step", "loss")
    assert len(set(one_lane)) == 4
    assert train(keys | {"batch.lanes": 2}, "two").column("step", "loss")[0] != pytest.approx(one_lane[0])


def test_predict_reports_bad_input_and_failed_output_as_errors(recipes):
    model = ROOT / "tests/formats/v1/run"
    assert "there is no file 'words.txt'" in error_of(dtrain("predict", model, "words.txt", status=2))
    assert "has never seen" in dtrain("predict", model, "你好").stderr
    assert dtrain("predict", model, "-", "dog", stdin="cat\n").stdout == "K AE T\nD AO G\n"
    with open("/dev/full", "w") as full:
        assert "cannot write the output" in error_of(dtrain("predict", model, "cat", stdout=full, status=1))
    train(recipes["mlp"])
    assert "too large for float32" in error_of(dtrain("predict", "run", "1e300 0 0 0 0", status=2))


def test_each_answer_in_a_file_has_its_samples_name_in_every_format(recipes, vectors):
    train(recipes["mlp"])
    for name in ("a.h5", "a.csv", "a.jsonl"):
        dtrain("predict", "run", "--data", vectors, "--out", name, ranks=2 if name == "a.csv" else 1)
    with h5py.File("a.h5") as file:
        names, outputs = list(file["name"].asstr()), file["output"][:].tolist()
    assert names[59:61] == [f"{vectors}/part-000.h5:59", f"{vectors}/part-001.h5:0"]
    rows = [{"name": name, "output": output} for name, output in zip(names, outputs, strict=True)]
    assert [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()] == rows
    with open("a.csv", newline="") as text:
        table = [
            {"name": row["name"], "output": [float(row["output_0"]), float(row["output_1"])]}
            for row in csv.DictReader(text)
        ]
    assert table == rows
    assert "cannot write .npy" in error_of(
        dtrain("predict", "run", "--data", vectors, "--out", "a.npy", status=2)
    )
    assert "is for another task" in error_of(dtrain("eval", "run", "--decode.beam", 4, status=2))
