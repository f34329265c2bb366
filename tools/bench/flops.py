"""Counts the FLOPs of a PyTorch model's forward and backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode


def convolution_backward(output: torch.Size, _: torch.Size, weight: torch.Size, *rest: Any, **__: Any) -> int:
    """Counts each gradient as one forward pass. PyTorch's own formula ignores a convolution's groups.

    The last argument says which gradients are wanted. No workload has a transposed convolution.
    """
    return int(2 * output.numel() * weight[1:].numel() * sum(rest[-1][:2]))


def count_flops(loss: nn.Module, tensors: Sequence[Tensor]) -> int:
    formulas = {torch.ops.aten.convolution_backward: convolution_backward}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        loss(*tensors).backward()
    return int(counter.get_total_flops())
