"""Muon: its steps beside PyTorch's, the weights that it leaves to AdamW, and its bits on any ranks."""

import re

import h5py
import numpy as np
import pytest
import torch

from exported_models import exported
from programs import assert_same_weights, read_group, refusal, train, write_shards
from twins.run import ReferenceRun, read_lane_samples
from user_models import LanguageModel, scripted, seeded

MUON = {"optim.name": "muon", "optim.lr": 0.02, "optim.weight_decay": 0.1}


def adamw_matrices(run):
    """The matrices that have Adam's second moment in the run's checkpoint."""
    with h5py.File(run.latest) as file:
        return {name for name, values in file["optimizer/exp_avg_sq"].items() if values.ndim > 1}


@pytest.mark.parametrize(
    ("model", "adjust_lr", "ranks"),
    [
        pytest.param("transformer", "original", 3, marks=pytest.mark.quick),
        ("transformer", "match_rms_adamw", 1),
        ("cnn", "original", 2),
    ],
)
def test_each_step_is_within_two_percent_of_pytorchs(recipes, model, adjust_lr, ranks):
    keys = (
        recipes[model]
        | MUON
        | {"optim.adjust_lr": adjust_lr, "optim.adamw_lr": 0.001, "optim.momentum": 0.95}
    )
    keys |= {"optim.epsilon": 1e-5, "model.dropout": 0, "batch.lanes": 6, "log.samples": "true"}
    keys |= {"schedule.name": "constant", "schedule.warmup": "0steps", "schedule.length": "6steps"}
    keys |= {"checkpoint.every": "1step", "checkpoint.keep": 9}
    train(keys | {"run.stop_after": "0steps"}, ranks=ranks)
    run = train(keys, ranks=ranks)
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
        torch.optim.Muon([copies[name] for name in for_muon], lr=0.02, adjust_lr_fn=adjust_lr),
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
