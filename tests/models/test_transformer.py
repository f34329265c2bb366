"""The Transformer's attention and activation dropout."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dtrain import load_model
from dtrain.models.transformer import END, START, pad_tokens
from programs import assert_same_weights, train, write_shards
from standin_device import train_on_device

INNER = {"model.attention_dropout": 0.2, "model.activation_dropout": 0.2}


@pytest.mark.parametrize("key", INNER)
def test_each_dropout_spreads_the_loss_as_pytorchs_does_and_spares_validation(recipes, key):
    # With one sample and a learning rate of 0, the steps' losses differ only by their masks.
    source, target = np.array([1, 4, 2, 0]), np.array([3, 0, 2])
    data = write_shards("data", [source], [target])
    keys = {"data.train": data, "data.valid": data, "valid.every": "400steps", "bucket.count": 1}
    keys |= {key: 0.5, "model.dropout": 0, "optim.lr": 0, "schedule.length": "400steps"}
    run = train(recipes["transformer"] | keys)
    torch.set_num_threads(1)
    model = load_model(run.folder).requires_grad_(False)

    def losses(count):
        logits = model(
            pad_tokens([source] * count, after=[END]), pad_tokens([target] * count, before=[START])
        )
        return F.cross_entropy(logits.mT, pad_tokens([target] * count, after=[END]), reduction="none").mean(1)

    assert run.column("valid", "loss") == pytest.approx(losses(1).tolist(), rel=1e-5)
    torch.manual_seed(0)
    model.train()
    ours, theirs = np.array(run.column("step", "loss")), losses(2000).double().numpy()
    assert ours.std() == pytest.approx(theirs.std(), rel=0.12)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=theirs.std() / 5)


@pytest.mark.parametrize("task", ["seq2seq", "lm"])
def test_both_are_replayed_from_graphs_with_the_same_bits_on_other_ranks_and_after_a_resume(recipes, task):
    keys = recipes["transformer"] | INNER | {"task": task, "schedule.length": "6steps", "batch.lanes": 2}
    keys |= {"run.reproducible": "true", "run.graphs": "on", "model.layers": 1}
    whole = train_on_device(keys, "whole")
    assert whole.column("start", "kernels") == ["cuda"]
    train_on_device(keys | {"run.stop_after": "3steps"}, ranks=2)
    assert_same_weights(train_on_device(keys).weights(), whole.weights())
