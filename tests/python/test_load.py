"""dtrain.load: from a run's files into a user's own module."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from dtrain import LoadError, load, load_model
from programs import ROOT, assert_same_weights, dtrain, execute, read_group, train
from sharing import shared_fixture
from user_models import scripted, seeded


class Tied(nn.Module):
    """Has a tied weight, a frozen one, BatchNorm statistics and a non-persistent buffer."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(5, 5), nn.Linear(5, 5), nn.BatchNorm1d(5)
        self.second.weight = self.first.weight
        self.second.bias.requires_grad_(False)
        self.head = nn.Linear(5, 2)
        self.register_buffer("scale", torch.full((5,), 0.5), persistent=False)

    def forward(self, x):
        return self.head(self.norm(self.second(self.first(x).tanh())) * self.scale)


@shared_fixture
def run(folder, vectors):
    keys = {"task": "regress", "data.train": vectors, "data.valid": vectors, "batch.size": 20}
    keys |= {"model.file": scripted(seeded(Tied), folder / "model.pt"), "optim.lr": 0.05, "optim.ema": 0.8}
    run = train(keys | {"checkpoint.every": "5steps", "checkpoint.keep": 9}, folder / "run")
    dtrain("export", run.folder, "--out", folder / "model.safetensors")
    return run


def weights(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


def exported(run):
    return {
        name: tensor.numpy() for name, tensor in load_file(run.folder.parent / "model.safetensors").items()
    }


def edited(checkpoint, datasets):
    """Returns a copy of a checkpoint with some datasets replaced or added, and so with no checksums."""
    with h5py.File(shutil.copy(checkpoint, "edited.h5"), "r+") as file:
        del file["checksums"]
        for name, values in datasets.items():
            file.pop(name, None)
            file[name] = values
    return "edited.h5"


@pytest.mark.parametrize("path", ["run", "run/checkpoints/best.h5", "model.safetensors"])
def test_the_weights_are_those_that_dtrain_exports(run, path):
    model = Tied()
    assert load(model, run.folder.parent / path) is model
    assert_same_weights(weights(model), exported(run))
    assert model.second.weight is model.first.weight
    assert not np.allclose(weights(model)["first.weight"], run.weights()["first.weight"])


def test_the_user_may_open_a_checkpoint_with_h5py_before_a_load_and_after_a_failed_one(run):
    with h5py.File(run.folder / "checkpoints/best.h5"):
        assert_same_weights(weights(load(Tied(), run.folder)), exported(run))
    # The error's traceback keeps the package's reader alive, as a notebook's last error does.
    with pytest.raises(LoadError) as failure:
        load(nn.Linear(2, 2), run.latest)
    assert "head.weight" in run.weights()
    assert "head.weight" in str(failure.value)


def test_every_name_of_a_tied_weight_gets_its_moving_average_in_an_untied_model(run):
    model = Tied()
    model.second.weight = nn.Parameter(torch.zeros(5, 5))
    assert_same_weights(weights(load(model, run.folder)), exported(run))


def test_a_run_that_validates_its_plain_weights_gives_those(run):
    with h5py.File(run.latest) as file:
        config = file["config"][()].replace(b"ema = true", b"ema = false")
    model = load(Tied(), edited(run.latest, {"config": config}))
    assert_same_weights(weights(model) | {"scale": model.scale.numpy()}, run.weights())


def test_a_folder_stands_for_its_best_checkpoint_and_else_its_newest(run):
    steps = sorted(run.latest.parent.glob("step-*.h5"))
    Path("run/checkpoints").mkdir(parents=True)
    with pytest.raises(LoadError, match="run holds no checkpoint"):
        load(Tied(), "run")
    for name, source in [("step-00000009", 0), ("step-00000010", 1), ("latest", 2), ("best", 0)]:
        shutil.copy(steps[source], f"run/checkpoints/{name}.h5")
        assert (
            load(Tied(), "run").head.bias.tolist() == read_group(steps[source], "ema")["head.bias"].tolist()
        )


def test_a_wrapped_model_is_filled_and_keeps_its_type(run):
    model = Tied().bfloat16()
    head = model.head
    model.head = torch.compile(head)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        load(torch.compile(nn.parallel.DistributedDataParallel(model)), run.folder)
    finally:
        torch.distributed.destroy_process_group()
    assert head.weight.dtype == torch.bfloat16
    assert head.weight.equal(torch.tensor(exported(run)["head.weight"]).bfloat16())


def test_adapters_are_merged_with_their_moving_average(run):
    random = np.random.default_rng(0)
    shapes = {"model/head.weight_lora_A": (3, 5), "model/head.weight_lora_B": (2, 3)}
    shapes |= {"ema/head.weight_lora_B": (2, 3)}
    shapes |= {"model/second.weight_lora_A": (1, 5), "model/second.weight_lora_B": (5, 1)}
    added = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    expected = exported(run)
    expected["head.weight"] = expected["head.weight"] + (
        added["ema/head.weight_lora_B"] @ added["model/head.weight_lora_A"]
    )
    expected["first.weight"] = expected["second.weight"] = expected["first.weight"] + (
        added["model/second.weight_lora_B"] @ added["model/second.weight_lora_A"]
    )
    assert_same_weights(weights(load(Tied(), edited(run.latest, added))), expected, 1e-6)


def test_a_model_that_does_not_fit_is_told_why_and_left_unchanged(run):
    model = Tied()
    model.head, model.extra, model.norm = nn.Linear(5, 3), nn.Linear(1, 1, bias=False), nn.LayerNorm(5)
    model.second.bias = model.first.bias
    before = weights(model)
    with pytest.raises(LoadError) as error:
        load(model, run.folder)
    assert str(error.value).splitlines()[1:] == [
        "  1 missing from the file: extra.weight",
        "  3 unexpected in the file: norm.num_batches_tracked, norm.running_mean, norm.running_var",
        "  2 of another shape: head.weight is [2, 5] but [3, 5] in the model, head.bias is [2] but [3] in "
        "the model",
        "  1 tied in the model, but different in the file: first.bias = second.bias",
    ]
    assert_same_weights(weights(model), before)
    with pytest.raises(LoadError, match="has no storage"):
        load(Tied().to("meta"), run.folder)


def test_a_damaged_or_foreign_file_is_refused(run):
    with h5py.File(shutil.copy(run.latest, "changed.h5"), "r+") as file:
        file["ema/head.bias"][0] += 1
    with h5py.File(shutil.copy(run.latest, "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 3
    Path("short.h5").write_bytes(run.latest.read_bytes()[:3000])
    Path("short.safetensors").write_bytes((run.folder.parent / "model.safetensors").read_bytes()[:-1])
    torch.save(Tied().state_dict(), "pickled.pt")
    for path, message in {
        "changed.h5": "'ema/head.bias' does not match its checksum",
        "newer.h5": "has format version 3",
        "short.h5": "is damaged",
        "short.safetensors": "is damaged",
        "pickled.pt": "is not a dtrain checkpoint",
        "absent": "there is no absent",
    }.items():
        with pytest.raises(LoadError, match=message):
            load(Tied(), path)


def test_load_model_points_to_load_for_a_users_own_model(run):
    save_file({"weight": torch.zeros(1)}, "theirs.safetensors")
    for path in (run.folder, run.folder.parent / "model.safetensors", "theirs.safetensors"):
        with pytest.raises(LoadError, match=r"dtrain\.load\(model, "):
            load_model(path)


def test_the_package_imports_only_what_is_used():
    script = """
import sys, dtrain
assert "torch" not in sys.modules
sys.modules.update(dict.fromkeys(["PIL", "sentencepiece", "soundfile", "soxr", "h5py", "safetensors"]))
import dtrain.models.build
del sys.modules["h5py"], sys.modules["safetensors"]
print(*dtrain.load_model(sys.argv[1]).predict(["cat"]))
"""
    assert execute(sys.executable, "-c", script, ROOT / "tests/formats/v2/run").stdout == "K AE T\n"
