"""Conditions on the sizes of a graph's arguments, outside which the graph is not the model."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy

from dtrain.exporting.example import Axis, Sizes

#: A formula is in postfix order, and made of numbers, axes and the names of operations on two values.
Formula = list[int | Axis | str]

#: For each of SymPy's functions, the name of its operation in a graph.
NAMES = {
    "Add": "add",
    "Mul": "mul",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "Max": "sym_max",
    "Min": "sym_min",
    "And": "and_",
    "Or": "or_",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
}
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {"sym_max": max, "sym_min": min}


def formula_of(expression: Any, axes: Mapping[Any, Axis]) -> Formula:
    """Raises KeyError if the expression has a symbol or a function that a formula cannot hold."""
    if expression.is_Integer:
        return [int(expression)]
    if expression.is_Symbol:
        return [axes[expression]]
    kind, operands = type(expression).__name__, expression.args
    if kind == "Pow" and operands[1].is_Integer and operands[1] > 0:
        kind, operands = "Mul", [operands[0]] * int(operands[1])
    # Sizes are not negative, so rounding their quotient is a floor division.
    if kind in ("CeilToInt", "FloorToInt", "TruncToInt") and type(operands[0]).__name__ == "IntTrueDiv":
        dividend, divisor = operands[0].args
        kind, operands = "FloorDiv", [dividend + divisor - 1 if kind == "CeilToInt" else dividend, divisor]
    name = NAMES[kind]
    formula = formula_of(operands[0], axes)
    for operand in operands[1:]:
        formula += [*formula_of(operand, axes), name]
    return formula


@dataclass(frozen=True)
class Condition:
    formula: Formula
    #: The condition as a user would write it, and the line of the model that it comes from, if known.
    text: str
    line: str = ""

    @staticmethod
    def of(expression: Any, axes: Mapping[Any, Axis], name: Callable[[Axis], str], line: str) -> "Condition":
        formula = formula_of(expression, axes)
        named = expression.xreplace({symbol: sympy.Symbol(name(axis)) for symbol, axis in axes.items()})
        is_relation = isinstance(named, sympy.core.relational.Relational)
        text = f"{named.lhs} {named.rel_op} {named.rhs}" if is_relation else str(named)
        return Condition(formula, text, line)

    @staticmethod
    def on(axis: Axis, name: str, relation: str, size: int, line: str = "") -> "Condition":
        operation = {"==": "eq", "!=": "ne", "<=": "le"}[relation]
        return Condition([axis, size, operation], f"{name} {relation} {size}", line)

    def axes(self) -> list[Axis]:
        return [item for item in self.formula if isinstance(item, tuple)]

    def holds(self, sizes: Sizes) -> bool:
        stack: list[int] = []
        for item in self.formula:
            if not isinstance(item, str):
                stack.append(sizes[item] if isinstance(item, tuple) else item)
            elif item in ("mod", "floordiv") and stack[-1] == 0:
                return False
            else:
                stack[-2:] = [(OPERATIONS.get(item) or getattr(operator, item))(*stack[-2:])]
        return bool(stack[0])

    def or_where(self, axis: Axis, other: int | Axis) -> "Condition":
        """Returns a condition that also holds where the axis has the size `other`."""
        return replace(self, formula=[*self.formula, axis, other, "eq", "or_"])

    def to_json(self) -> dict[str, Any]:
        return {"formula": self.formula, "text": self.text, "line": self.line}
