"""Undoes what running a model does to it, so that each trial starts alike and the model is unharmed."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from dtrain.exporting.habits import HAS_NUMPY

if HAS_NUMPY:
    import numpy as np


@contextmanager
def buffers_restored(model: nn.Module) -> Iterator[None]:
    saved = [
        (module, name, buffer, None if buffer is None else buffer.detach().clone())
        for module in model.modules()
        for name, buffer in module._buffers.items()
    ]
    try:
        yield
    finally:
        for module, name, buffer, values in saved:
            module._buffers[name] = buffer
            if buffer is not None and values is not None and not torch.equal(buffer, values):
                buffer.data = values
            if buffer is not None and buffer.grad_fn is not None:
                buffer.detach_()


@contextmanager
def state_restored(model: nn.Module) -> Iterator[None]:
    """Restores buffers and plain attributes. Swin, for one, shrinks its windows for good on a small image."""
    of_every_module = vars(nn.Module()).keys()
    dicts = [vars(module) for module in model.modules()]
    own = [value for one in dicts for name, value in one.items() if name not in of_every_module]
    saved_dicts = [(one, dict(one)) for one in [*dicts, *own] if type(one) is dict]
    saved_lists = [(one, list(one)) for one in own if type(one) is list]
    try:
        with buffers_restored(model):
            yield
    finally:
        for one, entries in saved_dicts:
            one.clear()
            one.update(entries)
        for items, before in saved_lists:
            items[:] = before


@contextmanager
def left_as_found(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Restores all of the model, and the state of all random numbers.

    Meanwhile the model has copies of its parameters' values. Yields the originals, by name.
    """
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    originals = {name: parameter.data for name, parameter in model.named_parameters()}
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if HAS_NUMPY:
            stack.callback(np.random.set_state, np.random.get_state())
        for name, parameter in model.named_parameters():
            stack.callback(setattr, parameter, "data", originals[name])
            parameter.data = originals[name].clone()
        with torch.random.fork_rng(devices=gpus), torch.enable_grad(), state_restored(model):
            yield originals
