"""How encoded images are uploaded to the test device, and how many cores dtrain says their loading needs."""

import json
import math

import pytest
import torch
from torch import Tensor, nn

from exported_models import exported
from image_files import encoded, photo, write_file
from programs import assert_same_weights, dtrain, shard, train, train_flags
from standin_device import (
    is_replayed,
    lines_of,
    ordinary_steps,
    standin,
    trace,
    traced_steps,
    train_on_device,
)
from user_models import scripted, seeded


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for i in range(16):
        write_file(folder / f"source/{i % 2}/{i}.jpg", encoded(photo(30 + i, 40 - i, i)))
    shard("images", folder / "source", "--out", folder / "shards")
    data = {"data.train": folder / "shards", "data.valid": folder / "shards", "batch.size": 4}
    augmentation = {"image.size": 8, "augment.area": 0.3, "augment.flip": "true"}
    steps = {"optim.name": "sgd", "optim.lr": 0.01, "schedule.length": "4steps", "log.every": "1000steps"}
    return {"task": "classify"} | data | augmentation | steps


class ChannelsFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3 * 8 * 8, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(x.view(-1, 3 * 8 * 8))


@pytest.mark.parametrize("model", ["mlp", "torchscript"])
def test_images_are_uploaded_as_bytes_and_train_as_on_the_cpu(keys, model):
    own = {"model.file": scripted(seeded(ChannelsFirst))} if model == "torchscript" else {"model.width": 8}
    device, cpu = train_on_device(keys | own), train(keys | own, "cpu")
    assert device.column("start", "graphs") == [model == "mlp"]
    assert {line.split()[0] for line in lines_of("upload", trace()) if "[4, 8, 8, 3]" in line} == {"Byte"}
    assert [lines_of("wait", step) for step in traced_steps()[1:]] == [[], []]
    assert_same_weights(device.weights(), cpu.weights(), tolerance=1e-6)
    assert device.column("valid", "loss") == pytest.approx(cpu.column("valid", "loss"), rel=1e-5)


class Pooled(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
        )


@pytest.mark.parametrize("model", ["resnet18", "exported"])
def test_replayed_steps_erase_and_mix_each_batch_as_the_cpu_does(keys, model):
    keys = keys | {"image.size": 12, "image.train_size": 8, "augment.policy": "trivial", "augment.erase": 0.5}
    keys |= {"augment.mixup": 0.5, "augment.cutmix": 1, "schedule.length": "12steps"}
    if model == "exported":
        keys |= {"model.file": exported(seeded(Pooled), (torch.randn(2, 3, 12, 12),)), "augment.mixup": 0}
    else:
        # Frozen statistics keep BatchNorm on four samples from magnifying rounding errors.
        keys |= {"model.name": model, "model.width": 4, "model.freeze": "layer*"}
    device, cpu = train_on_device(keys), train(keys, "cpu")
    steps = ordinary_steps()
    assert sum(map(is_replayed, steps)) > 5
    assert [line for step in steps for line in step if line.startswith(("read ", "wait "))] == []
    assert_same_weights(device.weights(), cpu.weights(), tolerance=1e-5)
    assert device.column("valid", "loss") == pytest.approx(cpu.column("valid", "loss"), rel=1e-5)


def test_plan_and_doctor_say_how_many_cores_a_gpu_needs_by_estimate_and_then_by_the_run(keys):
    def needs(*of_plan):
        planned = json.loads(dtrain("plan", *train_flags(keys), *of_plan, "--json").stdout)
        return planned["loader"], json.loads(standin("doctor", *train_flags(keys), "--json").stdout)["loader"]

    before = needs()
    train_on_device(keys)
    after = needs("--from", "run")
    assert [need["estimated"] for need in before + after] == [True, True, False, False]
    assert after[0]["gpu_samples_per_s"] == after[1]["gpu_samples_per_s"]
    for need in before + after:
        assert need["workers"] == math.ceil(need["gpu_samples_per_s"] / need["core_samples_per_s"])


def test_plan_gives_loader_cores_for_detection_and_none_where_nothing_is_decoded(recipes):
    assert "for a small YOLO on an H100). Give each" in dtrain("plan", *train_flags(recipes["yolo"])).stdout
    assert "loader" not in dtrain("plan", *train_flags(recipes["cnn"])).stdout


def test_more_workers_than_prefetched_batches_get_a_warning(keys):
    run = train(keys | {"data.workers": 6})
    assert "only 5 of the 6 data.workers can work at once" in run.done.stderr
