"""dtrain's ResNet-18 and ResNet-50 in PyTorch, with torchvision's parameter names."""

import torch.nn.functional as F
from torch import Tensor, nn

from dtrain.models.base import BuiltInModel

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        narrow = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        shapes = narrow if bottleneck else [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.units = [(convolution(*shape), nn.BatchNorm2d(shape[1])) for shape in shapes]
        for number, (conv, norm) in enumerate(self.units, 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.extend(
                [convolution(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number, (conv, norm) in enumerate(self.units):
            y = norm(conv(y.relu_() if number else y))
        return y.add_(self.downsample(x)).relu_()


class ResNet(BuiltInModel):
    """A ResNet on inputs of [batch, height, width, channels]."""

    def __init__(self, name: str, channels: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.conv1 = convolution(channels, width, 7, 2)
        self.bn1 = nn.BatchNorm2d(width)
        self.stages = [nn.Sequential() for _ in DEPTHS[name]]
        channels = width
        for number, (stage, depth) in enumerate(zip(self.stages, DEPTHS[name], strict=True)):
            for place in range(depth):
                block = Block(channels, width << number, 2 if number and not place else 1, name == "resnet50")
                stage.append(block)
                channels = block.outputs
            self.add_module(f"layer{number + 1}", stage)
        self.fc = nn.Linear(channels, outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        for stage in self.stages:
            x = stage(x)
        outputs: Tensor = self.fc(self.dropout(x.mean((2, 3))))
        return outputs
