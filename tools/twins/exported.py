"""Builds the PyTorch reference for a built-in model, and loads what `dtrain export` wrote into it."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from twins.conformer import Conformer
from twins.models import Cnn, Mlp, Transformer
from twins.resnet import DEPTHS, ResNet
from twins.yolo import Yolo

PAD, START, END, SPECIAL_TOKENS = 0, 1, 2, 3


def input_shape(description: dict[str, Any]) -> list[int]:
    """Returns the shape of one input sample. Several input fields are flattened and concatenated."""
    side = description.get("image", {}).get("size")
    fields = [description["input"], *description.get("more_inputs", [])]
    shapes = [[side, side, 3] if field.get("encoded") else field["shape"] for field in fields]
    return shapes[0] if len(shapes) == 1 else [sum(map(math.prod, shapes))]


def channels_last(model: nn.Module) -> nn.Module:
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def build(description: dict[str, Any]) -> nn.Module:
    """Builds a model with random weights, from the description in an export's JSON file."""
    sizes, source, target = description["model"], description["input"], description.get("target")
    name = sizes.get("name")
    if name not in ("conformer", "transformer", "mlp", "cnn", "yolo", *DEPTHS) or target is None:
        raise ValueError(
            "this model is not one of dtrain's own: load its weights into the class that made it"
        )
    if name == "yolo":
        return channels_last(Yolo(target["ids"], sizes["width"], sizes["layers"], sizes["dropout"]))
    if name == "conformer":
        return Conformer(source["shape"][-1], target["ids"] + 1, sizes, sizes["dropout"])
    if name == "transformer":
        tokens = (source["ids"] + SPECIAL_TOKENS, target["ids"] + SPECIAL_TOKENS)
        return Transformer(
            tokens, sizes, sizes["dropout"], sizes.get("norm", "pre"), sizes.get("tie", "none")
        )
    shape = input_shape(description)
    outputs = target["ids"] if description["task"] == "classify" else math.prod(target["shape"])
    if name == "mlp":
        return Mlp(shape, outputs, sizes["width"], sizes["layers"], sizes["dropout"])
    model = (
        Cnn(shape, outputs, sizes["width"], sizes["layers"], sizes["ffn"], sizes["dropout"])
        if name == "cnn"
        else ResNet(name, [*shape, 1][2], outputs, sizes["width"], sizes["dropout"])
    )
    return channels_last(model)


def statistics(fields: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
    """Returns a mean and a standard deviation for each value of the fields, flattened and concatenated."""

    def of_each_value(name: str, otherwise: float) -> Tensor:
        parts = []
        for field in fields:
            listed = torch.tensor(field.get(name, [otherwise]), dtype=torch.float64)
            parts.append(listed.repeat(math.prod(field["shape"]) // len(listed)))
        return torch.cat(parts)

    return of_each_value("mean", 0), of_each_value("deviation", 1)


def standardized(batch: Tensor, fields: list[dict[str, Any]]) -> Tensor:
    """Returns a batch of the fields as float32, standardised as dtrain gives them to the model."""
    if not any("mean" in field for field in fields):
        return batch.float()
    mean, deviation = (values.to(batch.device) for values in statistics(fields))
    return ((batch.reshape(len(batch), -1) - mean) / deviation).float().view(batch.shape)


class DataUnits(nn.Module):
    """Has the hooks of `work_in_data_units`, in a form that TorchScript and pickle both accept."""

    input_mean: Tensor
    input_deviation: Tensor
    target_mean: Tensor
    target_deviation: Tensor

    def standardize(self, arguments: tuple[Tensor]) -> Tensor:
        x = arguments[0]
        return ((x.reshape(len(x), -1) - self.input_mean) / self.input_deviation).float().view(x.shape)

    def restore(self, _: tuple[Tensor], output: Tensor) -> Tensor:
        return (output * self.target_deviation + self.target_mean).to(output.dtype)


def work_in_data_units(model: Any, description: dict[str, Any]) -> None:
    """Makes a model that learnt standardised inputs or targets take and give the data's own units."""

    def add_statistics(side: str, fields: list[dict[str, Any]]) -> bool:
        if not any("mean" in field for field in fields):
            return False
        for name, values in zip(("mean", "deviation"), statistics(fields), strict=True):
            model.register_buffer(f"{side}_{name}", values, persistent=False)
        return True

    if add_statistics("input", [description["input"], *description.get("more_inputs", [])]):
        model.register_forward_pre_hook(DataUnits.standardize)
    if add_statistics("target", [description["target"]]):
        model.register_forward_hook(DataUnits.restore)


def load(weights: str | Path) -> tuple[nn.Module, dict[str, Any]]:
    """Returns the exported model in evaluation mode, and its description. It works in the data's units."""
    # Import this late, because the benchmarks use this module on machines that have only PyTorch.
    from safetensors.torch import load_file

    description = json.loads(Path(weights).with_suffix(".json").read_text())
    model = build(description)
    model.load_state_dict(load_file(weights), strict=True)
    work_in_data_units(model, description)
    return model.eval(), description
