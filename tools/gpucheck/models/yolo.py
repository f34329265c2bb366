"""Exports the detector that the checks train. The arguments are the output file and the dropout."""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import dtrain

WIDTH, EDGE_CHANNELS = 16, 4 * 16


def unit(inputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    """A convolution with the BatchNorm settings and the activation of Ultralytics' models."""
    convolution = nn.Conv2d(inputs, WIDTH, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH, eps=1e-3, momentum=0.03), nn.SiLU(inplace=True))


def head(classes: int) -> nn.Module:
    out = nn.Conv2d(WIDTH, EDGE_CHANNELS + classes, 1)
    out.bias = nn.Parameter(torch.cat([torch.arange(16).repeat(4) * -0.4, torch.full([classes], -4.0)]))
    return nn.Sequential(unit(WIDTH), out)


class TwoHeads(nn.Module):
    """Has an auxiliary head on the backbone's maps, and the main head on those of a feature pyramid."""

    def __init__(self, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.stem = nn.Sequential(unit(3, 5, 4), unit(WIDTH, stride=2), nn.Dropout(dropout))
        self.down, self.merge = unit(WIDTH, stride=2), unit(2 * WIDTH, 1)
        self.aux, self.main = head(classes), head(classes)

    def forward(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        fine = self.stem(images)
        coarse = self.down(fine)
        merged = self.merge(torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1))
        return [self.aux(fine)], [self.main(merged), self.main(coarse)]


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dtrain.export(TwoHeads(2, float(sys.argv[2])), torch.rand(2, 3, 64, 64), sys.argv[1])
