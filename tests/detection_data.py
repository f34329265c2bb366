"""Makes small detection datasets, and scores detections with pycocotools."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from programs import shard

COCO_METRICS = [
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
]


def rectangles(folder, count, sizes=((64, 48), (40, 64), (64, 24)), seed=0, max_objects=2):
    """Shards a COCO-format dataset.

    Each object is a rectangle in its class's colour channel, on dark noise.
    """
    random = np.random.default_rng(seed)
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    images, annotations = [], []
    for number in range(count):
        width, height = sizes[number % len(sizes)]
        pixels = random.integers(0, 40, (height, width, 3), np.uint8)
        for label in random.permutation(3)[: random.integers(0, max_objects + 1)].tolist():
            w, h = (int(random.integers(side // 4, side * 3 // 4)) for side in (width, height))
            x, y = int(random.integers(0, width - w + 1)), int(random.integers(0, height - h + 1))
            pixels[y : y + h, x : x + w, label] = 255
            entry = {"image_id": 900 - number, "category_id": label, "bbox": [x, y, w, h], "area": w * h}
            annotations.append(entry | {"id": len(annotations) + 1, "iscrowd": 0})
        Image.fromarray(pixels).save(folder / f"{number}.png")
        images.append({"id": 900 - number, "file_name": f"{number}.png", "width": width, "height": height})
    classes = [{"id": label, "name": name} for label, name in enumerate(["red", "green", "blue"])]
    (folder / "truth.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": classes})
    )
    shard("coco", folder / "truth.json", folder, "--out", folder / "shards", "--shards", 2)
    return folder / "shards"


def pycocotools_metrics(annotations, results):
    truth = COCO(annotations)
    truth.dataset.setdefault("info", {})
    evaluator = COCOeval(truth, truth.loadRes([dict(one) for one in results]), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return {
        name: None if value < 0 else pytest.approx(value, abs=1e-9)
        for name, value in zip(COCO_METRICS, evaluator.stats, strict=True)
    }
