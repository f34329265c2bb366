"""Measures how many 640-pixel mosaics one core makes in a second, in alternating trials with OpenCV."""

import argparse
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np

from experiments.common.loader_timing import print_throughput, time_loaders
from harness.programs import ROOT

DRIVER = ROOT / "build/current/mosaic-rate"
SIDE, GREY = 640, 114
SCALE, SHIFT, HUE, SATURATION, BRIGHTNESS = 0.5, 0.1, 0.015, 0.7, 0.4

Array = np.ndarray[Any, Any]


@dataclass
class Source:
    encoded: Array
    corners: Array
    decoded: Array | None = None

    def pixels(self, cached: bool) -> Array:
        if cached and self.decoded is not None:
            return self.decoded
        image = cv2.imdecode(self.encoded, cv2.IMREAD_COLOR_RGB)
        assert image is not None
        if cached:
            self.decoded = image
        return image


def read(shards: Path) -> list[Source]:
    sources = []
    for path in sorted(shards.glob("*.h5")):
        with h5py.File(path) as file:
            fields = [
                np.split(file[f"{name}/values"][:], file[f"{name}/offsets"][1:-1])
                for name in ("input", "boxes")
            ]
        sources += [
            Source(encoded, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))
            for encoded, boxes in zip(*fields, strict=True)
        ]
    return sources


def uniform_around(middle: float, radius: float) -> float:
    return random.uniform(middle - radius, middle + radius)


def visible_boxes(corners: Array) -> Array:
    cut = corners.clip(0, SIDE)
    sides, before = cut[:, 2:] - cut[:, :2], corners[:, 2:] - corners[:, :2]
    kept: Array = cut[(sides.min(1) >= 2) & (sides.prod(1) >= 0.1 * before.prod(1))]
    return kept


def paste_four(four: list[Source], cached: bool, canvas: Array, zoom: float, x: int, y: int) -> Array:
    """Pastes four images so that they meet at (x, y), resizing only their visible parts.

    Returns their boxes.
    """
    boxes = [np.empty((0, 4))]
    side = len(canvas)
    for corner, source in enumerate(four):
        if (x <= 0, x >= side)[corner % 2] or (y <= 0, y >= side)[corner // 2]:
            continue
        image = source.pixels(cached)
        factor = zoom * SIDE / max(image.shape)
        height, width = (round(old * factor) for old in image.shape[:2])
        left, top = x - width * (1 - corner % 2), y - height * (1 - corner // 2)
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + width, side), min(top + height, side)
        if x1 - x0 < 2 or y1 - y0 < 2:
            continue
        rows = slice(int((y0 - top) / factor), round((y1 - top) / factor))
        part = image[rows, int((x0 - left) / factor) : round((x1 - left) / factor)]
        canvas[y0:y1, x0:x1] = part if factor == 1 else cv2.resize(part, (x1 - x0, y1 - y0))
        boxes.append(source.corners * factor + [left, top, left, top])
    return np.concatenate(boxes)


def clip_and_flip(image: Array, boxes: Array) -> tuple[Array, Array]:
    boxes = visible_boxes(boxes)
    if random.random() < 0.5:
        boxes[:, [0, 2]] = SIDE - boxes[:, [2, 0]]
        return cv2.flip(image, 1), boxes
    return image, boxes


def usual(four: list[Source], cached: bool) -> tuple[Array, Array]:
    """Makes a mosaic the usual way: a canvas of twice the side, an affine warp, and colour jitter in HSV."""
    canvas = np.full((2 * SIDE, 2 * SIDE, 3), GREY, np.uint8)
    boxes = paste_four(
        four, cached, canvas, 1, round(uniform_around(SIDE, SIDE / 2)), round(uniform_around(SIDE, SIDE / 2))
    )
    zoom = uniform_around(1, SCALE)
    x, y = (SIDE * (uniform_around(0.5, SHIFT) - zoom) for _ in range(2))
    warp = np.array([[zoom, 0, x], [0, zoom, y]])
    image = cv2.warpAffine(canvas, warp, (SIDE, SIDE), borderValue=(GREY, GREY, GREY))
    levels = np.arange(256)
    tables = [
        (levels + uniform_around(0, HUE) * 180) % 180,
        levels * uniform_around(1, SATURATION),
        levels * uniform_around(1, BRIGHTNESS),
    ]
    table = np.stack(tables, 1).clip(0, 255).astype(np.uint8)[None]
    image = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
    return clip_and_flip(image, boxes * zoom + [x, y, x, y])


def direct(four: list[Source], cached: bool) -> tuple[Array, Array]:
    """Makes a mosaic as dtrain does: each image is resized into its place, and one matrix jitters the
    colours.
    """
    canvas = np.full((SIDE, SIDE, 3), GREY, np.uint8)
    zoom = uniform_around(1, SCALE)
    x, y = (round(SIDE * uniform_around(uniform_around(0.5, SHIFT), zoom / 2)) for _ in range(2))
    boxes = paste_four(four, cached, canvas, zoom, x, y)
    rotation = cv2.Rodrigues(np.full(3, 2 * np.pi * uniform_around(0, HUE) / 3**0.5))[0]
    saturation = uniform_around(1, SATURATION)
    matrix = uniform_around(1, BRIGHTNESS) * (
        saturation * rotation + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    )
    return clip_and_flip(cv2.transform(canvas, matrix), boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path, help="a dataset with boxes")
    parser.add_argument("--turns", dest="trials", type=int, default=7, help="trials to run (default: 7)")
    args = parser.parse_args()
    cv2.setNumThreads(0)
    random.seed(0)
    sources = read(args.shards)

    def load_all(pipeline: Callable[[list[Source], bool], object], cached: bool) -> None:
        for source in sources:
            pipeline(random.sample([source, *random.choices(sources, k=3)], 4), cached)

    pipelines = {
        f"OpenCV, {pipeline.__name__}{', from a cache' * cached}": functools.partial(
            load_all, pipeline, cached
        )
        for cached in (False, True)
        for pipeline in (usual, direct)
    }
    print_throughput(time_loaders([DRIVER, args.shards], pipelines, args.trials), len(sources))


if __name__ == "__main__":
    main()
