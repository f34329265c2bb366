"""Traces a model with torch.export, and records what the trace assumes of its arguments' sizes."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor, nn
from torch._library.custom_ops import OPDEFS
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimConstraints

from dtrain.exporting.conditions import Condition
from dtrain.exporting.errors import (
    ExportError,
    current_line,
    is_users,
    line_of_error,
    line_of_function,
    line_of_trace,
    summary,
)
from dtrain.exporting.example import Axis, Example, Sizes
from dtrain.exporting.flat_model import Call, FlatModel
from dtrain.exporting.stand_ins import OPERATORS, StandIns, python_stand_ins


@dataclass
class Graph:
    program: ExportedProgram
    output_names: list[str]
    output_shapes: list[list[int]]
    conditions: list[Condition]


def is_called_by_user() -> bool:
    caller = inspect.currentframe()
    while caller and caller.f_code.co_filename in (__file__, torch.__file__):
        caller = caller.f_back
    return caller is not None and is_users(caller.f_code.co_filename)


class TilesImagesError(Exception):
    """The model cuts images into windows, which takes minutes to trace unless their size is fixed."""


class SizeWatcher:
    """Records the model's branches on sizes, and the lines that fix a size. A graph shows neither."""

    def __init__(self, why_fixed: dict[Axis, str]) -> None:
        self.why_fixed = why_fixed
        self.sizes: dict[Axis, Any] = {}
        self.symbols: dict[Any, Axis] = {}
        self.branches: dict[Any, str] = {}
        self.fixed_at: dict[Axis, str] = {}

    def begin(self, tensors: Sequence[Tensor]) -> None:
        for index, tensor in enumerate(tensors):
            for axis, size in enumerate(tensor.shape):
                self.sizes[index, axis] = size
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.symbols.setdefault(size.node.expr, (index, axis))
                else:
                    why = self.why_fixed.get((index, axis), "export fixes an axis of size 1 in the example")
                    self.fixed_at[index, axis] = why

    def note_fixed_sizes(self) -> None:
        for axis, size in self.sizes.items():
            if axis not in self.fixed_at and size.node.expr.is_number:
                self.fixed_at[axis] = current_line()

    @contextmanager
    def watching(self) -> Iterator[None]:
        decide, remainder = torch.SymBool.__bool__, torch.SymInt.__mod__

        def on_branch(condition: torch.SymBool) -> bool:
            expression = condition.node._expr
            outcome: bool = decide(condition)
            if is_called_by_user() and expression.free_symbols:
                self.branches.setdefault(expression if outcome else sympy.Not(expression), current_line())
            self.note_fixed_sizes()
            return outcome

        def on_remainder(size: torch.SymInt, divisor: Any) -> Any:
            axes = [self.symbols.get(symbol, (0, 0)) for symbol in size.node.expr.free_symbols]
            if is_called_by_user() and any(axis > 0 and (index, 3) in self.sizes for index, axis in axes):
                raise TilesImagesError(current_line())
            return remainder(size, divisor)

        def noting(convert: Any) -> Any:
            """Wraps a conversion to a plain number, as in range(length // 16), which bakes that number in."""

            def converted(node: SymNode, *place: Any) -> Any:
                expression = node._expr
                number = convert(node, *place)
                if expression.free_symbols and not expression.is_Symbol:
                    self.branches.setdefault(sympy.Eq(expression, number, evaluate=False), current_line())
                self.note_fixed_sizes()
                return number

            return converted

        with (
            mock.patch.object(torch.SymBool, "__bool__", on_branch),
            mock.patch.multiple(
                SymNode, guard_int=noting(SymNode.guard_int), guard_float=noting(SymNode.guard_float)
            ),
            mock.patch.object(torch.SymInt, "__mod__", on_remainder),
            StandIns(self.note_fixed_sizes),
        ):
            yield

    def conditions(self, program: ExportedProgram, example: Example, traced: Sizes) -> list[Condition]:
        def fixed(axis: Axis, line: str) -> Condition:
            return Condition.on(axis, example.text_of(axis), "==", traced[axis], line)

        def translated(expression: Any, line: str) -> list[Condition]:
            try:
                return [Condition.of(expression, self.symbols, example.text_of, line)]
            except KeyError:
                known = expression.free_symbols & self.symbols.keys()
                return [fixed(self.symbols[symbol], line) for symbol in known]

        conditions = [fixed(axis, line) for axis, line in self.fixed_at.items()]
        for symbol, axis in self.symbols.items():
            final = self.sizes[axis].node.expr
            if axis not in self.fixed_at and final != symbol:
                conditions += translated(sympy.Eq(symbol, final, evaluate=False), "")
            limits = program.range_constraints.get(final)
            if final.is_Symbol and limits and limits.upper.is_Integer and limits.upper < 2**31:
                conditions.append(Condition.on(axis, example.text_of(axis), "<=", int(limits.upper)))
        # A branch comes first, since its line explains a limit that follows from it.
        branches = [found for branch in self.branches.items() for found in translated(*branch)]
        by_text = {condition.text: condition for condition in reversed(branches + conditions)}
        return list(reversed(by_text.values()))


@contextmanager
def quietly() -> Iterator[None]:
    """Hides export's own advice and its dumps of partial graphs, which an ExportError replaces."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def explained(error: Exception, model: nn.Module) -> ExportError:
    line = line_of_error(error) or line_of_function(model.forward)
    if "DataDependent" in type(error).__name__ or "data-dependent" in str(error):
        return ExportError(
            "The model's Python code depends on a tensor's values, and a graph has only one path. Use "
            "torch.where or torch.cond; or save the model with torch.jit.script.",
            line,
        )
    return ExportError(f"torch.export cannot trace the model ({summary(error)}).", line)


def refuse_python_operator(node: torch.fx.Node) -> None:
    name = node.target._schema.name if isinstance(node.target, torch._ops.OpOverload) else None
    if name in OPDEFS or node.target is round:
        raise ExportError(
            f"The model calls {name or 'round on a size'}, which runs only in Python, and training has "
            "none. Write it in PyTorch's own operators.",
            line_of_trace(node.meta.get("stack_trace") or ""),
        )


def trace(model: nn.Module, call: Call, sizes: Sizes) -> Graph:
    try:
        return trace_with(model, call, sizes, {})
    except TilesImagesError as error:
        of_images = [(index, axis) for index, axis in sizes if axis > 0 and (index, 3) in sizes]
        return trace_with(model, call, sizes, dict.fromkeys(of_images, str(error)))


def trace_with(model: nn.Module, call: Call, sizes: Sizes, why_fixed: dict[Axis, str]) -> Graph:
    watcher = SizeWatcher(why_fixed)

    def run(traced: nn.Module, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        watcher.begin(tensors)
        with watcher.watching():
            return call.with_buffers_in_place(lambda: call(traced, tensors))

    tensors = tuple(call.example.resized(sizes))
    axes = tuple(
        {axis: Dim.AUTO for axis in range(tensor.dim()) if (index, axis) not in why_fixed}
        for index, tensor in enumerate(tensors)
    )
    try:
        # The solver only words advice on sizes, and fails where a pooled map is enlarged to meet another.
        with quietly(), python_stand_ins(model), mock.patch.object(DimConstraints, "solve"):
            program = torch.export.export(
                FlatModel(model, run), (tensors,), dynamic_shapes=(axes,), strict=False
            )
    except (ExportError, TilesImagesError):
        raise
    except Exception as error:
        raise explained(error, model) from error
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                node.target = OPERATORS.get(node.target, node.target)
                refuse_python_operator(node)
            part.recompile()
    return Graph(
        program, call.output_names, call.output_shapes, watcher.conditions(program, call.example, sizes)
    )
