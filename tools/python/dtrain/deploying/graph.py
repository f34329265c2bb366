"""Runs a graph of a .pt2 file from its JSON, so that it can be traced again with the steps around it.

PyTorch's own reader evaluates text from the file as Python, and a checkpoint may be a stranger's.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from dtrain.exporting.errors import ExportError, summary
from dtrain.exporting.stand_ins import OPERATORS, RECURRENT

Json = dict[str, Any]
aten = torch.ops.aten

#: The file numbers the element types and the memory formats from 1, in these orders.
TYPES = dict(
    enumerate(
        [
            *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
            *(torch.float16, torch.float32, torch.float64, torch.complex32, torch.complex64),
            *(torch.complex128, torch.bool, torch.bfloat16),
        ],
        1,
    )
)
FORMATS = dict(
    enumerate(
        [torch.contiguous_format, torch.channels_last, torch.channels_last_3d, torch.preserve_format], 1
    )
)
LITERALS: dict[str, Callable[[Any], Any]] = {
    "none": lambda _: None,
    "bool": bool,
    "int": int,
    "float": float,
    "complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "string": str,
    "scalar_type": TYPES.__getitem__,
    "memory_format": FORMATS.__getitem__,
    "layout": lambda _: torch.strided,
    "device": lambda _: torch.device("cpu"),
    "graph": lambda nested: partial(run, nested["graph"]),
}
KEYWORD_ARGUMENT = 2


def linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    """ATen's own would fix the number of steps to the traced one."""
    places = torch.arange(steps, dtype=torch.float64)
    return (start + (end - start) * places / places.max().clamp_min(1)).to(
        options.get("dtype") or torch.float32
    )


def squeeze(x: Tensor) -> Tensor:
    """Keeps the axes whose sizes vary, since a value of an ONNX graph has one number of axes."""
    return x.squeeze([axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size == 1])


#: What takes an operator's place in a trace. A recurrent layer's stand-in keeps it from being unrolled.
WHEN_TRACED: dict[Any, Callable[..., Any]] = {
    aten.linspace.default: linspace,
    aten.squeeze.default: squeeze,
    **{OPERATORS[stand_in]: stand_in for stand_in in RECURRENT.values()},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in (
            *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "lshift", "rshift"),
            *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_"),
        )
    },
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    **{
        f"torch.{name}": getattr(torch, name)
        for name in (
            "sym_not",
            "sym_int",
            "sym_float",
            "sym_ite",
            "sym_max",
            "sym_min",
            "sym_sqrt",
            "_sym_sqrt",
        )
    },
    "torch.ops.higher_order.cond": lambda test, first, second, operands: torch.ops.higher_order.cond(
        test, first, second, tuple(operands)
    ),
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda _, body, *operands: body(*operands),
    "torch.ops.higher_order.wrap_with_autocast": lambda *given: given[4](*given[5:]),
    # This asserts the example's device and type.
    "torch.ops.aten._assert_tensor_metadata.default": lambda *_, **__: None,
    # Export drops a `contiguous` that did nothing then, but the input may now have another layout.
    "torch.ops.aten.view.default": aten.reshape.default,
}
FILE_OPERATORS = ("from_file", "save")


def function_of(target: str) -> Callable[..., Any]:
    if target in FUNCTIONS:
        return FUNCTIONS[target]
    found = None
    match target.split("."):
        case ["torch", "ops", library, name, overload] if name not in FILE_OPERATORS:
            found = getattr(getattr(getattr(torch.ops, library, None), name, None), overload, None)
    if not isinstance(found, torch._ops.OpOverload):
        raise ExportError(
            f"The model uses the operator {target!r}, which is unknown here or works on files. If it is a "
            "library's, import that library first."
        )
    return WHEN_TRACED.get(found, found) if torch.compiler.is_exporting() else found


def decoded(argument: Json, value_of: Callable[[str], Any]) -> Any:
    """Returns an argument, which is a literal, a named value, or a list of either."""
    ((key, contents),) = argument.items()
    kind = key.removeprefix("as_")
    if isinstance(contents, list) and kind.endswith("s"):
        return [decoded({kind[:-1]: item}, value_of) for item in contents]
    if kind.startswith("sym_") or kind == "optional_tensor":
        return decoded(contents, value_of)
    if kind in ("tensor", "name"):
        return value_of(contents["name"] if kind == "tensor" else contents)
    return LITERALS[kind](contents)


def leaves(arguments: Iterable[Json], value_of: Callable[[str], Any]) -> list[Any]:
    return pytree.tree_leaves([decoded(argument, value_of) for argument in arguments])


def run_node(node: Json, values: dict[str, Any]) -> Sequence[Any]:
    positional, keywords = [], {}
    for given in node["inputs"]:
        value = decoded(given["arg"], values.__getitem__)
        if given.get("kind") == KEYWORD_ARGUMENT:
            keywords[given["name"]] = value
        else:
            positional.append(value)
    function = function_of(node["target"])
    try:
        return pytree.tree_leaves(function(*positional, **keywords))
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        line = node["metadata"].get("stack_trace", "")
        raise ExportError(f"The model fails in {node['target']} ({summary(error)}).", line) from error


def run(graph: Json, *inputs: Any) -> tuple[Any, ...]:
    values = dict(zip(leaves(graph["inputs"], str), inputs, strict=True))
    for node in graph["nodes"]:
        values.update(zip(leaves(node["outputs"], str), run_node(node, values), strict=False))
    return tuple(leaves(graph["outputs"], values.__getitem__))
