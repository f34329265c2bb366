"""Takes inputs through a model in batches, whatever its task."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
Sample = TypeVar("Sample")

# Inputs are prepared for this many batches at a time, and sorted, so that a batch needs little padding.
SORTED_BATCHES = 8


def as_numbers(given: Any) -> npt.NDArray[np.float64]:
    """Converts an array, a tensor, a list, or text with commas or spaces between its numbers."""
    if isinstance(given, Tensor):
        given = given.detach().cpu().double().numpy()
    if isinstance(given, str):
        given = given.translate(str.maketrans(",[]", "   ")).split()
    try:
        numbers = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the model takes numbers ({error})") from error
    if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
        raise ValueError("it has a NaN, an infinity or a number too large for float32")
    return numbers


def to_model(model: nn.Module, batch: Tensor) -> Tensor:
    """Moves a tensor to the model's device, and real numbers also to the model's type."""
    weight = next(model.parameters())
    return batch.to(weight.device, weight.dtype if batch.is_floating_point() else None)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


class Predictor(ABC, Generic[Model, Sample]):
    """The preprocessing and the decoding of one task. A sample is one input, ready to be put in a batch."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description

    @abstractmethod
    def prepare(self, given: Any) -> Sample:
        """Raises `ValueError` with a clause that says what is wrong with the input."""

    @abstractmethod
    def collate(self, model: Model, samples: Sequence[Sample]) -> tuple[Tensor, ...]:
        """Returns the arguments of the model's `forward`."""

    @abstractmethod
    def answer(self, model: Model, samples: Sequence[Sample]) -> list[Any]:
        """Returns an answer for each sample of one batch."""

    def size(self, sample: Sample) -> tuple[int, ...]:
        """Returns the key by which samples are sorted into batches."""
        return ()

    def samples(self, inputs: Iterable[Any]) -> Iterator[Sample]:
        if isinstance(inputs, str | bytes | os.PathLike | Mapping):
            raise TypeError("the model takes a list of inputs. Put a single input in a list.")
        for index, given in enumerate(inputs):
            try:
                yield self.prepare(given)
            except ValueError as error:
                raise ValueError(f"input {index}: {error}.") from error

    def preprocess(self, model: Model, inputs: Iterable[Any]) -> tuple[Tensor, ...]:
        if not (samples := list(self.samples(inputs))):
            raise ValueError("a batch needs at least one input.")
        return self.collate(model, samples)

    def predict(self, model: Model, inputs: Iterable[Any], batch_size: int) -> list[Any]:
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}, and must be at least 1.")
        answers: dict[int, Any] = {}
        numbered = enumerate(self.samples(inputs))
        with evaluating(model):
            while window := list(islice(numbered, SORTED_BATCHES * batch_size)):
                window.sort(key=lambda pair: self.size(pair[1]))
                for first in range(0, len(window), batch_size):
                    indices, samples = zip(*window[first : first + batch_size], strict=True)
                    answers.update(zip(indices, self.answer(model, samples), strict=True))
        return [answers[index] for index in range(len(answers))]


def class_name(field: Mapping[str, Any], label: int) -> str:
    """Returns a label's name, or its number as text if it has none."""
    names: list[str] = field.get("classes", [])
    return names[label] if 0 <= label < len(names) else str(label)
