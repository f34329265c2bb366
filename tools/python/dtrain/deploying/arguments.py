"""Gives a batch's fields to a user's model, by the rules of src/models/exported/arguments.cpp."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dtrain.deploying.user_model import Argument
from dtrain.models.conformer import frame_mask

MASKS = ("attention_mask", "decoder_attention_mask")


@dataclass
class Source:
    """What one argument is made from."""

    field: int
    part: Literal["values", "lengths", "mask", "zeros"] = "values"

    def make(self, fields: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
        """`fields` has each field's values, and its lengths if it is ragged."""
        values, lengths = fields[self.field]
        if self.part == "values":
            return values
        if self.part == "zeros":
            return torch.zeros(values.shape[:2])
        lengths = torch.full(values.shape[:1], values.shape[1]) if lengths is None else lengths
        return lengths if self.part == "lengths" else frame_mask(lengths, values.shape[1])


def sources_of(arguments: Sequence[Argument], is_ragged: Mapping[str, bool]) -> list[Source]:
    """`is_ragged` has the input fields in order, by name."""
    fields, names = list(is_ragged), [argument.name for argument in arguments]
    in_order = [index for index, name in enumerate(fields) if name not in MASKS or name not in names]
    waiting = deque(in_order)
    # The fields that have been given, and whose lengths have not.
    measurable: deque[int] = deque()
    sources = []
    for argument in arguments:
        name = argument.name
        could_be_lengths = len(argument.shape) == 1 and not argument.dtype.is_floating_point
        is_lengths = ("len" in name and name not in fields) or (not waiting and name != "labels")
        if name in MASKS and name in fields:
            sources.append(Source(fields.index(name)))
        elif name in MASKS:
            sources.append(Source(in_order[-1 if name.startswith("decoder") else 0], "mask"))
        elif name == "token_type_ids" and not waiting:
            sources.append(Source(in_order[0], "zeros"))
        elif could_be_lengths and measurable and is_lengths:
            sources.append(Source(measurable.popleft(), "lengths"))
        else:
            sources.append(Source(field := waiting.popleft()))
            measurable += [field] if is_ragged[fields[field]] else []
    return sources
