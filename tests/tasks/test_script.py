"""Task script, in which the user's model computes its own loss."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from programs import dtrain, error_of, flags, read_field, refusal, train, write_field, write_shards
from user_models import SGD, LanguageModel, assert_matches_pytorch, scripted, seeded


def batch_of(rows):
    tokens = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    return {"input": tokens, "input_length": torch.tensor([len(row) for row in rows])}


@pytest.fixture
def keys(words):
    file = scripted(seeded(LanguageModel))
    return {"task": "script", "model.file": file, "data.train": words, "batch.tokens": 60, "bucket.count": 2}


@pytest.mark.quick
def test_the_gradient_and_the_scalars_are_means_over_all_lanes_counts(keys, words):
    best = {"data.valid": words, "valid.metric": "hits", "valid.higher_is_better": "true"}
    run = train(keys | SGD | best | {"batch.lanes": 4, "valid.every": "5steps"}, ranks=3)
    model, rows, seen = seeded(LanguageModel), read_field(words, "input"), []

    def measure(at):
        seen.append(model(batch_of([rows[i] for i in at])))
        return seen[-1]["loss"], seen[-1]["count"]

    assert_matches_pytorch(run, model, measure)
    assert run.weights()["calls"] == 40
    hits = sum(lane["hits"].nan_to_num() * lane["count"] for lane in seen[:4]) / sum(
        lane["count"] for lane in seen[:4]
    )
    assert run.column("step", "hits")[0] == pytest.approx(hits.item(), abs=1e-6)

    whole, last = model(batch_of(rows)), run.events("valid")[-1]
    assert last["loss"] == pytest.approx((whole["loss"] / whole["count"]).item(), abs=1e-5)
    assert last["hits"] == pytest.approx(whole["hits"].item(), abs=1e-6)
    chosen = json.loads(dtrain("eval", "run", "--json", "--batch.size", 400, ranks=2).stdout)
    assert chosen["hits"] == pytest.approx(max(run.column("valid", "hits")), abs=1e-6)


def test_predict_needs_no_targets_and_export_has_both_names_of_a_tied_weight(keys, words):
    train(keys | {"optim.ema": 0.5, "checkpoint.every": "9steps"})
    dtrain("export", "run", "--out", "lm.safetensors", "--average", 2)
    model, rows = LanguageModel().eval(), read_field(words, "input")
    model.load_state_dict(load_file("lm.safetensors"), strict=True)
    with h5py.File("new.h5", "w") as file:
        write_field(file, "input", rows)
    dtrain("predict", "run", "--data", "new.h5", "--out", "out.h5", "--average", 2, ranks=2)
    expected = model.predict(batch_of(rows))["next"]
    for ours, theirs, row in zip(read_field(Path("out.h5"), "next"), expected, rows, strict=True):
        assert ours.tolist() == theirs[: len(row)].tolist()


class Echo(nn.Module):
    """Returns a scalar under each of `names`, and with `sums` also the sum of each field of the batch."""

    def __init__(self, names: list[str], sums: bool = False):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))
        self.names, self.sums = names, sums

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        result = {name: self.weight.square() for name in self.names}
        if self.sums:
            for name, values in batch.items():
                result[name + ("_real" if values.is_floating_point() else "_whole")] = values.sum()
        return result


@pytest.mark.quick
def test_all_fields_come_by_default_with_the_values_that_they_have_on_disk():
    with h5py.File("data.h5", "w") as file:
        file["pixels"] = np.full((4, 2, 3), 255, np.uint8)
        file["sim/z"] = np.full(4, 0.5, ">f8")
        file["flags"] = np.array([True, False, True, True])
        write_field(file, "hits", [np.ones((n, 2), np.int16) for n in (1, 0, 3, 2)])
        file["grid"] = np.arange(7)
    keys = {"task": "script", "model.file": scripted(Echo(["loss", "count"], True)), "data.train": "data.h5"}
    step = train(keys | {"schedule.length": "1epoch"}).events("step")[0]
    expected = {
        "pixels_whole": 6120,
        "sim/z_real": 2,
        "flags_whole": 3,
        "hits_whole": 12,
        "hits_length_whole": 6,
    }
    assert {name: value for name, value in step.items() if name.endswith(("_whole", "_real"))} == expected
    assert "flags_whole" not in train(keys | {"data.fields": "hits, /sim/z"}, "some").events("step")[0]
    assert "nothing to predict" in error_of(dtrain("predict", "run", "data.h5", status=2))

    shown = json.loads(dtrain("inspect", *flags(keys), "--schedule.length", "1epoch", "--json").stdout)[
        "tensors"
    ]
    assert {one["name"]: (one["type"], one["shape"], one["max"]) for one in shown} == {
        "pixels": ("int64", [4, 2, 3], 255),
        "sim/z": ("float32", [4], 0.5),
        "flags": ("int64", [4], 1),
        "hits": ("int64", [4, 3, 2], 1),
        "hits_length": ("int64", [4], 3),
    }


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        (Echo(["loss"]), {}, "returns no 'count'"),
        (Echo(["count"]), {}, "returns no 'loss'"),
        (Echo(["loss", "count", "lr"]), {}, "returns 'lr', which metrics.jsonl already uses"),
        (Echo(["loss", "count", *map(str, range(33))]), {}, "the limit is 32"),
        (nn.Linear(2, 2), {}, "needs forward(batch: Dict[str, Tensor]) -> Dict[str, Tensor]"),
        (LanguageModel(), {"data.fields": "target"}, "forward({target: int64 ["),
        (LanguageModel(), {"valid.metric": "hits"}, "give --valid.higher_is_better"),
        (LanguageModel(), {"valid.metric": "hit", "valid.higher_is_better": "true"}, "gives only loss, hits"),
        (LanguageModel(), {"model.file": ""}, "task script needs model.file"),
    ],
)
def test_a_model_that_breaks_the_contract_is_refused_before_the_first_step(keys, words, model, more, message):
    assert message in refusal(keys | {"model.file": scripted(model), "data.valid": words} | more)


class Rare(nn.Module):
    """A model whose loss counts only the samples with a positive first number."""

    def __init__(self, returns_early: bool):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))
        self.returns_early = returns_early

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = batch["input"][:, 0] > 0
        if self.returns_early and not counts.any():
            return {"loss": torch.tensor(0.0), "count": torch.tensor(0)}
        return {"loss": (self.weight * counts).sum(), "count": counts.sum()}


@pytest.mark.parametrize("returns_early", [False, True])
def test_a_step_with_nothing_to_count_is_an_ordinary_one(returns_early):
    data = write_shards("data", np.eye(40, 1, dtype=np.float32), np.zeros(40))
    keys = {
        "task": "script",
        "model.file": scripted(Rare(returns_early)),
        "data.train": data,
        "batch.size": 1,
    }
    run = train(
        keys | SGD | {"optim.momentum": 0, "schedule.name": "constant", "schedule.warmup": "0steps"}, ranks=2
    )
    assert run.events("warning") == []
    assert run.weights()["weight"] == pytest.approx(1 - run.column("step", "lr")[0])


class Slope(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(3.0))

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        x = batch["input"].detach().requires_grad_(True)
        slope = torch.autograd.grad([(self.weight * x * x).sum()], [x], create_graph=True)[0]
        assert slope is not None
        return {"loss": slope.square().sum(), "count": torch.tensor(len(x)), "slope": slope}


def test_a_model_that_takes_gradients_itself_validates_and_predicts(vectors):
    keys = {"task": "script", "model.file": scripted(Slope()), "data.train": vectors, "data.valid": vectors}
    weight = train(keys).weights()["weight"]
    slopes = np.loadtxt(dtrain("predict", "run", vectors / "*.h5").stdout.splitlines())
    np.testing.assert_allclose(slopes, 2 * weight * np.array(read_field(vectors, "input")), rtol=1e-5)


def test_a_field_with_a_comma_in_its_name_is_refused_before_the_run():
    with h5py.File("data.h5", "w") as file:
        file["x"] = file["mass, kg"] = np.ones(4)
    keys = {"task": "script", "model.file": scripted(Echo(["loss", "count"])), "data.train": "data.h5"}
    assert "cannot hold the name 'mass, kg'" in refusal(keys)
