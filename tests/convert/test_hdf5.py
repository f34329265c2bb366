"""dtrain-shard hdf5 reshards a user's files, and changes nothing that a model sees."""

import json
import resource
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import (
    assert_same_weights,
    dtrain,
    error_of,
    ragged_pairs,
    random_images,
    read_field,
    shard,
    train,
    write_field,
    write_idx,
    write_shards,
)
from shard_files import manifest


def write(path, inputs, targets, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        write_field(file, "input", inputs, **options)
        write_field(file, "target", targets, **options)
    return path


def names(dataset):
    return [bytes(name).decode() for name in read_field(Path(dataset), "name")]


def by_name(dataset, field):
    return dict(zip(names(dataset), read_field(Path(dataset), field), strict=True))


def assert_holds(dataset, field, file, expected, kind):
    found = by_name(dataset, field)
    for index, sample in enumerate(expected):
        np.testing.assert_array_equal(found[f"{file}:{index}"], np.asarray(sample, kind), strict=True)


def field_metadata(dataset):
    return manifest(dataset)["fields"]


@pytest.fixture
def labelled():
    pixels, labels = random_images(12)
    sources = write_idx("x", pixels), write_idx("y", labels.astype("u1"))
    shard("idx", *sources, "--classes", "a,b,c", "--out", "labelled", "--shards", 2)
    return "labelled"


@pytest.fixture
def spoken():
    Path("dict").write_text("cat K AE T\ndog D AO G\ngoat G OW T\n")
    shard("lexicon", "dict", "--out", "spoken", "--shards", 2)
    return "spoken"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("stored", "kept", "options"),
    [
        ("u1", "u1", {}),
        (">i2", "i2", {"chunks": True}),
        (">u8", "u8", {"compression": "gzip", "shuffle": True, "fletcher32": True}),
        (">f8", "f8", {"compression": "gzip"}),
        ("f2", "f4", {}),
        ("bool", "i1", {}),
    ],
)
def test_every_value_and_its_type_is_kept(stored, kept, options):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(20, 3, 2)) if "f" in stored else random.integers(0, 2**62, (20, 3, 2))
    arrays = numbers.astype(stored)
    rows = [array[: index % 4] for index, array in enumerate(arrays)]
    shard("hdf5", write("a.h5", arrays, rows, dtype=stored, **options), "--out", "data", "--shards", 3)
    assert_holds("data", "input", "a.h5", arrays, kept)
    assert_holds("data", "target", "a.h5", rows, kept)
    assert "all 20 samples in 3 shards match" in shard("verify", "data").stdout


def test_files_and_folders_are_joined_and_fields_may_lie_at_any_path():
    for number, path in enumerate(["one/a.h5", "one/b.hdf5", "two/a.h5"]):
        Path(path).parent.mkdir(exist_ok=True)
        with h5py.File(path, "w") as file:
            file["deep/x"], file["y"], file["notes"] = [[number, 1], [number, 2]], [0, 1], "anything"
    with h5py.File("one/empty.h5", "w") as file:
        file["deep/x"], file["y"] = [], []
    shard("hdf5", "one", "two/a.h5", "--out", "data", "--input", "/deep/x", "--target", "y")
    assert len(names("data")) == 6
    for number, path in enumerate(["one/a.h5", "one/b.hdf5", "two/a.h5"]):
        assert_holds("data", "input", path, [[number, 1], [number, 2]], "i8")
        assert_holds("data", "target", path, [0, 1], "i8")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [("u1", "i1", "i2"), ("u2", "u4", "u4"), ("i2", "f4", "f4"), ("i4", "f4", "f8"), ("u8", "i8", "f8")],
)
def test_files_of_different_types_get_one_that_holds_both(first, second, both):
    low = [np.array([0, min(np.iinfo(first).max, 2**52)], first)]
    high = [np.array([-0.1 if second == "f4" else max(np.iinfo(second).min, -(2**52)), 7], second)]
    done = shard("hdf5", write("a.h5", low, low), write("b.h5", high, high), "--out", "data")
    assert f"the shards have it as {np.dtype(both).name}" in done.stdout
    assert_holds("data", "input", "a.h5", low, both)
    assert_holds("data", "input", "b.h5", high, both)


def test_a_chunk_too_large_for_the_cache_is_not_unpacked_for_each_sample():
    # Each of the 20,000 samples spans both 20 MB chunks, so unpacking them for each sample would take 800 GB.
    inputs = np.repeat(np.arange(20000, dtype="f4")[:, None], 512, axis=1)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("input", data=inputs, chunks=(20000, 256), compression="gzip")
        file["target"] = np.arange(20000) % 2
    shard("hdf5", "a.h5", "--out", "data", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (5, 5)))
    order = [int(name.split(":")[1]) for name in names("data")]
    np.testing.assert_array_equal(read_field(Path("data"), "input"), inputs[order])
    with h5py.File("data/shard-0000.h5") as file:
        assert file["input"].chunks is None


def test_sorted_classes_and_lengths_are_spread_evenly():
    inputs = [np.zeros(length, "i4") for _ in range(3) for length in np.repeat([1, 5], 20)]
    write("labels.h5", inputs, np.repeat([0.0, 1.0, 2.0], 40))
    write("pairs.h5", [np.zeros(1, "i4")] * 120, inputs)
    for name in ("labels", "pairs"):
        shard("hdf5", f"{name}.h5", "--out", name, "--shards", 5)
        assert json.loads(shard("inspect", name, "--json").stdout)["mixed"]
    for number in range(5):
        labels, pairs = (Path(name, f"shard-{number:04}.h5") for name in ("labels", "pairs"))
        kinds = zip(map(len, read_field(labels, "input")), read_field(labels, "target"), strict=True)
        assert Counter(kinds) == {(length, label): 4 for length in (1, 5) for label in range(3)}
        assert Counter(map(len, read_field(pairs, "target"))) == {1: 12, 5: 12}


def test_equal_inputs_are_held_out_together():
    inputs = np.arange(1000)[:, None]
    sources = write("a.h5", inputs.astype("i2"), inputs), write("b.h5", inputs.astype(">i4"), inputs)
    shard("hdf5", *sources, "--out", "train", "--valid-fraction", 0.2, "--valid-out", "valid")
    kept, held = ([int(x[0]) for x in read_field(Path(side), "input")] for side in ("train", "valid"))
    assert not set(kept) & set(held)
    assert sorted(kept + held) == sorted([*range(1000)] * 2)
    assert len(held) == pytest.approx(400, abs=80)


def test_the_tools_own_output_keeps_its_classes_and_vocabularies(labelled, spoken):
    shard("hdf5", labelled, "--out", "classes")
    assert field_metadata("classes")["target"]["classes"] == ["a", "b", "c"]
    shard("hdf5", *Path(spoken).glob("*.h5"), "--out", "backwards", "--input", "target", "--target", "/input")
    assert field_metadata("backwards") == {
        "input": field_metadata(spoken)["target"],
        "target": field_metadata(spoken)["input"],
    }


def test_like_gives_plain_ids_their_meaning(labelled, spoken):
    shard("hdf5", write("a.h5", *random_images(5)), labelled, "--like", labelled, "--out", "classes")
    assert field_metadata("classes") == field_metadata(labelled)
    shard("hdf5", write("b.h5", *ragged_pairs(5)), "--like", spoken, "--out", "tokens")
    assert field_metadata("tokens") == field_metadata(spoken)
    shard("hdf5", "b.h5", "--out", "plain")
    shard("hdf5", "b.h5", "--like", "plain", "--out", "valid")
    assert field_metadata("valid") == {"input": {}, "target": {}}


@pytest.mark.parametrize("model", ["transformer", "cnn", "mlp"])
def test_the_output_trains_and_scores_as_the_source_does(recipes, model):
    keys = recipes[model] | {"schedule.length": "6steps"}
    source = keys["data.train"]
    shard("hdf5", source, "--out", "data", "--shards", 3)
    # A single shard keeps the samples' order, so it must give the same weights as the source.
    shard("hdf5", source, "--out", "one", "--shards", 1)
    assert_same_weights(train(keys | {"data.train": "one"}, "a").weights(), train(keys, "b").weights())
    assert train(keys | {"data.train": "data"}).status() == "finished"
    before, after = (
        json.loads(dtrain("eval", "run", "--data", x, "--json").stdout) for x in (source, "data")
    )
    assert (after["count"], after["loss"]) == (before["count"], pytest.approx(before["loss"], rel=1e-5))


def test_the_same_files_give_the_same_bytes_wherever_they_lie():
    for name in ("a", "b"):
        shard("hdf5", write_shards(name, *random_images(9), sizes=[4, 5]), "--out", f"{name}-out")
    assert Path("a-out/shard-0000.h5").read_bytes() == Path("b-out/shard-0000.h5").read_bytes()


def test_damage_is_not_given_a_new_checksum(labelled):
    with h5py.File("labelled/shard-0001.h5", "r+") as file:
        file["input"][2, 0, 0, 0] ^= 1
    error = error_of(shard("hdf5", labelled, "--out", "o", status=2))
    assert "shard-0001.h5: sample 2" in error
    assert "does not match its checksum" in error


@pytest.mark.parametrize("source", ["labelled", "./labelled/shard-0000.h5"])
def test_force_does_not_replace_the_source(labelled, source):
    assert "is read from" in error_of(shard("hdf5", source, "--out", labelled, "--force", status=2))
    assert "all 12 samples in 2 shards" in shard("verify", labelled).stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("", "hdf5 takes SOURCE..., but was given 0 paths"),
        ("nowhere", "cannot read the dataset nowhere"),
        ("dict", "dict is not a whole HDF5 file"),
        ("arrays", "has no field 'input'; it has x. Name the field with --input"),
        ("a.h5 x.NPZ", "cannot read x.NPZ"),
        ("a.h5 --target y", "a.h5 has no field 'y'; it has input, target. Name the field with --target"),
        ("a.h5 ./a.h5", "./a.h5 is among the sources twice"),
        ("empty.h5", "empty.h5 holds no samples"),
        ("hollow.h5", "hollow.h5: 'input' is float64 [0], which holds no numbers"),
        ("short.h5", "short.h5: 'input' has 2 samples, but 'target' has 1"),
        ("a.h5 ragged.h5", "ragged.h5: 'input' is ragged int64, but in a.h5 it is int64"),
        ("a.h5 reals.h5", "a.h5: sample 1 has about 1.15292e+18 in 'input', which float64 would round"),
        ("a.h5 --like labelled", "a.h5: sample 1 has 3 in 'target', but class ids must be whole numbers"),
        ("reals.h5 --like labelled", "reals.h5: sample 0 has 0.5 in 'target'"),
        ("ragged.h5 --like labelled", "ragged.h5: sample 0 has 2 numbers in 'target', not one class id"),
        ("ragged.h5 --like spoken", "ragged.h5: sample 0 has 99 in 'input', but token ids"),
        ("labelled --like spoken --input target", "does not have the vocabulary or classes of the dataset"),
        ("spoken ragged.h5", "ragged.h5: 'input' does not have the vocabulary or classes of spoken"),
    ],
)
@pytest.mark.usefixtures("labelled", "spoken")
def test_wrong_input_is_named_and_nothing_is_written(arguments, expected_text):
    write("a.h5", np.array([1, 2**60]), np.array([0, 3]))
    write("reals.h5", np.array([0.5]), np.array([0.5]))
    write("ragged.h5", [np.array([99])], [np.array([0, 1])])
    write("empty.h5", [], [])
    write("hollow.h5", np.zeros((2, 0)), np.zeros(2))
    write("short.h5", np.zeros(2), np.zeros(1))
    Path("arrays").mkdir()
    np.save("arrays/x.npy", [1])
    assert expected_text in error_of(shard("hdf5", *arguments.split(), "--out", "o", status=2))
    assert not Path("o").exists()
