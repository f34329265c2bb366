"""Stand-ins, for the time of tracing, for code that would fix a size or read a value for no good reason."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dtrain.exporting.errors import is_users

aten = torch.ops.aten
LIBRARY = torch.library.Library("dtrain_export", "FRAGMENT")
#: For each stand-in, the operator of ATen that takes its place again after tracing.
OPERATORS: dict[Any, Any] = {}


def stand_in(operator: Any, shapes: Callable[..., Any]) -> Any:
    """Defines an operator like `operator`, whose outputs in tracing are those that `shapes` makes."""
    schema = str(operator._schema)
    name = operator._schema.name.removeprefix("aten::")
    LIBRARY.define(name + schema[schema.index("(") :].replace("int steps", "SymInt steps"))
    torch.library.register_fake(f"dtrain_export::{name}", shapes, lib=LIBRARY)
    twin = getattr(torch.ops.dtrain_export, name).default
    OPERATORS[twin] = operator
    return twin


def recurrent_shapes(x: Tensor, hidden: Tensor | list[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    states = hidden if isinstance(hidden, list) else [hidden]
    directions = 2 if settings[-2] else 1
    outputs = x.new_empty((x.shape[0], x.shape[1], directions * states[0].shape[2]))
    return outputs, *(state.new_empty(state.shape) for state in states)


def linspace_shapes(_start: float, _end: float, steps: int, **options: Any) -> Tensor:
    return torch.empty(steps, dtype=options.get("dtype"), device=options.get("device"))


def ctc_shapes(log_probs: Tensor, *settings: Any) -> Tensor:
    is_reduced = len(settings) < 5 or settings[4] != 0
    return log_probs.new_empty(() if is_reduced else (log_probs.shape[1],))


RECURRENT = {
    getattr(torch, name): stand_in(getattr(aten, name).input, recurrent_shapes)
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}
LINSPACE = stand_in(aten.linspace.default, linspace_shapes)
CTC_LOSS = stand_in(aten.ctc_loss.Tensor, ctc_shapes)


def ctc_loss(
    *tensors: Tensor, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
) -> Tensor:
    loss: Tensor = CTC_LOSS(*tensors, blank, ["none", "mean", "sum"].index(reduction), zero_infinity)
    return loss


def write_data(tensor: Tensor, values: Tensor) -> None:
    tensor.detach().copy_(values.detach())


class StandIns(TorchFunctionMode):
    """Replaces operators as the model calls them, and calls `after_each` after every operator."""

    def __init__(self, after_each: Callable[[], None]) -> None:
        super().__init__()
        self.after_each = after_each
        self.last_draw: Tensor | None = None

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The branches of torch.cond are traced by Dynamo, which would trace this method too.
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        # A layerdrop of 0 still asks whether a random number is below it.
        is_less = function in (Tensor.lt, Tensor.__lt__)
        if is_less and args[0] is self.last_draw and isinstance(args[1], int | float) and args[1] <= 0:
            return False
        result = self.replacement(function, args)(*args, **(kwargs or {}))
        if function is torch.rand and result.dim() == 0:
            self.last_draw = result
        self.after_each()
        return result

    @staticmethod
    def replacement(function: Any, args: Any) -> Any:
        # Export takes the `data` of a buffer for a tensor from outside the model.
        if function == Tensor.data.__get__:  # type: ignore[attr-defined]
            return Tensor.detach
        if function == Tensor.data.__set__:  # type: ignore[attr-defined]
            return write_data
        # A packed sequence has its batch sizes as a further tensor, and so its weights one place later.
        if function in RECURRENT and isinstance(args[3], bool):
            return RECURRENT[function]
        if function is torch.linspace and not any(isinstance(value, Tensor) for value in args):
            return LINSPACE
        if function is nn.functional.ctc_loss and all(isinstance(value, Tensor) for value in args):
            return ctc_loss
        return function


def symbolic_len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() > 0 else builtins.len(value)


@contextmanager
def python_stand_ins(model: nn.Module) -> Iterator[None]:
    """Lets len(x) stay a size that varies, and keeps PyTorch's own checks from reading values."""
    forwards = [type(module).forward for module in model.modules()]
    namespaces = {
        id(forward.__globals__): forward.__globals__
        for forward in forwards
        if isinstance(forward, FunctionType) and is_users(forward.__code__.co_filename)
    }
    with ExitStack() as stack:
        for namespace in namespaces.values():
            if namespace.setdefault("len", symbolic_len) is symbolic_len:
                stack.callback(namespace.pop, "len")
        stack.enter_context(mock.patch.object(torch.distributions.Distribution, "_validate_args", False))
        # The answer is only a hint: the mask is applied either way.
        stack.enter_context(
            mock.patch.object(
                nn.modules.transformer,
                "_detect_is_causal_mask",
                lambda _mask, is_causal=None, _size=None: is_causal is True,
            )
        )
        yield
