"""Tries a graph at other shapes than the example's, and settles the conditions that dtrain enforces."""

from dtrain.exporting.comparison import Comparison, Difference
from dtrain.exporting.conditions import Condition
from dtrain.exporting.errors import ExportError
from dtrain.exporting.example import Axis, Sizes
from dtrain.exporting.yolo import is_map

#: Conditions are evaluated for sizes up to this, and the graph is run at batches up to MAX_TRIED_BATCH.
MAX_SIZE = 1024
MAX_TRIED_BATCH = 64
MAX_EXCEPTIONS = 3


class ShapeTrials:
    def __init__(self, comparison: Comparison, sizes: Sizes) -> None:
        self.comparison, self.sizes = comparison, sizes
        self.example = comparison.call.example
        self.conditions = comparison.graph.conditions
        #: A detector that fails on a canvas of twice the side takes only one, which dtrain then pads to.
        self.is_detector = all(map(is_map, comparison.graph.output_shapes))

    def run(self) -> None:
        """Changes the graph's conditions. Raises ExportError if some batch size would train otherwise."""
        batch = [axis for axis in self.sizes if axis[1] == 0]
        self.try_past_limit(batch)
        self.try_batches(batch)
        self.sizes = self.sizes | dict.fromkeys(batch, 2)
        for group in self.free_groups():
            self.try_sizes(group)
            self.try_past_limit(group)

    def with_size(self, group: list[Axis], size: int) -> Sizes:
        return self.sizes | dict.fromkeys(group, size)

    def broken(self, sizes: Sizes) -> list[Condition]:
        return [condition for condition in self.conditions if not condition.holds(sizes)]

    def free_groups(self) -> list[list[Axis]]:
        """Groups the axes that are not the batch or fixed, such that each group has one size."""
        group_of = {axis: [axis] for axis in self.sizes if axis[1] > 0}
        fixed = []
        for condition in self.conditions:
            axes = condition.axes()
            if condition.formula[2:] != ["eq"] or not all(axis in group_of for axis in axes):
                continue
            if len(axes) == 1:
                fixed += axes
            united = sorted({member for axis in axes for member in group_of[axis]})
            group_of.update(dict.fromkeys(united, united))
        return [group for axis, group in group_of.items() if axis == group[0] and not set(group) & set(fixed)]

    def lone_exceptions(self, group: list[Axis]) -> list[int]:
        """Returns the sizes that break a condition which nearly all sizes keep, as `if length > 1` gives."""
        found = set()
        for condition in self.conditions:
            if set(condition.axes()) & set(group):
                sizes = [n for n in range(1, MAX_SIZE) if not condition.holds(self.with_size(group, n))]
                found.update(sizes if len(sizes) <= MAX_EXCEPTIONS else [])
        return sorted(found)

    def allow(self, group: list[Axis], size: int) -> None:
        """Lifts the conditions at a size where the branch that they come from has proved harmless."""
        sizes = self.with_size(group, size)
        for condition in self.broken(sizes):
            others = [axis for axis in condition.axes() if axis not in group and sizes[axis] == size]
            other = others[0] if others and size > 1 else size
            self.conditions[self.conditions.index(condition)] = condition.or_where(group[0], other)

    def try_batches(self, batch: list[Axis]) -> None:
        exceptions = self.lone_exceptions(batch)
        refused = [n for n in range(2, MAX_TRIED_BATCH) if self.broken(self.with_size(batch, n))]
        for size in sorted(
            {1, 2, *refused[:1], *(n for n in exceptions if n < MAX_TRIED_BATCH)}, reverse=True
        ):
            sizes = self.with_size(batch, size)
            broken = self.broken(sizes)
            difference = self.comparison.difference(sizes)
            if difference is None and size in exceptions:
                self.allow(batch, size)
            elif difference is not None and difference.model_fails and size == 1:
                self.forbid(batch, "!=", size, difference)
            elif broken or difference is not None:
                what = difference.what if difference else f"the graph needs {broken[0].text}"
                raise ExportError(
                    f"With a batch of {size}, {what}. A lane may get any number of samples, so the model's "
                    "Python code must not branch on that number, loop over it or turn it into an int.",
                    (broken[0].line if broken else "") or (difference.line if difference else ""),
                )

    def forbid(self, group: list[Axis], relation: str, size: int, difference: Difference) -> None:
        name = self.example.text_of(group[0])
        self.conditions.append(Condition.on(group[0], name, relation, size, difference.line))

    def try_sizes(self, group: list[Axis]) -> None:
        own = self.sizes[group[0]]
        exceptions = [size for size in self.lone_exceptions(group) if size <= 4 * own]
        allowed = [n for n in range(2, 2 * own + 1) if n != own and not self.broken(self.with_size(group, n))]
        smaller, larger = [n for n in allowed if n < own], [n for n in allowed if n > own]
        for size in sorted({1, *exceptions, *smaller[-1:], *larger[-1:]}):
            sizes = self.with_size(group, size)
            if self.broken(sizes) and size not in exceptions:
                continue
            difference = self.comparison.difference(sizes)
            if difference is None:
                self.allow(group, size)
            elif size == 1 or size in exceptions:
                self.forbid(group, "!=", size, difference)
            elif not difference.model_fails or (size == 2 * own and self.is_detector):
                return self.forbid(group, "==", own, difference)
        return None

    def try_past_limit(self, group: list[Axis]) -> None:
        """Raises or lifts an upper limit that export has assumed, and that no line of the model asks for.

        A table of N positions makes export assume fewer than N, and cdist's choice of a kernel only 25 rows.
        """
        limits = [
            c for c in self.conditions if c.formula[2:] == ["le"] and c.formula[0] in group and not c.line
        ]
        if not limits or not isinstance(limit := limits[0].formula[1], int) or limit >= 4 * MAX_SIZE:
            return

        def works(size: int) -> bool:
            sizes = self.with_size(group, size)
            return self.broken(sizes) == limits and not self.comparison.difference(
                sizes, with_gradients=False
            )

        if not works(limit + 1):
            return
        is_unlimited = works(2 * limit + 2)
        for condition in limits:
            self.conditions.remove(condition)
            axis = condition.axes()[0]
            if not is_unlimited:
                self.conditions.append(Condition.on(axis, self.example.text_of(axis), "<=", limit + 1))
