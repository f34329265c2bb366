"""Exported convolutions and BatchNorm, which dtrain runs by its own operations with the channels last."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from architectures import CLASSES, seeded
from exported_models import SAMPLES, assert_trains_as_pytorch, exported, integers, normal
from programs import assert_same_weights, train, write_shards


class WritesThroughAView(nn.Module):
    """With the channels last, the view would be a copy, and the write would be lost."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x):
        features = self.norm(self.conv(x))
        features.view(x.shape[0], -1)[:, :50].mul_(3)
        return self.head(features.relu().mean((2, 3)))


def test_a_write_through_a_view_of_a_convolutions_result_is_kept():
    model = seeded(WritesThroughAView)

    def measure(images, labels):
        return F.cross_entropy(model(images), labels, reduction="sum"), len(labels)

    example, keys = torch.ones(2, 3, 5, 6), {"task": "classify"}
    assert_trains_as_pytorch(model, example, keys, normal(3, 5, 6), integers(0, CLASSES), measure)


def every_kind_of_norm():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.SyncBatchNorm(16, momentum=0.3),
        nn.ReLU(),
        nn.Conv2d(16, 5, 1, stride=2, bias=False),
        nn.Flatten(2),
        nn.BatchNorm1d(5, affine=False, eps=0.1),
        nn.Flatten(),
        nn.Tanh(),
        nn.BatchNorm1d(45, track_running_stats=False),
        nn.Linear(45, CLASSES),
    )


def test_synchronised_norms_of_every_kind_train_as_pytorchs_on_the_joined_batch():
    model, images, labels = seeded(every_kind_of_norm), normal(3, 5, 6), integers(0, CLASSES)
    with pytest.warns(UserWarning, match="model.sync_norm"):
        keys = {"task": "classify", "model.file": exported(model, torch.ones(2, 3, 5, 6))}
    keys |= {"optim.name": "sgd", "optim.lr": 0.1, "scale.rule": "none", "schedule.length": "1step"}
    keys |= {"schedule.name": "constant", "schedule.warmup": "0steps", "model.sync_norm": "true"}
    data = {"data.train": write_shards("data", images, labels), "batch.size": SAMPLES // 2 + 1}
    run = train(keys | data, ranks=2)
    F.cross_entropy(model(torch.tensor(images)), torch.tensor(labels)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    expected = {name: values.numpy().copy() for name, values in model.state_dict().items()}
    assert_same_weights(run.weights(), expected, tolerance=1e-5)
