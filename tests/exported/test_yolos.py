"""Users' own YOLOs under task detect, compared with a loss that is written as loops in PyTorch."""

import importlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dtrain as package
from architectures import seeded
from detection_data import PLAIN, loss_of_image, on_canvas, rectangles
from dtrain.models.yolo import grid_cells
from experiments.yolov9.offline import offline_environment
from exported_models import exported
from gpucheck.models.yolo import TwoHeads, head, unit
from onnx_files import Deployed, assert_finds_dtrains_objects, pixels_of
from pages import apart, code_blocks, follow
from programs import ROOT, assert_same_weights, dtrain, execute, read_field, refusal, train
from sharing import shared_fixture
from standin_device import lines_of, traced_steps, train_on_device

EXAMPLE = torch.zeros(2, 3, 64, 96)
KEYS = {"task": "detect", "image.size": 96, "optim.name": "sgd", "optim.lr": 0.01, "bucket.count": 1}
KEYS |= {"schedule.name": "constant", "schedule.warmup": "0steps", "scale.rule": "none", "batch.size": 6}


def two_heads(kind=TwoHeads):
    return seeded(kind, classes=3)


@shared_fixture
def keys(folder):
    data = rectangles(folder / "set", 6, sizes=((96, 64), (96, 50)), max_objects=3)
    return KEYS | {"model.file": exported(two_heads(), EXAMPLE, folder / "model.pt2"), "data.train": data}


def loss_of_head(maps, data):
    """Returns the summed loss of a head's maps for all images of `data`, and its count."""
    cells = torch.cat([one.flatten(2) for one in maps], 2).transpose(1, 2)
    edges = cells[..., :64].unflatten(2, (4, 16)).log_softmax(3)
    grid = grid_cells(64, 96, strides=[64 // one.shape[2] for one in maps])
    images = zip(cells[..., 64:], edges, read_field(data, "boxes"), read_field(data, "target"), strict=True)
    return map(sum, zip(*(loss_of_image(a, b, grid, c, d) for a, b, c, d in images), strict=True))


def images_of(data):
    return torch.stack([on_canvas(file, 64, 96) for file in read_field(data, "input")]).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("extra", "ranks"),
    [({}, 1), ({"model.sync_norm": "true", "batch.size": 4, "model.recompute": "stem"}, 2)],
    ids=["alone", "synchronised"],
)
def test_both_heads_train_as_in_pytorch_and_only_the_main_one_is_validated(keys, extra, ranks):
    data, model = keys["data.train"], two_heads()
    once = {"schedule.length": "1step", "optim.lr": 0.1, "loss.aux_weight": 0.5, "data.valid": data}
    run = train(keys | once | extra, ranks=ranks)

    (auxiliary, _), (main, count) = (loss_of_head(maps, data) for maps in model(images_of(data)))
    loss = (main + 0.5 * auxiliary) / count
    loss.backward()
    (step,) = run.events("step")
    assert (step["loss"], step["aux_loss"]) == pytest.approx(
        (loss.item(), 0.5 * auxiliary.item() / count), 1e-4
    )
    after = run.weights()
    for name, values in model.named_parameters():
        moved = (values.detach() - torch.tensor(after[name])) / 0.1
        assert (moved - values.grad).norm() < 5e-3 * values.grad.norm(), name
    for name, values in model.named_buffers():
        np.testing.assert_allclose(after[name], values, rtol=1e-4, atol=1e-6, err_msg=name)

    main, count = loss_of_head(package.load(model, "run").eval()(images_of(data))[1], data)
    assert run.column("valid", "loss") == pytest.approx([main.item() / count], rel=1e-4)


class WritesThroughAView(nn.Module):
    """The loader's images have the channels last, in which layout the view would be a copy."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = unit(3, 9, 8), head(3)

    def forward(self, images):
        images.view(images.shape[0], -1)[:, :6000].mul_(-3)
        return [self.head(self.stem(images))]


def test_a_model_that_relies_on_the_examples_layout_gets_its_images_in_that(keys):
    model = seeded(WritesThroughAView)
    run = train(keys | {"model.file": exported(model, EXAMPLE), "schedule.length": "1step"})
    loss, count = loss_of_head(model(images_of(keys["data.train"]).contiguous()), keys["data.train"])
    assert run.column("step", "loss") == pytest.approx([loss.item() / count], rel=1e-4)


def test_with_mosaics_the_bits_are_the_same_on_any_ranks_and_after_a_stop(keys):
    keys = keys | {"run.reproducible": "true", "batch.lanes": 2, "batch.size": 2, "augment.mosaic": 1}
    keys |= {"schedule.length": "5steps", "optim.shard": "true", "optim.name": "adamw"}
    del keys["bucket.count"]
    train(keys | {"run.stop_after": "2steps"}, "two", ranks=2)
    assert_same_weights(train(keys, "two").weights(), train(keys, "one").weights())


def test_the_test_device_replays_fused_norms_and_agrees_with_the_cpu(keys):
    keys = keys | {"schedule.length": "8steps", "log.every": "1000steps", "optim.lr": 1e-4}
    keys |= {"data.valid": keys["data.train"], "valid.every": "1000steps"}
    cpu, device = train(keys, "cpu"), train_on_device(keys)
    step = traced_steps()[-1]
    assert {"dtrain::batch_norm", "aten::convolution_backward"} <= set(lines_of("node", step))
    assert not [line for line in step if line.startswith(("read ", "wait "))]
    assert_same_weights(device.weights(), cpu.weights(), tolerance=1e-4)
    assert device.column("valid", "loss") == pytest.approx(cpu.column("valid", "loss"), rel=1e-3)


class MainFirst(TwoHeads):
    def forward(self, images):
        auxiliary, main = super().forward(images)
        return (main, auxiliary) if self.training else main


class Named(TwoHeads):
    def forward(self, images):
        auxiliary, main = super().forward(images)
        return {"main": main, "aux": auxiliary} if self.training else main


def test_the_main_head_is_told_by_its_name_and_never_taken_for_the_auxiliary(keys):
    with pytest.raises(package.ExportError, match="keeps the first in evaluation"):
        exported(two_heads(MainFirst), EXAMPLE)
    once = keys | {"schedule.length": "1step"}
    named = train(once | {"model.file": exported(two_heads(Named), EXAMPLE)}, "named")
    assert_same_weights(named.weights(), train(once).weights())


class OneSize(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = unit(3, 9, 8), head(3)
        self.places = nn.Parameter(torch.randn(16, 6, 6))

    def forward(self, images):
        return [self.head(self.stem(images) + self.places)]


def test_a_graph_of_one_size_gets_that_canvas_and_a_model_that_does_not_fit_gets_a_remedy(keys):
    fixed = keys | {"model.file": exported(OneSize(), torch.zeros(2, 3, 48, 48)), "schedule.length": "1step"}
    assert "give --image.size 32" in refusal(fixed | {"image.size": 48})
    fixed |= {"image.size": 32, "data.valid": keys["data.train"]}
    assert "returns one. Leave it out" in refusal(fixed | {"loss.aux_weight": 1})
    assert train(fixed).column("valid", "loss")[0] > 0
    assert "4 × 16 and 3 classes, but the data has 5" in refusal(keys | {"model.classes": 5}, "more")
    flat = exported(nn.Conv2d(3, 7, 1), EXAMPLE, "flat.pt2")
    assert "returns output: [3, 7, 64, 96], but" in refusal(keys | {"model.file": flat}, "flat")


@pytest.mark.long
def test_onnx_runtime_finds_the_objects_of_the_main_head(keys):
    learning = {"optim.name": "adamw", "schedule.length": "10epochs", "data.train": rectangles("many", 240)}
    run = train(keys | learning | {"image.size": 64})
    images = [
        pixels_of(rectangles(f"set{n}", n, [size], seed=n)) for n, size in {1: (64, 64), 4: (40, 64)}.items()
    ]
    deployed = Deployed(run.folder)
    assert_finds_dtrains_objects(deployed, run.folder, images)
    # The model's own strides are only 8 and 16.
    assert deployed.metadata["image"]["pad_to_multiple"] == 32


@pytest.fixture
def ultralytics(monkeypatch):
    for name, value in offline_environment(Path("settings").absolute()).items():
        monkeypatch.setenv(name, value)
    importlib.import_module("ultralytics.nn.tasks")
    return importlib.import_module("ultralytics")


def small_ultralytics_model(ultralytics, **settings):
    backbone = [[-1, 1, "Conv", [16, 7, 4]], [-1, 1, "AConv", [16]], [-1, 1, "Conv", [16, 3, 2]]]
    layout = {"nc": 3, "backbone": backbone, "head": [[[1, 2], 1, "Detect", ["nc"]]]}
    return seeded(lambda: ultralytics.nn.tasks.DetectionModel(layout | settings, verbose=False))


def check_an_ultralytics_model_goes_in_as_it_is_and_decodes_the_same_boxes_afterwards(keys, ultralytics):
    data = keys["data.train"]
    # Ultralytics loads a checkpoint with all its weights frozen.
    model = small_ultralytics_model(ultralytics).requires_grad_(False)
    learning = {"schedule.length": "10steps", "optim.name": "adamw", "optim.weight_decay": 0.5}
    run = train(keys | learning | PLAIN | {"model.file": exported(model, EXAMPLE)})
    assert not any(values.requires_grad for values in model.parameters())

    cells, _ = package.load(model, run.folder).eval()(images_of(data))
    printed = dtrain("predict", run.folder, data, "--decode.min_score", 0, "--decode.max_objects", 1).stdout
    for own, line, file in zip(cells, printed.splitlines(), read_field(data, "input"), strict=True):
        (best,) = json.loads(line)["objects"]
        centre, size, scores = own[:, own[4:].amax(0).argmax()].split([2, 2, 3])
        assert (best["label"], best["score"]) == pytest.approx(
            (scores.argmax().item(), scores.max().item()), 1e-3
        )
        limits = torch.tensor(Image.open(io.BytesIO(file.tobytes())).size)
        low, high = ((centre + side * size / 2).clamp_min(0).minimum(limits) for side in (-1, 1))
        np.testing.assert_allclose(best["box"], [*low, *(high - low)], atol=1e-2)


def check_what_ultralytics_has_that_dtrain_cannot_train_is_refused_at_export(ultralytics):
    with pytest.raises(package.ExportError, match="gives one2many, one2one"):
        exported(small_ultralytics_model(ultralytics, end2end=True), EXAMPLE)
    with pytest.raises(package.ExportError, match="Give its attribute `model`"):
        exported(ultralytics.YOLO("yolov8n.yaml"), EXAMPLE)


@pytest.mark.long
@pytest.mark.usefixtures("ultralytics")
def check_the_page_takes_yolov9t_from_random_weights_back_to_ultralytics_and_to_onnx(shared_data):
    Path("downloads/bccd").mkdir(parents=True)
    execute("tar", "-xf", shared_data / "bccd/bccd.tar", "-C", "downloads/bccd")
    Path("configs").symlink_to(ROOT / "configs")
    conversion = code_blocks("detection.md")[0][1].partition("\n")[2]
    steps = code_blocks("detection.md", "## Your own YOLO", "## predict")
    follow([("sh", conversion), *apart(steps)], cluster=None)

    ours = json.loads(dtrain("eval", "runs/yolov9t", "--data", "data/bccd/test", "--json").stdout)
    assert ours["map50"] >= 0.8
    from experiments.yolov9.score import scores_in_ultralytics

    theirs = scores_in_ultralytics(Path("cells.pt"), Path("downloads/bccd/BCCD"))
    assert theirs["map50"] == pytest.approx(ours["map50"], abs=0.01)


@pytest.mark.parametrize(
    "marker", ["not long", pytest.param("long", marks=[pytest.mark.long, pytest.mark.alone])]
)
def test_the_checks_with_ultralytics_pass(marker):
    """Importing Ultralytics replaces torch.save and more for good, so they get a process of their own."""
    only_checks = ["-o", "python_functions=check_*", "-m", marker, "-p", "no:cacheprovider"]
    execute(
        "python",
        "-m",
        "pytest",
        __file__,
        *only_checks,
        "--basetemp",
        Path("checks").absolute(),
        timeout=3600,
    )
