"""Writes the ONNX file, which takes its name only once it is whole and checked."""

import json
import tempfile
from pathlib import Path

import onnx_ir as ir

from dtrain.deploying.checking import check, open_session, run
from dtrain.deploying.conversion import convert
from dtrain.deploying.pipeline import Pipeline

#: A protobuf holds under 2 GiB, of which the nodes need some.
MAX_INLINE_BYTES = 2_000_000_000


def save(model: ir.Model, file: Path) -> None:
    tensors = (value.const_value for value in model.graph.initializers.values())
    is_large = sum(tensor.nbytes for tensor in tensors if tensor is not None) > MAX_INLINE_BYTES
    ir.save(model, file, format="protobuf", external_data=f"{file.name}.data" if is_large else None)


def describe(model: ir.Model, pipeline: Pipeline) -> None:
    model.producer_name, model.producer_version, model.doc_string = "dtrain", None, pipeline.instructions
    model.metadata_props.clear()
    model.metadata_props.update({key: json.dumps(value) for key, value in pipeline.metadata.items()})


def write(pipeline: Pipeline, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=path.parent) as folder:
        file = Path(folder, path.name)
        model = convert(pipeline)
        describe(model, pipeline)
        save(model, file)
        check(file, pipeline)
        if (whole := pipeline.add_choices(model)) is not model:
            describe(whole, pipeline)
            save(whole, file)
            run(open_session(file), pipeline, pipeline.traced_sizes)
        if (data := file.with_name(f"{file.name}.data")).exists():
            # An earlier graph must never be seen with these weights.
            path.unlink(missing_ok=True)
            data.replace(path.with_name(data.name))
        file.replace(path)
