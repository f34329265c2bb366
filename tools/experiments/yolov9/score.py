"""Scores a checkpoint of Ultralytics' with its own predictor and pycocotools."""

from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics import YOLO

from experiments.yolov9.voc import read_split


def scores_in_ultralytics(checkpoint: Path, voc: Path, split: str = "test") -> dict[str, float]:
    model, images = YOLO(checkpoint), read_split(voc, split)
    labels = {name: label for label, name in model.names.items()}
    objects, found = [], []
    for number, image in enumerate(images):
        for name, box in image.objects:
            objects.append(
                {"image_id": number, "category_id": labels[name], "bbox": box, "area": box[2] * box[3]}
            )
        (result,) = model.predict(image.file, conf=0.001, verbose=False)
        for left, top, right, bottom, score, label in result.boxes.data.tolist():
            box = [left, top, right - left, bottom - top]
            found.append({"image_id": number, "category_id": int(label), "bbox": box, "score": score})
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": label} for label in model.names],
        "annotations": [one | {"id": number, "iscrowd": 0} for number, one in enumerate(objects, 1)],
    }
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return {"map": float(evaluator.stats[0]), "map50": float(evaluator.stats[1])}
