"""Reads a checkpoint, and verifies each dataset that it reads against its checksum."""

import json
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from dtrain.weights.config import parse_config, validates_ema
from dtrain.weights.description import describe
from dtrain.weights.errors import LoadError

FORMAT_VERSION = 2
# dtrain does not compress a checkpoint, but a user may have. Deflate shrinks data by less than this.
MAX_COMPRESSION = 1100


class Checkpoint:
    """A checkpoint, which stays open because a run that is still going replaces `best.h5` and `latest.h5`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stream = path.open("rb")
        weakref.finalize(self, stream.close)
        self.size = os.fstat(stream.fileno()).st_size
        foreign = LoadError(
            f"{path} is not a dtrain checkpoint. Give a run's folder, a file in its checkpoints/, or an "
            "export's .safetensors file."
        )
        if not h5py.is_hdf5(path):
            raise foreign
        with self.reporting_damage():
            # Through a stream, HDF5 takes no lock, which some cluster file systems lack. Nor does it share
            # the file with the user's own h5py.File, which would have to have the same flags.
            self.file = h5py.File(stream)
            if not {"format_version", "step"} <= self.file.attrs.keys():
                raise foreign
            if (version := self.file.attrs["format_version"]) > FORMAT_VERSION:
                raise LoadError(
                    f"{path} has format version {version}, and this package reads up to {FORMAT_VERSION}. "
                    "Install a newer one."
                )
            # Format 1 has no checksums, and nor has a file whose owner has edited it and removed them.
            self.checksums: dict[str, int] = (
                json.loads(self.file["checksums"][()]) if "checksums" in self.file else {}
            )
            self.config = parse_config(self.text("config"))

    def tensors(self) -> dict[str, Tensor]:
        with self.reporting_damage():
            plain = self.group("model")
            averages = self.group("ema") if validates_ema(self.config) else {}
            return plain | averages_by_every_name(plain, averages)

    def description(self) -> dict[str, Any]:
        with self.reporting_damage():
            return describe(self.config, json.loads(self.text("data")), int(self.file.attrs["step"]))

    def damage(self, finding: str) -> LoadError:
        return LoadError(f"{self.path} is damaged: {finding}. Use an earlier checkpoint.")

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Turns the errors of h5py and of parsers into one that names the file."""
        try:
            yield
        except LoadError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise self.damage(f"part of it is missing or cannot be read ({error})") from error

    def read(self, name: str) -> Any:
        dataset = self.file[name]
        if dataset.nbytes > MAX_COMPRESSION * self.size:
            raise self.damage(f"its '{name}' is far larger than the file")
        values = dataset[()] if dataset.dtype.kind in "SO" else dataset[...]
        if self.checksums and self.checksums.get(name) != zlib.crc32(values):
            raise self.damage(f"its '{name}' does not match its checksum")
        return values

    def text(self, name: str) -> str:
        return bytes(self.read(name)).decode(errors="replace")

    def group(self, group: str) -> dict[str, Tensor]:
        # The checksums list the datasets too, which matters if damage to a group hides its members.
        listed = (name.removeprefix(f"{group}/") for name in self.checksums if name.startswith(f"{group}/"))
        names = sorted({*self.file.get(group, ()), *listed})
        return {name: torch.from_numpy(self.read(f"{group}/{name}")) for name in names}


def averages_by_every_name(plain: dict[str, Tensor], averages: dict[str, Tensor]) -> dict[str, Tensor]:
    """A tied tensor has its moving average under its first name only. Its other names have its values."""
    if not averages:
        return {}

    def fingerprint(name: str) -> tuple[torch.Size, int]:
        return plain[name].shape, zlib.crc32(np.asarray(plain[name]).data)

    owners = {fingerprint(name): name for name in averages}
    return averages | {
        name: averages[owner]
        for name in plain.keys() - averages.keys()
        if (owner := owners.get(fingerprint(name))) and plain[name].equal(plain[owner])
    }
