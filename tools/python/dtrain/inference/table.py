"""Encodes a table's row by its columns' names, as `dtrain-shard table` does."""

import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

MISSING = "(missing)"
# These mark an empty cell: first those of pandas, and then those of UCI's datasets, SAS, SQL dumps and Excel.
MISSING_MARKS = {
    *("", "#n/a", "#n/a n/a", "#na", "-1.#ind", "-1.#qnan", "-nan", "1.#ind", "1.#qnan", "<na>", "n/a", "na"),
    *("nan", "none", "null", "-", "--", "?", ".", "\\n", "#div/0!", "#null!", "#num!", "#value!"),
}


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def likeness(name: str) -> str:
    """Returns what the spellings of one category have in common, such as `New York` and `new_york`."""
    bare = name.removesuffix(".") or name
    if len(bare) == 1:
        return bare
    # One missing value makes pandas write whole numbers as in 3.0.
    bare = re.sub(r"^([-+]?\d+)\.0$", r"\1", bare)
    return re.sub("[ _]", "", unicodedata.normalize("NFKC", bare).casefold()) or name


def category_of(cell: str, categories: list[str]) -> str | None:
    if cell in categories:
        return cell
    alike = [category for category in categories if likeness(category) == likeness(cell)]
    if len(alike) == 1:
        return alike[0]
    return MISSING if cell.lower() in MISSING_MARKS and MISSING in categories else None


def encode_row(row: Mapping[str, Any], field: dict[str, Any]) -> list[float]:
    """Returns a number for each of the field's `columns`, of which `a=b` marks the category b of column a."""
    names: list[str] = field["columns"]
    cells = {str(column): tidy(str(cell)) for column, cell in row.items()}
    cells = {column.lower(): cell for column, cell in cells.items()} | cells
    numbers = dict.fromkeys(names, 0.0)
    for column in dict.fromkeys(source_column(name, cells) for name in names):
        cell = cells.get(column, cells.get(column.lower(), ""))
        categories = [name.removeprefix(f"{column}=") for name in names if name.startswith(f"{column}=")]
        if column in numbers and cell.lower() not in MISSING_MARKS:
            numbers[column] = number_in(cell, column)
        elif column in numbers:
            if "column_means" not in field:
                raise ValueError(f"the column '{column}' has no value, and no mean is known to stand in")
            numbers[column] = field["column_means"][names.index(column)]
            numbers |= {f"{column}={MISSING}": 1.0} if categories else {}
        elif (category := category_of(cell, categories)) is not None:
            numbers[f"{column}={category}"] = 1.0
        else:
            warnings.warn(f"the column '{column}' has a category that the training set lacks", stacklevel=1)
    return list(numbers.values())


def source_column(name: str, cells: Mapping[str, str]) -> str:
    """Returns the column that one of the model's numbers is made from. Its own name may have an `=` too."""
    for column in (name[: mark.start()] for mark in re.finditer("=|$", name)):
        if column in cells or column.lower() in cells:
            return column
    raise ValueError(f"it has no column '{name.partition('=')[0]}'")


def number_in(cell: str, column: str) -> float:
    try:
        if math.isfinite(number := float(cell)):
            return number
    except ValueError:
        pass
    raise ValueError(f"the column '{column}' has '{cell}', which is not a plain number")
