"""dtrain's MLP in PyTorch, with the same parameter names."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from dtrain.models.base import BuiltInModel


class Mlp(BuiltInModel):
    def __init__(self, shape: Sequence[int], outputs: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        sizes = [math.prod(shape)] + [width] * layers
        self.hidden = nn.ModuleList(nn.Linear(size, width) for size in sizes[:-1])
        self.output = nn.Linear(sizes[-1], outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(x.shape[0], -1)
        for layer in self.hidden:
            x = self.dropout(layer(x).relu_())
        outputs: Tensor = self.output(x)
        return outputs
