"""dtrain's YOLO in PyTorch, with the same parameter names."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel

BINS, STRIDES = 16, (8, 16, 32)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(self.conv(x)))


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, pairs: int, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.round, self.through = Unit(inputs, half, 1), Unit(inputs, half, 1)
        self.units = nn.ModuleList(Unit(half, half) for _ in range(2 * pairs))
        self.merge = Unit((2 + pairs) * half, outputs, 1)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.round(x), self.through(x)]
        for i in range(0, len(self.units), 2):
            y = self.units[i + 1](self.units[i](parts[-1]))
            parts.append(parts[-1] + y if self.residual else y)
        merged: Tensor = self.merge(torch.cat(parts, 1))
        return merged


class Backbone(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(Unit(width << (i - 1) if i else 3, width << i, 3, 2) for i in range(5))
        self.stages = nn.ModuleList(
            CrossStage(width << i, width << i, times * depth, True) for i, times in enumerate((1, 2, 2, 1), 1)
        )
        self.narrow, self.widen = Unit(16 * width, 8 * width, 1), Unit(32 * width, 16 * width, 1)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.down[0](x)]
        for i, stage in enumerate(self.stages, 1):
            maps.append(stage(self.down[i](maps[-1])))
        pooled = [self.narrow(maps[4])]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        return [maps[2], maps[3], self.widen(torch.cat(pooled, 1))]


class Pyramid(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        ends = ((24, 8), (12, 4), (12, 8), (24, 16))
        self.stages = nn.ModuleList(
            CrossStage(inputs * width, outputs * width, depth) for inputs, outputs in ends
        )
        self.down = nn.ModuleList(Unit(channels, channels, 3, 2) for channels in (4 * width, 8 * width))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        between = self.stages[0](torch.cat([F.interpolate(maps[2], scale_factor=2), maps[1]], 1))
        fine = self.stages[1](torch.cat([F.interpolate(between, scale_factor=2), maps[0]], 1))
        middle = self.stages[2](torch.cat([self.down[0](fine), between], 1))
        return [fine, middle, self.stages[3](torch.cat([self.down[1](middle), maps[2]], 1))]


class Branch(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = Unit(inputs, hidden), Unit(hidden, hidden)
        self.dropout = nn.Dropout(dropout)
        self.out = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.out(self.dropout(self.second(self.first(x)).permute(0, 2, 3, 1).flatten(1, 2)))
        return outputs


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.edges = Branch(inputs, 4 * width, 4 * BINS, dropout)
        self.classes = Branch(inputs, 4 * width, classes, dropout)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.classes(x), self.edges(x)


class Yolo(BuiltInModel):
    """A detector on [batch, height, width, 3] in 0 to 1.

    It returns each grid cell's class logits and box edges.
    """

    def __init__(self, classes: int, width: int, depth: int, dropout: float = 0) -> None:
        super().__init__()
        self.backbone, self.pyramid = Backbone(width, depth), Pyramid(width, depth)
        self.heads = nn.ModuleList(Head(times * width, width, classes, dropout) for times in (4, 8, 16))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.pyramid(self.backbone(x.permute(0, 3, 1, 2)))
        logits, edges = zip(*(head(one) for head, one in zip(self.heads, maps, strict=True)), strict=True)
        return torch.cat(logits, 1), torch.cat(edges, 1).unflatten(2, (4, BINS)).log_softmax(3)


def grid_cells(
    height: int, width: int, device: torch.device | None = None, strides: Sequence[int] = STRIDES
) -> Tensor:
    """Returns the centre x, centre y and stride of each grid cell, over all pyramid levels."""
    levels = []
    for stride in strides:
        along = (torch.arange(0, side, stride, device=device) + stride / 2 for side in (height, width))
        y, x = torch.meshgrid(*along, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], 2).flatten(0, 1))
    return torch.cat(levels)


def decode_boxes(edges: Tensor, grid: Tensor) -> Tensor:
    """Returns each grid cell's box as left, top, right and bottom, before non-maximum suppression."""
    distances = (edges.exp() * torch.arange(BINS, device=edges.device)).sum(-1) * grid[:, 2:]
    return torch.cat([grid[:, :2] - distances[..., :2], grid[:, :2] + distances[..., 2:]], -1)
