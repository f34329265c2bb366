"""Builds a trained built-in model."""

import os

from torch import nn

from dtrain.models.build import build
from dtrain.models.units import work_in_data_units
from dtrain.weights.load import fill
from dtrain.weights.source import open_source


def load_model(run: str | os.PathLike[str]) -> nn.Module:
    """Returns the built-in model of a run's folder, a checkpoint or an export, in evaluation mode."""
    source = open_source(run)
    description = source.description()
    model = build(description)
    fill(model, source)
    work_in_data_units(model, description)
    model.description = description  # type: ignore[assignment]
    return model.eval()
