"""Small TorchScript models such as users bring, and a PyTorch training loop to compare dtrain with."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from programs import assert_same_weights
from twins.run import read_lane_samples

SGD = {"optim.name": "sgd", "optim.lr": 0.05, "log.samples": "true", "schedule.length": "20steps"}


def scripted(model, path="model.pt"):
    """Saves the model as TorchScript, and returns the file's path."""
    torch.jit.script(model).save(str(path))
    return Path(path).absolute()


def seeded(kind, *arguments):
    """Builds a model with a fixed seed."""
    torch.manual_seed(0)
    return kind(*arguments)


class Pixels(nn.Module):
    """A small CNN for the data of `programs.random_images`."""

    def __init__(self, dropout: float = 0.0, outputs: int = 3):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(4 * 7 * 6, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x.permute(0, 3, 1, 2) / 255)).tanh()
        return self.head(self.dropout(x.flatten(1)))


class LanguageModel(nn.Module):
    """Predicts each next token of `programs.ragged_pairs`. It has a tied weight and a mask of infinities."""

    def __init__(self, dropout: float = 0.0):
        super().__init__()
        self.embedding = nn.Embedding(6, 8)
        self.mix = nn.Linear(8, 8)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(8, 6)
        self.output.weight = self.embedding.weight
        self.register_buffer("causal", torch.full((16, 16), -torch.inf).triu(1))
        self.register_buffer("calls", torch.tensor(0))
        self.temperature = torch.full((1,), 0.25)

    def logits(self, tokens: Tensor) -> Tensor:
        x, length = self.embedding(tokens), tokens.shape[1]
        weights = (x @ x.transpose(1, 2) * self.temperature + self.causal[:length, :length]).softmax(2)
        return self.output(self.dropout(self.mix(weights @ x).tanh()))

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        self.calls += 2
        tokens = batch["input"]
        logits, wanted = self.logits(tokens), tokens.roll(-1, 1)
        real = torch.arange(tokens.shape[1], device=tokens.device) < batch["input_length"][:, None] - 1
        losses = F.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none")
        return {
            "loss": (losses * real.flatten()).sum(),
            "count": real.sum(),
            "hits": ((logits.argmax(2) == wanted) & real).sum() / real.sum(),
        }

    @torch.jit.export
    def predict(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"next": self.logits(batch["input"]).argmax(2), "next_length": batch["input_length"]}


def assert_matches_pytorch(run, model, measure, optimizer=None, min_change=1e-2):
    """Repeats a dtrain run in PyTorch, and asserts that the losses and the final weights match.

    It uses the run's samples and learning rates. `measure` returns a lane's summed loss and its count. Every
    lane of a step starts from the same buffers, which are then averaged, as in dtrain.
    """
    torch.set_num_threads(1)
    optimizer = optimizer or torch.optim.SGD(model.parameters(), SGD["optim.lr"], momentum=0.9)
    lr_factors = [group["lr"] / SGD["optim.lr"] for group in optimizer.param_groups]
    first = {name: values.clone() for name, values in model.named_parameters()}
    for lanes, event in zip(read_lane_samples(run.folder), run.events("step"), strict=True):
        before = {name: values.clone() for name, values in model.named_buffers()}
        after = dict.fromkeys(before, 0)
        total, count = 0, 0
        optimizer.zero_grad()
        for positions in filter(None, lanes):
            loss, lane_count = measure(positions)
            loss.backward()
            total, count = total + loss.item(), count + float(lane_count)
            for name, values in model.named_buffers():
                after[name] += values.double() * len(positions)
                values.copy_(before[name])
        for name, values in model.named_buffers():
            values.copy_(after[name] / sum(map(len, lanes)))
        for group, lr_factor in zip(optimizer.param_groups, lr_factors, strict=True):
            group["lr"] = event["lr"] * lr_factor
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad /= count
        optimizer.step()
        assert abs(event["loss"] - total / count) < 1e-5, event["step"]

    assert max((values - first[name]).abs().max() for name, values in model.named_parameters()) > min_change
    ours, theirs = run.weights(), {name: values.numpy() for name, values in model.state_dict().items()}
    for name in dict(model.named_buffers()).keys() - theirs.keys():
        del ours[name]
    if "causal" in theirs:
        assert (ours.pop("causal") == theirs.pop("causal")).all()
    assert_same_weights(ours, theirs, tolerance=1e-5)
