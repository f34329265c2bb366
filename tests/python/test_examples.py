"""Runs the examples of docs/python.md, on sources that the tests make."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from image_files import encoded, photo, write_file
from programs import ROOT, dtrain, read_field, shard, train
from shard_files import manifest

VALUES = np.random.default_rng(0).normal(size=(24, 3, 2))
QUICK_RUN = {"data.train": "data/train", "batch.size": 8, "schedule.length": "1step"}


def example(heading):
    page = (ROOT / "docs/python.md").read_text()
    (code,) = re.findall(rf"(?ms)^## {heading}\n.*?^```python\n(.*?)^```", page)
    return code


def run_example(heading):
    exec(example(heading), {})
    assert "match their checksums" in shard("verify", "data/train").stdout
    return [np.array(read_field(Path("data/train"), field), dtype=object) for field in ("input", "target")]


def test_a_pytorch_dataset():
    for i, path in enumerate(["train/cat/a.jpg", "train/dog/a.jpg", "valid/dog/a.jpg"]):
        write_file(f"photos/{path}", encoded(photo(20 + i, 16)))
    _, targets = run_example("A PyTorch dataset")
    assert targets.tolist() == [0, 1]
    assert read_field(Path("data/valid"), "target") == [1]
    train(QUICK_RUN | {"task": "classify", "image.size": 8, "data.valid": "data/valid"})


def test_parquet():
    frame = pd.DataFrame(
        {"mass": VALUES[:, 0, 0], "radius": VALUES[:, 0, 1], "kind": ["giant", "dwarf"] * 12}
    )
    frame.to_parquet("stars.parquet", row_group_size=10)
    inputs, targets = run_example("Parquet")
    assert inputs.tolist() == frame[["mass", "radius"]].to_numpy().tolist()
    assert [
        manifest("data/train")["fields"]["target"]["classes"][label] for label in targets
    ] == frame.kind.tolist()
    train(QUICK_RUN | {"task": "classify"})


def test_a_hugging_face_dataset():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["rose", "daisy"]),
        note=datasets.Value("string"),
    )
    rows = {"image": [photo(12, 9), photo(9, 9)], "label": [1, 0], "note": ["a", "b"]}
    datasets.Dataset.from_dict(rows, features).save_to_disk("flowers")
    _, targets = run_example("Hugging Face datasets")
    assert targets.tolist() == [1, 0]
    assert manifest("data/train")["fields"]["target"]["classes"] == ["rose", "daisy"]
    train(QUICK_RUN | {"task": "classify", "image.size": 8, "batch.size": 2})


def test_xarray():
    xr.Dataset({"t2m": (("lat", "time", "lon"), VALUES.transpose(1, 0, 2))}).to_netcdf(
        "era5.nc", format="NETCDF3_64BIT"
    )
    inputs, targets = run_example("xarray")
    assert (inputs.tolist(), targets.tolist()) == (VALUES[:-1].tolist(), VALUES[1:].tolist())
    train(QUICK_RUN | {"task": "regress"})


def test_a_built_in_model_in_python(capsys):
    shutil.copytree(ROOT / "tests/formats/v2/run", "runs/translate")
    exec(example("A built-in model in Python"), {})
    expected = dtrain("predict", "runs/translate", "the dog runs", "two cats", "--decode.beam", 4).stdout
    assert capsys.readouterr().out == f"{expected.splitlines()}\n"
