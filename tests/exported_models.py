"""Helpers for the tests of exported models: small datasets, and a run that is repeated in PyTorch."""

import json
import zipfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

import dtrain as package
from architectures import TOKENS
from programs import train, write_shards
from user_models import SGD, assert_matches_pytorch

#: The number of samples leaves the three lanes of an epoch's last step with unequal batches.
SAMPLES = 43
UNEVEN = SGD | {"batch.size": 4, "batch.lanes": 3, "scale.reference_batch": 12, "bucket.count": 2}


def exported(model, example, path="model.pt2"):
    torch.set_num_threads(1)
    package.export(model, example, path)
    return Path(path).absolute()


def token_rows(count=SAMPLES, seed=0, shortest=1, longest=12):
    random = np.random.default_rng(seed)
    return [random.integers(3, TOKENS, random.integers(shortest, longest + 1)) for _ in range(count)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(SAMPLES, *shape)).astype(np.float32)


def integers(low, high, *shape, seed=1):
    return np.random.default_rng(seed).integers(low, high, (SAMPLES, *shape))


def padded(rows, value=0):
    """Returns the rows as one tensor, and the mask of their own positions."""
    tensors = [torch.as_tensor(row) for row in rows]
    mask = pad_sequence([torch.ones(len(row), dtype=torch.long) for row in rows], batch_first=True)
    return pad_sequence(tensors, batch_first=True, padding_value=value), mask


def summed_cross_entropy(logits, labels, **options):
    """Takes logits with the classes last, and returns their loss and the number of labels that count."""
    loss = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="sum", **options)
    return loss, (labels != -100).sum()


def next_token_loss(logits, rows):
    return summed_cross_entropy(logits[:, :-1], padded(rows, -100)[0][:, 1:])


def assert_trains_as_pytorch(model, example, keys, inputs, targets, measure, ranks=1, **options):
    """Exports and trains a model, and repeats the run in PyTorch. `measure` takes a lane's samples."""
    data = write_shards("data", inputs, targets, sizes=[30, len(inputs) - 30])
    is_ragged = isinstance(inputs, list)
    settings = {key: value for key, value in UNEVEN.items() if is_ragged or key != "bucket.count"}
    run = train(settings | {"model.file": exported(model, example), "data.train": data} | keys, ranks=ranks)

    def pick(samples, positions):
        return (
            [samples[i] for i in positions] if isinstance(samples, list) else torch.tensor(samples[positions])
        )

    model.train()
    assert_matches_pytorch(run, model, lambda at: measure(pick(inputs, at), pick(targets, at)), **options)
    return run


def rewritten(source, path, edits):
    """Copies a .pt2. `edits` has a function for each record to change, which changes its JSON in place."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data, edit = old.read(name), edits.get(name.partition("/")[2])
            if edit:
                edit(parsed := json.loads(data))
                data = json.dumps(parsed)
            new.writestr(name, data)
    return Path(path).absolute()
