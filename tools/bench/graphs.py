"""Configures torch.compile's reduce-overhead mode for DDP, and checks that it replays CUDA graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._dynamo import config as dynamo_config
from torch._dynamo.utils import counters
from torch._inductor import config as inductor_config

PASSES = 3
"""The steps that each shape needs: the first runs eagerly, the second records a graph, and the third replays
it.
"""


def allow_shapes(count: int) -> None:
    """Raises Dynamo's recompile limit.

    At the default of 8, further shapes would run eagerly with only a warning.
    """
    dynamo_config.recompile_limit = max(2 * count, 64)
    dynamo_config.accumulated_recompile_limit = 16 * dynamo_config.recompile_limit
    dynamo_config.fail_on_recompile_limit_hit = True
    inductor_config.triton.cudagraph_dynamic_shape_warn_limit = None


def varying_axes(batches: Sequence[Sequence[Tensor]]) -> list[list[int]]:
    """Returns, for each tensor of a batch, the axes whose size differs between batches."""
    return [
        [axis for axis in range(tensors[0].dim()) if len({tensor.shape[axis] for tensor in tensors}) > 1]
        for tensors in zip(*batches, strict=True)
    ]


def mark_dynamic(tensors: Sequence[Tensor], axes: Sequence[Sequence[int]]) -> None:
    """Marks only `axes` as dynamic. Unlike dynamic=True, this keeps widths and Python numbers constant."""
    for tensor, tensor_axes in zip(tensors, axes, strict=True):
        for axis in tensor_axes:
            torch._dynamo.maybe_mark_dynamic(tensor, axis)


def recording_count() -> int:
    """Returns a counter that rises whenever Inductor records a CUDA graph."""
    return int(counters["inductor"]["cudagraph_recorded_non_static_inputs"])


def replay_problem(task: str, recordings_before_clock: int) -> str | None:
    """Returns why the timed steps were not pure CUDA graph replays, or None if they were."""
    if not recordings_before_clock:
        return "torch.compile recorded no CUDA graph"
    if recording_count() != recordings_before_clock:
        return "torch.compile recorded a CUDA graph during the timed steps"
    # The CTC loss reads its lengths on the host, so no CUDA graph can include it.
    if counters["inductor"]["cudagraph_skips"] and task != "ctc":
        return "torch.compile left part of the model out of its CUDA graphs"
    return None
