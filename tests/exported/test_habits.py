"""Each habit that torch.export gets wrong without an error is refused with its line, or trains exactly."""

import math
import random
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import dtrain as package
from exported_models import (
    assert_trains_as_pytorch,
    exported,
    integers,
    normal,
    padded,
    summed_cross_entropy,
    token_rows,
)
from programs import dtrain, refusal, train, write_shards

EXAMPLE = (torch.randn(2, 5, 16),)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


reverse = Reversed.apply


class Net(nn.Module):
    """Applies `habit(self, x)` between its two layers, to values of shape [batch, length, 16]."""

    def __init__(self, habit):
        super().__init__()
        torch.manual_seed(0)
        self.habit = habit
        self.first, self.head = nn.Linear(16, 16), nn.Linear(16, 3)
        self.register_buffer("average", torch.zeros(16))
        self.calls, self.notes, self.noise = 0, {"calls": 0}, np.random.default_rng(0)

    def forward(self, x):
        return SimpleNamespace(logits=self.head(self.habit(self, self.first(x).tanh()).mean(1)))


def custom_function(_, x):
    return reverse(x)  # here


def tensor_hook(_, x):
    x.register_hook(lambda gradient: gradient.clamp(-1000, 1000))  # here
    return x


def reentrant_checkpoint(self, x):
    return checkpoint(self.first, x, use_reentrant=True)  # here


def counter(self, x):
    self.calls += 1  # here
    return x * (2 if self.calls > 1000 else 1)


def counter_in_a_dict(self, x):
    self.notes["calls"] += 1  # here
    return x


def python_random(_, x):
    return x * (2 if random.random() < 1e-9 else 1)  # here


def numpy_random(_, x):
    scale = np.random.uniform()  # here
    return x * scale


def numpy_generator(self, x):
    scale = self.noise.uniform()  # here
    return x * scale


def branch_on_one_sample(_, x):
    if x.shape[0] == 1:  # here
        return x
    return x - x.mean(0)


def branch_on_a_large_batch(_, x):
    if x.shape[0] > 8:  # here
        return 2 * x
    return x


def loop_over_the_batch(_, x):
    return torch.stack([x[i].flip(0) for i in range(x.shape[0])])  # here


def chunks_of_the_batch(_, x):
    parts = x.chunk(math.ceil(x.shape[0] / 4))  # here
    return torch.cat([part - part.mean(0) for part in parts])


def clamped_weight(self, x):
    self.first.weight.data = self.first.weight.data.clamp(-9, 9)  # here
    return x


def branch_on_a_value(_, x):
    return x if x.sum() > 0 else -x  # here


def gradient_in_forward(_, x):
    return torch.autograd.grad(x.square().sum(), x, create_graph=True)[0]  # here


@pytest.mark.parametrize(
    ("habit", "words"),
    [
        (custom_function, "autograd.Function Reversed"),
        (tensor_hook, "backward hook"),
        (reentrant_checkpoint, "model.recompute"),
        (counter, "the attribute calls"),
        (counter_in_a_dict, "the attribute notes"),
        (python_random, "Python's random"),
        (numpy_random, "NumPy's random"),
        (numpy_generator, "the attribute noise"),
        (branch_on_one_sample, "With a batch of 1"),
        (branch_on_a_large_batch, "With a batch of 9"),
        (loop_over_the_batch, "any number of samples"),
        (chunks_of_the_batch, "With a batch of 5"),
        (clamped_weight, "changes its parameter first.weight"),
        (branch_on_a_value, "torch.where"),
        (gradient_in_forward, "torch.jit.script"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_habit_is_refused_with_its_line(habit, words):
    with pytest.raises(package.ExportError) as refused:
        exported(Net(habit), EXAMPLE)
    message = str(refused.value)
    assert words in message
    assert __file__ in message
    assert message.endswith("# here")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("place", ["parameter", "module"])
def test_a_registered_hook_is_refused(place):
    model = Net(lambda _, x: x)
    if place == "parameter":
        model.first.weight.register_hook(lambda gradient: gradient / 2)  # here
    else:
        model.first.register_full_backward_hook(lambda *_: None)  # here
    with pytest.raises(package.ExportError, match=r"(?s)first.* has a backward hook.*# here$"):
        exported(model, EXAMPLE)


@pytest.mark.parametrize("as_parameter", [True, False])
def test_a_view_of_a_parameter_is_refused(as_parameter):
    model = Net(lambda self, x: x @ self.view)
    model.view = nn.Parameter(model.first.weight.t()) if as_parameter else model.first.weight.t()
    with pytest.raises(package.ExportError, match="share their memory"):
        exported(model, EXAMPLE)


def test_state_from_the_last_batch_is_refused_even_with_one_sample_in_the_example():
    def remembers(self, x):
        y, self.notes["last"] = x + self.notes.get("last", 0), x.detach().mean((0, 1))
        return y

    with pytest.raises(package.ExportError, match="state outside the buffers"):
        exported(Net(remembers), torch.randn(1, 5, 16))


def test_a_model_that_merges_weights_in_evaluation_is_refused_and_left_as_it_was():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += -1 if mode else 1
            return super().train(mode)

    model = Merging(16, 3)
    before = model.weight.detach().clone()
    with pytest.raises(package.ExportError, match="changes its parameter weight"):
        exported(model, EXAMPLE)
    assert model.training
    assert model.weight.equal(before)


def test_a_cache_of_the_weights_in_evaluation_follows_the_trained_ones():
    def cached(self, x):
        return x + (self.first.bias if self.training else self.notes.setdefault("bias", 3 * self.first.bias))

    model, inputs = Net(cached), normal(5, 16)
    data = write_shards("data", inputs, integers(0, 3))
    train({"task": "classify", "model.file": exported(model, EXAMPLE), "data.train": data, "optim.lr": 0.1})
    dtrain("predict", "run", "--data", data, "--out", "answers.h5")
    with h5py.File("answers.h5") as answers, torch.no_grad():
        expected = package.load(model, "run").eval()(torch.tensor(inputs)).logits
        np.testing.assert_allclose(answers["output"], expected, atol=1e-5)


def average_through_data(self, x):
    self.average.data.mul_(0.9).add_(x.data.mean((0, 1)), alpha=0.1)
    return x - self.average


def growing_cache(self, x):
    if "ramp" not in self.notes or len(self.notes["ramp"]) < x.shape[1]:
        self.notes["ramp"] = torch.arange(x.shape[1])[:, None] / 10
    return x + self.notes["ramp"][: x.shape[1]]


def distances_and_distributions(self, x):
    distances = torch.cdist(x.flatten(0, 1), self.head.weight).view(len(x), -1, 3).mean(2, keepdim=True)
    return torch.distributions.Normal(x, distances + 1).log_prob(torch.zeros(()))


def reassigned_buffer(self, x):
    y = x * (1 + self.average)
    if self.training:
        self.average = 0.9 * self.average + 0.1 * x.detach().mean((0, 1))
    return y - self.average


def length_of_the_batch(_, x):
    return x.reshape(len(x), -1, 8).roll(1, 1).view(len(x), -1, 16)


def view_after_attention(_, x):
    heads = x.view(x.shape[0], -1, 1, 16).transpose(1, 2).expand(-1, 2, -1, -1).contiguous()
    attended = F.scaled_dot_product_attention(heads, heads.flip(1), heads, is_causal=True)
    return attended.contiguous().view(x.shape[0], -1, 16)


def write_after_attention(_, x):
    heads = x.unflatten(2, (2, 8)).transpose(1, 2)
    # With a mask that is learnt, PyTorch's backward pass does not read the result.
    attended = F.scaled_dot_product_attention(heads, heads, heads, x[:, None, None, :, 0])
    attended += heads
    return attended.transpose(1, 2).flatten(2)


def sizes_in_arithmetic(_, x):
    length = x.shape[1]
    ramp = torch.linspace(0, 1, length)[:, None] * length**0.5 / (length // 2 + 1)
    return x[:, : max(length - 2, 1)] * ramp[: max(length - 2, 1)]


def nested_graphs(self, x):
    with torch.no_grad():
        scale = self.first(x).abs().mean()
    with torch.autocast("cpu", enabled=False):
        x = x * scale
    return torch.cond(x[0, 0, 0] > 0, lambda x: x.sin(), lambda x: 2 * x.cos(), (x,))


def changes_in_place(_, x):
    y = x + 1
    y[:, 0] = 0
    y[..., :4].mul_(2)
    return y[:, :].relu_()


@pytest.mark.parametrize(
    "habit",
    [
        reassigned_buffer,
        average_through_data,
        growing_cache,
        distances_and_distributions,
        length_of_the_batch,
        view_after_attention,
        write_after_attention,
        sizes_in_arithmetic,
        nested_graphs,
        changes_in_place,
    ],
)
def test_a_habit_trains_exactly_at_another_length_and_with_one_sample(habit):
    model = Net(habit)
    inputs, labels = normal(7, 16)[:37], integers(0, 3)[:37]
    keys = {"task": "classify"}
    assert_trains_as_pytorch(
        model, EXAMPLE, keys, inputs, labels, lambda x, y: summed_cross_entropy(model(x).logits, y)
    )


def loop_over_time(_, x):
    state = x[:, 0]
    for t in range(1, x.shape[1]):  # here
        state = (state + x[:, t]).tanh()
    return state[:, None]


def branch_on_the_length(_, x):
    if x.shape[1] > 6:  # here
        x = x[:, ::2]
    return x


def loop_over_blocks(_, x):
    blocks = range(math.ceil(x.shape[1] / 6))  # here
    return sum(x[:, 6 * i : 6 * i + 1] for i in blocks)


def branch_on_odd_lengths(_, x):
    return x if x.shape[1] % 2 else -x  # here


@pytest.mark.parametrize(
    ("habit", "need"),
    [
        (loop_over_time, "x.shape[1] == 5"),
        (branch_on_the_length, "x.shape[1] <= 6"),
        (loop_over_blocks, "x.shape[1]"),
        (branch_on_odd_lengths, "x.shape[1]"),
    ],
)
def test_a_size_that_is_baked_in_is_enforced_with_the_arguments_name(habit, need):
    keys = {"task": "classify", "model.file": exported(Net(habit), EXAMPLE), "batch.size": 4}
    message = refusal(keys | {"data.train": write_shards("other", normal(8, 16), integers(0, 3))})
    assert "its argument x has the shape [4, 8, 16]" in message
    assert need in message.partition("the graph needs")[2]
    assert message.strip().endswith("# here")
    assert not Path("run").exists()


def test_batch_norm_uses_its_running_statistics_for_a_lone_sample():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
    lone = []

    def measure(x, y):
        model[1].train(len(x) > 1)
        # dtrain counts a step, whichever lanes took part in it.
        model[1].num_batches_tracked += len(x) == 1
        lone.append(len(x) == 1)
        return summed_cross_entropy(model(x), y)

    keys = {
        "task": "classify",
        "batch.size": 2,
        "batch.lanes": 1,
        "scale.reference_batch": 2,
        "optim.clip": 0,
    }
    keys |= {"schedule.length": "1epoch", "optim.lr": 0.005}
    assert_trains_as_pytorch(model, (torch.randn(2, 4),), keys, normal(4), integers(0, 3), measure)
    assert any(lone)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(40, 32)
        layer = nn.TransformerEncoderLayer(32, 2, 48, dropout=0, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        self.gru = nn.GRU(32, 8, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens, lengths):
        places = torch.arange(tokens.shape[1])
        x = self.encoder(self.embedding(tokens), places > places[:, None], places >= lengths[:, None])
        return self.head(self.gru(x)[0][torch.arange(len(tokens)), lengths - 1])


def test_pytorchs_own_transformer_and_gru_train_exactly_on_lengths():
    torch.manual_seed(0)
    model = Encoder()

    def measure(rows, labels):
        tokens, mask = padded(rows)
        return summed_cross_entropy(model(tokens, mask.sum(1)), labels)

    example = (torch.randint(40, (2, 6)), torch.tensor([6, 3]))
    assert_trains_as_pytorch(model, example, {"task": "classify"}, token_rows(), integers(0, 3), measure)


def test_an_export_leaves_the_model_and_the_random_numbers_as_they_were():
    model = nn.Sequential(nn.Linear(16, 4), nn.Dropout(), nn.Flatten(), nn.BatchNorm1d(20)).eval()
    before = {name: values.clone() for name, values in model.state_dict().items()}
    state = torch.get_rng_state()
    file = exported(model, EXAMPLE)
    assert torch.equal(state, torch.get_rng_state())
    assert not any(part.training for part in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    # The model was in evaluation mode, and still trains with its dropout and its batch statistics.
    run = train(
        {
            "task": "classify",
            "model.file": file,
            "data.train": write_shards("d", normal(5, 16), integers(0, 3)),
        }
    )
    assert run.weights()["3.num_batches_tracked"] == len(run.events("step"))


@pytest.mark.parametrize(
    ("model", "example", "words"),
    [
        (nn.Linear(4, 2).half(), torch.ones(2, 4), r"model\.float\(\)"),
        (nn.Linear(4, 2), (torch.ones(2, 4), torch.ones(2)), "does not fit forward"),
        (nn.Linear(4, 2), (np.ones((2, 4)),), "torch.as_tensor"),
        (nn.Linear(4, 2), torch.ones(2, 5), "The model itself fails"),
        (nn.Bilinear(4, 4, 2), (torch.ones(2, 4), torch.ones(3, 4)), "batch as its first axis"),
        (nn.Tanh(), torch.ones(2, 4), "no parameter to train"),
    ],
)
def test_a_wrong_model_or_example_is_refused_with_a_remedy(model, example, words):
    with pytest.raises(package.ExportError, match=words):
        exported(model, example)
