"""`dtrain.to_onnx`."""

import os
from pathlib import Path

import torch

from dtrain.exporting.errors import ExportError
from dtrain.inference.optional import require
from dtrain.weights.source import open_source


def to_onnx(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    audio: bool = False,
    nms: bool = True,
    min_score: float | None = None,
    overlap: float | None = None,
) -> None:
    """Writes a classifier, a regressor, a detector or a CTC model as ONNX, for any batch size.

    `run` is a run's folder, a checkpoint, or a built-in model's export. The file has the weights that
    `dtrain eval` would use, and all normalisation. Its doc string and its metadata say how to use it.

    With `audio`, a CTC model takes samples, and computes its features itself. Without `nms`, a detector gives
    every cell's box. `min_score` and `overlap` replace a detector's `decode` keys.

    Raises `ExportError`, and writes nothing, unless ONNX Runtime gives PyTorch's outputs at several sizes.
    """
    path = Path(path)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ExportError(f"{path} is not the name of an .onnx file. Call to_onnx(run, 'model.onnx').")
    # ONNX Runtime reports its use to its maker unless this is set before it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for library in ("onnx", "onnx_ir", "onnxscript", "onnxruntime"):
        require(library, needed_by="to_onnx")
    from dtrain.deploying.tasks import Options, pipeline_of
    from dtrain.deploying.writing import write

    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
        write(pipeline_of(open_source(run), Options(audio, nms, min_score, overlap)), path)
