"""What each release wrote still opens. write_files.py says what is in each case of 0.2.0."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import dtrain as package
from formats.write_files import Language, Listener
from harness.programs import flags
from programs import Run, dtrain, read_field, shard

KEPT = Path(__file__).parent
#: The case `boxes` of 0.1.0 has only an export, since a YOLO's checkpoint is not tiny.
FIRST = [f"0.1.0/{name}" for name in ("table", "text", "arrays", "images", "speech")]
BUILT_IN = FIRST + [f"0.2.0/{name}" for name in ("table", "text", "arrays", "images", "speech", "language")]
OWN_MODELS = ["0.2.0/lora", "0.2.0/waveform"]
EXPORT = "export/model.safetensors"
#: The keys that name a case's datasets, whose paths in its config are gone.
DATA = {"data.train": "shards", "data.valid": "shards"}
MORE_DATA = {"0.2.0/table": {"data.train": "shards,more"}, "0.2.0/speech": {"augment.noise": "noise"}}
#: A loss may differ by rounding, which depends on the CPU and on LibTorch. This case is in fp16.
TOLERANCE = {"0.2.0/arrays": 3e-3}


def folder(case):
    return KEPT / f"release-{case}"


def copy_case(case):
    """Copies a case to the current folder, and returns the losses that it has and that it ends with."""
    shutil.copytree(folder(case), ".", dirs_exist_ok=True)
    scores = json.loads(Path("scores.json").read_text())
    return [
        scores[when] | {"loss": pytest.approx(scores[when]["loss"], rel=TOLERANCE.get(case, 2e-4))}
        for when in ("kept", "resumed")
    ]


def step_and_loss(event):
    return {"step": event["step"], "loss": event["loss"]}


def test_every_sample_of_every_dataset_is_whole():
    manifests = sorted(KEPT.glob("release-*/**/manifest.json"))
    assert len(manifests) == 16
    for manifest in manifests:
        assert " match" in shard("verify", manifest.parent).stdout


@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_a_detector_trains_on_the_kept_boxes(kind):
    data = folder("0.2.0/boxes") / kind
    keys = "--task detect --model.width 2 --image.size 64 --batch.size 1 --schedule.length 1steps"
    dtrain("--run.dir", "run", "--data.train", data, "--data.valid", data, *keys.split())
    assert Run("run").column("valid", "count") == [1]
    if kind == "coco":
        dtrain("predict", "run", "--data", data, "--out", "results.json")
        results = json.loads(Path("results.json").read_text())
        assert {one["image_id"] for one in results} == {42}
        assert {one["category_id"] for one in results} <= {3, 17}


@pytest.mark.parametrize("case", BUILT_IN + OWN_MODELS)
def test_a_checkpoint_resumes_to_the_loss_that_its_release_reached(case):
    kept, resumed = copy_case(case)
    dtrain("--run.dir", "run", *flags(DATA | MORE_DATA.get(case, {})))
    run = Run("run")
    assert run.column("start", "step") == [kept["step"]]
    assert step_and_loss(run.events("valid")[-1]) == resumed


@pytest.mark.parametrize("case", BUILT_IN)
def test_python_finds_one_model_in_a_checkpoint_and_in_its_export(case):
    saved, exported = (package.load_model(folder(case) / name) for name in ("run", EXPORT))
    expected = saved.description | ({"format_version": 1} if case in FIRST else {})
    if case == "0.1.0/text":
        # A version 1 export does not record decode.max_extra, whose `auto` is never below the former 10.
        expected["decode"] = expected["decode"] | {"max_extra": "auto"}
    assert exported.description == expected
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("case", [*FIRST, "0.2.0/table", "0.2.0/text"])
def test_a_new_run_starts_from_an_export(case):
    kept, _ = copy_case(case)
    # An export of version 2 also gives the run its task and its model.
    recipe = "--config run/config.ini" if case in FIRST else "--batch.size 2"
    keys = f"{recipe} --run.dir new --schedule.length 1steps --optim.lr 1e-12"
    dtrain("--model.init", EXPORT, *flags(DATA), *keys.split())
    assert Run("new").column("valid", "loss") == [kept["loss"]]


def test_a_detectors_export_predicts_as_a_run_with_its_weights_does():
    shutil.copytree(folder("0.1.0/boxes"), ".", dirs_exist_ok=True)
    keys = "--run.dir new --task detect --model.width 2 --image.size 64 --batch.size 1"
    keys += " --schedule.length 1steps --run.stop_after 0steps"
    dtrain("--model.init", EXPORT, *flags(DATA), *keys.split())
    Image.new("RGB", (8, 6), "red").save("red.png")
    new, exported = package.load_model("new"), package.load_model(EXPORT)
    assert exported.description["decode"] == new.description["decode"]
    for model in (new, exported):
        model.description["decode"]["min_score"] = 0
    (found,) = exported.predict(["red.png"])
    assert found["objects"]
    assert [found] == new.predict(["red.png"])


@pytest.mark.parametrize("case", OWN_MODELS)
def test_a_pt2_file_trains_afresh_to_the_loss_that_its_release_reached(case):
    _, resumed = copy_case(case)
    dtrain("--config", "run/config.ini", "--run.dir", "new", "--model.file", "model.pt2", *flags(DATA))
    assert step_and_loss(Run("new").events("valid")[-1]) == resumed


@pytest.mark.parametrize("name", ["run", EXPORT])
def test_the_users_own_module_gets_the_adapted_weights(name):
    kept, _ = copy_case("0.2.0/lora")
    model = package.load(Language(), name).eval()
    lines = [torch.tensor(ids).long() for ids in read_field(Path("shards"), "input")]
    logits = torch.cat([model(ids[None, :-1])[0] for ids in lines])
    assert F.cross_entropy(logits, torch.cat([ids[1:] for ids in lines])).item() == kept["loss"]
    # Each of the 4 steps saw all 18 tokens.
    assert model.seen == 4 * 18


def test_a_waveform_model_loads_from_a_checkpoint_and_from_its_export():
    saved, exported = (package.load(Listener(), folder("0.2.0/waveform") / name) for name in ("run", EXPORT))
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)
