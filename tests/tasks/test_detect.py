"""Task detect with YOLO, compared with the PyTorch reference, a loss written as loops, and pycocotools."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.ops import batched_nms

from detection_data import (
    COCO_METRICS,
    PLAIN,
    loss_of_image,
    on_canvas,
    pycocotools_classes,
    pycocotools_metrics,
    rectangles,
)
from dtrain import load_model
from dtrain.models.yolo import decode_boxes, grid_cells
from onnx_files import Deployed, assert_finds_dtrains_objects, pixels_of
from programs import assert_same_weights, dtrain, error_of, flags, read_field, refusal, train
from sharing import shared_fixture
from twins.run import ReferenceRun


@pytest.mark.quick
def test_a_step_has_the_loss_and_the_gradients_of_the_papers(recipes):
    data = rectangles("set", 12, sizes=((128, 96), (128, 70)), max_objects=3)
    keys = (
        recipes["yolo"] | PLAIN | {"data.train": data, "image.size": 128, "batch.size": 12, "bucket.count": 1}
    )
    keys |= {"optim.name": "sgd", "optim.lr": 1, "schedule.name": "constant", "schedule.warmup": "0steps"}
    train(keys | {"run.stop_after": "0steps"})
    dtrain("export", "run", "--out", "first.safetensors")
    run = train(keys | {"run.stop_after": "1step"})

    model = load_model("first.safetensors").train()
    logits, edges = model(torch.stack([on_canvas(file, 96, 128) for file in read_field(data, "input")]))
    truths = zip(logits, edges, read_field(data, "boxes"), read_field(data, "target"), strict=True)
    losses, counts = zip(
        *(loss_of_image(a, b, grid_cells(96, 128), c, d) for a, b, c, d in truths), strict=True
    )
    loss = sum(losses) / sum(counts)
    loss.backward()
    (event,) = run.events("step")
    assert event["loss"] == pytest.approx(loss.item(), rel=1e-4)
    reference = ReferenceRun(run.folder / "checkpoints/step-00000000.h5")
    batch = reference.batch(range(12))
    summed = reference.summed_loss(reference.model(*batch.inputs), batch)
    assert summed.item() == pytest.approx(sum(losses).item(), rel=1e-4)
    assert event["box_loss"] + event["class_loss"] + event["edge_loss"] == pytest.approx(event["loss"])
    after = run.weights()
    for name, values in model.named_parameters():
        moved = values.detach() - torch.tensor(after[name])
        assert (moved - values.grad).norm() <= 5e-3 * values.grad.norm() + 1e-5, name


@pytest.mark.quick
def test_with_mosaic_and_mixup_the_bits_are_the_same_on_any_ranks_and_after_a_stop(recipes):
    keys = recipes["yolo"] | {"run.reproducible": "true", "batch.lanes": 2, "augment.mosaic_off": "3steps"}
    keys |= {"augment.mixup": 0.5}
    one = train(keys, "one")
    train(keys | {"run.stop_after": "4steps"}, "two", ranks=2)
    assert_same_weights(train(keys | {"data.cache_gb": 0.1}, "two", ranks=2).weights(), one.weights())


def test_images_with_no_boxes_teach_that_there_is_nothing(recipes):
    run = train(recipes["yolo"] | {"data.train": rectangles("set", 16, max_objects=0), "optim.lr": 0.05})
    losses = run.column("step", "loss")
    assert (set(run.column("step", "box_loss")), set(run.column("step", "skipped"))) == ({0}, {0})
    assert 0 < losses[-1] < losses[0] / 2


def test_a_resumed_run_cannot_turn_mosaic_off_but_can_end_it(recipes):
    train(recipes["yolo"] | {"run.stop_after": "2steps"})
    again = ["--run.dir", "run", "--accept-changes"]
    assert "lengthen augment.mosaic_off" in error_of(dtrain(*again, "--augment.mosaic", 0, status=2))
    assert "there is no mosaic" in dtrain(*again, "--augment.mosaic_off", "2epochs").stderr
    mixed = {"augment.mosaic": 0, "augment.mixup": 1, "augment.mosaic_off": "1step"}
    run = train(recipes["yolo"] | mixed | {"schedule.length": "1step"}, "mixed")
    assert "there is no mixup" in run.done.stderr


def test_a_validation_set_with_no_objects_is_not_called_diverged(recipes):
    run = train(
        recipes["yolo"] | {"data.valid": rectangles("set", 4, max_objects=0), "schedule.length": "1step"}
    )
    assert run.column("valid", "map") == [None]
    assert "map has no value on this validation set" in run.done.stderr


@shared_fixture
def trained(folder):
    data = rectangles(folder / "train", 240)
    keys = {"task": "detect", "model.width": 8, "image.size": 64, "batch.size": 8, "optim.lr": 0.005}
    keys |= {
        "data.train": data,
        "data.valid": rectangles(folder / "valid", 30, seed=1),
        "augment.flip": "true",
    }
    return train(keys | {"schedule.length": "12epochs", "valid.every": "12epochs"}, folder / "run"), keys[
        "data.valid"
    ]


def predictions(run, *inputs):
    return [
        json.loads(line)["objects"] for line in dtrain("predict", run.folder, *inputs).stdout.splitlines()
    ]


def test_yolo_learns_and_its_metrics_are_pycocotools_on_any_ranks(trained):
    run, valid = trained
    (event,) = run.events("valid")
    assert event["map50"] > 0.5
    assert run.done.stdout.rstrip().endswith(" INPUT")
    dtrain("predict", run.folder, "--data", valid, "--out", "results.json")
    results = json.loads(Path("results.json").read_text())
    assert {name: event[name] for name in COCO_METRICS} == pycocotools_metrics(
        valid.parent / "truth.json", results
    )
    again = json.loads(dtrain("eval", run.folder, "--json", "--classes", ranks=3).stdout)
    (by_class,) = json.loads(next(run.folder.glob("by-class/*.json")).read_text())
    assert {"set": ""} | again.pop("by_class") == by_class
    expected = pycocotools_classes(valid.parent / "truth.json", results)
    assert [{name: one[name] for name in expected[0]} for one in by_class["classes"]] == list(
        expected.values()
    )
    assert again | {"seconds": 0} == {name: event[name] for name in again} | {"seconds": 0}


def test_onnx_runtime_finds_the_objects_that_predict_prints(trained):
    run, _ = trained
    deployed = Deployed(run.folder)
    assert deployed.inputs == {"images": ["batch", 3, "height", "width"]}
    sizes = {1: (64, 64), 4: (40, 64), 7: (64, 24)}
    images = [
        pixels_of(rectangles(f"set{count}", count, [size], seed=count)) for count, size in sizes.items()
    ]
    assert_finds_dtrains_objects(deployed, run.folder, images)


def test_predict_gives_the_reference_models_boxes_after_suppression(trained):
    run, valid = trained
    dtrain("export", run.folder, "--out", "model.safetensors")
    model = load_model("model.safetensors")
    description = model.description
    assert description == load_model(run.folder).description
    assert "more_inputs" not in description
    assert description["image"]["pad_to_multiple"] == 32
    assert load_file("model.safetensors").keys() == run.weights().keys()
    for file, found in zip(read_field(valid, "input"), predictions(run, valid), strict=True):
        width, height = Image.open(io.BytesIO(file.tobytes())).size
        sides = [-(-side // 32) * 32 for side in (height, width)]
        with torch.no_grad():
            logits, edges = (part[0] for part in model(on_canvas(file, *sides)[None]))
        cell, label = (logits.sigmoid() >= 0.25).nonzero().T
        boxes, scores = decode_boxes(edges, grid_cells(*sides))[cell], logits.sigmoid()[cell, label]
        kept = batched_nms(boxes, scores, label, 0.7)
        assert [one["class"] for one in found] == [["red", "green", "blue"][i] for i in label[kept]]
        for one, box in zip(found, boxes[kept].numpy().clip(0, [width, height] * 2), strict=True):
            np.testing.assert_allclose(one["box"], [*box[:2], *(box[2:] - box[:2])], atol=1e-2)


@pytest.mark.parametrize("decode", [{}, {"min_score": 0.05, "overlap": 0.9}])
def test_load_model_finds_the_objects_that_predict_prints(trained, decode):
    run, valid = trained
    images = [Image.open(io.BytesIO(file.tobytes())) for file in read_field(valid, "input")[:12]]
    files = [f"{index}.jpg" for index in range(len(images))]
    for index, image in enumerate(images):
        image.resize((image.width * (3 + index) // 4, image.height * (3 + index % 2) // 4)).save(files[index])
    expected = predictions(run, *files, *flags({f"decode.{key}": value for key, value in decode.items()}))
    assert sum(map(len, expected)) > 5
    torch.set_num_threads(1)
    model = load_model(run.folder)
    model.description["decode"] |= decode
    for answer, objects in zip(model.predict(files), expected, strict=True):
        assert answer["objects"] == [
            one | {"score": pytest.approx(one["score"], abs=1e-4), "box": pytest.approx(one["box"], abs=1e-2)}
            for one in objects
        ]


def test_boxes_are_in_the_images_own_pixels_and_can_be_drawn(trained):
    run, valid = trained
    expected, file = next(
        pair for pair in zip(predictions(run, valid), read_field(valid, "input"), strict=True) if pair[0]
    )
    pixels = np.asarray(Image.open(io.BytesIO(file.tobytes()))).repeat(10, 0).repeat(10, 1)
    Image.fromarray(pixels).save("a large one.jpg", quality=95, subsampling=0)
    (found,) = predictions(run, "a large one.jpg", "--draw", "drawn")
    assert found[0]["class"] == expected[0]["class"]
    np.testing.assert_allclose(np.divide(found[0]["box"], 10), expected[0]["box"], atol=3)
    left, top, width, _ = map(round, found[0]["box"])
    drawn = np.asarray(Image.open("drawn/000001.jpg")).astype(int)
    assert np.abs(drawn - pixels)[top : top + 2, left : left + width].mean() > 30
    assert np.abs(drawn - pixels).mean() < 10
    # The tag is above the box or in its corner, and only its text has this many edges.
    tag = drawn[top - 18 : top - 2] if top >= 20 else drawn[top + 2 : top + 18]
    assert (np.abs(np.diff(tag[:, left : left + 60].mean(2))) > 40).sum() > 60
    again = dtrain("predict", run.folder, "a large one.jpg", "--draw", "drawn", status=2)
    assert "drawn/000001.jpg exists" in error_of(again)
    Path("bad.jpg").write_text("no image")
    assert error_of(dtrain("predict", run.folder, "bad.jpg", status=2)).startswith("bad.jpg: ")


def test_the_predictions_for_a_dataset_are_those_of_single_images(trained):
    run, valid = trained
    dtrain("predict", run.folder, "--data", valid, "--out", "answers.h5", ranks=2)
    with h5py.File("answers.h5") as file:
        together = [json.loads(line)["objects"] for line in file["text"]]
    for some, others in zip(together, predictions(run, valid, "--batch.size", 1), strict=True):
        np.testing.assert_allclose([one["box"] for one in some], [one["box"] for one in others], atol=1e-3)


def test_with_mosaic_there_is_one_bucket_and_no_padding(recipes):
    with_mosaic, without = (
        json.loads(
            dtrain("plan", "--json", "--schedule.length", "1epoch", *flags(recipes["yolo"] | keys)).stdout
        )
        for keys in ({}, PLAIN | {"batch.size": 2})
    )
    assert (with_mosaic["bucket_edges"], with_mosaic["padding"]) == ([1], 0)
    assert without["bucket_edges"] == [24, 48, 88]


@pytest.mark.parametrize(
    ("model", "keys", "expected"),
    [
        ("yolo", {"model.classes": 2}, "has label 2, but the model has 2 classes"),
        ("cnn", {"task": "detect", "model.name": "yolo", "model.ffn": "auto"}, "boxes"),
    ],
)
def test_data_that_does_not_fit_the_model_is_refused(recipes, model, keys, expected):
    assert expected in refusal(recipes[model] | keys)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("boxes/values", np.nan, "a box is nan by nan"),
        ("area/values", -1, "area is -1"),
        ("size", 0, "its size is not"),
        ("size", 50, "size field says"),
    ],
)
def test_bad_fields_in_a_users_file_name_the_sample(recipes, boxes, field, value, expected):
    with h5py.File(sorted(boxes.glob("*.h5"))[0]) as source, h5py.File("own.h5", "w") as file:
        for name in ("input", "target", "boxes", "crowd", "area"):
            for part in ("values", "offsets"):
                file[f"{name}/{part}"] = source[f"{name}/{part}"][:]
        file["size"], file["id"] = source["size"][:], source["id"][:]
        file[field][-1] = value
    message = refusal(recipes["yolo"] | PLAIN | {"data.train": "own.h5"}, ranks=2)
    assert "own.h5: sample " in message
    assert expected in message
