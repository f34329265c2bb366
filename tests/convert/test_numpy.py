"""dtrain-shard hdf5 on .npy and .npz files."""

from pathlib import Path

import numpy as np
import pytest

from programs import error_of, read_field, shard

pytestmark = pytest.mark.quick

X = np.random.default_rng(0).normal(scale=50, size=(7, 3, 2, 4))
Y = np.arange(7) % 3


def assert_holds(inputs, targets):
    np.testing.assert_array_equal(read_field(Path("data"), "input"), inputs, strict=True)
    np.testing.assert_array_equal(read_field(Path("data"), "target"), targets, strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("stored", "kept"),
    [("<f8", "f8"), (">f4", "f4"), (">f2", "f4"), ("<f2", "f4"), (">i2", "i2"), ("?", "i1")],
)
def test_two_npy_files_keep_every_value(stored, kept, order):
    np.save("x.npy", X.astype(stored, order=order))
    np.save("y.npy", Y)
    assert "Took x.npy for the inputs" in shard("hdf5", "x.npy", "y.npy", "--out", "data").stdout
    assert_holds(X.astype(stored).astype(kept), Y)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_files_are_joined_and_their_arrays_are_named(save):
    Path("in").mkdir()
    save("in/a.npz", x=X[:3], y=Y[:3], notes=np.array(["left alone"]))
    save("in/b.npz", x=X[3:], y=Y[3:])
    Path("in/b.npz").rename("in/b.NPZ")
    Path("in/._a.npz").write_text("macOS metadata")
    shard("hdf5", "in", "--input", "x", "--target", "y", "--out", "data")
    assert_holds(X, Y)


def test_npy_files_in_a_folder_are_matched_to_fields_by_name():
    Path("in").mkdir()
    for name, values in {"target": Y, "input": X, "other": Y}.items():
        np.save(f"in/{name}.npy", values)
    assert "Ignored 1 .npy file" in shard("hdf5", "in", "--out", "data").stdout
    assert_holds(X, Y)


def test_a_large_array_is_read_in_blocks():
    inputs = np.arange(70_000 * 3, dtype="f4").reshape(3, -1).T
    np.savez("a.npz", input=inputs, target=np.zeros(70_000, "u1"))
    shard("hdf5", "a.npz", "--out", "data", "--shards", 1)
    assert_holds(inputs, np.zeros(70_000, "u1"))


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        (np.array([[1], [1, 2]], object), "y.npy holds Python objects"),
        (np.array(["cat"] * 7), "y.npy holds text"),
        (np.zeros(7, [("a", "i4")]), "records with named fields"),
        (np.zeros(7, complex), "has the type '<c16'"),
        (np.float32(1), "has 0 axes"),
        (Y[:6], "x.npy has 7 samples, but y.npy has 6"),
    ],
)
def test_arrays_that_are_no_samples_are_refused(values, expected_text):
    np.save("x.npy", X)
    np.save("y.npy", values)
    assert expected_text in error_of(shard("hdf5", "x.npy", "y.npy", "--out", "data", status=2))


def test_damaged_files_are_refused():
    np.save("x.npy", X)
    np.savez("a.npz", input=X, target=Y)
    array, archive = Path("x.npy").read_bytes(), Path("a.npz").read_bytes()
    for name, contents, expected_text in [
        ("y.npy", array[:-1], "too short"),
        ("y.npy", array * 2, "goes on after its array"),
        ("y.npy", b"1,2,3,4,5,6,7\n", "not an array as numpy.save writes it"),
        ("a.npz", archive[:-30], "not a whole file"),
        ("a.npz", archive[:500] + b"!" + archive[501:], "CRC"),
    ]:
        Path(name).write_bytes(contents)
        sources = [name] if name.endswith("z") else ["x.npy", name]
        assert expected_text in error_of(shard("hdf5", *sources, "--out", "data", status=2))


def test_a_folder_with_both_npz_and_hdf5_files_is_refused():
    Path("in").mkdir()
    np.savez("in/a.npz", input=X, target=Y)
    Path("in/b.h5").touch()
    assert "has both in/b.h5 and in/a.npz" in error_of(shard("hdf5", "in", "--out", "data", status=2))
