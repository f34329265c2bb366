"""dtrain's Python package. It needs no build of the programs.

Each name is imported when it is first used, so writing shards does not load PyTorch, and `dtrain.models`
works on a machine that has only PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "ExportError",
    "LoadError",
    "SampleError",
    "export",
    "load",
    "load_model",
    "to_onnx",
    "write_shards",
]

_MODULES = {
    "ExportError": "dtrain.exporting.errors",
    "LoadError": "dtrain.weights.errors",
    "SampleError": "dtrain.shards.samples",
    "export": "dtrain.exporting.export",
    "load": "dtrain.weights.load",
    "load_model": "dtrain.inference.load_model",
    "to_onnx": "dtrain.deploying.to_onnx",
    "write_shards": "dtrain.shards.write",
}

if TYPE_CHECKING:
    from dtrain.deploying.to_onnx import to_onnx
    from dtrain.exporting.errors import ExportError
    from dtrain.exporting.export import export
    from dtrain.inference.load_model import load_model
    from dtrain.shards.samples import SampleError
    from dtrain.shards.write import write_shards
    from dtrain.weights.errors import LoadError
    from dtrain.weights.load import load
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'dtrain' has no attribute '{name}'")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
