"""The images and targets that the loader gives a detector, as recorded by a TorchScript model."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch import Tensor, nn

from detection_data import rectangles
from programs import read_field, shard, train
from user_models import scripted

MOSAIC = {"augment.mosaic": 1, "augment.scale": 0.5, "augment.shift": 0.1, "augment.flip": "true"}


class InputRecorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask_weight = nn.Parameter(torch.ones(1))
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def forward(
        self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        assert targets is not None
        torch.save((images, targets), "shown-" + str(int(self.step)) + ".pt")
        self.step += 1
        return {"loss_weight": self.mask_weight.square()}, targets


def model_inputs(data, keys, folder="run"):
    """Trains, and returns each step's samples as (dataset position, uint8 image, target)."""
    keys = {
        "task": "detect",
        "model.file": scripted(InputRecorder()),
        "data.train": data,
        "batch.size": 4,
    } | keys
    run = train({"image.size": 64, "log.samples": "true", "schedule.length": "1epoch"} | keys, folder)
    steps = []
    for record in run.samples():
        images, targets = torch.load(f"shown-{record['step'] - 1}.pt", weights_only=False)
        arrays = [(image * 255).round().byte().permute(1, 2, 0).numpy() for image in images]
        steps.append(list(zip(record["samples"], arrays, targets, strict=True)))
    return steps


def by_position(steps):
    return sorted((sample for step in steps for sample in step), key=lambda sample: sample[0])


@pytest.mark.parametrize(
    "keys", [{}, MOSAIC, MOSAIC | {"augment.mosaic": 0}], ids=["plain", "mosaic", "single"]
)
def test_boxes_and_masks_lie_on_their_objects(keys):
    data = rectangles("set", 60, sizes=((200, 150), (130, 210)))
    missed = lit = objects = 0
    for _, pixels, target in by_position(model_inputs(data, keys | {"image.size": 160})):
        unclaimed = pixels > 200
        lit += unclaimed.sum()
        for box, label, mask in zip(target["boxes"], target["labels"], target["masks"], strict=True):
            left, top, right, bottom = box.round().long().tolist()
            assert (pixels[top + 1 : bottom - 1, left + 1 : right - 1, label - 1] > 200).all()
            assert mask[top + 1 : bottom - 1, left + 1 : right - 1].all()
            assert mask.sum() == mask[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1].sum()
            unclaimed[top:bottom, left:right, label - 1] = False
            objects += 1
        missed += unclaimed.sum()
    assert objects > 40
    # Only thin slivers of objects may be left without a box.
    assert missed <= (0.02 if keys else 0) * lit


@pytest.mark.quick
def test_a_sample_depends_on_its_key_alone_and_mosaic_stops_for_the_last_epochs(boxes):
    keys = MOSAIC | {"augment.hue": 0.1, "schedule.length": "2epochs", "augment.mosaic_off": "1epoch"}
    keys |= {"augment.mixup": 0.5}
    first = model_inputs(boxes, keys, "first")
    second = model_inputs(boxes, keys | {"batch.size": 7, "data.cache_gb": 0.1, "data.workers": 3}, "second")
    for (_, one, own), (_, other, theirs) in zip(by_position(first), by_position(second), strict=True):
        np.testing.assert_array_equal(one, other)
        assert own["boxes"].equal(theirs["boxes"])
    early, late = (
        {pixels.shape[:2] for _, pixels, _ in by_position(half)} for half in (first[:10], first[10:])
    )
    assert (early, late) == ({(64, 64)}, {(48, 64), (64, 40), (24, 64)})


@pytest.mark.parametrize(
    ("keys", "frame", "most"),
    [({"bucket.count": 3}, (48, 64), 2), (MOSAIC | {"augment.mixup": 0.1}, (64, 64), 16)],
)
def test_the_dry_run_has_the_largest_image_the_most_objects_and_the_last_class(boxes, keys, frame, most):
    assert model_inputs(boxes, keys | {"run.stop_after": "0steps"}) == []
    images, targets = torch.load("shown-0.pt", weights_only=False)
    assert {image.shape[1:] for image in images} == {frame}
    assert max((target["labels"].tolist() for target in targets), key=len) == [3] * most


def test_mixup_blends_two_images_by_a_beta_draw_and_keeps_the_objects_of_both():
    data = rectangles("set", 24, sizes=((64, 48),))
    keys = {"augment.mixup": 0.75, "augment.mixup_alpha": 4, "batch.size": 24}
    *early, last = model_inputs(data, keys | {"schedule.length": "13epochs", "augment.mosaic_off": "1epoch"})
    plain = by_position([last])
    images = np.array([pixels for _, pixels, _ in plain], float)
    np.testing.assert_array_equal(
        images, [Image.open(io.BytesIO(file.tobytes())) for file in read_field(data, "input")]
    )
    blended, weights = 0, []
    for position, pixels, target in by_position(early):
        change, others = (pixels - images[position]).ravel(), (images - images[position]).reshape(24, -1)
        fits = others @ change / np.maximum((others**2).sum(1), 1)
        errors = np.abs(fits[:, None] * others - change).max(1)
        assert errors.min() < 0.75
        # An image that is blended with itself does not change, but has its objects twice.
        sources = [position, errors.argmin()] if change.any() else [position]
        if len(sources) == 1 and len(target["boxes"]) > len(plain[position][2]["boxes"]):
            sources *= 2
        for name in ("boxes", "labels", "masks"):
            assert target[name].equal(torch.cat([plain[source][2][name] for source in sources]))
        blended += len(sources) - 1
        weights += [fits[errors.argmin()]] * bool(change.any())
    assert blended / (12 * 24) == pytest.approx(0.75, abs=0.08)
    # These are the mean and the deviation of Beta(4, 4).
    assert (np.mean(weights), np.std(weights)) == pytest.approx((1 / 2, 1 / 6), abs=0.04)


def test_each_image_draws_its_shorter_side_anew_in_each_epoch():
    data = rectangles("set", 12, sizes=((100, 50), (40, 50)))
    keys = {"augment.shorter": "20, 28, 36", "image.shorter": 24, "schedule.length": "5epochs"}
    sizes = {(position, pixels.shape[:2]) for position, pixels, _ in by_position(model_inputs(data, keys))}
    # image.size holds the longer side to 64.
    assert {size for _, size in sizes} == {(20, 40), (28, 56), (32, 64), (25, 20), (35, 28), (45, 36)}
    assert len(sizes) > 2 * 12


def test_without_mosaic_a_batch_has_one_shape(boxes):
    assert all(
        len({pixels.shape for _, pixels, _ in step}) == 1 for step in model_inputs(boxes, {"bucket.count": 3})
    )


def test_colours_change_by_one_matrix_that_keeps_grey_grey(shared_data):
    folder = shared_data / "formats/coco-crowd"
    shard("coco", folder / "instances.json", folder / "images", "--out", "data")
    keys = {"augment.hue": 0.1, "augment.saturation": 0.7, "augment.brightness": 0.4}
    for (_, before, _), (_, after, _) in zip(
        by_position(model_inputs("data", {}, "a")), by_position(model_inputs("data", keys, "b")), strict=True
    ):
        unclipped = ((after > 0) & (after < 255)).all(2)
        matrix = np.linalg.lstsq(before[unclipped].astype(float), after[unclipped], rcond=None)[0]
        assert np.abs(before[unclipped] @ matrix - after[unclipped]).max() < 1.2
        assert 0.6 <= matrix.sum(0).mean() <= 1.4
        assert np.ptp(matrix.sum(0)) < 0.02
        assert np.abs(before.astype(int) - after).max() > 2


def test_images_are_pillows_and_masks_are_pycocotools(shared_data):
    folder = shared_data / "formats/coco-crowd"
    # Training ignores crowd annotations, so make them ordinary ones, to test their run-length masks.
    listed = json.loads((folder / "instances.json").read_text())
    for annotation in listed["annotations"]:
        annotation["iscrowd"] = 0
    Path("truth.json").write_text(json.dumps(listed))
    shard("coco", "truth.json", folder / "images", "--out", "data")
    truth, ids, files = COCO("truth.json"), read_field(Path("data"), "id"), read_field(Path("data"), "input")
    for position, pixels, target in by_position(
        model_inputs("data", {"image.size": 1333, "image.shorter": 425})
    ):
        size = pixels.shape[1::-1]
        assert min(size) == 425
        expected = (
            Image.open(io.BytesIO(files[position].tobytes())).convert("RGB").resize(size, Image.BILINEAR)
        )
        assert np.abs(pixels.astype(int) - expected).max() <= 1
        for annotation, mask in zip(truth.imgToAnns[ids[position]], target["masks"].numpy(), strict=True):
            theirs = np.asarray(Image.fromarray(truth.annToMask(annotation)).resize(size, Image.NEAREST))
            edge = (
                np.abs(np.diff(theirs.astype(int), axis=0)).sum() + np.abs(np.diff(theirs.astype(int))).sum()
            )
            # pycocotools rasterises a polygon at five times the size, so its mask and dtrain's differ along
            # the edge.
            share = 0.3 if size == truth.annToMask(annotation).shape[::-1] else 0.7
            assert (mask != theirs).sum() <= edge * (
                0.02 if "counts" in annotation["segmentation"] else share
            )
