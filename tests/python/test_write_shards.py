"""dtrain.write_shards, whose shards must be the equals of dtrain-shard's."""

import json
import os
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import dtrain
from image_files import encoded, photo
from programs import ROOT, error_of, execute, read_field, shard, train
from shard_files import manifest, same_files

quick = pytest.mark.quick


def by_index(field, folder="data"):
    """Returns a field's samples in the order in which they were given."""
    order = [int(bytes(name).split()[1]) for name in read_field(Path(folder), "name")]
    rows = dict(zip(order, read_field(Path(folder), field), strict=True))
    return [rows[index] for index in range(len(rows))]


@quick
@pytest.mark.parametrize("seed", range(6))
def test_any_fields_come_back_exactly_and_verify(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("dtrain.shards.write.SAMPLES_PER_SMALL_SHARD", 20)
    monkeypatch.setattr("dtrain.shards.spool.MAX_READ_BYTES", 500)
    monkeypatch.setattr("dtrain.shards.spool.MAX_GAP_BYTES", 40 * seed)
    count = int(random.integers(2, 200))
    fields = {}
    for name in ("input", "target", "mask"):
        dtype, tail = (
            random.choice(["u1", ">i2", "i8", "f2", "f4", "f8", "?"]),
            random.integers(1, 4, random.integers(3)),
        )
        lengths = random.integers(0, 9, count) if random.random() < 0.5 else [4] * count
        fields[name] = [random.uniform(0, 99, (length, *tail)).astype(dtype) for length in lengths]
    samples = ({name: rows[i] for name, rows in fields.items()} for i in range(count))
    assert dtrain.write_shards(samples, "data") == count
    assert "match their checksums" in shard("verify", "data").stdout
    for name, rows in fields.items():
        for found, expected in zip(by_index(name), rows, strict=True):
            np.testing.assert_array_equal(found, expected)


@quick
def test_classes_and_lengths_are_spread_evenly_and_damage_is_found():
    samples = [([1] * (1 + i % 7), i // 5000) for i in range(15000)]
    dtrain.write_shards(samples, "data")
    dtrain.write_shards(samples, "again")
    assert same_files("data", "again")
    assert json.loads(shard("inspect", "data", "--json").stdout)["mixed"]
    counts = []
    for path in sorted(Path("data").glob("*.h5")):
        with h5py.File(path) as file:
            counts.append(np.bincount(8 * file["target"][:] + np.diff(file["input/offsets"])))
    assert len(counts) == 4
    assert np.ptp(counts, axis=0).max() <= 1
    with h5py.File("data/shard-00002.h5", "r+") as file:
        file["input/values"][100] = 2
    assert "does not match its checksum" in error_of(shard("verify", "data", status=2))


@quick
def test_pythons_numbers_and_a_reused_buffer_keep_their_values():
    buffer = np.zeros(2)

    def samples():
        for i, (tokens, target) in enumerate([([], 1), ([300, 2], 2.5), ((7,), True)]):
            buffer[:] = i
            yield {
                "input": tokens,
                "target": target,
                "extra": buffer,
                "weight": torch.tensor(i, dtype=torch.bfloat16),
            }

    dtrain.write_shards(samples(), "data")
    assert [row.tolist() for row in by_index("input")] == [[], [300, 2], [7]]
    assert by_index("input")[1].dtype == np.int64
    assert by_index("target") == [1, 2.5, 1]
    assert [row[0] for row in by_index("extra")] == by_index("weight") == [0, 1, 2]


class Photos(torch.utils.data.Dataset):
    """A dataset that does not raise IndexError at its end."""

    classes = ["light", "dark"]  # noqa: RUF012

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return Image.new("RGB", (9 + index, 12), "black" if index % 2 else "white"), index % 2


def test_a_pytorch_dataset_of_images_trains_and_keeps_its_classes():
    dtrain.write_shards(Photos(), "data")
    turned = type(
        "Turned",
        (Photos,),
        {"classes": ["Dark", "light"], "__getitem__": lambda _, i: (Photos()[i][0], 1 - i % 2)},
    )
    dtrain.write_shards(turned(), "valid", like="data")
    assert manifest("valid")["fields"]["target"]["classes"] == ["light", "dark"]
    keys = {"task": "classify", "data.train": "data", "data.valid": "valid", "image.size": 8, "batch.size": 4}
    assert train(keys).column("valid", "accuracy")[-1] == 1


@quick
def test_names_of_classes_and_samples_and_files_bytes_are_kept():
    files = [encoded(photo(8, 8, i)) for i in range(3)]
    dtrain.write_shards(
        (
            {"input": file, "target": name, "name": f"é{name}"}
            for file, name in zip(files, "cab", strict=True)
        ),
        "data",
    )
    assert manifest("data")["fields"]["target"]["classes"] == ["a", "b", "c"]
    assert read_field(Path("data"), "target") == [2, 0, 1]
    assert [bytes(row) for row in read_field(Path("data"), "input")] == files
    assert bytes(read_field(Path("data"), "name")[0]).decode() == "éc"
    assert "JPEG of 8 by 8 pixels" in shard("inspect", "data").stdout
    assert "match their checksums" in shard("verify", "data").stdout


@quick
@pytest.mark.parametrize("wrap", [list, np.array, lambda ids: {"input": ids, "name": "x"}])
def test_pack_joins_tokens_into_blocks(wrap):
    documents = [range(3), range(3, 5), range(0), range(5, 19), range(19, 22)]
    assert dtrain.write_shards([wrap(list(ids)) for ids in documents], "data", pack=4) == 5
    assert np.array_equal(by_index("input"), np.arange(20).reshape(5, 4))
    with h5py.File("data/shard-00000.h5") as file:
        assert file["input"].shape == (5, 4)


GOOD = {"input": np.ones((2, 3), "f4"), "target": 1}


@quick
@pytest.mark.parametrize(
    ("bad", "field", "expected"),
    [
        (GOOD | {"input": np.full((2, 3), np.nan)}, "input", "NaN"),
        (GOOD | {"input": np.ma.masked_equal(np.eye(3), 0)}, "input", "masked"),
        (GOOD | {"input": np.ones((2, 4))}, "input", "only the first axis may vary"),
        (GOOD | {"input": np.ones((2, 3), "u1")}, "input", "Give all one type"),
        (GOOD | {"input": [[1], [2, 3]]}, "input", "cannot be made an array"),
        (GOOD | {"input": "words"}, "input", "it is text"),
        (GOOD | {"input": b"bytes"}, "input", "sample 0 is an array"),
        (GOOD | {"target": None}, "target", "Give real numbers"),
        (GOOD | {"target": 1j}, "target", "Give real numbers"),
        (GOOD | {"target": np.datetime64("2020")}, "target", "Give real numbers"),
        (GOOD | {"target": "cat"}, "target", "names of classes"),
        (GOOD | {"target": [1]}, "target", "shape"),
        (GOOD | {"more": 1}, "more", "sample 0 does not have it"),
        ({"input": GOOD["input"]}, "target", "this does not"),
        ((1, 2, 3), None, "it has 3 parts"),
    ],
)
def test_a_bad_sample_is_named_by_its_index_and_field_and_nothing_is_left(bad, field, expected):
    with pytest.raises(dtrain.SampleError, match=expected) as caught:
        dtrain.write_shards([GOOD, GOOD, bad], "data")
    assert str(caught.value).startswith("sample 2" + (f", field '{field}':" if field else ":"))
    assert not os.listdir()


@quick
def test_what_is_not_a_stream_of_samples_or_a_free_folder_is_refused():
    for samples in (GOOD, torch.utils.data.DataLoader([GOOD])):
        with pytest.raises(TypeError, match="Give"):
            dtrain.write_shards(samples, "data")
    with pytest.raises(ValueError, match="no samples"):
        dtrain.write_shards([], "data")
    with pytest.raises(dtrain.SampleError, match="from 0 to 0"):
        dtrain.write_shards([GOOD], "data", classes=["only"])

    def meanwhile():
        with pytest.raises(FileExistsError, match="another process"):
            dtrain.write_shards([GOOD], "data")
        yield GOOD

    Path("data").mkdir()
    dtrain.write_shards(meanwhile(), "data")
    with pytest.raises(FileExistsError, match="not an empty folder"):
        dtrain.write_shards([GOOD, GOOD], "data")
    assert "all 1 sample" in shard("verify", "data").stdout


KILLED = """
import os, sys, dtrain, dtrain.shards.write, dtrain.shards.staging
module, name = sys.modules[sys.argv[1]], sys.argv[2]
work = getattr(module, name)
setattr(module, name, lambda *arguments: (work(*arguments), os.kill(os.getpid(), 9)))
dtrain.write_shards((([i], i % 2) for i in range(5000)), "data")
"""


@pytest.mark.parametrize("moment", ["dtrain.shards.write write_shard", "dtrain.shards.staging sync"])
def test_a_kill_leaves_no_dataset_and_the_next_call_cleans_up(moment):
    execute(
        sys.executable,
        "-c",
        KILLED,
        *moment.split(),
        env={"PYTHONPATH": str(ROOT / "tools/python")},
        status=-signal.SIGKILL,
    )
    assert os.listdir() == [".data.unfinished"]
    dtrain.write_shards([GOOD], "data")
    assert os.listdir() == ["data"]
    assert "all 1 sample" in shard("verify", "data").stdout


def test_the_package_installs_into_a_bare_environment_and_writes_shards_without_pytorch():
    execute(sys.executable, "-m", "venv", "--without-pip", "bare")
    pip = [sys.executable, "-m", "pip", "--python", "bare/bin/python"]
    execute(*pip, "install", "--no-compile", "--no-deps", ROOT, "h5py", "numpy")
    script = "import dtrain; print(dtrain.__file__); dtrain.write_shards([([1.5], 0)], 'data')"
    assert "/bare/" in execute("bare/bin/python", "-I", "-c", script).stdout
    assert "all 1 sample" in shard("verify", "data").stdout


@quick
def test_a_wrapped_datasets_labels_go_by_name():
    class Animals(list):
        classes = None

    def animals(*classes):
        dataset = Animals(([1.0], label) for label in range(len(classes)))
        dataset.classes = list(classes)
        return dataset

    dtrain.write_shards(torch.utils.data.Subset(animals("a", "b", "c"), [0, 1, 2]), "train")
    dtrain.write_shards(torch.utils.data.Subset(animals("a", "c"), [0, 1]), "data", like="train")
    dtrain.write_shards([([1.0], 0), ([1.0], 1)], "named", classes={"c": 1, "a": 0}, like="train")
    dtrain.write_shards([([1.0], b"a"), ([1.0], b"c")], "bytes", like="train")
    assert by_index("target") == by_index("target", "named") == by_index("target", "bytes") == [0, 2]
    with pytest.raises(ValueError, match="number their classes differently"):
        dtrain.write_shards(torch.utils.data.ConcatDataset([animals("a"), animals("b")]), "joined")


@quick
def test_a_mask_within_a_list_and_a_name_that_is_no_text_are_refused():
    masked = np.ma.masked_equal([1.0, -999], -999)
    for sample, expected in [(([masked, masked], 0), "masked"), (([1], os.fsdecode(b"caf\xe9")), "UTF-8")]:
        with pytest.raises(dtrain.SampleError, match=expected):
            dtrain.write_shards([sample], "data")


@quick
def test_a_list_of_two_numbers_is_one_input():
    dtrain.write_shards([[0.5, 1.5], [2.5, 3.5]], "data")
    assert np.array(by_index("input")).tolist() == [[0.5, 1.5], [2.5, 3.5]]
