"""What release 0.2.0 wrote still opens. write_files.py says what is in each case."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import dtrain as package
from formats.write_files import Language, Listener
from harness.programs import flags
from programs import Run, dtrain, read_field, shard

KEPT = Path(__file__).parent / "release-0.2.0"
BUILT_IN = ["table", "text", "arrays", "images", "speech", "language"]
EXPORT = "export/model.safetensors"
#: The keys that name a case's datasets, whose paths in its config are gone.
DATA = {"data.train": "shards", "data.valid": "shards"}
MORE_DATA = {"table": {"data.train": "shards,more"}, "speech": {"augment.noise": "noise"}}
#: A loss may differ by rounding, which depends on the CPU and on LibTorch. The case `arrays` is in fp16.
TOLERANCE = {"arrays": 3e-3}


def copy_case(case):
    """Copies a case to the current folder, and returns the losses that it has and that it ends with."""
    shutil.copytree(KEPT / case, ".", dirs_exist_ok=True)
    scores = json.loads(Path("scores.json").read_text())
    return [
        scores[when] | {"loss": pytest.approx(scores[when]["loss"], rel=TOLERANCE.get(case, 2e-4))}
        for when in ("kept", "resumed")
    ]


def step_and_loss(event):
    return {"step": event["step"], "loss": event["loss"]}


def test_every_sample_of_every_dataset_is_whole():
    manifests = sorted(KEPT.rglob("manifest.json"))
    assert len(manifests) == 11
    for manifest in manifests:
        assert " match" in shard("verify", manifest.parent).stdout


@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_a_detector_trains_on_the_kept_boxes(kind):
    data = KEPT / "boxes" / kind
    keys = "--task detect --model.width 2 --image.size 64 --batch.size 1 --schedule.length 1steps"
    dtrain("--run.dir", "run", "--data.train", data, "--data.valid", data, *keys.split())
    assert Run("run").column("valid", "count") == [1]
    if kind == "coco":
        dtrain("predict", "run", "--data", data, "--out", "results.json")
        results = json.loads(Path("results.json").read_text())
        assert {one["image_id"] for one in results} == {42}
        assert {one["category_id"] for one in results} <= {3, 17}


@pytest.mark.parametrize("case", [*BUILT_IN, "waveform", "lora"])
def test_a_checkpoint_resumes_to_the_loss_that_its_release_reached(case):
    kept, resumed = copy_case(case)
    dtrain("--run.dir", "run", *flags(DATA | MORE_DATA.get(case, {})))
    run = Run("run")
    assert run.column("start", "step") == [kept["step"]]
    assert step_and_loss(run.events("valid")[-1]) == resumed


@pytest.mark.parametrize("case", BUILT_IN)
def test_python_finds_one_model_in_a_checkpoint_and_in_its_export(case):
    saved, exported = (package.load_model(KEPT / case / name) for name in ("run", EXPORT))
    assert saved.description == exported.description
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("case", ["table", "text"])
def test_a_new_run_takes_its_model_from_an_export(case):
    kept, _ = copy_case(case)
    keys = "--run.dir new --batch.size 2 --schedule.length 1steps --optim.lr 1e-12"
    dtrain("--model.init", EXPORT, *flags(DATA), *keys.split())
    assert Run("new").column("valid", "loss") == [kept["loss"]]


@pytest.mark.parametrize("case", ["lora", "waveform"])
def test_a_pt2_file_trains_afresh_to_the_loss_that_its_release_reached(case):
    _, resumed = copy_case(case)
    dtrain("--config", "run/config.ini", "--run.dir", "new", "--model.file", "model.pt2", *flags(DATA))
    assert step_and_loss(Run("new").events("valid")[-1]) == resumed


@pytest.mark.parametrize("name", ["run", EXPORT])
def test_the_users_own_module_gets_the_adapted_weights(name):
    kept, _ = copy_case("lora")
    model = package.load(Language(), name).eval()
    lines = [torch.tensor(ids).long() for ids in read_field(Path("shards"), "input")]
    logits = torch.cat([model(ids[None, :-1])[0] for ids in lines])
    assert F.cross_entropy(logits, torch.cat([ids[1:] for ids in lines])).item() == kept["loss"]
    # Each of the 4 steps saw all 18 tokens.
    assert model.seen == 4 * 18


def test_a_waveform_model_loads_from_a_checkpoint_and_from_its_export():
    saved, exported = (package.load(Listener(), KEPT / "waveform" / name) for name in ("run", EXPORT))
    torch.testing.assert_close(saved.state_dict(), exported.state_dict(), rtol=0, atol=0)
