"""Refuses parameters that dtrain could not train as PyTorch does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.exporting.errors import ExportError, line_of_function
from dtrain.exporting.habits import line_that_changes


def refuse_unusable_tensors(model: nn.Module) -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ExportError("The model has no parameter to train. Call model.requires_grad_().")
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.is_meta:
            raise ExportError(f"{name} is on the meta device. Load the model's weights first.")
        if tensor.layout != torch.strided or tensor.is_quantized or type(tensor.data) is not Tensor:
            raise ExportError(f"{name} is sparse, quantised or of a tensor subclass. Make it a plain tensor.")
        if tensor.is_complex():
            raise ExportError(
                f"{name} is complex, which a checkpoint cannot hold. Keep it as real numbers, and call "
                "torch.view_as_complex in forward."
            )
        if isinstance(tensor, nn.Parameter) and tensor.requires_grad and tensor.dtype != torch.float32:
            raise ExportError(
                f"The parameter {name} is {tensor.dtype}, but dtrain trains float32 weights. Call "
                "model.float(); for faster matrix multiplies, give --run.precision mixed."
            )


def refuse_shared_memory(
    model: nn.Module, parameters: Mapping[str, Tensor], others: Mapping[str, Tensor]
) -> None:
    """Refuses a tensor that is a view of a trained parameter, and so would change with it only in PyTorch."""

    def extent(tensor: Tensor) -> tuple[int, int]:
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()

    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    tensors = [(*extent(tensor), name) for name, tensor in {**others, **parameters}.items() if tensor.numel()]
    furthest, owner = 0, ""
    for begin, end, name in sorted(tensors):
        if begin < furthest and trained & {owner, name}:
            raise ExportError(
                f"{name} and {owner} share their memory, which a graph would not. Tie weights by giving both "
                "layers the same Parameter, and take any transpose or other view within forward.",
                line_of_function(type(model).__init__),
            )
        furthest, owner = max((furthest, owner), (end, name))


@contextmanager
def refusing_changes(
    model: nn.Module, originals: Mapping[str, Tensor], again: Callable[[], Any]
) -> Iterator[None]:
    """Refuses a model whose parameters are changed by the code within, which `again` repeats."""
    addresses = {name: parameter.data_ptr() for name, parameter in model.named_parameters()}
    yield
    for name, parameter in model.named_parameters():
        before = originals.get(name)
        if before is not None and parameter.data_ptr() == addresses[name] and parameter.data.equal(before):
            continue

        def read(parameter: Tensor = parameter) -> Any:
            return parameter.data_ptr(), parameter._version, float(parameter.detach().double().sum())

        raise ExportError(
            f"The model changes its parameter {name} itself, or that has NaN in it. Only the optimizer "
            "can change one alike on all ranks. Make it a buffer, or work on a copy, as in "
            "F.linear(x, self.weight * mask).",
            line_that_changes(read, again) or line_of_function(model.forward),
        )
