"""A user's exported model, from the graph and the weights that a checkpoint holds."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.deploying.conditions import condition_of, enforced
from dtrain.deploying.graph import TYPES, Json, run
from dtrain.exporting.archive import FORMAT_VERSION, GRAPH
from dtrain.exporting.errors import ExportError
from dtrain.weights.checkpoint import MAX_COMPRESSION, Checkpoint
from dtrain.weights.load import fill

CONTRACT, EVALUATION = "extra/dtrain.json", "extra/eval/"


@dataclass
class Argument:
    name: str
    #: The shape and the type in the example that the model was exported with.
    shape: list[int]
    dtype: torch.dtype


class Records:
    """The files of a .pt2, by their names within its one folder."""

    def __init__(self, contents: bytes) -> None:
        self.file = zipfile.ZipFile(io.BytesIO(contents))
        self.entries = {entry.filename.partition("/")[2]: entry for entry in self.file.infolist()}
        if sum(entry.file_size for entry in self.file.infolist()) > MAX_COMPRESSION * len(contents):
            raise ValueError("its model is far larger than the file")

    def json(self, name: str) -> Any:
        return json.loads(self.file.read(self.entries[name]))

    def tensors(self, folder: str, index: str) -> dict[str, Tensor]:
        """Tied names get the same tensor. A checkpoint has no values for parameters here."""
        by_record: dict[str, Tensor] = {}
        stored: Json = self.json(f"{folder}/{index}")["config"]
        for entry in {entry["path_name"]: entry for entry in stored.values()}.values():
            meta, record = entry["tensor_meta"], entry["path_name"]
            tensor = torch.empty([size["as_int"] for size in meta["sizes"]], dtype=TYPES[meta["dtype"]])
            if not entry["is_param"] and tensor.numel():
                values = bytearray(self.file.read(self.entries[f"{folder}/{record}"]))
                tensor = torch.frombuffer(values, dtype=tensor.dtype).view(tensor.shape)
            by_record[record] = nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
        return {name: by_record[entry["path_name"]] for name, entry in stored.items()}


def module_of(tensors: dict[str, Tensor], non_persistent: Sequence[str]) -> nn.Module:
    """Returns a tree of modules that has the tensors under their names."""
    root = nn.Module()
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        owner: Any = root
        for step in path:
            owner = owner._modules.setdefault(step, nn.Module())
        if isinstance(tensor, nn.Parameter):
            owner.register_parameter(last, tensor)
        else:
            owner.register_buffer(last, tensor, persistent=name not in non_persistent)
    return root


class UserModel(nn.Module):
    """The evaluation graph, with the weights that `dtrain eval` would use."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        with checkpoint.reporting_damage():
            try:
                self.read(Records(checkpoint.read("script").tobytes()), checkpoint)
            except (zipfile.BadZipFile, TypeError, IndexError) as error:
                raise ValueError(str(error)) from error
        fill({"": self.weights}, checkpoint)

    def read(self, records: Records, checkpoint: Checkpoint) -> None:
        keys = checkpoint.config["model"]
        if CONTRACT not in records.entries:
            raise ExportError(
                f"{checkpoint.path} holds a TorchScript model, which to_onnx cannot convert. Build the model "
                "in PyTorch, fill it with dtrain.load(model, run), and give it to torch.onnx.export, as in "
                "docs/python.md#torchscript-models."
            )
        contract, module = records.json(CONTRACT), records.json(EVALUATION + GRAPH)["graph_module"]
        if contract["format_version"] != FORMAT_VERSION:
            raise ExportError(f"{checkpoint.path} is from a newer dtrain. Install that one's Python package.")
        self.output_names: list[str] = contract["evaluation"]["outputs"]
        #: The outputs' shapes for the example, in training and in evaluation. Early files have none.
        self.output_shapes: list[list[int]] = [
            shape for mode in ("training", "evaluation") for shape in contract[mode].get("output_shapes", [])
        ]
        self.conditions = [condition_of(stored) for stored in contract["evaluation"]["conditions"]]
        pad = keys.get("pad_id", "auto")
        self.pad_id = int(contract["tokens"].get("pad", 0) if pad == "auto" else pad)
        state = records.tensors("data/weights", "model_weights_config.json")
        self.weights = module_of(state, contract["non_persistent"])
        constants = records.tensors(f"{EVALUATION}data/constants", "model_constants_config.json")
        self.constants = module_of({str(place): one for place, one in enumerate(constants.values())}, ())

        #: For each input of the graph, the path of its tensor in this module, or None for an argument.
        self.paths: list[str | None] = []
        types = []
        for spec in module["signature"]["input_specs"]:
            ((kind, contents),) = spec.items()
            if kind == "user_input":
                self.paths.append(None)
                types.append(module["graph"]["tensor_values"][contents["arg"]["as_tensor"]["name"]]["dtype"])
            elif kind == "tensor_constant":
                self.paths.append(f"constants.{list(constants).index(contents['tensor_constant_name'])}")
            else:
                self.paths.append(f"weights.{contents[f'{kind}_name']}")
        self.arguments = [
            Argument(one["name"], one["shape"], TYPES[code])
            for one, code in zip(contract["arguments"], types, strict=True)
        ]
        # Export would copy and compare a dict that is an attribute, but it leaves a closure alone.
        self.run_graph = lambda *inputs: run(module["graph"], *inputs)

    def tensor_at(self, path: str) -> Tensor:
        found: Any = self
        for step in path.split("."):
            found = getattr(found, step)
        tensor: Tensor = found
        return tensor

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # The model may write to its arguments.
        copies = [one.to(own.dtype).clone() for one, own in zip(tensors, self.arguments, strict=True)]
        given = iter(enforced(self.conditions, copies))
        return self.run_graph(*(next(given) if path is None else self.tensor_at(path) for path in self.paths))
