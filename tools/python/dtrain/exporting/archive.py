"""Writes the .pt2 file: torch.export's own layout, with the evaluation graph in extra/ and no pickle."""

import copy
import ctypes
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._export.serde.serialize import _dataclass_to_dict, serialize_tensor_meta
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from dtrain.exporting.errors import ExportError, line_of_trace, summary
from dtrain.exporting.flat_model import PREFIX
from dtrain.exporting.tracing import quietly

FORMAT_VERSION = 1
ROOT = "model"
GRAPH = "models/model.json"


def placeholder(value: Any) -> Any:
    empty = torch.empty(0)
    return nn.Parameter(empty) if isinstance(value, nn.Parameter) else empty


def records_of(program: ExportedProgram) -> dict[str, bytes]:
    """Returns the files that torch.export.save writes for the graph, without any tensor's values."""
    hollow = copy.copy(program)
    hollow._state_dict = {name: placeholder(value) for name, value in program.state_dict.items()}
    hollow._constants = {name: placeholder(value) for name, value in program.constants.items()}
    hollow._example_inputs = None
    memory = io.BytesIO()
    try:
        with quietly():
            torch.export.save(hollow, memory)
    except Exception as error:
        raise ExportError(
            f"torch.export cannot save the graph ({summary(error.__cause__ or error)})."
        ) from error
    with zipfile.ZipFile(memory) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: data for name, data in records.items() if not name.startswith("data/")}


def tidy(item: dict[str, Any]) -> dict[str, Any]:
    """Gives the model's own names to an object of the graph's JSON, and keeps one line of a traceback."""
    for key in ("parameter_name", "buffer_name"):
        if key in item:
            item[key] = item[key].removeprefix(PREFIX)
    if "metadata" in item and "target" in item:
        line = line_of_trace(item["metadata"].get("stack_trace", ""))
        entries = [entry.split(",") for entry in item["metadata"].get("nn_module_stack", "").split(";")]
        modules = [
            ",".join([entry[0], entry[1].removeprefix(PREFIX), *entry[2:]])
            for entry in entries
            if len(entry) > 2 and entry[1].startswith(PREFIX)
        ]
        item["metadata"] = {"stack_trace": line, "nn_module_stack": ";".join(modules)}
    return item


class Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self.file = file

    def write(self, name: str, data: bytes | memoryview, compression: int = zipfile.ZIP_DEFLATED) -> None:
        entry = zipfile.ZipInfo(f"{ROOT}/{name}")
        entry.compress_type = compression
        entry.external_attr = 0o644 << 16
        self.file.writestr(entry, data)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def write_tensors(self, folder: str, index: str, stem: str, tensors: dict[str, Tensor]) -> None:
        """Writes each tensor's raw values once, and an index in which tied tensors share a record."""
        records: dict[int, str] = {}
        config: dict[str, dict[str, Any]] = {}
        for name, tensor in tensors.items():
            if tensor.layout != torch.strided or tensor.is_quantized:
                raise ExportError(f"{name} is sparse or quantised. Make it a plain tensor.")
            dense = tensor.detach().cpu().resolve_conj().clone(memory_format=torch.contiguous_format)
            memory = id(tensor)
            if memory not in records:
                records[memory] = f"{stem}_{len(records)}"
                values = memoryview((ctypes.c_ubyte * dense.nbytes).from_address(dense.data_ptr()))
                self.write(f"{folder}/{records[memory]}", values, zipfile.ZIP_STORED)
            meta = _dataclass_to_dict(serialize_tensor_meta(dense)) | {"requires_grad": tensor.requires_grad}
            config[name] = {
                "path_name": records[memory],
                "is_param": stem == "weight" and isinstance(tensor, nn.Parameter),
                "use_pickle": False,
                "tensor_meta": meta,
                "place": len(config),
            }
        self.write_json(f"{folder}/{index}", {"config": config})

    def write_graph(self, place: str, program: ExportedProgram, graph: bytes) -> None:
        self.write_json(place + GRAPH, json.loads(graph, object_hook=tidy))
        constants = {}
        for spec in program.graph_signature.input_specs:
            if spec.kind is InputKind.CONSTANT_TENSOR:
                constants[str(spec.target)] = program.constants[str(spec.target)]
        self.write_tensors(f"{place}data/constants", "model_constants_config.json", "tensor", constants)


def write_archive(
    path: Path,
    model: nn.Module,
    training: ExportedProgram,
    evaluation: ExportedProgram,
    contract: dict[str, Any],
) -> None:
    """Replaces the file at `path` only once the new one is whole."""
    records = records_of(training)
    evaluation_graph = records_of(evaluation)[GRAPH]
    state = dict(model.named_parameters(remove_duplicate=False)) | dict(
        model.named_buffers(remove_duplicate=False)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as file:
            archive = Archive(file)
            archive.write_graph("", training, records.pop(GRAPH))
            archive.write_graph("extra/eval/", evaluation, evaluation_graph)
            archive.write_json("extra/dtrain.json", {"format_version": FORMAT_VERSION} | contract)
            for name, data in records.items():
                archive.write(name, data)
            archive.write_tensors("data/weights", "model_weights_config.json", "weight", state)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
