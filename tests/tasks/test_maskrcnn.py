"""Task detect with torchvision's detectors, as TorchScript."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from pycocotools import mask as coco_mask
from safetensors.torch import save_file
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNN, MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

from detection_data import pycocotools_metrics
from programs import ROOT, assert_same_weights, dtrain, execute, refusal, shard, train
from user_models import Pixels, scripted

RECIPE = ["--config", ROOT / "configs/maskrcnn.ini"]
FEW = {"rpn_post_nms_top_n_train": 20, "rpn_post_nms_top_n_test": 10, "box_batch_size_per_image": 8}


MODEL = {"task": "detect", "model.file": "model.pt", "model.ops": "torchvision.so"}


def export(*more):
    small = ["--backbone", "resnet18", "--options", json.dumps(FEW)]
    execute(sys.executable, ROOT / "tools/maskrcnn.py", "--out", ".", *small, *more)


def test_mask_rcnn_learns_and_has_the_same_bits_on_any_ranks(shared_data):
    folder = shared_data / "formats/coco-crowd"
    shard("coco", folder / "instances.json", folder / "images", "--out", "data")
    export()
    keys = MODEL | {"data.train": "data"}
    keys |= {
        "image.size": 64,
        "batch.size": 3,
        "batch.lanes": 2,
        "bucket.count": 1,
        "run.reproducible": "true",
    }
    keys |= {"optim.name": "sgd", "optim.lr": 0.005, "schedule.length": "3steps", "augment.flip": "true"}
    keys |= {"augment.shorter": "32, 40, 48"}
    run = train(keys | {"data.valid": "data", "valid.every": "3steps"}, ranks=2)
    first, _, last = run.events("step")
    assert last["loss"] < first["loss"]
    assert first["loss"] == pytest.approx(
        sum(value for name, value in first.items() if name.startswith("loss_"))
    )
    assert {"loss", "map", "mask_map"} <= run.events("valid")[0].keys()
    assert_same_weights(train(keys, "one").weights(), run.weights())


def test_at_batch_64_the_recipe_takes_a_quarter_of_the_steps(boxes):
    launch = ["--nodes", 4, "--ranks-per-node", 8, "--data.train", boxes, "--data.valid", boxes]
    plan = json.loads(dtrain("plan", *RECIPE, *launch, "--json").stdout)
    assert (plan["global_batch"], plan["total_steps"], plan["peak_lr"]) == (64, 22_500, pytest.approx(0.08))
    assert plan["drops"] == [15_000, 20_000]


class Colours(nn.Module):
    """A perfect detector of the rectangle in each colour channel.

    Its loss is the mean pixel value of its images.
    """

    def __init__(self, inset: int):
        super().__init__()
        self.mask_weight = nn.Parameter(torch.ones(()))
        self.inset = inset

    def forward(
        self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        answers: list[dict[str, Tensor]] = []
        for image in images:
            masks = image > 0.5
            labels = masks.flatten(1).any(1).nonzero()[:, 0]
            boxes = torch.zeros(len(labels), 4)
            for i in range(len(labels)):
                places = masks[labels[i]].nonzero().flip([1])
                boxes[i] = torch.cat([places.amin(0), places.amax(0) + 1])
            kept = masks[labels, None].float()
            kept[:, :, :, : self.inset] = 0
            answers.append(
                {"boxes": boxes, "labels": labels + 1, "scores": torch.ones(len(labels)), "masks": kept}
            )
        return {"level": self.mask_weight * torch.stack([image.mean() for image in images]).mean()}, answers


@pytest.mark.quick
@pytest.mark.parametrize("inset", [0, 20])
def test_perfect_detections_score_1_and_a_lanes_mean_is_weighted_by_its_images(boxes, inset):
    keys = {
        "task": "detect",
        "model.file": scripted(Colours(inset)),
        "data.train": boxes,
        "data.valid": boxes,
    }
    keys |= {"image.size": 64, "bucket.count": 1, "schedule.length": "1step", "optim.lr": 1e-12}
    whole = train(keys | {"batch.size": 42}, "whole")
    uneven = train(keys | {"batch.size": 14, "batch.lanes": 3}, "uneven", ranks=2)
    (valid,) = uneven.events("valid")
    assert (valid["map"], valid["mar_100"]) == (1, 1)
    assert valid["mask_map"] == 1 if inset == 0 else 0.1 < valid["mask_map"] < 0.8
    for loss in (*uneven.column("step", "loss_level"), valid["loss"]):
        assert [loss] == pytest.approx(whole.column("step", "loss"), rel=1e-5)


def test_another_kind_of_model_is_refused_with_the_required_signature(boxes):
    keys = {"task": "detect", "model.file": scripted(Pixels()), "data.train": Path(boxes)}
    assert "task detect needs forward(images: List[Tensor]" in refusal(keys)
    unknown = keys | {"model.file": scripted(Colours(0)), "image.size": 64, "run.precision": "bf16"}
    assert "cannot keep its boxes in fp32" in refusal(unknown)


def test_a_pretrained_backbone_is_loaded_and_frozen_and_too_few_classes_show_before_training(boxes):
    weights = torchvision.models.resnet18().state_dict()
    save_file(weights, "resnet.safetensors")
    export("--weights", "resnet.safetensors", "--classes", 2)
    model = torch.jit.load("model.pt")
    assert model.backbone.body.conv1.weight.equal(weights["conv1.weight"])
    trained = {
        name.split(".")[0] for name, values in model.backbone.body.named_parameters() if values.requires_grad
    }
    assert trained == {"layer2", "layer3", "layer4"}
    keys = MODEL | {"data.train": boxes, "image.size": 64, "batch.size": 2}
    assert "a head for 2 classes and the background, but the data has 3" in refusal(keys)
    assert not Path("run").exists()


class Knows(nn.Module):
    """Answers with the objects that it was given, under `slots` classes. Its loss is its labels' sum."""

    def __init__(self, slots: int, boxes: Tensor, labels: Tensor, masks: Tensor):
        super().__init__()
        self.cls_score, self.mask_weight = nn.Linear(1, slots), nn.Parameter(torch.ones(()))
        self.answer = {"boxes": boxes, "labels": labels, "scores": torch.ones(len(labels)), "masks": masks}

    def forward(
        self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        total = torch.tensor(0) if targets is None else targets[0]["labels"].sum()
        return {"labels": self.mask_weight * total}, [self.answer for _ in images]


def test_classes_take_the_slots_of_their_coco_ids_and_pycocotools_masks_score_1():
    random = np.random.default_rng(0)
    # The shapes are so small that one wrong pixel lowers the score, and some reach out of the image.
    shapes = [
        (random.uniform(-1, [29, 19]) + random.uniform(-3, 3, (random.integers(3, 7), 2))).round(2)
        for _ in range(99)
    ]
    masks = [
        coco_mask.decode(coco_mask.frPyObjects([shape.ravel().tolist()], 20, 30))[..., 0] for shape in shapes
    ]
    kept = [(shape, mask) for shape, mask in zip(shapes, masks, strict=True) if mask.sum() > 1]
    ids = [3 + 2 * i for i in range(len(kept))]
    objects = [
        {
            "id": i,
            "image_id": 1,
            "category_id": i,
            "bbox": [2, 2, 9, 9],
            "segmentation": [shape.ravel().tolist()],
        }
        for i, (shape, _) in zip(ids, kept, strict=True)
    ]
    Image.new("RGB", (30, 20)).save("1.png")
    image = {"id": 1, "file_name": "1.png", "width": 30, "height": 20}
    classes = [{"id": i, "name": f"class {i}"} for i in ids]
    Path("truth.json").write_text(
        json.dumps({"images": [image], "annotations": objects, "categories": classes})
    )
    shard("coco", "truth.json", ".", "--out", "data")

    def keys(slots, zoom):
        drawn = torch.tensor(np.array([mask.repeat(zoom, 0).repeat(zoom, 1) for _, mask in kept]))[
            :, None
        ].float()
        model = Knows(slots, zoom * torch.tensor([[2.0, 2, 11, 11]] * len(ids)), torch.tensor(ids), drawn)
        data = {
            "data.train": "data",
            "data.valid": "data",
            "image.size": 30 * zoom,
            "schedule.length": "1step",
        }
        return {"task": "detect", "model.file": scripted(model), "optim.lr": 1e-12} | data

    for zoom in (1, 2):
        run = train(keys(ids[-1] + 1, zoom), f"zoom-{zoom}")
        (valid,) = run.events("valid")
        assert (valid["map"], valid["mask_map"], run.column("step", "loss")) == (1, 1, [sum(ids)])
    assert f"num_classes={len(ids) + 1}" in refusal(keys(ids[-1] + 5, 1))


def thin_mask_rcnn():
    """A whole Mask R-CNN, so thin that a CPU with no bf16 instructions can train it."""

    def stage(inputs, outputs):
        return Conv2dNormActivation(inputs, outputs, 3, 2, norm_layer=partial(nn.GroupNorm, 4))

    torch.manual_seed(0)
    body = nn.Sequential(*map(stage, (3, 8, 16, 32), (8, 16, 32, 48)))
    levels = ["0", "1"]
    return MaskRCNN(
        BackboneWithFPN(body, {"2": "0", "3": "1"}, [32, 48], 16),
        min_size=160,
        max_size=160,
        rpn_anchor_generator=AnchorGenerator(((16,), (40,), (96,)), ((0.5, 1.0, 2.0),) * 3),
        rpn_post_nms_top_n_train=100,
        rpn_post_nms_top_n_test=100,
        box_batch_size_per_image=48,
        box_roi_pool=MultiScaleRoIAlign(levels, 5, 2),
        box_head=TwoMLPHead(16 * 25, 128),
        box_predictor=FastRCNNPredictor(128, 81),
        mask_roi_pool=MultiScaleRoIAlign(levels, 10, 2),
        mask_head=MaskRCNNHeads(16, (32, 32), 1, partial(nn.GroupNorm, 4)),
        mask_predictor=MaskRCNNPredictor(32, 16, 81),
    )


@pytest.mark.long
def test_mask_rcnn_overfits_five_images_in_bf16_as_it_does_in_fp32(shared_data):
    folder = shared_data / "formats/coco-crowd"
    shard("coco", folder / "instances.json", folder / "images", "--out", "data")
    keys = MODEL | {"model.ops": Path(torchvision.__file__).with_name("_C.so")}
    scripted(thin_mask_rcnn())
    keys |= {"data.train": "data", "data.valid": "data", "image.size": 160, "batch.size": 1}
    keys |= {"optim.lr": 0.003, "schedule.length": "200epochs", "valid.every": "200epochs"}
    for precision in ("fp32", "bf16"):
        (scores,) = train(keys | {"run.precision": precision}, precision).events("valid")
        assert scores["map"] > 0.65
        assert scores["mask_map"] > 0.33
        dtrain("predict", precision, "--data", "data", "--out", f"{precision}.json", "--run.threads", 1)
        results = json.loads(Path(f"{precision}.json").read_text())
        assert scores["mask_map"] == pycocotools_metrics(folder / "instances.json", results, "segm")["map"]
