"""Writes the TorchScript model that the checks train. The arguments are the output file and the dropout."""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpucheck.data import CLASSES, SIDE


class Model(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(SIDE * SIDE, 32, bias=False),
            nn.BatchNorm1d(32),
            nn.Tanh(),
            nn.Dropout(dropout),
            nn.Linear(32, CLASSES),
        )

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, labels = self.layers(batch["input"] / 255), batch["target"].flatten()
        return {
            "loss": F.cross_entropy(logits, labels, reduction="sum"),
            "count": torch.tensor(len(labels)),
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.jit.script(Model(float(sys.argv[2]))).save(sys.argv[1])
