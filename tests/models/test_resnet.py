"""dtrain's ResNets, compared with torchvision's on real images."""

import io
import json
import tarfile
from pathlib import Path

import h5py
import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import transforms

from dtrain import load_model
from programs import (
    ROOT,
    assert_same_weights,
    dtrain,
    error_of,
    flags,
    read_field,
    refusal,
    shard,
    train,
    write_shards,
)
from user_models import SGD, assert_matches_pytorch, scripted, seeded

UNTRAINED = {"task": "classify", "run.stop_after": "0steps"}


@pytest.fixture
def flowers(shared_data):
    """Shards eight flower photographs of each class."""
    with tarfile.open(shared_data / "flowers/flowers.tar") as archive:
        for member in archive:
            path = Path("flowers", *Path(member.name).parts[-2:])
            if path.suffix == ".jpg" and len(list(path.parent.glob("*"))) < 8:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    shard("images", "flowers", "--out", "shards")
    return Path("shards").absolute()


def pretrained(name):
    try:
        return huggingface_hub.hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"timm/{name}.a1_in1k cannot be downloaded: {error}")


def torchvision_inputs(shards, size):
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = [
        transforms.Resize(round(size / 0.875)),
        transforms.CenterCrop(size),
        transforms.ToTensor(),
        normalise,
    ]
    files = [
        Image.open(io.BytesIO(encoded.tobytes())).convert("RGB") for encoded in read_field(shards, "input")
    ]
    return torch.stack([transforms.Compose(steps)(image) for image in files])


def logits_of(run, data):
    dtrain("predict", run, "--data", data, "--out", "logits.h5")
    with h5py.File("logits.h5") as file:
        return file["output"][:]


def test_timms_resnet50_gives_pytorchs_logits_and_top_5(flowers):
    weights = pretrained("resnet50")
    x = torchvision_inputs(flowers, 224)[:8]
    theirs = torchvision.models.resnet50().eval()
    theirs.load_state_dict(load_file(weights))
    with torch.no_grad():
        expected = theirs(x)
    labels = expected.argsort(1, descending=True)[range(8), range(8)]
    data = write_shards("floats", x.permute(0, 2, 3, 1).numpy(), labels.numpy())
    keys = {"model.name": "resnet50", "model.init": weights, "model.classes": 1000, "optim.name": "sgd"}
    run = train(UNTRAINED | keys | {"data.train": data, "batch.size": 2})
    assert run.events("warning") == []
    np.testing.assert_allclose(logits_of("run", data), expected, rtol=0, atol=1e-4)
    scores = json.loads(dtrain("eval", "run", "--data", data, "--json").stdout)
    assert (scores["accuracy"], scores["top5"]) == (1 / 8, 5 / 8)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_an_exported_resnet_loads_into_torchvision_and_predicts_the_same(flowers, name):
    keys = {
        "config": ROOT / "configs/resnet50.ini",
        "model.name": name,
        "data.train": flowers,
        "data.valid": "",
    }
    keys |= {"image.size": 48, "batch.size": 20, "data.workers": 2, "schedule.warmup": "0steps"}
    run = train(keys | {"schedule.length": "1epoch", "schedule.milestones": ""})
    dtrain("export", run.folder, "--out", "model.safetensors")
    theirs = torchvision.models.get_model(name, num_classes=5).eval()
    theirs.load_state_dict(load_file("model.safetensors"), strict=True)
    reference = load_model("model.safetensors")
    description = reference.description
    x = torchvision_inputs(flowers, 48)
    with torch.no_grad():
        expected = theirs(x)
        np.testing.assert_allclose(reference(x.permute(0, 2, 3, 1)), expected, atol=1e-4)
    # dtrain's resizer and torchvision's may round a pixel differently, so the tolerance is wider here.
    np.testing.assert_allclose(logits_of("run", flowers), expected, atol=2e-3)
    assert description["target"]["classes"] == sorted(path.name for path in Path("flowers").iterdir())


def test_initial_weights_are_he_normal_with_the_last_norm_of_each_block_at_zero(images):
    weights = train(UNTRAINED | {"model.name": "resnet50", "model.width": 16, "data.train": images}).weights()
    for name, values in weights.items():
        if values.ndim == 4:
            assert values.std() == pytest.approx((2 / values[:, 0].size) ** 0.5, rel=0.15), name
        elif name.endswith("weight") and values.ndim == 1:
            assert (values == (0 if "bn3" in name else 1)).all(), name


@pytest.mark.parametrize("name", [pytest.param("resnet18", marks=pytest.mark.quick), "resnet50"])
def test_training_matches_the_pytorch_reference(name):
    random = np.random.default_rng(0)
    x, y = torch.tensor(random.normal(size=(48, 40, 40, 3))).float(), torch.arange(48) % 3
    # Use a width of 8, because at 4 PyTorch's own convolution corrupts memory on AVX2.
    keys = {"task": "classify", "model.name": name, "model.width": 8, "batch.size": 8, "optim.lr": 0.01}
    keys = (
        SGD | keys | {"data.train": write_shards("data", x.numpy(), y.numpy()), "schedule.length": "3steps"}
    )
    train(keys | UNTRAINED, ranks=2)
    dtrain("export", "run", "--out", "first.safetensors")
    model = load_model("first.safetensors").train()
    run = train(keys, ranks=2)
    assert_matches_pytorch(
        run,
        model,
        lambda at: (F.cross_entropy(model(x[at]), y[at], reduction="sum"), len(at)),
        min_change=1e-3,
    )


@pytest.mark.parametrize(("lanes", "first", "peak"), [(8, 0, 0.1), (256, 0.1, 3.2)])
def test_the_recipe_has_goyals_learning_rates_on_any_lanes(lanes, first, peak):
    dot = io.BytesIO()
    Image.new("RGB", (8, 8)).save(dot, "PNG")
    data = write_shards("data", [np.frombuffer(dot.getvalue(), np.uint8)] * 16384, np.arange(16384) % 2)
    keys = {
        "config": ROOT / "configs/resnet50.ini",
        "data.train": data,
        "data.valid": "",
        "batch.lanes": lanes,
    }
    keys |= {"model.name": "mlp", "image.size": 4, "data.workers": 1, "schedule.length": "90epochs"}
    run = train(keys | {"run.stop_after": "1step"})
    (start,), epoch = run.events("start"), 512 // lanes
    assert (start["warmup_steps"], start["total_steps"]) == (5 * epoch, 90 * epoch)
    assert (run.column("step", "lr")[0], start["peak_lr"]) == pytest.approx((first, peak))


def test_the_cache_ranks_and_a_stop_change_no_bit_of_a_run_with_mixup(flowers):
    keys = {
        "task": "classify",
        "model.name": "resnet18",
        "model.width": 4,
        "data.train": flowers,
        "image.size": 40,
    }
    keys |= {"augment.area": 0.2, "augment.flip": "true", "augment.mixup": 0.4, "run.reproducible": "true"}
    keys |= {"batch.size": 5, "batch.lanes": 3, "schedule.length": "4epochs"}
    whole, cached = train(keys, "whole"), keys | {"data.cache_gb": 0.01, "data.workers": 2}
    train(cached | {"run.stop_after": "5steps"}, ranks=3)
    assert_same_weights(train(cached, ranks=2).weights(), whole.weights())

    files = sorted(Path("flowers").glob("*/*"))[:2]
    Path("list.txt").write_text("".join(f"{file}\n" for file in files))
    answers = dtrain("predict", "run", *files, "list.txt").stdout.split()
    assert answers[:2] == answers[2:]
    assert set(answers) <= {path.name for path in Path("flowers").iterdir()}
    Path("cut.jpg").write_bytes(files[0].read_bytes()[:900])
    assert "cut.jpg: " in error_of(dtrain("predict", "run", "cut.jpg", status=2))


def test_a_users_model_gets_images_as_torchvision_gives_them(flowers):
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 5, 32), nn.Flatten()))
    keys = {"task": "classify", "model.file": scripted(model), "data.train": flowers, "image.size": 32}
    train(keys | UNTRAINED)
    np.testing.assert_allclose(
        logits_of("run", flowers), model(torchvision_inputs(flowers, 32)).detach(), atol=0.02
    )
    shown = dtrain("inspect", *flags(keys), "--schedule.length", "1epoch").stdout
    assert "float32  [32, 3, 32, 32]" in shown
    assert "Crop them with augment.area" in refusal(keys | {"augment.crop": 2}, "other")


class LogOfInput(nn.Module):
    """Returns the log of its input.

    For one-hot inputs, a mixed input then predicts its mixed label exactly.
    """

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return (x + 1e-12).log() * self.sharpness


def test_mixup_blends_labels_as_it_blends_inputs_by_a_beta_draw():
    labels = np.arange(1000)
    data = write_shards("data", np.eye(1000, dtype=np.float32), labels)
    keys = {"task": "classify", "model.file": scripted(LogOfInput()), "data.train": data, "data.valid": data}
    for alpha in (0.2, 2):
        run = train(
            keys | {"augment.mixup": alpha, "optim.lr": 0, "batch.size": 250, "schedule.length": "8epochs"},
            f"run{alpha}",
        )
        # The expected loss is the mean entropy of a label that is mixed by a Beta(alpha, alpha) draw.
        entropy = torch.digamma(torch.tensor([2.0 * alpha + 1, alpha + 1.0])).diff().abs().item()
        assert np.mean(run.column("step", "loss")) == pytest.approx(entropy, abs=0.01)
        assert run.column("valid", "loss")[-1] < 1e-6
