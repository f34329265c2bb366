"""Watches a model run, and refuses the habits that export without an error and then train otherwise."""

import importlib.util
import itertools
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.exporting.errors import ExportError, current_line, is_users, line_of_function, quoted

#: The GPU check exports a model on machines that have only PyTorch.
HAS_NUMPY = importlib.util.find_spec("numpy") is not None
if HAS_NUMPY:
    import numpy as np

HOOK = "has a backward hook, which the graph would drop. Remove it; to clip gradients, give optim.clip."
FUNCTION = (
    "The model calls the autograd.Function {}, whose backward the graph would drop. Write it in plain "
    "operators, as x + (f(x) - x).detach() for a straight-through estimator."
)
CHECKPOINT = (
    "The model calls torch.utils.checkpoint, which the graph would drop. Give model.recompute instead."
)
AUTOGRAD = "The model takes gradients within forward, which a graph cannot. Save it with torch.jit.script."
RANDOM = (
    "The model draws from {}, and the graph would keep one draw for good. Use torch.rand and torch.where."
)
CLOCK = "The model reads the clock, and the graph would keep one reading for good. Remove that."
STATE = (
    "forward changes {}, which the graph would keep as it is now. Make it a tensor, and register it with "
    "register_buffer; or remove it."
)
#: The backward of each of these Functions is only the derivative of its forward.
PLAIN_FUNCTIONS = {
    ("torch.utils.checkpoint", "_NoopSaveInputs"),
    ("torch._higher_order_ops.cond", "CondAutogradOp"),
    ("transformers.models.bloom.modeling_bloom", "GeLUFunction"),
}
#: Lists, dicts and plain objects are searched for state down to this depth, and up to this length.
MAX_DEPTH = 3
MAX_ITEMS = 1000


def refuse_registered_hooks(model: nn.Module) -> None:
    for name, module in model.named_modules():
        for hook in [*module._backward_hooks.values(), *module._backward_pre_hooks.values()]:
            raise ExportError(f"The module {name or type(model).__name__} {HOOK}", line_of_function(hook))
    for name, parameter in model.named_parameters():
        for hooks in (parameter._backward_hooks, parameter._post_accumulate_grad_hooks):
            for hook in (hooks or {}).values():
                raise ExportError(f"The parameter {name} {HOOK}", line_of_function(hook))


def problem_with_call(frame: FrameType) -> str | None:
    code = frame.f_code
    if code is torch.autograd.Function.apply.__func__.__code__:  # type: ignore[attr-defined]
        name = frame.f_locals["cls"].__name__
        if not torch.is_grad_enabled() or (frame.f_locals["cls"].__module__, name) in PLAIN_FUNCTIONS:
            return None
        return CHECKPOINT if name == "CheckpointFunction" else FUNCTION.format(name)
    if code is Tensor.register_hook.__code__:
        return f"A tensor in forward {HOOK}"
    return AUTOGRAD if code in (torch.autograd.grad.__code__, torch.autograd.backward.__code__) else None


def problem_with_builtin(function: Any, caller: FrameType) -> str | None:
    while caller.f_code.co_filename == random.__file__ and caller.f_back:
        caller = caller.f_back
    if not is_users(caller.f_code.co_filename):
        return None
    if isinstance(getattr(function, "__self__", None), random.Random):
        return RANDOM.format("Python's random")
    is_clock = function in (time.time, time.time_ns, time.monotonic, time.perf_counter)
    return CLOCK if is_clock else None


@contextmanager
def refusing_calls() -> Iterator[None]:
    """Raises ExportError at its end if the code within has called something that a graph cannot hold."""
    found: list[ExportError] = []

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        if found or event not in ("call", "c_call"):
            return
        problem = problem_with_call(frame) if event == "call" else problem_with_builtin(function, frame)
        if problem:
            found.append(ExportError(problem, current_line()))

    before = sys.getprofile()
    # torch.cond calls torch.compile, which would try to compile the watching too.
    with torch.compiler.set_stance("force_eager"):
        sys.setprofile(on_call)
        try:
            yield
        finally:
            sys.setprofile(before)
    if found:
        raise found[0]


def fingerprint(value: Any, depth: int = 0) -> Any:
    """Returns something that can be compared, and that changes when `value` does."""
    if isinstance(value, bool | int | float | str | itertools.count) or (
        HAS_NUMPY and isinstance(value, np.generic)
    ):
        return repr(value)
    if isinstance(value, nn.Module | nn.Parameter | ModuleType | FunctionType | type) or depth > MAX_DEPTH:
        return None
    if isinstance(value, Tensor):
        is_plain = value.layout == torch.strided and not value.is_meta and not value.is_complex()
        return repr(float(value.detach().sum(dtype=torch.float64))) if is_plain else None
    if HAS_NUMPY and isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if HAS_NUMPY and isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if HAS_NUMPY and isinstance(value, np.random.RandomState):
        return fingerprint(value.get_state())
    if isinstance(value, dict | list | tuple):
        items = list(value.values() if isinstance(value, dict) else value)
        return len(items), [fingerprint(item, depth + 1) for item in items[:MAX_ITEMS]]
    return fingerprint(vars(value), depth) if hasattr(value, "__dict__") else None


def python_state(model: nn.Module) -> dict[str, Callable[[], Any]]:
    """Returns a reader for each place outside the buffers where a model may keep state."""

    def reader(holder: Any, name: str) -> Callable[[], Any]:
        return lambda: fingerprint(holder.get(name))

    places = {"NumPy's random": lambda: fingerprint(np.random.get_state())} if HAS_NUMPY else {}
    of_every_module = vars(nn.Module())
    for path, module in model.named_modules():
        for name in vars(module).keys() - of_every_module.keys():
            places[f"the attribute {f'{path}.' if path else ''}{name}"] = reader(vars(module), name)
    for kind in {type(module) for module in model.modules()}:
        forward = kind.forward
        if not isinstance(forward, FunctionType) or not is_users(forward.__code__.co_filename):
            continue
        for name in forward.__code__.co_names:
            places[f"{kind.__name__}.{name}"] = reader(vars(kind), name)
            places[f"the global {name} of {kind.__module__}"] = reader(forward.__globals__, name)
    return places


def line_that_changes(read: Callable[[], Any], run: Callable[[], Any]) -> str:
    """Runs the model a line at a time, and returns the first line after which `read` gives another value."""
    before = read()
    last, found = ("", 0), ""

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal last, found
        if found or not is_users(frame.f_code.co_filename):
            return None
        if last[0] and read() != before:
            found = quoted(*last)
        elif event == "line":
            last = frame.f_code.co_filename, frame.f_lineno
        return on_line

    tracer = sys.gettrace()
    sys.settrace(on_line)
    try:
        run()
    finally:
        sys.settrace(tracer)
    return found


def refuse_python_state(model: nn.Module, run: Callable[[], Any]) -> None:
    """Refuses state that changes when the same call is repeated. A cache, once filled, does not."""
    places = python_state(model)
    before = {name: read() for name, read in places.items()}
    run()
    for name, read in places.items():
        if read() != before[name]:
            problem = RANDOM if name == "NumPy's random" else STATE
            raise ExportError(problem.format(name), line_that_changes(read, run))
