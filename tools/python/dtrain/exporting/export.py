"""`dtrain.export`: traces a model in training and in evaluation, checks both graphs, and saves them."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.exporting import habits, huggingface
from dtrain.exporting.archive import write_archive
from dtrain.exporting.comparison import Comparison, buffers_restored, state_restored
from dtrain.exporting.conditions import Condition
from dtrain.exporting.errors import ExportError, line_of_error, summary
from dtrain.exporting.example import Example
from dtrain.exporting.flat_model import Call
from dtrain.exporting.shapes import ShapeTrials
from dtrain.exporting.tracing import Graph, trace

if habits.HAS_NUMPY:
    import numpy as np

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
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ExportError("The model has no parameter to train. Call model.requires_grad_().")
    for name, parameter in model.named_parameters():
        if parameter.is_meta:
            raise ExportError(f"The parameter {name} is on the meta device. Load the model's weights first.")
        if parameter.requires_grad and parameter.dtype != torch.float32:
            raise ExportError(
                f"The parameter {name} is {parameter.dtype}, but dtrain trains float32 weights. Call "
                "model.float(); for faster matrix multiplies, give --run.precision mixed."
            )
    for name, buffer in model.named_buffers():
        if buffer.is_complex():
            raise ExportError(
                f"The buffer {name} is complex, which a checkpoint cannot hold. Keep it as real numbers, and "
                "call torch.view_as_complex in forward."
            )
    habits.refuse_registered_hooks(model)
    huggingface.refuse_random_switches(model)


@contextmanager
def left_as_found(model: nn.Module) -> Iterator[None]:
    """Restores the model's modes, attributes and buffers, and the state of all random numbers."""
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if habits.HAS_NUMPY:
            stack.callback(np.random.set_state, np.random.get_state())
        with torch.random.fork_rng(devices=gpus), torch.enable_grad(), state_restored(model):
            yield


def watch(model: nn.Module, call: Call) -> None:
    """Runs the model itself, refuses its bad habits, and notes the buffers that it assigns to."""

    def run(tensors: list[Tensor]) -> None:
        torch.manual_seed(0)
        with buffers_restored(model):
            before = [(m, name, buffer) for m in model.modules() for name, buffer in m._buffers.items()]
            inputs = [tensor.clone() for tensor in tensors]
            with habits.refusing_calls():
                call(model, inputs)
            call.reassigned = [
                (module, name)
                for module, name, buffer in before
                if buffer is not None and module._buffers[name] is not buffer
            ]

    tensors = call.example.resized(call.example.sizes(TRACED_BATCH))
    try:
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


def checked_graph(model: nn.Module, example: Example) -> Graph:
    call = Call(example)
    watch(model, call)
    sizes = example.sizes(TRACED_BATCH)
    with state_restored(model):
        graph = trace(model, call, sizes)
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
    batch = Example.of(model, example)
    check_model(model, batch)
    with left_as_found(model), huggingface.switched_for_export(model):
        # A part that was put in evaluation mode within a model that trains, such as a backbone, stays so.
        if not model.training:
            model.train()
        training = checked_graph(model, batch)
        model.eval()
        evaluation = checked_graph(model, batch)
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
        mode: {"outputs": graph.output_names, "conditions": [one.to_json() for one in graph.conditions]}
        for mode, graph in [("training", training), ("evaluation", evaluation)]
    }
    write_archive(Path(path), model, training.program, evaluation.program, contract | graphs)
