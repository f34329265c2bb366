"""The task `detect`: from images to boxes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.deploying.pipeline import Input, Pipeline
from dtrain.deploying.splicing import around
from dtrain.deploying.user_model import UserModel
from dtrain.exporting.errors import ExportError
from dtrain.inference.detect import MAX_OBJECTS
from dtrain.models.yolo import BINS, STRIDES, decode_boxes, grid_cells

SIDES = ("height", "width")
TRACED_CANVAS = (96, 128)

# NonMaxSuppression lists the pairs that it keeps for the whole batch. The rest ranks those of each image.
SUPPRESSION = """
suppressed (float[batch, 3, {height}, {width}] images)
    => (float[batch, {most}, 4] boxes, float[batch, {most}] scores, int64[batch, {most}] labels,
        int64[batch] counts)
    <int64[1] most = {{{most}}}, float[1] overlap = {{{overlap!r}}}, float[1] too_low = {{{too_low!r}}},
     int64[4] room = {{0, 0, 0, {most}}}, int64[1] last_axis = {{-1}},
     float no_score = {{-1}}, float no_edge = {{0}}, int64 no_label = {{-1}}>
{{
    cell_boxes, cell_scores = MODEL(images)
    by_class = Transpose <perm = [0, 2, 1]> (cell_scores)
    kept = NonMaxSuppression(cell_boxes, by_class, most, overlap, too_low)
    kept_scores = GatherND(by_class, kept)
    shape = Shape(by_class)
    none_kept = Expand(no_score, shape)
    marked = ScatterND(none_kept, kept, kept_scores)
    by_pair = Flatten(marked)
    enough = Pad(by_pair, room, no_score)
    best, pairs = TopK(enough, most)
    is_object = Greater(best, no_score)
    cell_count = Shape <start = 2> (by_class)
    cells = Mod(pairs, cell_count)
    classes = Div(pairs, cell_count)
    cell_column = Unsqueeze(cells, last_axis)
    corners = GatherND <batch_dims = 1> (cell_boxes, cell_column)
    is_box = Unsqueeze(is_object, last_axis)
    boxes = Where(is_box, corners, no_edge)
    scores = Relu(best)
    labels = Where(is_object, classes, no_label)
    ones = Cast <to = 7> (is_object)
    counts = ReduceSum <keepdims = 0> (ones, last_axis)
}}
"""


def largest_float_below(score: float) -> float:
    """ONNX keeps the scores above its threshold, and dtrain also those that equal decode.min_score."""
    if score < np.finfo(np.float32).eps ** 4:
        return -1.0
    nearest = np.float32(score)
    return float(nearest if float(nearest) < score else np.nextafter(nearest, np.float32(0)))


def main_maps(model: UserModel, images: Tensor) -> list[Tensor]:
    """The maps of one head share their names up to the last dot, and the main head is the last."""
    heads = [name.rpartition(".")[0] for name in model.output_names]
    return [one.float() for head, one in zip(heads, model(images), strict=True) if head == heads[-1]]


def can_vary(model: UserModel, side: int) -> bool:
    """Tells whether the model takes twice its example's height, or width. One with learnt positions fails."""
    canvas = model.arguments[0].shape[2:]
    canvas[side] *= 2
    try:
        model(torch.zeros(2, 3, *canvas))
    except ExportError:
        return False
    return True


class Detector(Pipeline):
    """Takes images of any size, and pads them to the multiple that the model needs, as dtrain does."""

    def __init__(self, description: Mapping[str, Any], model: nn.Module, nms: bool) -> None:
        super().__init__(description)
        self.model, self.nms, self.decode = model, nms, description["decode"]
        self.pad = description["image"]["pad_level"] / 255
        self.strides: Sequence[int] = STRIDES
        canvas: Sequence[int] = TRACED_CANVAS
        self.sides: list[int | str] = list(SIDES)
        self.multiple = description["image"]["pad_to_multiple"]
        if isinstance(model, UserModel):
            canvas = model.arguments[0].shape[2:]
            self.strides = [canvas[0] // one.shape[2] for one in main_maps(model, torch.zeros(2, 3, *canvas))]
            self.multiple = math.lcm(self.multiple, *(canvas[0] // one[2] for one in model.output_shapes))
            self.sides = [side if can_vary(model, axis) else canvas[axis] for axis, side in enumerate(SIDES)]
        self.inputs = [Input("images", torch.float32, [3, *self.sides])]
        self.outputs = {"boxes": ["cells"], "scores": ["cells"]}
        # The traced images need padding, or the trace might leave it out.
        self.traced_sizes |= {
            side: size - 1 for side, size in zip(self.sides, canvas, strict=True) if isinstance(side, str)
        }
        self.describe(description)

    def describe(self, description: Mapping[str, Any]) -> None:
        target, image = description["target"], description["image"] | {"pad_to_multiple": self.multiple}
        self.metadata |= {"classes": target.get("classes") or list(map(str, range(target["ids"])))}
        self.metadata |= {"image": image} | ({"decode": self.decode} if self.nms else {})
        self.metadata |= {key: description[key] for key in ("levels",) if key in description}
        self.instructions = (
            f"Scale an image as far as keeps its longer side within {image['size']} and its shorter within "
            f"{image['shorter']}, by bilinear interpolation with antialiasing. Give it as RGB from 0 to 1. "
            f"To fill a batch, pad it on the right and at the bottom with {image['pad_level']}/255. A box is "
            "left, top, right and bottom in the pixels that were given: scale it back, and clip it. "
        ) + (
            "Each image's objects come best first, up to its count. The metadata's classes names the labels."
            if self.nms
            else "Each cell has a box and a probability for each of the metadata's classes, before NMS."
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        height, width = (
            (size + self.multiple - 1) // self.multiple * self.multiple if isinstance(side, str) else side
            for side, size in zip(self.sides, images.shape[2:], strict=True)
        )
        canvas = F.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]), value=self.pad)
        if isinstance(self.model, UserModel):
            cells = torch.cat([one.flatten(2) for one in main_maps(self.model, canvas)], 2).transpose(1, 2)
            logits, edges = (
                cells[..., 4 * BINS :],
                cells[..., : 4 * BINS].unflatten(2, (4, BINS)).log_softmax(3),
            )
        else:
            logits, edges = self.model(canvas.permute(0, 2, 3, 1))
        return decode_boxes(edges, grid_cells(height, width, strides=self.strides)), logits.sigmoid()

    def add_choices(self, model: ir.Model) -> ir.Model:
        if not self.nms:
            return model
        graph = SUPPRESSION.format(
            height=self.sides[0],
            width=self.sides[1],
            most=self.decode.get("max_objects", MAX_OBJECTS),
            overlap=float(self.decode["overlap"]),
            too_low=largest_float_below(self.decode["min_score"]),
        )
        return around(model, graph)
