"""Muon: its steps beside PyTorch's, the weights that it leaves to AdamW, and its bits on any ranks."""

import re

import h5py
import numpy as np
import pytest
import torch

from exported_models import exported
from programs import assert_same_weights, dtrain, read_group, refusal, train, write_shards
from twins.run import ReferenceRun, read_lane_samples
from user_models import LanguageModel, scripted, seeded

MUON = {"optim.name": "muon", "optim.lr": 0.02, "optim.weight_decay": 0.1}
EVERY_STEP = {"checkpoint.every": "1step", "checkpoint.keep": 9, "log.samples": "true"}
EVERY_STEP |= {"schedule.name": "constant", "schedule.warmup": "0steps"}


def adamw_matrices(run):
    """The matrices that have Adam's second moment in the run's checkpoint."""
    with h5py.File(run.latest) as file:
        return {name for name, values in file["optimizer/exp_avg_sq"].items() if values.ndim > 1}


class GivenGradients(torch.nn.Module):
    """The gradient of each weight is the first numbers of the batch's only sample."""

    def __init__(self):
        super().__init__()
        shapes = [(48, 48), (16, 96), (96, 16), (8, 4, 3, 3), (256, 9), (2, 2)]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in shapes)
        for layer, shape in zip(self.layers, shapes, strict=True):
            layer.weight = torch.nn.Parameter(torch.randn(shape))

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        loss = torch.zeros(())
        for layer in self.layers:
            loss = loss + (layer.weight.flatten() * batch["input"][0, : layer.weight.numel()]).sum()
        return {"loss": loss, "count": torch.ones(())}


@pytest.mark.parametrize("adjust_lr", [pytest.param("original", marks=pytest.mark.quick), "match_rms_adamw"])
def test_on_the_same_gradients_each_step_is_within_two_percent_of_pytorchs(adjust_lr):
    gradients = np.random.default_rng(0).normal(size=(8, 48 * 48)).astype(np.float32)
    model = seeded(GivenGradients)
    keys = {"task": "script", "model.file": scripted(model), "batch.size": 1, "schedule.length": "1epoch"}
    keys |= {"data.train": write_shards("data", gradients, np.zeros(8)), "optim.adjust_lr": adjust_lr}
    run = train(MUON | EVERY_STEP | keys)
    # The last matrix counts as the output layer.
    matrices = {name: one.detach().flatten(1) for name, one in list(model.named_parameters())[:-1]}
    optimizer = torch.optim.Muon(matrices.values(), lr=0.02, momentum=0.9, adjust_lr_fn=adjust_lr)
    checkpoints = sorted(run.folder.glob("checkpoints/step-*"))
    for checkpoint, ((sample,),) in zip(checkpoints, read_lane_samples(run.folder), strict=True):
        before = {name: matrix.clone() for name, matrix in matrices.items()}
        for matrix in matrices.values():
            matrix.grad = torch.tensor(gradients[sample, : matrix.numel()]).view_as(matrix)
        optimizer.step()
        for name, matrix in matrices.items():
            ours = torch.tensor(read_group(checkpoint, "model")[name]).flatten(1)
            assert (ours - matrix).norm() < 0.02 * (matrix - before[name]).norm(), (name, checkpoint.name)
            matrix.copy_(ours)


def test_a_cnn_on_two_ranks_takes_pytorchs_steps_with_adamw_for_its_other_weights(recipes):
    keys = recipes["cnn"] | MUON | EVERY_STEP | {"optim.adamw_lr": 0.001, "optim.momentum": 0.95}
    keys |= {"optim.epsilon": 1e-5, "model.dropout": 0, "batch.lanes": 6, "schedule.length": "6steps"}
    train(keys | {"run.stop_after": "0steps"})
    run = train(keys, ranks=2)
    checkpoints = sorted(run.folder.glob("checkpoints/step-*"))
    torch.set_num_threads(1)
    reference = ReferenceRun(checkpoints[0])
    parameters = dict(reference.model.named_parameters())
    for_adamw = adamw_matrices(run)
    # PyTorch's Muon takes only matrices, so it gets a flattened copy of each weight.
    copies = {
        name: (one.flatten(1) if one.dim() > 1 else one).detach().clone() for name, one in parameters.items()
    }
    for_muon = [name for name, one in copies.items() if one.dim() > 1 and name not in for_adamw]
    assert len(for_muon) > 2
    optimizers = [
        torch.optim.Muon([copies[name] for name in for_muon], lr=0.02),
        torch.optim.AdamW(
            [one for name, one in copies.items() if name not in for_muon],
            lr=0.001,
            betas=(0.95, 0.999),
            eps=1e-5,
            weight_decay=0.1,
        ),
    ]
    steps = zip(checkpoints[:-1], checkpoints[1:], read_lane_samples(run.folder), strict=True)
    for before, after, lanes in steps:
        reference.load_weights(before)
        reference.model.zero_grad()
        batches = [reference.batch(positions) for positions in lanes if positions]
        for batch in batches:
            loss = reference.summed_loss(reference.model(*batch.inputs), batch)
            (loss / sum(one.count for one in batches)).backward()
        for name, copy in copies.items():
            copy.copy_(parameters[name].detach().reshape(copy.shape))
            copy.grad = parameters[name].grad.reshape(copy.shape)
        for optimizer in optimizers:
            optimizer.step()
        ours = read_group(after, "model")
        for name, copy in copies.items():
            theirs = copy.numpy().reshape(ours[name].shape)
            step = np.linalg.norm(theirs - parameters[name].detach().numpy())
            assert np.linalg.norm(ours[name] - theirs) <= 0.02 * step + 1e-6, (name, after.name)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("transformer", r"(source_embedding|target_embedding|output)\.weight"),
        ("cnn", r"output\.weight"),
        ("conformer", r"output\.weight"),
        ("yolo", r"heads\.\d\.\w+\.out\.weight"),
    ],
)
def test_every_model_has_the_same_bits_on_any_ranks_and_across_a_resume(recipes, model, expected):
    keys = recipes[model] | MUON | {"batch.lanes": 4, "run.reproducible": "true", "schedule.length": "8steps"}
    keys |= {"optim.clip": 1, "optim.ema": 0.9}
    whole = train(keys, "whole")
    broken = train(keys | {"run.stop_after": "3steps"}, ranks=4)
    train(keys, ranks=3)
    for group in ("model", "ema"):
        assert_same_weights(read_group(whole.latest, group), read_group(broken.latest, group))
    assert (
        adamw_matrices(whole) == {name for name in whole.weights() if re.fullmatch(expected, name)} != set()
    )


def test_a_matrix_that_moves_to_adamw_on_a_resume_restarts_the_bias_correction(recipes):
    run = train(recipes["mlp"] | MUON | {"run.stop_after": "5steps"})
    more = ["--optim.adamw_layers", "*", "--accept-changes", "--run.stop_after", "2steps"]
    dtrain("--run.dir", run.folder, *more)
    with h5py.File(run.latest) as file:
        assert file["optimizer/step"][()] == 2
        assert "optimizer/momentum_buffer" not in file


def test_a_groups_learning_rate_stands_in_for_optim_lr_under_both_rules(recipes):
    keys = recipes["mlp"] | MUON | {"optim.lr": 0.25, "schedule.length": "4steps"}
    grouped = train(keys | {"optim.groups": "* lr=0.125"}, "grouped")
    assert_same_weights(grouped.weights(), train(keys | {"optim.lr": 0.125}).weights())


class Tagger(torch.nn.Module):
    """Its table and its output layer have names, and places, that do not give them away."""

    def __init__(self):
        super().__init__()
        self.last = torch.nn.Linear(8, 3)
        self.table = torch.nn.Embedding(6, 8)
        self.middle = torch.nn.Linear(8, 8)

    def forward(self, tokens):
        return self.last(self.middle(self.table(tokens)).tanh().mean(1)) * 2


def test_a_users_tables_and_output_layers_take_adamw_and_a_key_adds_more(words):
    tokens = np.random.default_rng(0).integers(0, 6, (40, 5))
    keys = MUON | {"task": "classify", "data.train": write_shards("data", tokens, tokens[:, 0] % 3)}
    keys |= {"batch.size": 8, "model.file": exported(seeded(Tagger), (torch.tensor(tokens[:2]),))}
    run = train(keys)
    assert adamw_matrices(run) == {"last.weight", "table.weight"}
    assert "Muon on 1 matrix; AdamW on 2 vectors and on " in run.done.stdout
    assert "middle.weight" in adamw_matrices(train(keys | {"optim.adamw_layers": "middle"}, "more"))
    assert "optim.adamw_layers" in refusal(keys | {"optim.adamw_layers": "absent"}, "typo")

    script = {"task": "script", "data.train": words, "batch.size": 8}
    tied = train(MUON | script | {"model.file": scripted(seeded(LanguageModel))}, "tied")
    assert "embedding.weight" in adamw_matrices(tied)
