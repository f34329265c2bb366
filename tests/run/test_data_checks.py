"""Data that would train the wrong thing in silence is refused, and a message names the real cause."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch import Tensor, nn

from programs import dtrain, error_of, refusal, train, write_shards
from user_models import scripted


def test_a_validation_file_is_not_trained_on_under_any_name_unless_the_sets_are_the_same():
    data = write_shards("data", np.eye(9), np.arange(9) % 2, sizes=[3, 3, 3])
    Path("link.h5").symlink_to(data / "part-002.h5")
    keys = {"task": "classify", "data.train": data / "part-*.h5"}
    assert "both take in" in refusal(keys | {"data.valid": data / "part-002.h5"}, ranks=2)
    assert "part-002.h5, so the score" in refusal(keys | {"data.train": data, "data.valid": "link.h5"})
    assert "and valid.sets" in refusal(keys | {"data.valid": data, "valid.sets": "more=link.h5"})
    train(keys | {"data.valid": data})


def test_a_run_that_began_with_an_overlap_can_resume_but_none_can_be_brought_in():
    data = write_shards("data", np.eye(9), np.arange(9) % 2, sizes=[3, 3, 3])
    valid = Path(shutil.copy(data / "part-002.h5", "valid.h5"))
    keys = {"task": "classify", "data.train": data, "data.valid": valid, "run.stop_after": "1step"}
    train(keys)
    assert "both take in" in refusal(keys | {"data.valid": data / "part-002.h5"})
    valid.unlink()
    valid.symlink_to(data / "part-002.h5")
    assert "not_held_out" in train(keys).column("warning", "kind")


def test_virtual_datasets_may_split_one_file_into_two_sets():
    source = write_shards("data", np.eye(8), np.arange(8) % 2) / "part-000.h5"
    for name, rows in {"train.h5": slice(0, 6), "valid.h5": slice(6, 8)}.items():
        with h5py.File(source) as whole, h5py.File(name, "w") as part:
            for field in ("input", "target"):
                layout = h5py.VirtualLayout(whole[field][rows].shape, whole[field].dtype)
                layout[:] = h5py.VirtualSource(whole[field])[rows]
                part.create_virtual_dataset(field, layout)
    run = train({"task": "classify", "data.train": "train.h5", "data.valid": "valid.h5"})
    assert run.column("valid", "count")[-1] == 2


def test_a_stray_label_is_refused_with_its_sample_unless_the_classes_are_stated():
    labels = np.arange(100) % 3
    labels[67] = 255
    keys = {"task": "classify", "data.train": write_shards("data", np.eye(100), labels, sizes=[50, 50])}
    assert (
        "part-001.h5: sample 17 has label 255, but all except 1 of the 100 labels are at most 2"
        in refusal(keys, ranks=2)
    )
    train(keys | {"model.classes": 256})
    train(keys | {"data.train": write_shards("pair", np.eye(8), np.array([3, 80] * 4))}, "of-pair")


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(3) * self.gain


@pytest.mark.quick
def test_an_augmentation_moves_a_target_with_its_input_or_is_refused():
    x = np.random.default_rng(0).random((32, 6, 8, 2), np.float32)
    keys = {
        "task": "regress",
        "model.file": scripted(Gain()),
        "optim.lr": 1e-12,
        "augment.flip": "true",
        "augment.crop": 2,
    }
    run = train(keys | {"data.train": write_shards("same", x, x.sum(3))})
    assert max(run.column("step", "loss")) < 1e-12
    run = train(keys | {"data.train": write_shards("first", x, x.sum(3)[:, None])}, "of-channels-first")
    assert max(run.column("step", "loss")) < 1e-12
    for name, target in {"flat": x.reshape(32, -1), "turned": x.transpose(0, 2, 1, 3)}.items():
        assert "cannot move 'target'" in refusal(
            keys | {"data.train": write_shards(name, x, target)}, "refused"
        )


def test_a_message_names_the_real_cause(recipes):
    Path("data.csv").write_text("a,b\n1,2\n")
    Path("hub").mkdir()
    Path("hub/config.json").write_text(json.dumps({"model_type": "bert"}))
    assert "dtrain-shard table" in refusal(recipes["mlp"] | {"data.train": "data.csv"})
    assert "belong in model.init" in refusal(recipes["mlp"] | {"data.train": "hub"})
    assert "save_model" in refusal(recipes["mlp"] | {"model.init": "hub"})
    assert "must be one file" in refusal(recipes["mlp"] | {"model.width": "auto", "model.file": "hub"})
    assert "no run of dtrain" in error_of(dtrain("predict", "hub", "1", status=2))
    assert "For ONNX" in error_of(dtrain("export", "run", "--out", "m.onnx", status=2))
