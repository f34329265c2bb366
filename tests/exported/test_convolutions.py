"""Exported convolutions and BatchNorm, which dtrain runs by its own operations with the channels last."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from architectures import CLASSES, seeded
from exported_models import SAMPLES, assert_trains_as_pytorch, exported, integers, normal
from onnx_files import assert_close, dtrains_outputs
from programs import assert_same_weights, refusal, train, write_shards


class WritesThroughAView(nn.Module):
    """With the channels last, the view would be a copy, and the write would be lost."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Linear(16, CLASSES)
        self.norm = nn.BatchNorm2d(16)

    def forward(self, x):
        features = self.norm(self.conv(x))
        if self.training:
            features.view(x.shape[0], -1)[:, :50].mul_(3)
        return self.head(features.tanh().mean((2, 3)))


class OddHabits(nn.Module):
    """Has a fixed filter, a tied one, a `view_as`, and a batch's statistics in evaluation too."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Linear(16 * 5 * 6, CLASSES)
        self.back = nn.ConvTranspose2d(16, 3, 3, padding=1)
        self.back.weight = self.conv.weight
        self.scale, self.shift = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(16))
        self.blur = nn.Buffer(torch.randn(16, 16, 3, 3) / 10)
        self.mean, self.variance = nn.Buffer(torch.zeros(16)), nn.Buffer(torch.ones(16))

    def forward(self, x):
        features = F.conv2d(self.conv(x), self.blur, padding=1)
        features = F.batch_norm(
            features, self.mean, self.variance, self.scale, self.shift, True, momentum=0.0
        )
        features = self.conv(self.back(F.silu(features)))
        return self.head(features.view_as(features.flatten(1)).tanh() / 10)


@pytest.mark.parametrize("kind", [WritesThroughAView, OddHabits])
def test_a_model_trains_and_predicts_as_in_pytorch_whatever_the_layout(kind):
    model, images = seeded(kind), normal(3, 5, 6)

    def measure(images, labels):
        return F.cross_entropy(model(images), labels, reduction="sum"), len(labels)

    example, keys = torch.randn(2, 3, 5, 6), {"task": "classify"}
    run = assert_trains_as_pytorch(model, example, keys, images, integers(0, CLASSES), measure)
    found = dtrains_outputs(run.folder, write_shards("few", images[:3], integers(0, CLASSES)[:3]))
    assert_close(np.array(found), model.eval()(torch.tensor(images[:3])).detach())


class SometimesNormalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, CLASSES)

    def forward(self, x):
        return self.head(torch.cond(x.sum() > 0, self.norm, torch.tanh, (x,)))


def test_a_norm_that_only_some_ranks_might_run_is_not_synchronised():
    keys = {"task": "classify", "model.file": exported(SometimesNormalised(), torch.randn(3, 4))}
    keys |= {"data.train": write_shards("data", normal(4), integers(0, CLASSES)), "model.sync_norm": "true"}
    assert "has a BatchNorm within torch.cond" in refusal(keys)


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
