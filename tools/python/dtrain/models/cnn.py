"""dtrain's CNN in PyTorch, with the same parameter names."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.relu(F.max_pool2d(x, 2) if min(x.shape[2:]) >= 2 else x)


class Cnn(BuiltInModel):
    """A CNN on inputs of [batch, height, width, channels]. It flattens its last feature map in that order."""

    def __init__(
        self, shape: Sequence[int], outputs: int, width: int, layers: int, ffn: int, dropout: float
    ) -> None:
        super().__init__()
        rows, columns, channels = [*shape, 1][:3]
        self.blocks = nn.ModuleList()
        for layer in range(layers):
            wider = max(channels, min(2 * channels, 512)) if layer else width
            self.blocks.append(Block(channels, wider))
            channels = wider
            if min(rows, columns) >= 2:
                rows, columns = rows // 2, columns // 2
        self.hidden = nn.Linear(rows * columns * channels, ffn)
        self.output = nn.Linear(ffn, outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
        for block in self.blocks:
            x = block(x)
        outputs: Tensor = self.output(self.dropout(self.hidden(x.permute(0, 2, 3, 1).flatten(1)).relu_()))
        return outputs
