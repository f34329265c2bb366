"""Makes the ONNX graph fail at the sizes where a user's graph is not the user's model, as dtrain does."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor

from dtrain.exporting.conditions import Condition
from dtrain.exporting.errors import ExportError

OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    "floordiv": torch.floor_divide,
    "mod": torch.remainder,
    "sym_max": torch.maximum,
    "sym_min": torch.minimum,
    "and_": torch.logical_and,
    "or_": torch.logical_or,
}

LIBRARY = torch.library.Library("dtrain_onnx", "FRAGMENT")
LIBRARY.define("require(Tensor x, Tensor holds, str text) -> Tensor")
torch.library.register_fake("dtrain_onnx::require", lambda x, *_: torch.empty_like(x), lib=LIBRARY)
REQUIRE = torch.ops.dtrain_onnx.require.default


class BrokenConditionError(ExportError):
    """The model was given a size that it cannot take."""


def require_in_onnx(x: Any, holds: Any, text: str) -> Any:
    """ONNX has no assertion, so this reshapes one number into two. A runtime's error names the node."""
    one: Any = op.Constant(value_ints=[1])
    two: Any = op.Constant(value_ints=[2])
    still_one: Any = op.Reshape(one, op.Where(holds, one, two))
    still_one.producer().name = f"the model needs {text}"
    return op.Expand(x, still_one)


def condition_of(stored: dict[str, Any]) -> Condition:
    formula: list[Any] = [tuple(item) if isinstance(item, list) else item for item in stored["formula"]]
    if not OPERATIONS.keys() >= {item for item in formula if isinstance(item, str)}:
        raise ValueError("a condition has an unknown operation")
    return Condition(formula, stored["text"])


def enforced(conditions: Sequence[Condition], arguments: Sequence[Tensor]) -> list[Tensor]:
    """Returns the arguments. In a trace, the first then depends on each condition whose sizes vary."""
    first, *others = arguments
    for condition in conditions:
        sizes = {axis: arguments[axis[0]].shape[axis[1]] for axis in condition.axes()}
        if all(isinstance(size, int) for size in sizes.values()):
            if not condition.holds(sizes):
                raise BrokenConditionError(f"The model needs {condition.text}.")
            continue
        stack: list[Tensor] = []
        for item in condition.formula:
            if isinstance(item, str):
                stack[-2:] = [OPERATIONS[item](*stack[-2:])]
            else:
                stack.append(
                    torch.full((), sizes[item] if isinstance(item, tuple) else item, dtype=torch.long)
                )
        first = REQUIRE(first, stack[0], condition.text)
    return [first, *others]
