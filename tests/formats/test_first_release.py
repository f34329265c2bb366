"""What release 0.1.0 wrote for each built-in task still opens. Its exports have format version 1."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import dtrain as package
from programs import Run, dtrain

KEPT = Path(__file__).parent / "release-0.1.0"
EXPORT = "export/model.safetensors"
DATA = ["--data.train", "shards", "--data.valid", "shards"]

#: The case `boxes` has only an export, since a YOLO's checkpoint is not tiny.
WITH_RUNS = ["table", "arrays", "text", "images", "speech"]


def copy_case(case):
    """Copies a case to the current folder, and returns its losses when it was kept and at its run's end."""
    shutil.copytree(KEPT / case, ".", dirs_exist_ok=True)
    scores = json.loads(Path("scores.json").read_text())
    return [pytest.approx(scores[when]["loss"], rel=2e-4) for when in ("kept", "resumed")]


@pytest.mark.parametrize("case", WITH_RUNS)
def test_a_checkpoint_resumes_to_the_loss_that_its_release_reached(case):
    _, resumed = copy_case(case)
    dtrain("--run.dir", "run", *DATA)
    assert Run("run").column("start", "step") == [4]
    assert Run("run").column("valid", "loss") == [resumed]


@pytest.mark.parametrize("case", WITH_RUNS)
def test_python_finds_one_model_in_a_checkpoint_and_in_its_export(case):
    saved, exported = (package.load_model(KEPT / case / name) for name in ("run", EXPORT))
    # A version 1 export does not record decode.max_extra, whose `auto` is never below the former 10.
    decode = saved.description["decode"] | ({"max_extra": "auto"} if case == "text" else {})
    assert exported.description == saved.description | {"format_version": 1, "decode": decode}
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("case", WITH_RUNS)
def test_a_new_run_starts_from_the_weights_of_an_export(case):
    kept, _ = copy_case(case)
    keys = "--run.dir new --schedule.length 1steps --optim.lr 1e-12"
    dtrain("--config", "run/config.ini", "--model.init", EXPORT, *DATA, *keys.split())
    assert Run("new").column("valid", "loss") == [kept]


def test_a_detectors_export_predicts_as_a_run_with_its_weights_does():
    shutil.copytree(KEPT / "boxes", ".", dirs_exist_ok=True)
    keys = "--run.dir new --task detect --model.width 2 --image.size 64 --batch.size 1"
    keys += " --schedule.length 1steps --run.stop_after 0steps"
    dtrain("--model.init", EXPORT, *DATA, *keys.split())
    Image.new("RGB", (8, 6), "red").save("red.png")
    new, exported = package.load_model("new"), package.load_model(EXPORT)
    assert exported.description["decode"] == new.description["decode"]
    for model in (new, exported):
        model.description["decode"]["min_score"] = 0
    (found,) = exported.predict(["red.png"])
    assert found["objects"]
    assert [found] == new.predict(["red.png"])
