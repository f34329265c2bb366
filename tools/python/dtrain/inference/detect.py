"""The task `detect`: from images to boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from dtrain.inference.images import read_image
from dtrain.inference.predictor import Predictor, class_name, to_model
from dtrain.inference.resize import resize
from dtrain.models.yolo import Yolo, decode_boxes, grid_cells

MAX_OBJECTS = 3000
# Non-maximum suppression gets this many of an image's best (cell, class) pairs for each that it may keep.
CANDIDATES_PER_OBJECT = 30


@dataclass
class Frame:
    """An image that is scaled to fit the model's square, and the size that it had before."""

    pixels: Tensor
    source_height: int
    source_width: int

    def to_source(self, corners: Tensor) -> Tensor:
        """Maps boxes to the original image, clips them to it, and returns left, top, width and height."""
        source = corners.new_tensor([self.source_width, self.source_height] * 2)
        own = corners.new_tensor([self.pixels.shape[1], self.pixels.shape[0]] * 2)
        scaled = corners * (source / own)
        low, high = scaled[:, :2].clamp_min(0), scaled[:, 2:].minimum(source[2:])
        return torch.cat([low, (high - low).clamp_min(0)], 1)


def non_max_suppression(
    corners: Tensor, labels: Tensor, max_iou: float, most: int = MAX_OBJECTS
) -> list[int]:
    """Returns which boxes no better one of their class overlaps too much. The best box must come first."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    kept: list[int] = []
    rest = torch.arange(len(corners))
    while len(rest) and len(kept) < most:
        best, rest = rest[0], rest[1:]
        kept.append(int(best))
        sides = corners[rest, 2:].minimum(corners[best, 2:]) - corners[rest, :2].maximum(corners[best, :2])
        shared = sides.clamp_min(0).prod(1)
        overlaps = shared / (areas[rest] + areas[best] - shared) > max_iou
        rest = rest[~(overlaps & (labels[rest] == labels[best]))]
    return kept


class Detector(Predictor[Yolo, Frame]):
    def prepare(self, given: Any) -> Frame:
        keys = self.description["image"]
        image = read_image(given, self.description.get("levels"))
        sides = image.shape[:2]
        factor = min(keys["size"] / max(sides), keys["shorter"] / min(sides))
        height, width = (max(math.floor(side * factor + 0.5), 1) for side in sides)
        return Frame(torch.from_numpy(resize(image, height, width)), *sides)

    def size(self, sample: Frame) -> tuple[int, ...]:
        """Returns the height and the width of the smallest canvas for a frame."""
        multiple = self.description["image"]["pad_to_multiple"]
        return tuple(math.ceil(side / multiple) * multiple for side in sample.pixels.shape[:2])

    def collate(self, model: Yolo, samples: Sequence[Frame]) -> tuple[Tensor, ...]:
        """Puts each frame in the top left corner of a canvas that fits them all."""
        sides = map(max, zip(*map(self.size, samples), strict=True))
        batch = torch.full(
            (len(samples), *sides, 3), self.description["image"]["pad_level"], dtype=torch.uint8
        )
        for canvas, frame in zip(batch, samples, strict=True):
            canvas[: frame.pixels.shape[0], : frame.pixels.shape[1]] = frame.pixels
        return (to_model(model, to_model(model, batch) / 255),)

    def answer(self, model: Yolo, samples: Sequence[Frame]) -> list[dict[str, Any]]:
        answers = []
        # More padding would change the boxes, so only images with the same canvas share a batch.
        for (height, width), group in groupby(samples, self.size):
            frames = list(group)
            logits, edges = model(*self.collate(model, frames))
            corners = decode_boxes(edges.float(), grid_cells(height, width, edges.device))
            for one in zip(frames, logits.float().cpu(), corners.cpu().double(), strict=True):
                answers.append({"objects": self.objects(*one)})
        return answers

    def objects(self, frame: Frame, logits: Tensor, corners: Tensor) -> list[dict[str, Any]]:
        keys, classes = self.description["decode"], logits.shape[1]
        most = keys.get("max_objects", MAX_OBJECTS)
        best, pairs = logits.flatten().topk(min(CANDIDATES_PER_OBJECT * most, logits.numel()))
        scores, labels, boxes = best.sigmoid().double(), pairs % classes, corners[pairs // classes]
        chosen = ((scores >= keys["min_score"]) & boxes.isfinite().all(1)).nonzero()[:, 0]
        chosen = chosen[non_max_suppression(boxes[chosen], labels[chosen], keys["overlap"], most)]
        found = labels[chosen].tolist(), scores[chosen].tolist(), frame.to_source(boxes[chosen]).tolist()
        return [
            {
                "class": class_name(self.description["target"], label),
                "label": label,
                "score": score,
                "box": box,
            }
            for label, score, box in zip(*found, strict=True)
        ]
