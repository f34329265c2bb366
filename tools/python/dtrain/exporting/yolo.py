"""The heads of YOLO detectors, found without importing the libraries that they come from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from dtrain.exporting.errors import ExportError, line_of_function
from dtrain.models.yolo import BINS

if TYPE_CHECKING:
    from dtrain.exporting.tracing import Graph

#: Ultralytics' and YOLOv9's heads have these attributes.
HEAD_ATTRIBUTES = ("reg_max", "nc", "nl", "stride", "dfl")


def head_of(model: nn.Module) -> nn.Module | None:
    """Returns the head of a detector as its library builds it, and not of a module that wraps one."""
    layers = getattr(model, "model", None)
    last = layers[-1] if isinstance(layers, nn.Sequential) and len(layers) > 0 else None
    return last if all(hasattr(last, name) for name in HEAD_ATTRIBUTES) else None


def refuse_front_end(model: nn.Module) -> None:
    """Ultralytics' `YOLO` is a module too, but calling it predicts, and its `train` starts a whole run."""
    if "predictor" in vars(model) and "overrides" in vars(model):
        raise ExportError(f"This {type(model).__name__} only holds the network. Give its attribute `model`.")


def maps_of(result: Any, head: nn.Module) -> Any:
    """Returns a map for each stride, where a head has joined the cells of all strides in a dict."""
    if not isinstance(result, Mapping):
        return result
    if result.keys() != {"boxes", "scores", "feats"} or head.reg_max != BINS:
        raise ExportError(
            f"The head {type(head).__name__} gives {', '.join(result)}, with reg_max={head.reg_max}. "
            f"dtrain's loss is for boxes with reg_max={BINS} and classes alone, with NMS, as in YOLOv8 and "
            "YOLOv9. Build the model with such a head, or wrap it with its own loss for task script.",
            line_of_function(type(head).forward),
        )
    cells = torch.cat([result["boxes"], result["scores"]], 1)
    sizes = [features.shape[2:] for features in result["feats"]]
    parts = cells.split([height * width for height, width in sizes], 2)
    return [part.unflatten(2, size) for part, size in zip(parts, sizes, strict=True)]


def raw_forward(head: nn.Module) -> Callable[..., Any]:
    """Returns a forward that gives the maps in evaluation too, where the head's own decodes them."""
    forward = head.forward

    def raw(*arguments: Any) -> Any:
        with mock.patch.object(head, "training", True):
            return maps_of(forward(*arguments), head)

    return raw


@contextmanager
def giving_maps(model: nn.Module) -> Iterator[None]:
    """Makes a detector return its raw maps for a while, and trains the weights that its library would.

    Any other model stays as it is.
    """
    with ExitStack() as stack:
        if (head := head_of(model)) is not None:
            stack.enter_context(mock.patch.object(head, "forward", raw_forward(head)))
            # A checkpoint is loaded with every weight frozen. The weights of `dfl` only count the bins.
            is_from_checkpoint = not any(parameter.requires_grad for parameter in model.parameters())
            for name, parameter in model.named_parameters():
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                parameter.requires_grad_(
                    (is_from_checkpoint or parameter.requires_grad) and ".dfl" not in name
                )
        yield


def is_map(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[1] > 4 * BINS


def are_maps(outputs: Any) -> bool:
    return isinstance(outputs, list | tuple) and all(
        isinstance(one, Tensor) and is_map(one.shape) for one in outputs
    )


def main_head_last(result: Any) -> Any:
    """Puts two heads in the order that dtrain takes, if they are in a dict where one is named auxiliary."""
    if not isinstance(result, Mapping) or len(result) != 2 or not all(map(are_maps, result.values())):
        return result
    return dict(sorted(result.items(), key=lambda item: "aux" not in str(item[0]).lower()))


def parameters_behind(program: ExportedProgram, outputs: slice) -> set[str]:
    """Returns the names of the parameters that some of a graph's outputs are computed from."""
    waiting = list(program.graph.output_node().all_input_nodes[outputs])
    seen = set(waiting)
    while waiting:
        found = set(waiting.pop().all_input_nodes) - seen
        seen |= found
        waiting += found
    names = {node.name for node in seen}
    specs = program.graph_signature.input_specs
    return {str(one.target) for one in specs if one.kind is InputKind.PARAMETER and one.arg.name in names}


def refuse_main_head_first(model: nn.Module, training: "Graph", evaluation: "Graph") -> None:
    """Raises ExportError if two heads train, and the one that evaluation keeps is the first of them."""
    heads = [name.rpartition(".")[0] for name in training.output_names]
    if len(set(heads)) != 2 or not all(map(is_map, training.output_shapes)):
        return
    split = heads.index(heads[-1])
    first, last = (parameters_behind(training.program, part) for part in (slice(split), slice(split, None)))
    used = parameters_behind(evaluation.program, slice(None))
    if first <= used and not last <= used:
        raise ExportError(
            "Of the two heads that the model returns in training, it keeps the first in evaluation, but "
            'dtrain takes the last for the main one. Return {"main": maps, "aux": maps} in training.',
            line_of_function(model.forward),
        )
