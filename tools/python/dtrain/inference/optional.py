"""Imports the libraries that only some inputs and functions need."""

from importlib import import_module
from typing import Any

EXTRAS = {"PIL": "images", "sentencepiece": "text", "soundfile": "audio", "soxr": "audio"}
EXTRAS |= dict.fromkeys(("onnx", "onnx_ir", "onnxruntime", "onnxscript"), "onnx")


def require(module: str, needed_by: str = "this input") -> Any:
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{needed_by} needs {library}. In dtrain's checkout, run: pip install '.[{EXTRAS[library]}]'",
            name=library,
        ) from error
