"""The example batch: its tensors by name, how forward is called with them, and copies at other shapes."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dtrain.exporting.errors import ExportError, line_of_function

#: An axis is named by its tensor's index in the example, and its own index in that tensor.
Axis = tuple[int, int]
Sizes = dict[Axis, int]


def bound_arguments(model: nn.Module, example: Any) -> inspect.BoundArguments:
    signature = inspect.signature(model.forward)
    try:
        if not isinstance(example, Mapping):
            return signature.bind(*(example if isinstance(example, tuple | list) else [example]))
        needed = [
            name
            for name, parameter in signature.parameters.items()
            if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        takes_the_dict = len(needed) == 1 and not any(name in signature.parameters for name in example)
        return signature.bind(dict(example)) if takes_the_dict else signature.bind(**example)
    except TypeError as error:
        raise ExportError(
            f"The example does not fit forward: {error}. Give one batch, as a tuple of tensors or as a dict "
            "by argument name, with no targets unless forward takes them.",
            line_of_function(model.forward),
        ) from None


def name_of(path: pytree.KeyPath) -> str:
    """Names a tensor by its argument, or by its key if it is in a dict."""
    return next(str(step.key) for step in reversed(path) if isinstance(step, pytree.MappingKey))


@dataclass
class Example:
    names: list[str]
    tensors: list[Tensor]
    signature: inspect.Signature
    #: The flattened arguments, of which those that are no tensors become constants of the graph.
    leaves: list[Any]
    structure: pytree.TreeSpec

    @staticmethod
    def of(model: nn.Module, example: Any) -> "Example":
        bound = bound_arguments(model, example)
        leaves, structure = pytree.tree_flatten_with_path(dict(bound.arguments))
        named = [(name_of(path), leaf) for path, leaf in leaves if isinstance(leaf, Tensor)]
        if not named or any(hasattr(leaf, "__array__") and not torch.is_tensor(leaf) for _, leaf in leaves):
            raise ExportError("The example must be made of tensors. Convert arrays with torch.as_tensor.")
        for name, tensor in named:
            if tensor.dim() == 0 or tensor.numel() == 0 or len(tensor) != len(named[0][1]):
                raise ExportError(
                    f"The example's {name} has the shape {list(tensor.shape)}, but every tensor must have "
                    "the batch as its first axis, and not be empty. Give one batch."
                )
        device = next(model.parameters(), named[0][1]).device
        tensors = [tensor.detach().to(device) for _, tensor in named]
        leaf_values = [leaf for _, leaf in leaves]
        return Example([name for name, _ in named], tensors, bound.signature, leaf_values, structure)

    def call(self, model: nn.Module, tensors: Sequence[Tensor]) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        bound = inspect.BoundArguments(self.signature, pytree.tree_unflatten(leaves, self.structure))
        return model(*bound.args, **bound.kwargs)

    def sizes(self, batch: int) -> Sizes:
        return {
            (index, axis): size if axis > 0 else batch
            for index, tensor in enumerate(self.tensors)
            for axis, size in enumerate(tensor.shape)
        }

    def text_of(self, axis: Axis) -> str:
        return f"{self.names[axis[0]]}.shape[{axis[1]}]"

    def resized(self, sizes: Sizes, first_sample: int = 0) -> list[Tensor]:
        """Returns the example cut short or repeated along each axis, with its lengths made to fit."""
        tensors = []
        for index, tensor in enumerate(self.tensors):
            for axis, size in enumerate(tensor.shape):
                places = torch.arange(sizes[index, axis], device=tensor.device)
                tensor = tensor.index_select(axis, (places + (first_sample if axis == 0 else 0)) % size)
            if (sequence := self.sequence_of(index)) is not None:
                longest = sizes[sequence, 1]
                tensor = tensor.clamp(max=longest)
                tensor[tensor.argmax()] = longest
            tensors.append(tensor)
        return tensors

    def sequence_of(self, index: int) -> int | None:
        """Returns the index of the tensor whose lengths this tensor holds, if it holds any."""
        name, tensor = self.names[index], self.tensors[index]
        if tensor.dim() != 1 or tensor.is_floating_point() or "len" not in name:
            return None
        sequences = [
            other
            for other, values in enumerate(self.tensors)
            if values.dim() > 1 and int(tensor.max()) <= values.shape[1]
        ]
        return min(
            sequences,
            key=lambda other: (not name.startswith(self.names[other]), self.tensors[other].shape[1]),
            default=None,
        )
