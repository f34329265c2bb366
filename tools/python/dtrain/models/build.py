"""Builds a built-in model from its description."""

import math
from typing import Any

import torch

from dtrain.models.base import BuiltInModel
from dtrain.models.cnn import Cnn
from dtrain.models.conformer import Conformer
from dtrain.models.language_model import LanguageModel, marks_lines
from dtrain.models.mlp import Mlp
from dtrain.models.resnet import DEPTHS, ResNet
from dtrain.models.transducer import ConformerTransducer
from dtrain.models.transformer import SPECIAL_TOKENS, Transformer
from dtrain.models.units import input_fields
from dtrain.models.yolo import Yolo

NAMES = ("mlp", "cnn", *DEPTHS, "transformer", "conformer", "yolo")


def input_shape(description: dict[str, Any]) -> list[int]:
    """Returns the shape of one input sample. Several input fields are flattened and concatenated."""
    side = description.get("image", {}).get("size")
    shapes = [
        [side, side, 3] if field.get("encoded") else field["shape"] for field in input_fields(description)
    ]
    return shapes[0] if len(shapes) == 1 else [sum(map(math.prod, shapes))]


def channels_last(model: BuiltInModel) -> BuiltInModel:
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def build(description: dict[str, Any]) -> BuiltInModel:
    """Builds a model with random weights, from the description in an export's JSON file."""
    sizes, source, target = description["model"], description["input"], description.get("target", {})
    name, norm, tie = sizes["name"], sizes["norm"], sizes["tie"]
    if description["task"] == "lm":
        return LanguageModel(source["ids"] + marks_lines(source), sizes, sizes["dropout"], norm, tie)
    if name == "yolo":
        return channels_last(Yolo(target["ids"], sizes["width"], sizes["layers"], sizes["dropout"]))
    if description["task"] == "transducer":
        return ConformerTransducer(source["shape"][-1], target["ids"] + 1, sizes, sizes["dropout"])
    if name == "conformer":
        return Conformer(source["shape"][-1], target["ids"] + 1, sizes, sizes["dropout"])
    if name == "transformer":
        tokens = (source["ids"] + SPECIAL_TOKENS, target["ids"] + SPECIAL_TOKENS)
        return Transformer(tokens, sizes, sizes["dropout"], norm, tie)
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
