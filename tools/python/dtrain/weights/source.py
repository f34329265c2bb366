"""Finds the file of weights that a path stands for, and opens it."""

import os
import re
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from dtrain.weights.checkpoint import Checkpoint
from dtrain.weights.errors import LoadError
from dtrain.weights.export_file import ExportFile


class Source(Protocol):
    """A checkpoint or an export."""

    path: Path

    def tensors(self) -> dict[str, Tensor]:
        """Returns the weights that `dtrain eval` would use, with any adapters still apart."""

    def description(self) -> dict[str, Any]:
        """Returns what an export's `model.json` holds."""


def checkpoint_to_use(run: Path) -> Path:
    """Chooses among a run's checkpoints as `dtrain eval` does: the best, and else the newest."""
    store = run / "checkpoints"
    for alias in (folder / name for folder in (store, run) for name in ("best.h5", "latest.h5")):
        if alias.exists():
            return alias
    for kind in ("step", "epoch"):
        numbered = {
            int(found[1]): path
            for path in store.glob(f"{kind}-*.h5")
            if (found := re.fullmatch(rf"{kind}-(\d+)\.h5", path.name))
        }
        if numbered:
            return numbered[max(numbered)]
    raise LoadError(
        f"{run} holds no checkpoint. Give the folder of a run that has saved one, or an export's "
        ".safetensors file."
    )


def open_source(run: str | os.PathLike[str]) -> Source:
    path = Path(run)
    if not path.exists():
        raise LoadError(f"there is no {path}. Give a run's folder, a checkpoint or an export.")
    if path.is_dir():
        return Checkpoint(checkpoint_to_use(path))
    return ExportFile(path) if path.suffix == ".safetensors" else Checkpoint(path)
