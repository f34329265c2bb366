"""Makes small detection datasets, and scores detections with pycocotools."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou, complete_box_iou_loss

from dtrain.models.yolo import BINS, decode_boxes
from programs import shard

COCO_METRICS = [
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
]
PLAIN = {"augment.mosaic": 0, "augment.scale": 0, "augment.hue": 0, "augment.flip": "false"}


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


def pycocotools_metrics(annotations, results, kind="bbox"):
    truth = COCO(annotations)
    truth.dataset.setdefault("info", {})
    evaluator = COCOeval(truth, truth.loadRes([dict(one) for one in results]), kind)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return {
        name: None if value < 0 else pytest.approx(value, abs=1e-9)
        for name, value in zip(COCO_METRICS, evaluator.stats, strict=True)
    }


def pycocotools_classes(annotations, results, kind="bbox", min_score=0.25):
    """Returns each category's AP and AP50, and its counts at an IoU of 0.5 from `min_score` on."""
    truth = COCO(annotations)
    truth.dataset.setdefault("info", {})
    evaluator = COCOeval(truth, truth.loadRes([dict(one) for one in results]), kind)
    evaluator.evaluate()
    evaluator.accumulate()
    classes = {}
    for index, category in enumerate(evaluator.params.catIds):
        precision = evaluator.eval["precision"][:, :, index, 0, -1]
        own = classes[category] = {"count": 0, "predicted": 0, "hits": 0}
        for name, values in {"ap": precision, "ap50": precision[0]}.items():
            own[name] = None if values.min() < 0 else pytest.approx(values.mean(), abs=1e-9)
    for image in evaluator.evalImgs:
        if image and image["aRng"] == evaluator.params.areaRng[0]:
            counted = (np.array(image["dtScores"]) >= min_score) & ~image["dtIgnore"][0].astype(bool)
            own = classes[image["category_id"]]
            own["count"] += int(np.sum(image["gtIgnore"] == 0))
            own["predicted"] += int(counted.sum())
            own["hits"] += int(np.sum(counted & (image["dtMatches"][0] > 0)))
    return {category: own for category, own in classes.items() if own["count"] or own["predicted"]}


def on_canvas(encoded, height, width):
    canvas = np.full((height, width, 3), 114, np.uint8)
    pixels = np.asarray(Image.open(io.BytesIO(encoded.tobytes())))
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return torch.tensor(canvas) / 255


def loss_of_image(logits, edges, grid, boxes, labels):
    """Computes YOLO's loss for one image, object by object and cell by cell.

    Returns the loss and its count.
    """
    found = decode_boxes(edges, grid)
    truths = torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])).float()
    overlaps = box_iou(truths, found.detach())
    owners = {}
    for number, (truth, label) in enumerate(zip(truths, labels, strict=True)):
        inside = ((grid[:, :2] >= truth[:2]) & (grid[:, :2] <= truth[2:])).all(1)
        alignment = logits[:, label].detach().sigmoid() ** 0.5 * overlaps[number] ** 6 * inside
        for cell in alignment.topk(10).indices.tolist():
            if alignment[cell] > 0 and (
                cell not in owners or overlaps[number, cell] > overlaps[owners[cell][0], cell]
            ):
                owners[cell] = (number, alignment[cell])
    targets, total = torch.zeros_like(logits), 0
    for cell, (number, alignment) in owners.items():
        own = [other for other in owners if owners[other][0] == number]
        score = alignment / max(owners[other][1] for other in own) * overlaps[number, own].max()
        targets[cell, labels[number]] = score
        total += 7.5 * score * complete_box_iou_loss(found[cell], truths[number])
        distances = torch.cat([grid[cell, :2] - truths[number, :2], truths[number, 2:] - grid[cell, :2]])
        for side, distance in enumerate((distances / grid[cell, 2]).clamp(0, BINS - 1.0001).tolist()):
            low = math.floor(distance)
            total -= (
                1.5
                / 4
                * score
                * torch.lerp(edges[cell, side, low], edges[cell, side, low + 1], distance - low)
            )
    total += 0.5 * F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    return total, max(targets.sum().item(), 1)
