"""TorchScript models for classify and regress."""

import json
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from programs import (
    Run,
    dtrain,
    error_of,
    ragged_pairs,
    random_images,
    read_field,
    refusal,
    train,
    write_shards,
)
from user_models import SGD, Pixels, assert_matches_pytorch, scripted, seeded


def classify(images, model):
    return {"task": "classify", "model.file": scripted(model), "data.train": images, "batch.size": 8}


@pytest.mark.parametrize(
    "keys", [pytest.param({}, marks=pytest.mark.quick), {"batch.lanes": 5, "run.reproducible": "true"}]
)
def test_20_steps_on_3_ranks_give_pytorchs_weights(images, keys):
    model = seeded(Pixels).eval()
    run = train(classify(images, model) | SGD | {"reduce.slice_mb": 0.001} | keys, ranks=3)
    x, y = (torch.tensor(np.array(read_field(images, name))).long() for name in ("input", "target"))
    assert_matches_pytorch(
        run, model.train(), lambda at: (F.cross_entropy(model(x[at]), y[at], reduction="sum"), len(at))
    )
    assert len(run.events("step")) == 20


class Volumes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv3d(1, 8, 3)
        self.head = nn.Linear(9, 2)

    def forward(self, density: Tensor, redshift: Tensor) -> Tensor:
        return self.head(
            torch.cat([self.conv(density[:, None]).relu().mean((2, 3, 4)), redshift[:, None]], 1)
        )


def test_a_3d_cnn_regresses_on_gzip_chunked_volumes_and_a_second_input():
    random = np.random.default_rng(0)
    for name in ("a/sim.hdf5", "b/sim.hdf5", "valid.h5"):
        Path(name).parent.mkdir(exist_ok=True)
        spread, redshift = random.uniform(0.5, 2, 150), random.uniform(-1, 1, 150)
        volumes = random.normal(size=(150, 10, 9, 8)) * spread[:, None, None, None]
        with h5py.File(name, "w") as file:
            file.create_dataset(
                "sim/density", data=volumes, chunks=(4, 5, 5, 5), compression="gzip", shuffle=True
            )
            file["sim/z"] = redshift
            file["truth"] = np.stack([1e12 * spread, 300 + redshift], 1)
    keys = {
        "task": "regress",
        "model.file": scripted(seeded(Volumes)),
        "data.train": "?/sim.hdf5",
        "data.valid": "valid.h5",
        "data.input": "/sim/density, sim/z",
        "data.target": "truth",
        "data.normalize": "target",
        "data.workers": 2,
        "batch.size": 8,
        "optim.lr": 0.03,
        "schedule.length": "10epochs",
    }
    last = train(keys, ranks=2).events("valid")[-1]
    assert min(target["r2"] for target in last["targets"]) > 0.95
    assert "takes 2. Give a dataset with --data" in error_of(dtrain("predict", "run", "1 2 3", status=2))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(6, 4)
        self.lstm = nn.LSTM(4, 5, batch_first=True)
        self.head = nn.Linear(5, 6)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0][torch.arange(len(tokens)), lengths - 1])


def test_ragged_inputs_are_bucketed_and_come_with_their_lengths():
    rows = ragged_pairs(300, longest=30)[0]
    labels = np.array([row[-1] for row in rows])
    model = seeded(Recurrent)
    keys = {
        "task": "classify",
        "model.file": scripted(model),
        "data.train": write_shards("data", rows, labels),
    }
    run = train(keys | SGD | {"batch.tokens": 120, "bucket.count": 3}, ranks=2)

    def logits(at):
        tokens = pad_sequence([torch.tensor(rows[i]) for i in at], batch_first=True)
        return model(tokens, torch.tensor([len(rows[i]) for i in at]))

    assert_matches_pytorch(
        run,
        model,
        lambda at: (F.cross_entropy(logits(at), torch.tensor(labels[at]), reduction="sum"), len(at)),
    )
    lanes = run.samples()
    assert len({lane["bucket"] for lane in lanes}) == 3
    assert len({(lane["step"], lane["bucket"]) for lane in lanes}) == 20
    assert max(len(lane["samples"]) * max(len(rows[i]) for i in lane["samples"]) for lane in lanes) <= 120
    typed = dtrain("predict", "run", *(" ".join(map(str, row)) for row in rows[:9])).stdout.split()
    assert list(map(int, typed)) == logits(range(9)).argmax(1).tolist()


def test_a_run_with_dropout_has_the_same_bits_when_stopped_moved_and_its_model_file_deleted(images):
    keys = classify(images, seeded(Pixels, 0.3)) | {"data.valid": images, "batch.lanes": 3, "optim.ema": 0.9}
    keys |= {"run.reproducible": "true", "schedule.length": "12steps", "augment.flip": "true"}
    whole = train(keys, "whole")
    train(keys | {"run.stop_after": "3steps"}, ranks=3)
    scripted(Pixels(outputs=9))
    assert train(keys | {"run.stop_after": "4steps"}).column("warning", "kind") == ["model_file_changed"]
    Path("model.pt").unlink()
    resumed = Run("run", dtrain("--run.dir", "run", ranks=2))
    assert {n: v.tobytes() for n, v in resumed.weights().items()} == {
        n: v.tobytes() for n, v in whole.weights().items()
    }
    assert resumed.weights()["norm.num_batches_tracked"] == 12
    assert (
        json.loads(dtrain("eval", resumed.latest, "--json", ranks=2).stdout)["loss"]
        == whole.column("valid", "loss")[-1]
    )
    assert "holds a run with a model.file" in refusal(keys | {"model.file": "", "model.name": "mlp"})


def test_dropout_differs_between_lanes_and_steps():
    pixels, labels = random_images(1)
    data = write_shards("data", pixels.repeat(16, 0), labels.repeat(16) + 2)
    keys = classify(data, seeded(Pixels, 0.5)) | {"optim.lr": 0, "schedule.length": "2epochs"}
    one, two = (train(keys | {"batch.lanes": n}, f"run{n}").column("step", "loss") for n in (1, 2))
    assert len({*one, *two}) == 6


class Smoothed(nn.Module):
    def __init__(self, start: Tensor):
        super().__init__()
        self.head = nn.Linear(5, 2)
        self.register_buffer("centre", start)
        self.register_buffer("wanted", torch.tensor([True, False, True, True, True]))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.centre = (0.9 * self.centre + 0.1 * x.mean(0)).to(self.centre.dtype)
        return self.head((x - self.centre).float() * self.wanted)


def test_a_buffer_that_is_assigned_to_is_kept_alike_on_all_ranks_or_refused(vectors):
    model = seeded(Smoothed, torch.zeros(5))
    keys = {"task": "regress", "model.file": scripted(model), "data.train": vectors, "batch.size": 4} | SGD
    x, y = (torch.tensor(np.array(read_field(vectors, name))).float() for name in ("input", "target"))
    assert_matches_pytorch(
        train(keys, ranks=2), model, lambda at: ((model(x[at]) - y[at]).square().mean(1).sum(), len(at))
    )
    scripted(Smoothed(torch.zeros(5, dtype=torch.double)))
    assert "forward changes centre" in refusal(keys, "other")


class TwoInputs(Pixels):
    def forward(self, x: Tensor, extra: int) -> Tensor:
        return x * extra


class TwoOutputs(Pixels):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, x


class Unconverted(Pixels):
    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


def trace(model, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(model, torch.zeros(2, 9, 8, 2)).save(path)


WRONG = {
    "traced": (lambda path: trace(Pixels(0.5), path), "was traced", "torch.jit.script(model)"),
    "state": (
        lambda path: torch.save(Pixels().state_dict(), path),
        "written by torch.save",
        "torch.jit.script",
    ),
    "frozen": (
        lambda path: torch.jit.freeze(torch.jit.script(Pixels().eval())).save(path),
        "frozen",
        "nn.Module",
    ),
    "cut": (
        lambda path: Path(path).write_bytes(scripted(Pixels()).read_bytes()[:900]),
        "cannot be read",
        "Copy it",
    ),
    "empty": (lambda path: Path(path).touch(), "cannot be read", "Copy it"),
    "absent": (lambda path: None, "there is no file", "torch.jit.script"),
    "double": (lambda path: scripted(Pixels().double(), path), "conv.weight is Double", "model.float()"),
    "arguments": (
        lambda path: scripted(TwoInputs(), path),
        "(x: Tensor, extra: int)",
        "forward(input: Tensor) -> Tensor",
    ),
    "tuple": (lambda path: scripted(TwoOutputs(), path), "-> Tuple[Tensor, Tensor]", "--task script"),
    "outputs": (
        lambda path: scripted(Pixels(outputs=2), path),
        "shape [8, 2]",
        "a logit for each of 3 classes",
    ),
    "axes": (
        lambda path: scripted(Unconverted(), path),
        "forward(int64 [8, 9, 8, 2])",
        "return self.conv(x)",
    ),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_model_gets_a_message_with_the_remedy_and_leaves_nothing(images, fault):
    write, *fragments = WRONG[fault]
    write("wrong.pt")
    keys = {"task": "classify", "model.file": "wrong.pt", "data.train": images, "batch.size": 8}
    message = refusal(keys, ranks=2 if fault in ("traced", "axes") else 1)
    assert all(fragment in message for fragment in fragments), message
    assert not Path("run").exists()


def test_a_traced_model_trains_if_that_is_asked_for(images):
    trace(nn.Sequential(nn.Flatten(), Unscaled(), seeded(nn.Linear, 144, 3)), "model.pt")
    keys = {"task": "classify", "model.file": "model.pt", "data.train": images}
    assert "--model.allow_traced true" in refusal(keys)
    losses = train(keys | {"model.allow_traced": "true", "optim.lr": 0.01}).column("step", "loss")
    assert losses[-1] < losses[0]


class Unscaled(nn.Module):
    def forward(self, x):
        return x / 255


class Boxes(Pixels):
    def forward(self, x: Tensor) -> Tensor:
        kept = torch.ops.torchvision.nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), torch.ones(1), 0.5)
        return self.head(torch.ones(len(x), 168)) * len(kept)


def test_model_ops_loads_an_operator_that_libtorch_lacks(images):
    keys = classify(images, Boxes()) | {"data.valid": images}
    assert "uses torchvision::nms, which is not part of LibTorch. Name the shared library" in refusal(keys)
    assert "model.ops: there is no file nms.so" in refusal(keys | {"model.ops": "nms.so"})
    assert "cannot be loaded" in refusal(keys | {"model.ops": "model.pt"})
    run = train(keys | {"model.ops": Path(torchvision.__file__).with_name("_C.so")}, ranks=2)
    assert json.loads(dtrain("eval", run.latest, "--json").stdout)["loss"] == pytest.approx(
        run.column("valid", "loss")[-1]
    )


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ({"augment.mixup": 0.2}, "augment.mixup blends floats"),
        ({"image.size": 32}, "for encoded images"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(images, keys, expected_text):
    assert expected_text in refusal(classify(images, Pixels()) | keys)
