"""A model as a function from a tuple of tensors to a tuple of tensors, which is the form that is exported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dtrain.exporting.errors import ExportError, line_of_function
from dtrain.exporting.example import Example
from dtrain.exporting.huggingface import speech_outputs
from dtrain.exporting.yolo import main_head_last

#: The names in a FlatModel's graph begin with this.
PREFIX = "model."


def named_outputs(result: Any) -> dict[str, Tensor]:
    """Returns the tensors in a model's result that a task may use. The logits come first."""
    if is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    is_mapping = isinstance(result, Mapping)
    if is_mapping and "loss" in result and "count" in result:
        numbers = int | float | torch.SymInt | torch.SymFloat
        return {
            name: torch.full((), cast(float, value)) if isinstance(value, numbers) else value
            for name, value in result.items()
            if isinstance(value, numbers | Tensor)
        }
    logits = result.get("logits") if is_mapping else getattr(result, "logits", None)
    if isinstance(logits, Tensor):
        fields = result if is_mapping else getattr(result, "_asdict", lambda: vars(result))()
        lengths = {name: value for name, value in fields.items() if "len" in name and torch.is_tensor(value)}
        return {"logits": logits} | lengths
    leaves, _ = pytree.tree_flatten_with_path(dict(result) if is_mapping else result)
    return {
        ".".join(str(getattr(step, "key", step)).strip("[].") for step in path) or "output": leaf
        for path, leaf in leaves
        if isinstance(leaf, Tensor)
    }


@dataclass
class Call:
    """Calls a model with an example's tensors. It is no module, so export lets it keep notes."""

    example: Example
    #: The buffers that forward assigns new tensors to, by their modules and their names in those.
    reassigned: list[tuple[nn.Module, str]] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    #: The outputs' shapes at the sizes that are traced.
    output_shapes: list[list[int]] = field(default_factory=list)

    def __call__(self, model: nn.Module, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs = named_outputs(main_head_last(self.example.call(model, tensors)))
        if not outputs:
            raise ExportError(
                "forward returns no tensor. Return one, a tuple or a dict of them, or an object with logits.",
                line_of_function(model.forward),
            )
        outputs = speech_outputs(model, dict(zip(self.example.names, tensors, strict=True)), outputs)
        self.output_names = list(outputs)
        return tuple(outputs.values())

    def with_buffers_in_place(self, run: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Turns `self.total = self.total + x`, which a graph would lose, into a write to the old buffer."""
        registered = [(module, name, module._buffers[name]) for module, name in self.reassigned]
        # The model works on copies, since backward may need the values from before the write.
        for module, name, buffer in registered:
            module._buffers[name] = None if buffer is None else buffer.clone()
        outputs = run()
        for module, name, buffer in registered:
            # A buffer that begins as None can only be a cache.
            if buffer is not None:
                buffer.copy_(module.get_buffer(name).detach())
            module._buffers[name] = buffer
        return outputs


class FlatModel(nn.Module):
    def __init__(self, model: nn.Module, run: Callable[[nn.Module, Sequence[Tensor]], Any]) -> None:
        super().__init__()
        self.model = model
        self.run = run

    def forward(self, tensors: tuple[Tensor, ...]) -> Any:
        return self.run(self.model, tensors)
