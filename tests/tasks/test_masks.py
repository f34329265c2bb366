"""Masks, COCO's results file and mixed precision, with a Mask R-CNN of a few layers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from torch import Tensor, nn
from torchvision.models.detection import FCOS, MaskRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import MultiScaleRoIAlign

from detection_data import COCO_METRICS, pycocotools_classes, pycocotools_metrics, rectangles
from programs import dtrain, error_of, shard, train
from sharing import shared_fixture
from user_models import scripted

DETECT = {"task": "detect", "model.ops": Path(torchvision.__file__).with_name("_C.so")}
CATEGORIES = {0: "red", 7: "green", 30: "blue"}
WIDTH = 16


def small_backbone():
    layers = [nn.Conv2d(3, WIDTH, 4, 4), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 5, 2, 2), nn.ReLU()]
    backbone = nn.Sequential(*layers)
    backbone.out_channels = WIDTH
    return backbone


class ShapeOfClass(nn.Module):
    """Predicts one fixed mask for each class: an ellipse with a ragged edge."""

    def __init__(self):
        super().__init__()
        side = torch.linspace(-1, 1, 28)
        self.shapes = nn.Parameter(8 * (1 - side**2 - side[:, None] ** 2) + torch.randn(4, 28, 28))

    def forward(self, features: Tensor) -> Tensor:
        return self.shapes.expand(len(features), -1, -1, -1)


def small_mask_rcnn(size):
    torch.manual_seed(0)
    return MaskRCNN(
        small_backbone(),
        min_size=size,
        max_size=size,
        rpn_anchor_generator=AnchorGenerator(((16, 32),), ((1.0,),)),
        rpn_post_nms_top_n_train=24,
        rpn_post_nms_top_n_test=24,
        box_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
        box_head=TwoMLPHead(WIDTH * 16, 64),
        box_predictor=FastRCNNPredictor(64, 4),
        box_score_thresh=0.01,
        mask_roi_pool=MultiScaleRoIAlign(["0"], 1, 1),
        mask_head=nn.Identity(),
        mask_predictor=ShapeOfClass(),
    )


def ellipses(folder, count):
    """Shards images of many sizes with an ellipse in each colour: polygons, run-length masks and crowds."""
    random = np.random.default_rng(0)
    images, objects = [], []
    for number in range(count):
        height, width = random.integers([40, 130, 300][number % 3], [60, 170, 340][number % 3], 2).tolist()
        pixels = random.integers(0, 40, (height, width, 3), np.uint8)
        for channel, category in enumerate(CATEGORIES):
            angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)[:, None] + [np.pi / 2, 0]
            points = (random.uniform(0.15, 0.85, 2) + random.uniform(0.15, 0.25, 2) * np.sin(angles)) * [
                width,
                height,
            ]
            polygons = [points.round(2).ravel().tolist()]
            (runs,) = coco_mask.frPyObjects(polygons, height, width)
            pixels[..., channel] |= 255 * coco_mask.decode(runs)
            kind = random.integers(6)
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": 500 - number,
                    "category_id": category,
                    "bbox": coco_mask.toBbox(runs).tolist(),
                    "area": int(coco_mask.area(runs)),
                    "iscrowd": int(kind == 0),
                    "segmentation": polygons if kind > 1 else runs | {"counts": runs["counts"].decode()},
                }
            )
        name = f"{500 - number:012}.png"
        Image.fromarray(pixels).save(folder / name)
        images.append({"id": 500 - number, "file_name": name, "width": width, "height": height})
    classes = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    (folder / "truth.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": classes})
    )
    shard("coco", folder / "truth.json", folder, "--out", folder / "shards", "--shards", 2)
    return folder / "shards"


@shared_fixture
def predicted(folder):
    """Trains a little, and writes results.json. Returns the run."""
    data = ellipses(folder, 15)
    keys = DETECT | {
        "model.file": scripted(small_mask_rcnn(64), folder / "model.pt"),
        "model.freeze": "*shapes",
    }
    keys |= {"data.train": data, "data.valid": data, "image.size": 64, "batch.size": 1, "optim.lr": 0.003}
    run = train(keys | {"schedule.length": "6epochs", "valid.every": "6epochs"}, folder / "run")
    dtrain("predict", run.folder, "--data", data, "--out", folder / "results.json", "--run.threads", 1)
    return run


def test_the_metrics_are_pycocotools_of_the_results_file_on_any_ranks(predicted):
    folder = predicted.folder.parent
    truth, file = folder / "truth.json", folder / "results.json"
    (event,), results = predicted.events("valid"), json.loads(file.read_text())
    assert 0.05 < event["mask_map"] < 0.95
    assert {name: event[name] for name in COCO_METRICS} == pycocotools_metrics(truth, results)
    assert event["mask_map"] == pycocotools_metrics(truth, results, "segm")["map"]
    # With a bbox, pycocotools would take that for a detection's area.
    unboxed = [{key: one[key] for key in one.keys() - {"bbox"}} for one in results]
    expected = pycocotools_metrics(truth, unboxed, "segm")
    assert [event[f"mask_{name}"] for name in COCO_METRICS[:6]] == [
        expected[name] for name in COCO_METRICS[:6]
    ]

    on_three = [predicted.folder, "--data", folder / "shards", "--run.threads", 1]
    dtrain("predict", *on_three, "--out", "three.json", ranks=3)
    assert Path("three.json").read_bytes() == file.read_bytes()
    again = json.loads(dtrain("eval", *on_three, "--batch.size", 4, "--json", ranks=3).stdout)
    assert (again["map"], again["mask_map"]) == (event["map"], event["mask_map"])


def test_each_class_has_pycocotools_mask_ap(predicted):
    folder = predicted.folder.parent
    (ours,) = json.loads(next(predicted.folder.glob("by-class/*.json")).read_text())
    theirs = pycocotools_classes(
        folder / "truth.json", json.loads((folder / "results.json").read_text()), "segm"
    )
    assert {one["name"]: (one["mask_ap"], one["mask_ap50"]) for one in ours["classes"]} == {
        CATEGORIES[category]: (one["ap"], one["ap50"]) for category, one in theirs.items()
    }


def test_a_drawing_tints_the_predicted_mask(predicted):
    file = predicted.folder.parent / "000000000498.png"
    printed = dtrain("predict", predicted.folder, file, "--draw", ".", "--decode.max_objects", 1).stdout
    (found,) = json.loads(printed)["objects"]
    drawn, original = (np.asarray(Image.open(path)).astype(int) for path in ("000001.jpg", file))
    tinted = np.abs(drawn - original).max(2) > 35
    mask = coco_mask.decode(found["mask"]).astype(bool)
    assert tinted[mask].mean() > 0.9
    assert tinted[~mask].mean() < 0.1


def test_masks_are_pasted_into_the_original_image_as_torchvision_pastes_them(predicted):
    shapes = torch.tensor(predicted.weights()["roi_heads.mask_predictor.shapes"]).sigmoid()
    truth = COCO(predicted.folder.parent / "truth.json")
    results = json.loads((predicted.folder.parent / "results.json").read_text())
    assert len(results) > 50
    torch.set_num_threads(1)
    for one in results:
        left, top, width, height = one["bbox"]
        image = truth.imgs[one["image_id"]]
        pasted = paste_masks_in_image(
            shapes[list(CATEGORIES).index(one["category_id"]) + 1][None, None],
            torch.tensor([[left, top, left + width, top + height]]),
            (image["height"], image["width"]),
        )
        expected = coco_mask.encode(np.asfortranarray(pasted[0, 0] > 0.5))
        assert one["segmentation"] == expected | {"counts": expected["counts"].decode()}


def test_image_files_are_known_by_their_numbers_or_paths_and_lines_have_masks_too(predicted):
    folder = predicted.folder.parent
    numbered = folder / "000000000499.png"
    for name in ("a copy.png", "499.png"):
        Path(name).write_bytes(numbered.read_bytes())
    own = [one for one in json.loads((folder / "results.json").read_text()) if one["image_id"] == 499]
    predict = ["predict", predicted.folder, "--run.threads", 1, numbered]
    dtrain(*predict, "a copy.png", "--out", "files.json", "--decode.max_objects", 2)
    assert json.loads(Path("files.json").read_text()) == [
        one | {"image_id": image, "image_name": name}
        for image, name in {499: str(numbered), "a copy.png": "a copy.png"}.items()
        for one in own[:2]
    ]
    printed = json.loads(dtrain(*predict).stdout)["objects"]
    assert 0 < len(printed) < len(own)
    assert [one["mask"] for one in printed] == [one["segmentation"] for one in own if one["score"] >= 0.25]
    refused = dtrain(*predict, "499.png", "--out", "twice.json", status=2)
    assert "'499.png' both have the image_id 499" in error_of(refused)
    assert not Path("twice.json").exists()


def test_a_folder_gives_its_images_at_any_depth_unless_it_holds_shards(predicted):
    folder = predicted.folder.parent
    Path("photos/more").mkdir(parents=True)
    for name in ("more/7.PNG ", "8.png", "._8.png"):
        Path("photos", name).write_bytes((folder / "000000000499.png").read_bytes())
    Path("photos/more/weights.h5").write_text("no image")
    own = next(one for one in json.loads((folder / "results.json").read_text()) if one["image_id"] == 499)
    predict = ["predict", predicted.folder, "photos", "--run.threads", 1, "--decode.max_objects", 1]
    dtrain(*predict, "--out", "results.json", ranks=2)
    assert json.loads(Path("results.json").read_text()) == [
        own | {"image_id": image, "image_name": f"photos/{name}"}
        for image, name in {8: "8.png", 7: "more/7.PNG "}.items()
    ]
    Path("photos/train").symlink_to(folder / "shards")
    assert "photos/train" in error_of(dtrain(*predict, status=2))
    Path("empty").mkdir()
    assert "neither shards nor image files" in error_of(dtrain(*predict[:2], "empty", status=2))


def test_results_have_their_images_names_and_the_category_ids_of_their_own_file(predicted):
    folder = predicted.folder.parent
    images = [{"id": "north", "file_name": "000000000499.png"}]
    classes = [{"id": 1, "name": "blue"}, {"id": 2, "name": "green"}, {"id": 3, "name": "red"}]
    Path("test.json").write_text(json.dumps({"images": images, "categories": classes}))
    shard("coco", "test.json", folder, "--like", folder / "shards", "--out", "test")
    dtrain("predict", predicted.folder, "test", "--out", "results.json", "--run.threads", 1)
    assert json.loads(Path("results.json").read_text()) == [
        one | {"image_id": 0, "category_id": {0: 3, 7: 2, 30: 1}[one["category_id"]]}
        for one in json.loads((folder / "results.json").read_text())
        if one["image_name"] == "000000000499.png"
    ]
    manifest = json.loads(Path("test/manifest.json").read_text())
    for field in manifest["fields"].values():
        field.pop("category_ids", None)
    Path("test/manifest.json").write_text(json.dumps(manifest))
    refused = dtrain("predict", predicted.folder, "test", "--out", "older.json", status=2)
    assert "Run dtrain-shard coco again" in refused.stderr
    assert not Path("older.json").exists()


def small_retinanet(size):
    anchors = AnchorGenerator(((16, 32),), ((1.0,),))
    return RetinaNet(small_backbone(), 4, size, size, anchor_generator=anchors, score_thresh=0.001)


def small_fcos(size):
    backbone = nn.Sequential(nn.Conv2d(3, 32, 8, 8))
    backbone.out_channels = 32
    return FCOS(backbone, 4, size, size, anchor_generator=AnchorGenerator(((8,),), ((1.0,),)))


@pytest.mark.parametrize(
    ("make", "precision"),
    [
        (small_mask_rcnn, "bf16"),
        pytest.param(small_mask_rcnn, "fp16", marks=pytest.mark.long),
        pytest.param(small_retinanet, "bf16", marks=pytest.mark.long),
        pytest.param(small_fcos, "bf16", marks=pytest.mark.long),
    ],
)
def test_in_16_bits_the_boxes_and_their_losses_are_exactly_those_of_fp32(make, precision):
    # The layers return their biases, which 16 bits hold exactly. They cannot hold a place such as 701.3.
    model = make(800)
    torch.manual_seed(0)
    for name, values in model.named_parameters():
        values.data = (
            torch.randint(1, 32, values.shape).sort().values / 64 * name.endswith(("bias", "shapes"))
        )
    data = rectangles("set", 2, sizes=((800, 32),), seed=3)
    keys = DETECT | {"model.file": scripted(model), "data.train": data, "image.size": 800, "batch.size": 2}
    keys |= {"optim.lr": 0, "schedule.length": "1step"}
    losses, results = [], []
    for name in ("fp32", precision):
        (step,) = train(keys | {"run.precision": name}, name).events("step")
        losses.append(
            {key: value for key, value in step.items() if key.startswith("loss_") and key != "loss_scale"}
        )
        dtrain("predict", name, "--data", data, "--out", f"{name}.json")
        results.append(json.loads(Path(f"{name}.json").read_text()))
    assert min(losses[0].values()) > 0
    assert losses[1] == losses[0]
    assert max(one["bbox"][0] for one in results[0]) > 256
    assert results[1] == results[0]


class SizeOfInput(nn.Module):
    """A backbone that records the height and width of its input."""

    def __init__(self):
        super().__init__()
        self.layers, self.out_channels = small_backbone(), WIDTH
        self.register_buffer("size", torch.zeros(2))

    def forward(self, images: Tensor) -> Tensor:
        self.size = torch.tensor(images.shape[2:]).float()
        return self.layers(images)


def test_torchvisions_own_resizing_does_not_undo_augment_shorter():
    model = small_mask_rcnn(128)
    model.backbone = SizeOfInput()
    keys = DETECT | {"model.file": scripted(model), "data.train": rectangles("set", 2, sizes=((60, 30),))}
    run = train(
        keys | {"image.size": 128, "augment.shorter": 32, "batch.size": 2, "schedule.length": "1step"}
    )
    assert run.weights()["backbone.size"].tolist() == [32, 64]
