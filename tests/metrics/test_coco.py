"""dtrain's twelve COCO box metrics, compared with pycocotools."""

import json
from pathlib import Path

import numpy as np
import pytest

from detection_data import pycocotools_classes, pycocotools_metrics
from programs import ROOT, execute

pytestmark = pytest.mark.quick


def dtrain_metrics(annotations, results, *min_score):
    Path("results.json").write_text(json.dumps(results))
    return json.loads(
        execute(ROOT / "build/current/score-boxes", annotations, "results.json", *min_score).stdout
    )


def assert_classes_are_pycocotools(annotations, results, min_score):
    classes = dtrain_metrics(annotations, results, min_score)["classes"]
    ours = {
        one["label"]: {name: one[name] for name in ("count", "predicted", "hits", "ap", "ap50")}
        for one in classes
    }
    assert ours == pycocotools_classes(annotations, results, min_score=min_score)
    assert any(one["hits"] for one in classes)


def noisy_detections(annotations, seed, integer_boxes):
    """Returns random detections around and within each true box, some with equal scores."""
    random = np.random.default_rng(seed)
    truths = json.loads(Path(annotations).read_text())["annotations"]
    results = []
    for truth in truths:
        x, y, w, h = truth["bbox"]
        for _ in range(130 if truth["iscrowd"] and seed % 2 else random.integers(0, 5)):
            box = np.abs([x, y, w, h] + random.normal(size=4) * [w, h, w, h] * random.choice([0, 0.03, 0.15]))
            box[2:] *= random.choice([1, 1, 0.6, 0.2])
            results.append(
                {
                    "image_id": truth["image_id"],
                    "category_id": (truth if random.random() < 0.9 else random.choice(truths))["category_id"],
                    "bbox": (box.round() if integer_boxes else box).tolist(),
                    "score": round(random.random(), 1),
                }
            )
    return results


def test_the_published_detections_get_their_published_metrics(shared_data):
    folder = shared_data / "formats/coco-eval"
    annotations = folder / "sampled_gts_bbox_area.json"
    results = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    metrics = dtrain_metrics(annotations, results)
    assert metrics == pycocotools_metrics(annotations, results)
    assert metrics["map"] == pytest.approx(0.503647, abs=1e-6)


def test_each_class_of_a_set_with_crowds_has_pycocotools_ap_and_matches(shared_data):
    annotations = shared_data / "formats/coco-crowd/instances.json"
    assert_classes_are_pycocotools(annotations, noisy_detections(annotations, 1, integer_boxes=False), 0.1)


@pytest.mark.parametrize("seed", range(6))
def test_crowds_ties_and_over_a_hundred_detections_score_as_in_pycocotools(shared_data, seed):
    annotations = shared_data / "formats/coco-crowd/instances.json"
    results = noisy_detections(annotations, seed, integer_boxes=False)
    assert dtrain_metrics(annotations, results) == pycocotools_metrics(annotations, results)


@pytest.mark.parametrize("seed", range(6))
def test_overlaps_and_areas_on_the_thresholds_score_as_in_pycocotools(seed):
    random = np.random.default_rng(seed)
    truths = []
    for number in range(1, 101):
        w, h = random.choice([0, 10, 20, 32, 96][: 3 + seed % 3], 2).tolist()
        box = [*(random.integers(0, 4, 2) * 5).tolist(), w, h]
        place = {"id": number, "image_id": int(random.integers(8)), "category_id": int(random.integers(3))}
        truths.append(place | {"bbox": box, "area": w * h, "iscrowd": int(random.random() < 0.05)})
    listed = {"images": [{"id": i} for i in range(8)], "categories": [{"id": i} for i in range(4)]}
    Path("truth.json").write_text(json.dumps(listed | {"annotations": truths}))
    results = noisy_detections("truth.json", seed, integer_boxes=True)
    assert dtrain_metrics("truth.json", results) == pycocotools_metrics("truth.json", results)
    assert_classes_are_pycocotools("truth.json", results, min_score=seed / 10)
