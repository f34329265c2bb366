"""Imports the libraries that only some inputs need."""

from importlib import import_module
from typing import Any

EXTRAS = {"PIL": "images", "sentencepiece": "text", "soundfile": "audio", "soxr": "audio"}


def require(module: str) -> Any:
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this input needs {library}. In dtrain's checkout, run: pip install '.[{EXTRAS[library]}]'",
            name=library,
        ) from error
