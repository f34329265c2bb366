"""dtrain.to_onnx for built-in models, and its refusals.

The tests of the tasks ctc and detect convert their trained runs as well.
"""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from audio_files import MODEL, shard_tunes
from detection_data import rectangles
from dtrain import ExportError, LoadError, load_model, to_onnx, write_shards
from image_files import encoded, photo
from onnx_files import (
    Deployed,
    assert_close,
    assert_finds_dtrains_objects,
    assert_gives_dtrains_outputs,
    assert_hears_as_dtrain,
    pixels_of,
)
from pages import code_blocks
from programs import ROOT, dtrain, execute, read_field, shard, train
from sharing import shared_fixture

FORMATS = ROOT / "tests/formats/v2"
OWN_RUN = FORMATS / "own-models/exported"


def arrays_of(data, field="input"):
    return np.array(read_field(Path(data), field))


def test_a_classifier_takes_the_shards_bytes_and_gives_the_logits_of_its_moving_average(recipes, images):
    train(recipes["cnn"] | {"optim.ema": 0.9, "model.width": 4, "schedule.length": "20steps"})
    deployed = Deployed("run")
    assert (deployed.inputs, deployed.outputs) == ({"input": ["batch", 9, 8, 2]}, {"logits": ["batch", 3]})
    assert (deployed.metadata["classes"], deployed.metadata["ema"]) == (["0", "1", "2"], True)
    assert_gives_dtrains_outputs(deployed, "run", images, arrays_of(images))
    assert [path.name for path in Path().glob("*onnx*")] == ["model.onnx"]


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        (FORMATS / "run", {}, "is of task seq2seq, and to_onnx converts only classify"),
        (FORMATS / "own-models/scripted", {}, "TorchScript model.* dtrain.load.* torch.onnx.export"),
        (OWN_RUN, {"audio": True}, "audio=True does not apply to task classify"),
        (OWN_RUN, {"min_score": 0}, "min_score=0 does not apply"),
        (OWN_RUN, {"path": "best.h5"}, "best.h5 is not the name of an .onnx file"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_a_remedy(run, options, message):
    with pytest.raises(ExportError, match=message):
        to_onnx(run, **{"path": "model.onnx"} | options)
    assert not list(Path().iterdir())


def test_without_its_extra_the_error_says_how_to_install_that(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"to_onnx needs onnx.* pip install '.\[onnx\]'"):
        to_onnx(OWN_RUN, "model.onnx")


@pytest.mark.long
def test_a_released_checkpoint_of_a_users_model_is_converted():
    data = FORMATS / "own-models/data.h5"
    state = torch.get_rng_state()
    assert_gives_dtrains_outputs(Deployed(OWN_RUN, "new/model.onnx"), OWN_RUN, data, arrays_of(data))
    assert torch.get_rng_state().equal(state)
    dtrain("export", OWN_RUN, "--out", "model.safetensors")
    with pytest.raises(
        ExportError, match=r"the weights of net.pt2, but not its graph. Give the run's folder"
    ):
        to_onnx("model.safetensors", "model.onnx")


@pytest.mark.long
def test_a_wrong_conversion_is_found_and_the_earlier_file_stays(monkeypatch):
    from onnxscript import opset18 as op

    from dtrain.deploying import conversion

    def only_right_for_three(x, weight, bias=None):
        third = op.Div(op.CastLike(op.Shape(x, end=1), x), op.Constant(value_float=3.0))
        return op.Mul(op.Gemm(x, weight, bias, transB=1), third)

    monkeypatch.setitem(conversion.TRANSLATIONS, torch.ops.aten.linear.default, only_right_for_three)
    Path("model.onnx").write_text("earlier")
    with pytest.raises(ExportError, match="At batch 1, the logits of ONNX Runtime differs"):
        to_onnx(OWN_RUN, "model.onnx")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("model.onnx", "earlier")]


@pytest.mark.long
def test_large_weights_go_into_a_file_beside_the_graph(recipes, vectors, monkeypatch):
    monkeypatch.setattr("dtrain.deploying.writing.MAX_INLINE_BYTES", 1000)
    train(recipes["mlp"] | {"model.width": 128})
    deployed = Deployed("run", "out/model.onnx")
    sizes = {path.name: path.stat().st_size for path in Path("out").iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < 4 * 128 * 128 < sizes["model.onnx.data"]
    assert_gives_dtrains_outputs(deployed, "run", vectors, arrays_of(vectors))


@pytest.mark.long
def test_a_damaged_graph_is_reported():
    checkpoint = shutil.copy(OWN_RUN / "checkpoints/step-00000020.h5", ".")
    with h5py.File(checkpoint, "r+") as file:
        file["script"][-30:] = 0
    with pytest.raises(LoadError, match="'script' does not match its checksum"):
        to_onnx(checkpoint, "model.onnx")
    with h5py.File(checkpoint, "r+") as file:
        del file["checksums"]
    with pytest.raises(LoadError, match="is damaged"):
        to_onnx(checkpoint, "model.onnx")


@pytest.mark.long
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_several_fields_keep_their_types_and_a_small_spread_around_a_large_mean(task):
    random = np.random.default_rng(0)
    fields = {
        "values": random.normal(1e9, 1, (9, 2, 2)),
        "logits": random.integers(0, 256, (9, 3), np.uint8),
        "a/count": random.integers(0, 60000, 9, np.uint16),
    }
    with h5py.File("data.h5", "w") as file:
        file.update(
            fields | {"target": random.normal(1e9, 1, (9, 2, 3)) if task == "regress" else np.arange(9) % 2}
        )
    train({"task": task, "data.train": "data.h5", "data.input": ", ".join(fields), "batch.size": 3})
    deployed = Deployed("run")
    assert list(deployed.inputs) == list(fields)
    assert_gives_dtrains_outputs(deployed, "run", "data.h5", *fields.values())


@pytest.mark.long
def test_a_tables_columns_and_classes_are_in_the_metadata():
    towns, kinds = ["New York", "Oslo", ""], ['"<a, ""b"">"', "é"]
    rows = [f"{1e3 + i % 7},{towns[i % 3]},{kinds[i % 2]}\n" for i in range(40)]
    Path("train.csv").write_text("mass,town,kind\n" + "".join(rows))
    shard("table", "train.csv", "--target", "kind", "--out", "data")
    train({"task": "classify", "data.train": "data", "batch.size": 8})
    dtrain("export", "run", "--out", "model.safetensors")
    deployed = Deployed("model.safetensors")
    assert deployed.metadata["classes"] == ['<a, "b">', "é"]
    assert {"mass", "town=Oslo"} < set(deployed.metadata["inputs"][0]["columns"])
    assert_gives_dtrains_outputs(deployed, "run", "data", arrays_of("data"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["cnn", "resnet18", "resnet50"])
def test_a_classifier_of_image_files_normalises_their_pixels(name):
    write_shards(
        [(encoded(photo(40, 40, seed=seed), "PNG"), f"kind {seed % 3}") for seed in range(9)], "data"
    )
    keys = {"task": "classify", "model.name": name, "model.width": 4, "data.train": "data", "batch.size": 9}
    train(
        keys
        | {"image.size": 40, "image.centre": 1, "image.std": "0.1, 0.2, 0.3", "schedule.length": "30steps"}
    )
    deployed = Deployed("run")
    assert deployed.inputs == {"input": ["batch", 3, 40, 40]}
    assert_gives_dtrains_outputs(
        deployed, "run", "data", np.float32(pixels_of("data") / 255).transpose(0, 3, 1, 2)
    )


@shared_fixture
def detector(folder):
    keys = {"task": "detect", "model.width": 8, "image.size": 96, "batch.size": 8, "optim.lr": 0.005}
    keys |= {"data.train": rectangles(folder / "train", 160, sizes=[(96, 70), (50, 96)])}
    return train(keys | {"schedule.length": "10epochs"}, folder / "run").folder


@pytest.mark.long
def test_a_detector_takes_other_thresholds(detector):
    sets = [
        rectangles(f"set{count}", count, sizes=[size], seed=count)
        for count, size in [(1, (96, 9)), (5, (65, 96))]
    ]
    deployed = Deployed(detector, min_score=0.05, overlap=0.9)
    flags = ["--decode.min_score", 0.05, "--decode.overlap", 0.9]
    assert_finds_dtrains_objects(deployed, detector, list(map(pixels_of, sets)), *flags)
    for options, message in [
        ({"overlap": 70}, "from 0 to 1"),
        ({"nms": False, "overlap": 0.5}, "only one of them"),
    ]:
        with pytest.raises(ExportError, match=message):
            to_onnx(detector, "model.onnx", **options)


@pytest.mark.long
def test_without_nms_a_detector_gives_the_box_of_every_cell(detector):
    deployed = Deployed(detector, nms=False)
    assert deployed.outputs == {"boxes": ["batch", "cells", 4], "scores": ["batch", "cells", 3]}
    pixels = np.asarray(photo(96, 40))
    Image.fromarray(pixels).save("photo.png")
    every = dtrain("predict", detector, "photo.png", "--decode.min_score", 0, "--decode.overlap", 1).stdout
    objects = json.loads(every)["objects"]
    (boxes,), (scores,) = deployed(np.float32(pixels / 255).transpose(2, 0, 1)[None])
    assert len(objects) == scores.size == 3 * (96 + 24 + 6)
    assert_close(np.sort(scores.ravel())[::-1], [one["score"] for one in objects])
    corners = np.reshape([one["box"] for one in objects], (-1, 2, 2))
    corners = corners[corners[:, 1].all(1)].cumsum(1).reshape(-1, 1, 4)
    assert np.abs(corners - boxes.clip(0, [96, 40] * 2)).max(2).min(1).max() < 1e-4


@pytest.mark.long
def test_a_conformer_takes_padded_features_of_any_length(recipes, speech):
    train(recipes["conformer"] | {"optim.lr": 0.01, "model.layers": 2, "schedule.length": "8epochs"})
    deployed = Deployed("run")
    assert deployed.inputs == {"features": ["batch", "frames", 8], "lengths": ["batch"]}
    rows = read_field(speech, "input")
    each = assert_hears_as_dtrain(deployed, rows, "run", speech)
    # The loss takes in the log-probabilities of all outputs, and not only of the best.
    targets = [torch.tensor(tokens) + 1 for tokens in read_field(speech, "target")]
    losses = [
        torch.nn.functional.ctc_loss(torch.tensor(own), labels, [len(own)], [len(labels)], reduction="sum")
        for own, labels in zip(each, targets, strict=True)
    ]
    scores = json.loads(dtrain("eval", "run", "--data", speech, "--json").stdout)
    assert sum(losses) / sum(map(len, targets)) == pytest.approx(scores["loss"], abs=1e-5)
    # A bin that is constant has no variance to divide by.
    model, odd = load_model("run"), [rows[0][:1], np.tile(rows[0], (40, 1)), np.full((30, 8), -15.942385)]
    for features in odd:
        log_probs, _ = deployed(np.float32(features[None]), [len(features)])
        assert_close(log_probs, model(*model.preprocess([features])).log_softmax(2).detach())
    with pytest.raises(ExportError, match="did not make this model's features"):
        to_onnx("run", "model.onnx", audio=True)


@pytest.mark.long
def test_the_manuals_examples_print_what_predict_does(recipes, images, detector):
    rows = shard_tunes(Path())
    train(
        MODEL | {"data.train": "train", "batch.seconds": 5, "optim.lr": 0.005, "schedule.length": "12epochs"},
        "runs/ctc",
    )
    train(recipes["cnn"], "runs/fashion")
    Path("runs/yolo").symlink_to(detector)
    soundfile.write("new.wav", *soundfile.read(next(iter(rows))))
    pixels = np.zeros((140, 192, 3), np.uint8)
    pixels[30:100, 50:150, 1] = 255
    Image.fromarray(pixels).save("photo.jpg")
    np.save("arrays.npy", arrays_of(images)[:5])
    blocks = code_blocks("python.md", since="## Deploying with ONNX", until="### TorchScript models")
    script = "\n".join(["import numpy", "arrays = numpy.load('arrays.npy')", *(code for _, code in blocks)])
    classes, objects, text = execute("python", "-c", script).stdout.splitlines()
    assert classes == str(dtrain("predict", "runs/fashion", images).stdout.split()[:5])
    assert text == dtrain("predict", "runs/ctc", "new.wav").stdout.strip() != ""
    found = json.loads(dtrain("predict", "runs/yolo", "photo.jpg").stdout)["objects"]
    labels, boxes = json.loads(f"[{objects.replace('] [', '], [')}]")
    assert labels == [one["label"] for one in found] != []
    np.testing.assert_allclose(boxes[0], np.reshape(found[0]["box"], (2, 2)).cumsum(0).ravel(), atol=1)


@pytest.mark.long
def test_the_manuals_way_for_mask_rcnn_gives_the_objects_that_predict_prints():
    from onnxruntime import InferenceSession
    from torchvision.models.detection import MaskRCNN

    from maskrcnn import backbone

    few = {"rpn_post_nms_top_n_test": 10, "box_batch_size_per_image": 8}
    tool = [ROOT / "tools/maskrcnn.py", "--out", ".", "--backbone", "resnet18", "--classes", 3]
    execute("python", *tool, "--options", json.dumps(few))
    keys = {"task": "detect", "model.file": "model.pt", "model.ops": "torchvision.so", "batch.size": 2}
    keys |= {"data.train": rectangles("set", 4, [(96, 64)]), "image.size": 96, "image.shorter": 64}
    train(keys | {"run.stop_after": "0steps"}, "runs/maskrcnn")
    model = MaskRCNN(backbone("resnet18", None), 4, min_size=64, max_size=96, **few)
    ((_, code),) = code_blocks("python.md", since="### TorchScript models", until="## Reference")
    exec(f"import dtrain\n{code}", {"model": model})

    image = np.float32(np.asarray(Image.open("set/0.png")) / 255).transpose(2, 0, 1)
    boxes, labels, scores, masks = InferenceSession("maskrcnn.onnx").run(None, {"image": image})
    objects = json.loads(dtrain("predict", "runs/maskrcnn", "set/0.png", "--decode.min_score", 0).stdout)[
        "objects"
    ]
    assert list(labels - 1) == [one["label"] for one in objects] != []
    assert_close(scores, [one["score"] for one in objects])
    corners = np.reshape([one["box"] for one in objects], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
    np.testing.assert_allclose(boxes, corners, atol=1e-2)
    assert masks.shape == (len(objects), 1, 64, 96)
