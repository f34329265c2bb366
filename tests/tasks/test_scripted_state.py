"""What a TorchScript model's forward may do to its own tensors, and which arguments it may take."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from programs import dtrain, error_of, refusal, train, write_shards
from user_models import SGD, assert_matches_pytorch, scripted, seeded


def keys_for(model, inputs):
    data = write_shards("data", inputs, np.arange(len(inputs)) % 2)
    return {"task": "classify", "model.file": scripted(model), "data.train": data, "batch.size": 4}


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        for name in ("place", "begun", "seen", "large", "steps"):
            self.register_buffer(name, torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        self.place = (self.place + 1) % 4
        self.begun.fill_(1)
        self.seen += len(x)
        self.steps += 1
        self.large -= 1125899906842625
        return self.norm(x)


@pytest.mark.parametrize(
    ("keys", "ranks", "calls"), [({"batch.size": 8}, 1, 6), ({"run.reproducible": "true"}, 2, 12)]
)
def test_counters_sum_all_lanes_and_other_integers_follow_the_fullest(keys, ranks, calls):
    run = train(keys_for(Counters(), np.random.default_rng(0).normal(size=(17, 2))) | keys, ranks=ranks)
    weights = run.weights()
    assert len(run.events("step")) == weights["steps"] == 6
    assert [weights[name] for name in ("place", "begun", "seen", "large")] == [2, 1, 34, -calls * (2**50 + 1)]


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


class Sums(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("average", torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        self.total += x.sum(0)
        self.average.lerp_(x.mean(0), 0.0001)
        return self.head(x)


def test_a_buffer_that_sums_holds_the_sum_of_all_lanes_and_a_slow_average_their_mean():
    weights = train(keys_for(Sums(), np.ones((32, 2)) * [1, 3]) | {"batch.lanes": 4}, ranks=2).weights()
    assert weights["total"].tolist() == [64, 192]
    assert weights["average"] == pytest.approx((1 - 0.9999**4) * np.array([1, 3]), rel=1e-3)


class Statistics(nn.Module):
    """Keeps the statistics that `how` names."""

    def __init__(self, how: str):
        super().__init__()
        self.head, self.how = nn.Linear(2, 2), how
        for name in ("total", "squares", "running_mean"):
            self.register_buffer(name, torch.zeros(2))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        rare = x > 20
        if "rare sum" in self.how:
            self.total += rare.sum(0)
        if "rare average" in self.how:
            self.running_mean.copy_(
                torch.where(rare.any(0), self.running_mean.lerp(x.amax(0), 0.5), self.running_mean)
            )
        if "moments" in self.how:
            self.count += len(x)
            self.total += x.sum(0)
            self.squares += (x * x).sum(0)
            self.running_mean.copy_(self.total / self.count)
        if "Welford" in self.how:
            self.count += len(x)
            distance = x - self.running_mean
            self.running_mean += distance.sum(0) / self.count
            self.squares += (distance * (x - self.running_mean)).sum(0)
        if "clamp" in self.how:
            self.count.clamp_(min=0)
        return self.head(x)


RISING = np.arange(128.0).reshape(64, 2)


def keys_for_statistics(how):
    return keys_for(Statistics(how), RISING) | {"batch.lanes": 8, "schedule.length": "20epochs"}


def test_buffers_that_few_samples_change_are_told_apart():
    weights = train(keys_for_statistics("rare sum, rare average, clamp")).weights()
    assert weights["total"].tolist() == (20 * (RISING > 20).sum(0)).tolist()
    assert weights["running_mean"] == pytest.approx([100, 100], abs=15)


def test_sums_stay_sums_if_another_buffer_is_computed_from_them():
    weights = train(keys_for_statistics("moments")).weights()
    assert weights["count"] == 20 * 64
    assert weights["total"].tolist() == (20 * RISING.sum(0)).tolist()
    assert weights["squares"] == pytest.approx(20 * (RISING**2).sum(0))


def test_a_running_mean_and_variance_stay_in_step_with_their_count():
    keys = keys_for_statistics("Welford")
    weights = train(keys).weights()
    assert weights["running_mean"] == pytest.approx(RISING.mean(0))
    assert weights["squares"] / weights["count"] == pytest.approx(RISING.var(0), rel=0.02)
    keys["model.file"] = scripted(Statistics("Welford, rare sum"))
    assert "buffer total keeps a sum beside" in refusal(keys, "mixed")


class Peak(Sums):
    def forward(self, x: Tensor) -> Tensor:
        self.total.copy_(torch.maximum(self.total, x.amax(0)))
        return self.head(x)


@pytest.mark.parametrize(("first", "peak"), [(0, 0), (2, 0), (0, 50)])
def test_a_buffer_that_keeps_a_maximum_needs_one_lane_whichever_samples_raise_it(first, peak):
    model = Peak()
    model.total += peak
    keys = keys_for(model, np.vstack([[first, first], np.arange(4.0, 18).reshape(7, 2)]))
    assert "buffer total keeps a maximum" in refusal(keys | {"batch.lanes": 2})
    assert train(keys).weights()["total"].tolist() == [max(peak, 16), max(peak, 17)]


class KeepsAnAttribute(nn.Module):
    def __init__(self, how: str):
        super().__init__()
        self.head, self.how = nn.Linear(2, 2), how
        self.mean, self.calls, self.cache = torch.zeros(2), 0, torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if self.how == "mean" and self.training:
            self.mean = x.mean(0)
        if self.how == "calls":
            self.calls += 1
        if len(self.cache) == 0:
            self.cache = torch.arange(2.0)
        return self.head(x - self.mean) + self.cache


def test_state_in_a_plain_attribute_is_refused_and_a_cache_is_not():
    for name in ("mean", "calls"):
        assert f"keeps state in the attribute {name}" in refusal(
            keys_for(KeepsAnAttribute(name), np.ones((8, 2)))
        )
    train(keys_for(KeepsAnAttribute("cache"), np.ones((8, 2))))


class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.spare, self.unheeded = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
        self.register_buffer("kept", torch.ones(2))
        self.register_buffer(
            "derived",
            torch.arange(2.0).add(1),
            persistent=False,
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.head(x) * self.kept * self.derived, self.unheeded(x))[0]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_unused_parameter_does_not_decay_and_an_export_loads_strictly(optimizer):
    model = seeded(Spare)
    keys = {"optim.name": optimizer, "optim.weight_decay": 0.5, "optim.ema": 0.5, "optim.lr": 0.1}
    train(keys_for(model, np.ones((8, 2))) | keys)
    dtrain("export", "run", "--out", "model.safetensors")
    trained = Spare()
    trained.load_state_dict(load_file("model.safetensors"), strict=True)
    same = {name for name, values in trained.named_parameters() if values.equal(model.get_parameter(name))}
    assert same == {"spare.weight", "spare.bias", "unheeded.weight", "unheeded.bias"}


class Experts(nn.Module):
    """Uses `first` only on sample 0, which is in the trial batch. The first gradient of `low` is zero."""

    def __init__(self):
        super().__init__()
        self.first, self.low, self.high = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
        nn.init.zeros_(self.high.weight)

    def forward(self, x: Tensor) -> Tensor:
        y = self.high(self.low(x))
        return y + self.first(x) if bool((x[:, 0] == 0).any()) else y


def test_a_step_skips_just_the_parameters_that_no_lane_used():
    model, x = seeded(Experts), torch.arange(64.0).view(32, 2) / 64
    keys = keys_for(model, x.numpy()) | SGD | {"optim.weight_decay": 0.5, "optim.decay_all": "true"}
    run = train(keys | {"scale.reference_batch": 8, "optim.momentum": 0.9}, ranks=2)
    assert_matches_pytorch(
        run,
        model,
        lambda at: (
            nn.functional.cross_entropy(model(x[at]), torch.as_tensor(at) % 2, reduction="sum"),
            len(at),
        ),
        torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.5),
    )
