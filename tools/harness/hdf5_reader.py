"""The subprocess that hdf5.py starts to read files.

Its argument is the path of libhdf5. It reads a pickled request on stdin, and writes a pickled answer to
stdout.
"""

import ctypes
import math
import pickle
import sys
from collections.abc import Iterator
from typing import Any

Id = ctypes.c_int64
Dataset = tuple[tuple[int, ...], str, bytes]

DEFAULT = Id(0)
GROUP = 2
INTEGER, FLOAT, STRING = 0, 1, 3


class Reader:
    """Calls libhdf5 through ctypes. It closes no handle, because the process exits soon."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.call("H5open")

    def call(self, function: str, *arguments: object, returns: Any = ctypes.c_int) -> int:
        entry = getattr(self.library, function)
        entry.restype = returns
        result: int = entry(*arguments)
        if result < 0:
            raise OSError(f"{function} failed")
        return result

    def open(self, function: str, *arguments: object) -> Id:
        return Id(self.call(function, *arguments, returns=Id))

    def members(self, group: Id) -> list[str]:
        names = []

        def note(_group: int, name: bytes, _info: int, _data: int) -> int:
            names.append(name.decode())
            return 0

        visitor = ctypes.CFUNCTYPE(ctypes.c_int, Id, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)(note)
        # HDF5 1.12 renamed H5Literate to H5Literate2.
        iterate = "H5Literate2" if hasattr(self.library, "H5Literate2") else "H5Literate"
        self.call(iterate, group, 0, 0, None, visitor, None)
        return names

    def element(self, stored: Id) -> tuple[str, Id]:
        """Returns the struct code and HDF5 type to read as.

        Floats and uint8 keep their type; other integers widen.
        """
        kind, size = self.call("H5Tget_class", stored), self.call("H5Tget_size", stored)
        if kind == STRING:
            return "s", stored
        if kind == FLOAT:
            code, native = ("f", "FLOAT") if size <= 4 else ("d", "DOUBLE")
        elif kind == INTEGER and size == 1 and self.call("H5Tget_sign", stored) == 0:
            code, native = "B", "UINT8"
        else:
            code, native = "q", "INT64"
        return code, Id.in_dll(self.library, f"H5T_NATIVE_{native}_g")

    def dataset(self, dataset: Id) -> Dataset:
        sizes = (ctypes.c_uint64 * 32)()
        axes = self.call("H5Sget_simple_extent_dims", self.open("H5Dget_space", dataset), sizes, None)
        shape = tuple(sizes[:axes])
        code, element = self.element(self.open("H5Dget_type", dataset))
        values = ctypes.create_string_buffer(math.prod(shape) * self.call("H5Tget_size", element))
        self.call("H5Dread", dataset, element, DEFAULT, DEFAULT, DEFAULT, values)
        return shape, code, values.raw

    def walk(self, file: Id, name: str) -> Iterator[tuple[str, Dataset]]:
        node = self.open("H5Oopen", file, name.encode(), DEFAULT)
        if self.call("H5Iget_type", node) != GROUP:
            yield name, self.dataset(node)
            return
        for member in self.members(node):
            yield from self.walk(file, f"{name}/{member}")

    def read(self, path: str, names: list[str]) -> dict[str, Dataset]:
        try:
            file = self.open("H5Fopen", path.encode(), 0, DEFAULT)
            return dict(found for name in names for found in self.walk(file, name))
        except OSError as error:
            sys.exit(f"cannot read {', '.join(names)} from {path}: {error}")


def main() -> None:
    reader = Reader(sys.argv[1])
    paths, names = pickle.load(sys.stdin.buffer)
    pickle.dump([reader.read(path, names) for path in paths], sys.stdout.buffer)


if __name__ == "__main__":
    main()
