"""The tasks `classify` and `regress`: from arrays as the shards have them, or images, to logits or values."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dtrain.deploying.arguments import MASKS, sources_of
from dtrain.deploying.pipeline import Input, Pipeline, lengths_input, public_parts, real_positions
from dtrain.deploying.user_model import UserModel
from dtrain.models.units import input_fields, statistics

Description = Mapping[str, Any]


class ImageField(nn.Module):
    """Takes an image that is already resized and cropped, with its channels first and from 0 to 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, field: Description, image: Description, for_user: bool) -> None:
        super().__init__()
        self.input = Input(field["name"], torch.float32, [3, image["size"], image["size"]])
        self.register_buffer("mean", torch.tensor(image["mean"], dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(image["std"], dtype=torch.float32).view(3, 1, 1))
        self.for_user = for_user

    def forward(self, images: Tensor, _: None) -> Tensor:
        normalized = (images - self.mean) / self.deviation
        return normalized if self.for_user else normalized.permute(0, 2, 3, 1)


class ArrayField(nn.Module):
    """Prepares a field as src/tasks/fields.cpp does. The padding of a ragged one may hold anything."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, field: dict[str, Any], for_user: bool) -> None:
        super().__init__()
        shape, dtype = field["shape"], getattr(torch, field["type"])
        self.keeps_integers = for_user and not dtype.is_floating_point
        self.is_scaled = not for_user and dtype == torch.uint8
        self.is_standardized = "mean" in field and not self.keeps_integers
        self.pad = 0
        if field["ragged"]:
            # Token ids may be stored in a type that holds only those of the training set.
            dtype = torch.int64 if self.keeps_integers else dtype
            self.input = Input(field["name"], dtype, [f"{field['name']}_length", *shape])
        else:
            self.input = Input(field["name"], dtype, list(shape))
        if self.is_standardized:
            mean, deviation = (values.view(shape) for values in statistics([field]))
            self.register_buffer("mean", mean)
            self.register_buffer("deviation", deviation)
            self.input.low, self.input.high = mean - 2 * deviation, mean + 2 * deviation
        elif not dtype.is_floating_point:
            # Any table of embeddings has the ids 0 and 1.
            self.input.high = 256 if self.is_scaled else max(field["ids"], 2)

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        if self.is_standardized:
            values = (values.double() - self.mean) / self.deviation
        values = values.long() if self.keeps_integers else values.float()
        if self.is_scaled:
            values = values / 255
        return values if lengths is None else values.where(real_positions(values, lengths), self.pad)


class ArrayPipeline(Pipeline):
    def __init__(self, description: Description, model: nn.Module, output: str) -> None:
        super().__init__(description)
        fields = input_fields(dict(description))
        self.model, self.target = model, description["target"]
        for_user = isinstance(model, UserModel)
        prepared = [
            ImageField(field, description["image"], for_user)
            if field.get("encoded")
            else ArrayField(field, for_user)
            for field in fields
        ]
        self.fields = nn.ModuleList(prepared)
        self.is_ragged = {field["name"]: field["ragged"] and not field.get("encoded") for field in fields}
        for field, (name, is_ragged) in zip(prepared, self.is_ragged.items(), strict=True):
            self.inputs += [field.input, *[lengths_input(f"{name}_length", f"{name}_length")] * is_ragged]
        if isinstance(model, UserModel):
            self.connect(model, prepared)
        self.output = output if output not in self.is_ragged else f"output_{output}"
        self.outputs = {self.output: []}
        self.metadata |= {"inputs": [public_parts(field) for field in fields]}
        self.metadata |= {key: description[key] for key in ("image", "levels") if key in description}
        self.instructions = self.instructions_for_inputs(description.get("image"))

    def connect(self, model: UserModel, fields: list[ImageField | ArrayField]) -> None:
        self.sources = sources_of(model.arguments, self.is_ragged)
        pairs = list(zip(model.arguments, self.sources, strict=True))
        main = fields[next(source.field for argument, source in pairs if argument.name not in MASKS)]
        if isinstance(main, ArrayField) and main.keeps_integers:
            main.pad = model.pad_id
        for argument, source in pairs:
            if source.part == "values" and isinstance(axis := [*fields[source.field].input.shape, 0][0], str):
                self.traced_sizes[axis] = argument.shape[1]

    def instructions_for_inputs(self, image: Description | None) -> str:
        text = "Give each array as the shards have it, with no scaling. "
        if any(self.is_ragged.values()):
            text += "Pad a sequence at its end with anything, and give its length in NAME_length. "
        if image is not None:
            text += (
                f"Resize an image so that its shorter side is {image['resize']}, by bilinear interpolation "
                f"with antialiasing, and cut {image['size']} by {image['size']} pixels from its centre. Give "
                "it as RGB from 0 to 1, with its channels first. "
            )
        return text + "All normalisation is in the graph. "

    def run_model(self, batch: tuple[Tensor, ...]) -> Tensor:
        given = iter(batch)
        fields = []
        for prepare, is_ragged in zip(self.fields, self.is_ragged.values(), strict=True):
            values, lengths = next(given), next(given) if is_ragged else None
            fields.append((prepare(values, lengths), lengths))
        if isinstance(self.model, UserModel):
            output: Tensor = self.model(*(source.make(fields) for source in self.sources))[0]
        elif len(fields) == 1:
            output = self.model(fields[0][0])
        else:
            output = self.model(torch.cat([values.reshape(values.shape[0], -1) for values, _ in fields], 1))
        return output.float()


class Classifier(ArrayPipeline):
    def __init__(self, description: Description, model: nn.Module) -> None:
        super().__init__(description, model, "logits")
        self.label_shape = [size for size in self.target["shape"] if size != 1]
        if self.target["ragged"]:
            self.outputs[self.output] = ["length"]
        self.metadata["classes"] = self.target.get("classes") or list(map(str, range(self.target["ids"])))
        self.instructions += "The metadata's classes names the logits."

    def forward(self, *batch: Tensor) -> tuple[Tensor]:
        logits = self.run_model(batch)
        if not self.target["ragged"] and not self.label_shape:
            return (logits.reshape(batch[0].shape[0], -1),)
        # A convolution along a sequence of one length puts its classes second.
        is_sequence = not self.target["ragged"] and len(self.label_shape) == 1
        return (logits.movedim(1, -1) if is_sequence and logits.shape[1] != self.label_shape[0] else logits,)


class Regressor(ArrayPipeline):
    mean: Tensor
    deviation: Tensor

    def __init__(self, description: Description, model: nn.Module) -> None:
        super().__init__(description, model, "values")
        for name, values in zip(("mean", "deviation"), statistics([self.target]), strict=True):
            self.register_buffer(name, values)
        self.metadata["target"] = public_parts(self.target)
        self.instructions += "The values are in the target's own units."

    def forward(self, *batch: Tensor) -> tuple[Tensor]:
        shape = self.target["shape"]
        values = self.run_model(batch).reshape(-1, math.prod(shape))
        if "mean" in self.target:
            values = values.double() * self.deviation + self.mean
        return (
            values.to(torch.float64 if self.target["type"] == "float64" else torch.float32).reshape(
                -1, *shape
            ),
        )
