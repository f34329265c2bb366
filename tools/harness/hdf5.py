"""Reads checkpoints and shards without h5py, through the HDF5 library that dtrain itself loads."""

import functools
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.process import Failure, execute
from harness.programs import ROOT, SHARD

BUNDLED = ROOT / "lib"


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    code: str
    """The element type as a format code of the struct module. "s" means text."""
    data: bytes

    def values(self) -> Sequence[float]:
        numbers: list[float] = memoryview(self.data).cast(self.code).tolist()  # type: ignore[call-overload]
        return numbers

    def text(self) -> str:
        return self.data.rstrip(b"\0").decode()


@functools.cache
def _library() -> str:
    for bundled in BUNDLED.glob("libhdf5*"):
        return str(bundled)
    loaded = execute("ldd", ["ldd", SHARD])
    if not (found := re.search(r"libhdf5\S* => (/.*) \(", loaded)):
        raise Failure(f"{SHARD} loads no HDF5 library. Build it against a shared one.", loaded)
    return found[1]


def read(files: Sequence[Path], *names: str) -> list[dict[str, Array]]:
    """Reads the named datasets, and every dataset within the named groups, from each file."""
    # Read in a separate process, so that HDF5's many dependencies cannot clash with PyTorch's.
    reader = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hdf5_reader.py")), _library()]
    environment = os.environ | {"HDF5_USE_FILE_LOCKING": "FALSE"}
    if BUNDLED.is_dir():
        environment["LD_LIBRARY_PATH"] = f"{BUNDLED}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    request = pickle.dumps(([str(file) for file in files], names))
    done = subprocess.run(reader, input=request, env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        output = done.stderr.decode(errors="replace").strip()
        raise Failure(output.rpartition("\n")[2] or f"cannot read {files[0]}", output)
    return [{name: Array(*parts) for name, parts in file.items()} for file in pickle.loads(done.stdout)]
