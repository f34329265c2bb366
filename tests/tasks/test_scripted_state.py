"""What a TorchScript model's forward may do to its own tensors, and which arguments it may take."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from programs import dtrain, error_of, refusal, train, write_shards
from user_models import scripted, seeded


def keys_for(model, inputs):
    data = write_shards("data", inputs, np.arange(len(inputs)) % 2)
    return {"task": "classify", "model.file": scripted(model), "data.train": data, "batch.size": 4}


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        for name in ("place", "begun", "seen", "large"):
            self.register_buffer(name, torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        self.place = (self.place + 1) % 4
        self.begun.fill_(1)
        self.seen += len(x)
        self.large -= 1125899906842625
        return self.norm(x)


@pytest.mark.parametrize(
    ("keys", "ranks", "seen"), [({"batch.size": 8}, 1, 34), ({"run.reproducible": "true"}, 2, 18)]
)
def test_counters_follow_the_fullest_lane_and_a_lane_of_one_sample_counts_once(keys, ranks, seen):
    run = train(keys_for(Counters(), np.random.default_rng(0).normal(size=(17, 2))) | keys, ranks=ranks)
    weights = run.weights()
    assert len(run.events("step")) == 6
    assert [weights[name] for name in ("place", "begun", "seen", "large")] == [2, 1, seen, -6 * (2**50 + 1)]


def test_a_lane_of_one_sample_uses_the_running_statistics():
    model = seeded(lambda: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    run = train(keys_for(model, np.ones((2, 2))) | {"batch.size": 1, "batch.lanes": 2})
    assert run.column("step", "loss")[0] == pytest.approx(
        -model.eval()(torch.ones(1, 2)).log_softmax(1).mean().item()
    )
    assert run.weights()["1.running_var"].tolist() == [1, 1]


class ChangesItsParameter(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 2)

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            self.head.bias.add_(x.mean())
        return self.head(x)


def test_a_forward_that_changes_a_parameter_is_refused_by_name():
    assert "changes its parameter head.bias" in refusal(
        keys_for(ChangesItsParameter(), np.ones((8, 2))), ranks=2
    )


class Lengths(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def forward(
        self, x: Tensor, mask: Tensor | None = None, edge: float = 2.5, lengths: Tensor | None = None
    ) -> Tensor:
        assert mask is None
        assert lengths is not None
        return torch.stack([edge - lengths, 0 / x[:, 0]], 1) * self.weight


def test_lengths_reach_an_argument_behind_other_defaults_and_bad_inputs_show():
    train(keys_for(Lengths(), [np.ones(1 + i % 4, int) for i in range(8)]))
    assert dtrain("predict", "run", "1 1", "1 1 1", "0 1").stdout.split() == ["0", "1", "-1"]
    assert "not all whole numbers" in error_of(dtrain("predict", "run", "1.9 2", status=2))
