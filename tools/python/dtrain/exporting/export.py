"""`dtrain.export`: traces a model in training and in evaluation, checks both graphs, and saves them."""

import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.exporting import habits, huggingface, parameters, yolo
from dtrain.exporting.archive import write_archive
from dtrain.exporting.comparison import Comparison
from dtrain.exporting.conditions import Condition
from dtrain.exporting.errors import ExportError, line_of_error, summary
from dtrain.exporting.example import Example
from dtrain.exporting.flat_model import PREFIX, Call
from dtrain.exporting.restoring import buffers_restored, left_as_found, state_restored
from dtrain.exporting.shapes import ShapeTrials
from dtrain.exporting.tracing import Graph, trace

#: The batch size that is traced, and the number of steps that are compared at that size.
TRACED_BATCH = 3
STEPS = 3


def unwrapped(model: nn.Module) -> nn.Module:
    """Returns the module inside DDP's and torch.compile's wrappers."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    inner = getattr(model, "_modules", {}).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def check_model(model: nn.Module, example: Example) -> None:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        example.call(model, example.tensors)
    parameters.refuse_unusable_tensors(model)
    parameters.refuse_shared_memory(model, dict(model.named_parameters()), dict(model.named_buffers()))
    habits.refuse_registered_hooks(model)
    huggingface.refuse_random_switches(model)
    if any(isinstance(part, nn.SyncBatchNorm) for part in model.modules()):
        warnings.warn("A graph has only plain BatchNorm. Give model.sync_norm = true.", stacklevel=4)


def watch(model: nn.Module, call: Call, originals: dict[str, Tensor]) -> None:
    """Runs the model itself, refuses its bad habits, and notes the buffers that it assigns to."""

    def run(tensors: list[Tensor]) -> None:
        torch.manual_seed(0)
        with buffers_restored(model):
            before = [(m, name, buffer) for m in model.modules() for name, buffer in m._buffers.items()]
            inputs = [tensor.clone() for tensor in tensors]
            with habits.refusing_calls():
                call.output_shapes = [list(output.shape) for output in call(model, inputs)]
            call.reassigned = [
                (module, name) for module, name, buffer in before if module._buffers[name] is not buffer
            ]

    tensors = call.example.resized(call.example.sizes(TRACED_BATCH))
    try:
        with parameters.refusing_changes(model, originals, again=lambda: run(tensors)):
            run(tensors)
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(
            f"The model itself fails on {TRACED_BATCH} samples of the example ({summary(error)}). It must "
            "take any number of samples, on the first axis.",
            line_of_error(error),
        ) from error
    habits.refuse_python_state(model, lambda: run(tensors))


def checked_graph(model: nn.Module, example: Example, originals: dict[str, Tensor]) -> Graph:
    call = Call(example)
    # A cache that this run fills must be empty again for the trace, or it would become a constant.
    with state_restored(model):
        watch(model, call, originals)
    sizes = example.sizes(TRACED_BATCH)
    with state_restored(model):
        graph = trace(model, call, sizes)
    constants = {
        name.removeprefix(PREFIX): value
        for name, value in graph.program.constants.items()
        if isinstance(value, Tensor)
    }
    parameters.refuse_shared_memory(model, originals, constants)
    comparison = Comparison(model, call, graph)
    if difference := comparison.difference(sizes, STEPS if model.training else 1):
        raise ExportError(
            f"In {'training' if model.training else 'evaluation'}, {difference.what}. Look for state outside "
            "the buffers, for .data, and for values that pass through Python or NumPy.",
            difference.line,
        )
    ShapeTrials(comparison, sizes).run()
    if limit := huggingface.most_positions(model):
        for index, name in enumerate(example.names):
            if name.endswith("input_ids") and (index, 1) in sizes:
                graph.conditions.append(Condition.on((index, 1), example.text_of((index, 1)), "<=", limit))
    return graph


def export(model: nn.Module, example: Any, path: str | os.PathLike[str]) -> None:
    """Writes `model` to a .pt2 file, which dtrain trains when it is given as model.file.

    `example` is one batch: a tuple of tensors, or a dict by argument name. The model is left as it was.
    Raises ExportError, with the model's line, wherever the graph would train otherwise than the model.
    """
    model = unwrapped(model)
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ExportError(f"The model is a {type(model).__name__}. Give the nn.Module itself.")
    yolo.refuse_front_end(model)
    with yolo.giving_maps(model):
        write_checked(model, Example.of(model, example), Path(path))


def write_checked(model: nn.Module, batch: Example, path: Path) -> None:
    check_model(model, batch)
    with left_as_found(model) as originals, huggingface.switched_for_export(model):
        # A part that was put in evaluation mode within a model that trains, such as a backbone, stays so.
        if not model.training:
            model.train()
        training = checked_graph(model, batch, originals)
        model.eval()
        evaluation = checked_graph(model, batch, originals)
    yolo.refuse_main_head_first(model, training, evaluation)
    in_state_dict = model.state_dict().keys()
    contract = {
        "arguments": [
            {"name": name, "shape": list(tensor.shape)}
            for name, tensor in zip(batch.names, batch.tensors, strict=True)
        ],
        "tokens": huggingface.special_tokens(model),
        "non_persistent": [
            name for name, _ in model.named_buffers(remove_duplicate=False) if name not in in_state_dict
        ],
    }
    graphs = {
        mode: {
            "outputs": graph.output_names,
            "output_shapes": graph.output_shapes,
            "conditions": [one.to_json() for one in graph.conditions],
        }
        for mode, graph in [("training", training), ("evaluation", evaluation)]
    }
    write_archive(path, model, training.program, evaluation.program, contract | graphs)
