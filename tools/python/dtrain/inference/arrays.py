"""The tasks `classify` and `regress`: from arrays, images or a table's rows to classes or values."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

from dtrain.inference.images import is_file, is_pillow_image, read_array_image, read_image
from dtrain.inference.predictor import Predictor, as_numbers, class_name, to_model
from dtrain.inference.resize import resize
from dtrain.inference.table import encode_row
from dtrain.models.units import input_fields, standardized, statistics

Values = npt.NDArray[np.floating[Any]]


def long_axes(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


class ArrayPredictor(Predictor[nn.Module, Tensor]):
    """A sample is in the data's units, as `forward` takes it. Several fields are flattened and joined."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.fields = input_fields(description)
        self.is_standardized = any("mean" in field for field in self.fields)

    def prepare(self, given: Any) -> Tensor:
        if len(self.fields) == 1:
            return torch.from_numpy(self.values(given, self.fields[0]))
        names = [field["name"] for field in self.fields]
        if not isinstance(given, Mapping) or not given.keys() >= set(names):
            raise ValueError(f"the model takes a dict with the fields {', '.join(names)}")
        parts = [self.values(given[field["name"]], field).ravel() for field in self.fields]
        return torch.from_numpy(np.concatenate(parts))

    def values(self, given: Any, field: dict[str, Any]) -> Values:
        if field.get("encoded"):
            return self.normalized_crop(given)
        shape, is_bytes = field["shape"], field["type"] == "uint8"
        if isinstance(given, Mapping) and "columns" in field:
            given = encode_row(given, field)
        elif is_pillow_image(given) or (
            is_file(given) and (not isinstance(given, str) or os.path.isfile(given))
        ):
            if not is_bytes:
                raise ValueError(f"it is a file or an image, but the model takes {field['type']} numbers")
            given = read_array_image(given, shape)
        numbers = as_numbers(given)
        # The right count of numbers on other axes is refused, since it is probably a transposed array.
        if long_axes(numbers.shape) not in (long_axes(shape), long_axes([math.prod(shape)])):
            raise ValueError(f"its shape is {list(numbers.shape)}, but the model takes {shape}")
        return numbers.reshape(shape) / 255 if is_bytes else numbers.reshape(shape)

    def normalized_crop(self, given: Any) -> Values:
        keys = self.description["image"]
        image = read_image(given, self.description.get("levels"))
        height, width = (side * keys["resize"] // min(image.shape[:2]) for side in image.shape[:2])
        normalized: Values = (resize(image, height, width, keys["size"]) / 255 - keys["mean"]) / keys["std"]
        return normalized.astype(np.float32)

    def collate(self, model: nn.Module, samples: Sequence[Tensor]) -> tuple[Tensor, ...]:
        batch = torch.stack(list(samples))
        # Values that are yet to be standardised stay float64, which holds a small spread around a large mean.
        return (
            batch.to(next(model.parameters()).device) if self.is_standardized else to_model(model, batch),
        )

    def outputs(self, model: nn.Module, samples: Sequence[Tensor]) -> Tensor:
        """Returns the network's own outputs. It skips the hooks that convert units, which round them."""
        batch = standardized(torch.stack(list(samples)), self.fields)
        outputs: Tensor = model.forward(to_model(model, batch))
        return outputs.cpu().double()


class Classifier(ArrayPredictor):
    def answer(self, model: nn.Module, samples: Sequence[Tensor]) -> list[str]:
        logits = self.outputs(model, samples)
        labels = logits.argmax(1).masked_fill(logits.isnan().any(1), -1)
        return [class_name(self.description["target"], label) for label in labels.tolist()]


class Regressor(ArrayPredictor):
    def answer(self, model: nn.Module, samples: Sequence[Tensor]) -> list[Any]:
        target = self.description["target"]
        mean, deviation = statistics([target])
        return (self.outputs(model, samples) * deviation + mean).view(len(samples), *target["shape"]).tolist()
