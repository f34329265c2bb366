"""Reads what `dtrain export` wrote."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from dtrain.weights.description import DECODE, EXPORT_FORMAT, EXPORT_VERSION, model_sizes, with_defaults
from dtrain.weights.errors import LoadError


class ExportFile:
    """A safetensors file. Only `description` needs it to be from dtrain."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "pt") as file:
                self.metadata: dict[str, str] = file.metadata() or {}
        except SafetensorError as error:
            raise LoadError(f"{path} is damaged: {error}. Copy it again.") from error

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = load_file(self.path)
        return tensors

    def description(self) -> dict[str, Any]:
        # An export of version 1 has its description only in the JSON file beside it.
        beside = self.path.with_suffix(".json")
        text = self.metadata.get("dtrain") or (beside.read_text("utf-8") if beside.is_file() else "")
        if EXPORT_FORMAT not in text:
            raise LoadError(
                f"{self.path} does not describe a model, as a file from `dtrain export` does. Build the "
                "model yourself, and fill it with dtrain.load(model, path)."
            )
        try:
            description: dict[str, Any] = json.loads(text)
            for side in ("input", "target"):
                vocabulary = description.get(side, {}).get("vocabulary", {})
                if name := vocabulary.pop("sentencepiece", None):
                    vocabulary["sentencepiece_hex"] = self.path.with_name(Path(name).name).read_bytes().hex()
        except (OSError, ValueError) as error:
            raise LoadError(
                f"the description of {self.path} cannot be used ({error}). Copy the whole export again."
            ) from error
        if description["format_version"] > EXPORT_VERSION:
            raise LoadError(f"{self.path} is from a newer dtrain. Install that one's Python package.")
        task = description["task"]
        model = description["model"] | model_sizes(description, task)
        decode = with_defaults(description, "decode", DECODE.get(task, {}))
        return description | {"model": model, "decode": decode}
