"""dtrain-shard verify and training agree on which files can form one dataset."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import error_of, refusal, shard, train

pytestmark = pytest.mark.quick

REGRESS = {"task": "regress", "data.train": "data", "batch.size": 4, "model.width": 8}


def write_differing_files(field, first, second):
    Path("data").mkdir()
    for name, (shape, kind) in {"a": first, "b": second}.items():
        with h5py.File(f"data/{name}.h5", "w") as file:
            file[field] = np.ones((4, *shape), kind)
            file["target" if field == "input" else "input"] = np.ones((4, 2), "f4")


@pytest.mark.parametrize(
    ("field", "first", "second", "expected_text"),
    [
        ("input", ((2, 3), "f4"), ((3, 2), "f4"), "float32 [3, 2]"),
        ("target", ((2, 3), "f4"), ((6,), "f4"), "float32 [6]"),
        ("input", ((6,), "u1"), ((6,), "f4"), "float32 [6]"),
        ("input", ((6,), "i2"), ((6,), "u1"), "uint8 [6]"),
    ],
)
def test_files_that_training_refuses_are_refused_by_verify_and_by_sharding(
    field, first, second, expected_text
):
    write_differing_files(field, first, second)
    assert f"data/b.h5: its {field} is {expected_text}" in refusal(REGRESS)
    for command in ("verify data", "hdf5 data --out o"):
        assert f"data/b.h5: '{field}' is {expected_text}" in error_of(shard(*command.split(), status=2))


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [
        ("input", ((2, 3), "f4"), ((1, 2, 3, 1), "i2")),
        ("target", ((), "u1"), ((1,), "f8")),
    ],
)
def test_files_that_training_takes_are_taken_by_verify_and_by_sharding(field, first, second):
    write_differing_files(field, first, second)
    assert train(REGRESS).status() == "finished"
    assert "all 8 samples" in shard("verify", "data").stdout
    assert "Wrote 8 samples" in shard("hdf5", "data", "--out", "o").stdout
