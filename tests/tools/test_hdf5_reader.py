"""The HDF5 reader in tools/harness, compared with h5py."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import hdf5
from harness.process import Failure

pytestmark = pytest.mark.quick


def test_the_reader_reads_what_h5py_wrote():
    numbers = np.arange(24).reshape(2, 3, 4)
    with h5py.File("file.h5", "w") as file:
        for kind in ("u1", "i1", ">i4", "f4", ">f8"):
            file.create_dataset(f"group/inner/{kind}", data=numbers.astype(kind), compression="gzip")
        file["group/empty"] = np.zeros((0, 2))
        file["text"] = np.bytes_("words")
    (arrays,) = hdf5.read([Path("file.h5")], "group", "text")
    assert arrays.pop("text").text() == "words"
    assert arrays.pop("group/empty").shape == (0, 2)
    assert [(array.shape, array.values()) for array in arrays.values()] == [((2, 3, 4), list(range(24)))] * 5

    with pytest.raises(Failure, match=r"cannot read absent from file\.h5"):
        hdf5.read([Path("file.h5")], "absent")
