"""Files that users write with h5py train as they are."""

import json
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import (
    Run,
    assert_same_weights,
    dtrain,
    error_of,
    ragged_pairs,
    shard,
    train,
    train_flags,
    write_shards,
)
from sharing import shared_fixture

INPUTS = np.random.default_rng(0).integers(0, 2, (60, 6))
LABELS = INPUTS[:, 0]
MLP = {"task": "classify", "batch.size": 8, "model.width": 16}


@shared_fixture
def expected(folder):
    return train(
        MLP | {"data.train": write_shards(folder / "data", INPUTS.astype("f4"), LABELS)}, folder / "run"
    ).weights()


@pytest.mark.parametrize(
    ("inputs", "labels", "options"),
    [
        (">f8", ">i2", {}),
        ("f2", "f4", {}),
        ("bool", "bool", {}),
        ("u8", "u1", {"chunks": True}),
        (">i4", "i1", {"compression": "gzip", "shuffle": True, "fletcher32": True}),
    ],
)
def test_any_type_byte_order_and_layout_gives_the_same_model(expected, inputs, labels, options):
    data = write_shards(
        "data", INPUTS.astype(inputs), LABELS.astype(labels)[:, None], sizes=[25, 35], **options
    )
    Path("data/._part-000.h5").write_text("what macOS leaves")
    Path("data/manifest.json").write_text('{"mine": true}')
    assert_same_weights(train(MLP | {"data.train": data}).weights(), expected)


def test_one_file_with_fields_at_any_path_behind_a_user_block_or_a_link(expected):
    with h5py.File("labels.hdf5", "w") as file:
        file["y"] = LABELS
    with h5py.File("mine.h5", "w", userblock_size=1024) as file:
        file["deep/x"] = INPUTS.astype("f4")
        file["y"] = h5py.ExternalLink("labels.hdf5", "y")
        file["notes"] = "anything else"
    assert_same_weights(
        train(MLP | {"data.train": "mine.h5", "data.input": "/deep/x", "data.target": "y"}).weights(),
        expected,
    )


def test_compressed_ragged_fields_give_the_same_model(recipes, words):
    packed = write_shards("packed", *ragged_pairs(400), dtype=">u2", compression="gzip")
    keys = recipes["transformer"] | {"schedule.length": "8steps"}
    assert_same_weights(
        train(keys, "a").weights(), train(keys | {"data.train": packed, "data.workers": 3}, "b").weights()
    )
    assert (
        json.loads(shard("inspect", words, "--json").stdout).items() >= {"samples": 400, "shards": 4}.items()
    )
    assert "no checksums" in shard("verify", packed).stdout


def test_a_dataset_larger_than_the_memory_allowed_trains():
    # Write 4 GB of zeros as a sparse file, which takes no room on disk.
    with h5py.File("large.h5", "w") as file:
        file.create_dataset("input", (16384, 65536), "f4", fill_time="never")[-1] = 1
        file["target"] = np.arange(16384) % 2
    limit = 3 << 30
    assert Path("large.h5").stat().st_size > limit
    keys = {
        "task": "classify",
        "data.train": "large.h5",
        "model.layers": 0,
        "batch.size": 64,
        "schedule.length": "1epoch",
    }
    dtrain(*train_flags(keys), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)))
    assert sum(Run("run").column("step", "samples")) == 16384
    assert max(Run("run").column("step", "max_memory_mb")) < 1500
    Path("large.h5").unlink()


def test_more_shards_than_open_files_allowed_train():
    data = write_shards("data", np.tile(INPUTS, (5, 1)), np.tile(LABELS, 5), sizes=[1] * 300)
    keys = MLP | {"data.train": data, "batch.size": 150}
    dtrain(*train_flags(keys), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    assert sum(Run("run").column("step", "samples")) == 600


@pytest.mark.quick
def test_files_of_format_1_still_open():
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", "v1")
    assert "all 4 samples in 2 shards match" in shard("verify", "v1/shards").stdout
    assert dtrain("predict", "v1/run", "cat", "dog").stdout == "K AE T\nD AO G\n"
    assert json.loads(dtrain("eval", "v1/run", "--data", "v1/shards", "--json").stdout)["accuracy"] == 1
    dtrain("--run.dir", "v1/run", "--data.train", "v1/shards", "--data.valid", "v1/shards")
    assert (Run("v1/run").column("start", "step"), Run("v1/run").status()) == ([150], "finished")


@pytest.mark.quick
def test_a_checkpoint_of_format_2_still_opens_and_resumes_within_a_repartitioned_epoch():
    formats = Path(__file__).parents[1] / "formats"
    shutil.copytree(formats / "v2/run", "run")
    assert dtrain("predict", "run", "cat", "dog").stdout == "K AE T\nD AO G\n"
    shards = formats / "v1/shards"
    dtrain("--run.dir", "run", "--data.train", shards, "--data.valid", shards, "--log.samples", "true")
    run = Run("run")
    assert (run.column("start", "ramp_steps"), run.column("end", "step")) == ([3], [395])
    assert [record["samples"] for record in run.samples() if record["epoch"] == 95] == [[0], [2]]


def test_a_virtual_dataset_trains_while_its_source_is_there(expected):
    source = write_shards("source", INPUTS.astype("f4"), LABELS) / "part-000.h5"
    layout = h5py.VirtualLayout(INPUTS.shape, "f4")
    layout[:] = h5py.VirtualSource(source, "input", INPUTS.shape)
    with h5py.File("view.h5", "w") as file:
        file.create_virtual_dataset("input", layout)
        file["target"] = LABELS
    assert_same_weights(train(MLP | {"data.train": "view.h5"}).weights(), expected)
    source.unlink()
    assert "part-000.h5 is missing" in error_of(shard("verify", "view.h5", status=2))


def test_verify_skips_text_fields_and_finds_what_training_would_refuse():
    Path("data").mkdir()
    with h5py.File("data/a.h5", "w") as file:
        file["x"], file["names"] = np.ones((2, 4)), ["a", "b"]
    assert "all 2 samples" in shard("verify", "data").stdout
    with h5py.File("data/b.h5", "w") as file:
        file["x"] = np.ones((2, 3))
    assert "Store all shards alike" in error_of(shard("verify", "data", status=2))
    with h5py.File("ragged.h5", "w") as file:
        file["x/values"], file["x/offsets"] = [1, 2, 3], [0, 1.5, 3]
    assert "whole numbers" in error_of(shard("verify", "ragged.h5", status=2))
