"""What every task's graph has: its inputs and outputs, its metadata, and batches to trace and check it on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from dtrain.models.conformer import frame_mask

BATCH = "batch"
#: The size of each axis that varies, by its name.
Sizes = dict[str, int]


@dataclass
class Input:
    name: str
    dtype: torch.dtype
    #: The axes after the batch. One that varies has a name.
    shape: list[int | str]
    #: The range of the random values that the graph is checked on, with the end left out.
    low: float | Tensor = 0
    high: float | Tensor = 1
    #: The axis whose lengths this input holds, if it holds any.
    lengths_of: str | None = None

    def random(self, sizes: Sizes, generator: torch.Generator) -> Tensor:
        shape = [sizes[BATCH], *(sizes[axis] if isinstance(axis, str) else axis for axis in self.shape)]
        if self.lengths_of is not None:
            longest = sizes[self.lengths_of]
            return torch.linspace(longest, (longest + 1) // 2, sizes[BATCH]).to(self.dtype)
        unit = torch.rand(shape, generator=generator, dtype=torch.float64)
        return (self.low + (self.high - self.low) * unit).to(self.dtype)


def lengths_input(name: str, axis: str) -> Input:
    return Input(name, torch.int64, [], lengths_of=axis)


def real_positions(values: Tensor, lengths: Tensor) -> Tensor:
    """Returns a mask that is false in the padding, and broadcasts to the values."""
    return frame_mask(lengths, values.shape[1])[(..., *[None] * (values.dim() - 2))]


def public_parts(field: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a deployer needs to know of a field. Its statistics are applied within the graph."""
    return {key: field[key] for key in field if key not in ("mean", "deviation", "ids", "excess_tokens")}


class Pipeline(nn.Module):
    """A trained model with its task's steps before and after it. `forward` is what is traced."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__()
        self.inputs: list[Input] = []
        #: The outputs of `forward`, each with the names of those of its axes after the batch that vary.
        self.outputs: dict[str, list[str]] = {}
        #: The sizes at which `forward` is traced.
        self.traced_sizes: Sizes = {BATCH: 3}
        #: Each entry becomes JSON in the file's metadata.
        self.metadata: dict[str, Any] = {key: description[key] for key in ("task", "step", "ema")}
        #: The file's doc string, which says how to use it.
        self.instructions = ""

    def random_batch(self, sizes: Sizes) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(0)
        return tuple(one.random(sizes, generator) for one in self.inputs)

    def other_sizes(self) -> list[Sizes]:
        """Returns the sizes that the graph is checked at. The model need not take them all."""
        free = [(axis, size) for axis, size in self.traced_sizes.items() if axis != BATCH]
        halved = {axis: size // 2 + 1 for axis, size in free}
        return [
            *(self.traced_sizes | {BATCH: batch} for batch in (1, 2)),
            *({BATCH: batch} | halved for batch in (1, 5)),
            *(
                self.traced_sizes | {BATCH: 2, axis: 2 * size + more}
                for axis, size in free
                for more in (0, 3)
            ),
            {BATCH: 2} | {axis: 1 for axis, _ in free},
        ]

    def expected(self, *batch: Tensor) -> tuple[Tensor, ...]:
        """Returns what the graph must give after `wrap`."""
        outputs: tuple[Tensor, ...] = self(*batch)
        return outputs

    def wrap(self, model: ir.Model) -> ir.Model:
        """Adds the steps that cannot be traced."""
        return model

    def add_choices(self, model: ir.Model) -> ir.Model:
        """Adds the last steps, where rounding decides among outputs. The graph is checked before these."""
        return model
