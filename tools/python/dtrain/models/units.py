"""Converts between the data's own units and the standardised values that a model learnt."""

import math
from typing import Any

import torch
from torch import Tensor, nn


def input_fields(description: dict[str, Any]) -> list[dict[str, Any]]:
    return [description["input"], *description.get("more_inputs", [])]


def statistics(fields: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
    """Returns a mean and a standard deviation for each value of the fields, flattened and concatenated."""

    def of_each_value(name: str, otherwise: float) -> Tensor:
        parts = []
        for field in fields:
            listed = torch.tensor(field.get(name, [otherwise]), dtype=torch.float64)
            parts.append(listed.repeat(math.prod(field["shape"]) // len(listed)))
        return torch.cat(parts)

    return of_each_value("mean", 0), of_each_value("deviation", 1)


def standardized(batch: Tensor, fields: list[dict[str, Any]]) -> Tensor:
    """Returns a batch of the fields as float32, standardised as dtrain gives them to the model."""
    if not any("mean" in field for field in fields):
        return batch.float()
    mean, deviation = (values.to(batch.device) for values in statistics(fields))
    return ((batch.reshape(len(batch), -1) - mean) / deviation).float().view(batch.shape)


class DataUnits(nn.Module):
    """Has the hooks of `work_in_data_units`, in a form that TorchScript and pickle both accept."""

    input_mean: Tensor
    input_deviation: Tensor
    target_mean: Tensor
    target_deviation: Tensor

    def standardize(self, arguments: tuple[Tensor]) -> Tensor:
        x = arguments[0]
        return ((x.reshape(len(x), -1) - self.input_mean) / self.input_deviation).float().view(x.shape)

    def restore(self, _: tuple[Tensor], output: Tensor) -> Tensor:
        return (output * self.target_deviation + self.target_mean).to(output.dtype)


def work_in_data_units(model: Any, description: dict[str, Any]) -> None:
    """Makes a model that learnt standardised inputs or targets take and give the data's own units."""

    def add_statistics(side: str, fields: list[dict[str, Any]]) -> bool:
        if not any("mean" in field for field in fields):
            return False
        for name, values in zip(("mean", "deviation"), statistics(fields), strict=True):
            model.register_buffer(f"{side}_{name}", values, persistent=False)
        return True

    if add_statistics("input", input_fields(description)):
        model.register_forward_pre_hook(DataUnits.standardize)
    if add_statistics("target", [description.get("target", {})]):
        model.register_forward_hook(DataUnits.restore)
