"""Runs a written file in ONNX Runtime, and compares it with PyTorch at other sizes than the traced ones."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from dtrain.deploying.conditions import BrokenConditionError
from dtrain.deploying.pipeline import BATCH, Pipeline, Sizes
from dtrain.exporting.errors import ExportError, summary

#: The largest difference, as a share of an output's largest value. Rounding stays far below it.
TOLERANCE = 1e-3
FATAL_ONLY = 4
REMEDY = (
    "Nothing was written. Try newer releases of onnxscript and onnxruntime, or other operators in the model."
)


def open_session(file: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    # By default it would take every core of the node, even in a job that has a few.
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ExportError(f"ONNX Runtime cannot load the graph ({summary(error)}). {REMEDY}") from error


def text_of(sizes: Sizes) -> str:
    return ", ".join(f"{axis} {size}" for axis, size in sizes.items())


def run(session: Any, pipeline: Pipeline, sizes: Sizes) -> list[Any]:
    batch = zip(pipeline.inputs, pipeline.random_batch(sizes), strict=True)
    try:
        return list(session.run(None, {one.name: tensor.numpy() for one, tensor in batch}))
    except Exception as error:
        raise ExportError(f"ONNX Runtime fails at {text_of(sizes)} ({summary(error)}). {REMEDY}") from error


def difference(found: Any, expected: Any) -> str | None:
    if found.shape != expected.shape:
        return f"has the shape {list(found.shape)} and not {list(expected.shape)}"
    allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=TOLERANCE)
    is_float = expected.dtype.kind == "f"
    if np.allclose(found, expected, rtol=0, atol=allowed if is_float else 0, equal_nan=True):
        return None
    return f"differs by up to {np.abs(found - expected).max():.3g}"


def answers(session: Any, pipeline: Pipeline, sizes: Sizes) -> bool:
    try:
        run(session, pipeline, sizes)
    except ExportError:
        return False
    return True


def check(file: Path, pipeline: Pipeline) -> None:
    """Raises ExportError unless the file gives the pipeline's outputs, wherever that has any."""
    session = open_session(file)
    compared = 0
    for sizes in {text_of(one): one for one in pipeline.other_sizes()}.values():
        try:
            expected = pipeline.expected(*pipeline.random_batch(sizes))
        except BrokenConditionError as error:
            if answers(session, pipeline, sizes):
                raise ExportError(f"{error} But the graph answers at {text_of(sizes)}. {REMEDY}") from None
            continue
        except (ExportError, RuntimeError, IndexError):
            # The input is too short for the model's windows, or has another size that it cannot take.
            continue
        # An axis of size 1 may pass through PyTorch only because it broadcasts, so an error there is right.
        if any(sizes[axis] == 1 for axis in sizes if axis != BATCH) and not answers(session, pipeline, sizes):
            continue
        compared += bool(expected[0].isfinite().any())
        for name, found, own in zip(pipeline.outputs, run(session, pipeline, sizes), expected, strict=True):
            if fault := difference(found, own.numpy()):
                raise ExportError(
                    f"At {text_of(sizes)}, the {name} of ONNX Runtime {fault} from PyTorch's. {REMEDY}"
                )
    if not compared:
        raise ExportError(
            "The model gives no finite output for random inputs, so the graph cannot be checked. Look for "
            "NaN in the run's weights. Nothing was written."
        )
