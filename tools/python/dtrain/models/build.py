"""Builds a built-in model from its description."""

import math
from typing import Any

import torch
from torch import nn

from dtrain.models.cnn import Cnn
from dtrain.models.conformer import Conformer
from dtrain.models.mlp import Mlp
from dtrain.models.resnet import DEPTHS, ResNet
from dtrain.models.transformer import SPECIAL_TOKENS, Transformer
from dtrain.models.yolo import Yolo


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
