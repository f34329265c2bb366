"""What a classifier gets under CutMix, random erasing, a policy and a size of its own for training."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import transforms
from torchvision.models import ResNet50_Weights
from torchvision.transforms import v2

from dtrain import load_model
from image_files import encoded, photo, write_file
from programs import ROOT, assert_same_weights, dtrain, refusal, shard, train, write_shards
from user_models import scripted, seeded

CLASSES = 4
ONE_EPOCH = {"task": "classify", "optim.lr": 0, "schedule.length": "1epoch", "log.samples": "true"}


class BatchRecorder(nn.Module):
    """Saves each training batch with its logits."""

    def __init__(self, values: int):
        super().__init__()
        self.head = nn.Linear(values, CLASSES)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        logits = self.head(x.flatten(1).float() / 50)
        if self.training:
            torch.save((x, logits.detach()), "shown-" + str(int(self.step)) + ".pt")
            self.step += 1
        return logits


def recorded(images, keys, folder="run"):
    """Trains for an epoch, and returns each step's positions, inputs, logits and loss."""
    data = write_shards(f"{folder}-data", images, np.arange(len(images)) % CLASSES)
    model = scripted(seeded(BatchRecorder, images[0].size))
    run = train(ONE_EPOCH | {"model.file": model, "data.train": data, "batch.size": 4} | keys, folder)
    return [
        (record["samples"], *torch.load(f"shown-{record['step'] - 1}.pt", weights_only=False), loss)
        for record, loss in zip(run.samples(), run.column("step", "loss"), strict=True)
    ]


def box_around(mask):
    """Returns the left, top, right and bottom of the true values of a [height, width] mask."""
    rows, columns = mask.nonzero().T.tolist()
    return (min(columns), min(rows), max(columns) + 1, max(rows) + 1) if rows else (0, 0, 0, 0)


@pytest.mark.parametrize("channels_last", [False, True])
def test_each_batch_gets_torchvisions_cutmix_or_else_mixup_with_its_labels(channels_last):
    images = torch.randn(160, 3, 6, 9, generator=torch.Generator().manual_seed(0)) * 50
    stored = images.permute(0, 2, 3, 1) if channels_last else images
    keys = {"augment.cutmix": 1, "augment.mixup": 4, "loss.label_smoothing": 0.1}
    cutmix, mixup, boxes = v2.CutMix(num_classes=CLASSES), v2.MixUp(num_classes=CLASSES), []
    for positions, shown, logits, loss in recorded(stored.contiguous().numpy(), keys):
        x, labels = images[positions], torch.tensor(positions) % CLASSES
        ours = shown.permute(0, 3, 1, 2) if channels_last else shown
        drawn = {"labels": labels, "batch_size": len(x)}
        if ((ours == x) | (ours == x.roll(1, 0))).all():
            left, top, right, bottom = box = box_around((ours != x).any(0).any(0))
            drawn |= {"box": box, "lam_adjusted": 1 - (right - left) * (bottom - top) / (6 * 9)}
            assert torch.equal(ours, cutmix.transform(x, drawn))
            targets = cutmix.transform(labels, drawn)
            boxes.append(box)
        else:
            # dtrain draws a weight for each sample, which least squares recovers.
            gap = (x - x.roll(1, 0)).flatten(1)
            weights = ((ours - x.roll(1, 0)).flatten(1) * gap).sum(1) / gap.square().sum(1)
            blend, targets = (
                torch.stack([mixup.transform(each, drawn | {"lam": lam})[i] for i, lam in enumerate(weights)])
                for each in (x, labels)
            )
            torch.testing.assert_close(ours, blend, atol=1e-3, rtol=0)
        assert loss == pytest.approx(F.cross_entropy(logits, targets, label_smoothing=0.1).item(), rel=1e-4)
    assert 10 < len(set(boxes)) <= len(boxes) < 30


def test_cutmix_alone_takes_bytes_and_weights_both_labels_by_their_classes():
    images = np.arange(40, dtype=np.uint8).repeat(35).reshape(40, 5, 7)
    weights, kept_shares = torch.tensor([1.0, 2, 5, 0.5]), set()
    for positions, shown, logits, loss in recorded(
        images, {"augment.cutmix": 1, "loss.class_weights": "1,2,5,0.5"}
    ):
        # Each pixel holds the position of the sample that it came from.
        targets = F.one_hot(shown.flatten(1) % CLASSES, CLASSES).float().mean(1)
        summed = F.cross_entropy(logits, targets, weights, reduction="sum")
        assert loss == pytest.approx((summed / (targets @ weights).sum()).item(), rel=1e-4)
        kept_shares.add((shown[0] == positions[0]).float().mean().item())
    assert len(kept_shares) > 3


def test_arrays_get_the_same_operations_and_patches_with_their_channels_first_or_last():
    images = np.stack([np.asarray(photo(12, 10, seed)) | 1 for seed in range(32)])

    def inputs(stored, keys, folder):
        steps = recorded(np.ascontiguousarray(stored), keys, folder)
        return torch.cat([step[1] for step in steps])[np.argsort([at for step in steps for at in step[0]])]

    keys = {"augment.policy": "rand", "augment.erase": 0.5}
    both = inputs(images, keys, "last")
    assert torch.equal(inputs(images.transpose(0, 3, 1, 2), keys, "first").permute(0, 2, 3, 1), both)
    erased = inputs(images + np.float32(0), {"augment.erase": 0.5}, "erased")
    patches = (erased == 0).all(3)
    assert 8 < patches.flatten(1).any(1).sum() < 24
    for image, ours, patch in zip(torch.tensor(images).float(), erased, patches, strict=True):
        left, top, right, bottom = box_around(patch)
        theirs = v2.functional.erase(
            image.permute(2, 0, 1), top, left, bottom - top, right - left, torch.zeros(())
        )
        assert torch.equal(ours, theirs.permute(1, 2, 0))
    assert (both[patches] == 0).all()
    assert (both != erased).flatten(1).any(1).sum() > 24


@pytest.mark.parametrize(
    ("inputs", "targets", "keys", "expected"),
    [
        (((8, 8, 3), "float32"), (), {"augment.policy": "rand"}, "needs grey or RGB images of uint8"),
        (((8, 8, 4), "uint8"), (), {"augment.policy": "rand"}, "has 4 channels"),
        (((8,), "uint8"), (), {"augment.erase": 1}, "need images, but an input has the shape [8]"),
        (((8,), "uint8"), (), {"augment.cutmix": 1}, "needs every input to be an image"),
        (((8, 8), "uint8"), (8, 8), {"augment.cutmix": 1}, "augment.cutmix needs one label for each sample"),
        (((8, 8), "uint8"), (8, 8), {"augment.policy": "rand"}, "would shear and rotate the image, but not"),
        (((8, 8), "uint8"), (8, 8), {"augment.policy": "rand", "task": "regress"}, "would shear and rotate"),
        (((12, 9, 9), "uint8"), (), {"augment.erase": 1}, "its channels seem to come first"),
        (((12, 9, 9), "uint8"), (), {"augment.flip": "true"}, "augment.flip takes an array of [12, 9, 9]"),
        (((20, 50, 41), "uint8"), (), {"augment.crop": 1}, "augment.crop takes an array of [20, 50, 41]"),
        (((6, 9, 20), "uint8"), (), {"augment.cutmix": 1}, "its channels seem to come first"),
        (((8, 8), "uint8"), (), {"image.train_size": 4}, "are for encoded images"),
    ],
)
def test_data_that_an_augmentation_does_not_suit_is_refused(inputs, targets, keys, expected):
    shape, kind = inputs
    labels = np.zeros((4, *targets), np.int64)
    labels[0] = 1
    data = write_shards("data", np.ones((4, *shape), kind), labels)
    model = scripted(seeded(nn.Conv2d, 8, 2, 1))
    assert expected in refusal({"task": "classify", "model.file": model, "data.train": data} | keys)


@pytest.fixture
def photos():
    for i in range(24):
        write_file(f"photos/{i % 3}/{i}.png", encoded(photo(60 + i, 70 - i, i), "PNG"))
    shard("images", "photos", "--out", "data")
    return {"config": ROOT / "configs/resnet50-v2.ini", "data.train": "data", "data.valid": "data"}


@pytest.mark.parametrize(("size", "train_size"), [(8, 6), (10, 8)])
def test_a_model_of_one_size_fails_before_training_even_with_no_validation(photos, size, train_size):
    model = scripted(nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 3)))
    keys = {"task": "classify", "data.train": photos["data.train"], "model.file": model}
    error = refusal(keys | {"image.size": size, "image.train_size": train_size})
    assert "both image.train_size and image.size" in error
    assert not Path("run").exists()


def test_the_v2_recipe_keeps_its_bits_on_any_ranks_and_after_a_stop_and_predicts_at_its_other_size(photos):
    keys = photos | {"model.width": 2, "image.train_size": 24, "image.size": 56, "augment.erase": 0.5}
    keys |= {"batch.size": 4, "batch.lanes": 3, "data.workers": 1, "data.prefetch": 2}
    keys |= {"scale.reference_batch": 12, "optim.lr": 0.02, "run.reproducible": "true"}
    keys |= {"schedule.length": "4epochs", "schedule.warmup": "1epoch", "valid.every": "4epochs"}
    whole = train(keys, "whole")
    train(keys | {"run.stop_after": "3steps"}, ranks=3)
    assert_same_weights(train(keys | {"data.cache_gb": 0.01}).weights(), whole.weights())

    # 56 of 58 pixels are torchvision's 224 of 232.
    files = sorted(Path("photos").glob("*/*"))[:3]
    steps = [transforms.Resize(58), transforms.CenterCrop(56), transforms.ToTensor()]
    steps.append(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    x = torch.stack([transforms.Compose(steps)(Image.open(file)) for file in files])
    model = load_model("run")
    assert (model.description["image"]["size"], model.description["image"]["resize"]) == (56, 58)
    dtrain("predict", "run", *files, "--out", "logits.h5")
    with h5py.File("logits.h5") as file, torch.no_grad():
        at_56, at_24 = (model(v2.Resize(side)(x).permute(0, 2, 3, 1)).numpy() for side in (56, 24))
        assert np.abs(file["output"] - at_56).max() < np.abs(file["output"] - at_24).max() / 20
    scores = json.loads(dtrain("eval", "run", "--json").stdout)
    assert scores["loss"] == pytest.approx(whole.column("valid", "loss")[-1], rel=1e-6)


def test_the_v2_recipe_has_torchvisions_sizes_learning_rates_and_average():
    dot = np.frombuffer(encoded(photo(2, 2), "PNG"), np.uint8)
    data = write_shards("data", [dot] * 2048, np.arange(2048) % 2)
    keys = {
        "config": ROOT / "configs/resnet50-v2.ini",
        "data.train": data,
        "data.valid": "",
        "batch.lanes": 8,
    }
    keys |= {"model.width": 1, "image.train_size": 2, "data.workers": 1, "schedule.length": "600epochs"}
    run = train(keys | {"run.stop_after": "1step"})
    (start,) = run.events("start")
    assert (start["warmup_steps"], start["total_steps"]) == (5 * 2, 600 * 2)
    assert (run.column("step", "lr")[0], start["peak_lr"]) == pytest.approx((0.005, 0.5))
    image = load_model("run").description["image"]
    published = ResNet50_Weights.IMAGENET1K_V2.transforms()
    assert ([image["size"]], [image["resize"]]) == (published.crop_size, published.resize_size)
    assert (image["mean"], image["std"]) == (published.mean, published.std)
    decay = float(re.search(r"(?m)^ema = (.*)", Path("run/config.ini").read_text())[1])
    assert 1 - decay**32 == pytest.approx((1 - 0.99998) * 1024 * 32 / 600, rel=1e-4)
