"""The error of an export, and the ways to find the line of the user's code that it is about."""

import inspect
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
PACKAGE = f"{Path(__file__).parent}{os.sep}"
STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
PYTORCHS_HELPERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("sympy", "numpy", "mpmath"))


class ExportError(Exception):
    """The model cannot be exported, or its graph would train otherwise than the model does."""

    def __init__(self, problem: str, line: str = "") -> None:
        super().__init__(f"{problem}\n  {line}" if line else problem)


def is_users(file: str) -> bool:
    """Returns whether a file holds a model's code, which may be a library's, such as Hugging Face's."""
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages" not in file
    is_helper = "-packages" in file and any(helper in file for helper in PYTORCHS_HELPERS)
    return not (is_standard or is_helper or file.startswith((PYTORCH, PACKAGE, "<frozen", "<eval_with_key")))


def quoted(file: str, number: int) -> str:
    return f"{file}:{number}: {linecache.getline(file, number).strip()}".removesuffix(": ")


def innermost(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Returns the first of the user's lines among frames that are listed from the inside out."""
    for frame, number in frames:
        if frame.f_globals.get("__name__") == f"{__package__}.export":
            break
        if is_users(frame.f_code.co_filename):
            return quoted(frame.f_code.co_filename, number)
    return ""


def current_line() -> str:
    """Returns the line of the model that is running now, or "" if only PyTorch's layers are."""
    return innermost(traceback.walk_stack(inspect.currentframe()))


def line_of_error(error: BaseException | None) -> str:
    """Returns the line of the model that raised an exception, or that raised its cause."""
    while error is not None:
        if line := innermost(reversed(list(traceback.walk_tb(error.__traceback__)))):
            return line
        error = error.__cause__ or error.__context__
    return ""


def line_of_trace(trace: str) -> str:
    """Returns the model's innermost line in a traceback that is text, as a graph's nodes have it."""
    frames = re.findall(r'File "(.*)", line (\d+)', trace)
    return next((quoted(file, int(number)) for file, number in reversed(frames) if is_users(file)), "")


def line_of_function(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return quoted(code.co_filename, code.co_firstlineno) if code else ""


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0].rstrip('.')}"
