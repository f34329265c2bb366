"""Builds a trained built-in model."""

import os
from collections.abc import Callable
from typing import Any

import torch

from dtrain.inference.arrays import Classifier, Regressor
from dtrain.inference.ctc import Transcriber
from dtrain.inference.detect import Detector
from dtrain.inference.lm import Continuer
from dtrain.inference.seq2seq import Translator
from dtrain.models.base import BuiltInModel, Predicts
from dtrain.models.build import NAMES, build
from dtrain.models.units import work_in_data_units
from dtrain.weights.errors import LoadError
from dtrain.weights.load import fill
from dtrain.weights.source import open_source

PREDICTORS: dict[str, Callable[[dict[str, Any]], Predicts]] = {
    "classify": Classifier,
    "regress": Regressor,
    "seq2seq": Translator,
    "lm": Continuer,
    "ctc": Transcriber,
    "detect": Detector,
}


def load_model(run: str | os.PathLike[str]) -> BuiltInModel:
    """Returns a built-in model on the CPU, in evaluation mode, with the weights that `dtrain eval` would use.

    `run` is a run's folder, a checkpoint or an export. The model's `forward` works in the data's units, and
    its `predict` answers as `dtrain predict` does. Raises `LoadError` if the run is of any other model.
    """
    source = open_source(run)
    description = source.description()
    task, sizes = description["task"], description["model"]
    if task not in PREDICTORS or sizes.get("name") not in NAMES:
        raise LoadError(
            f"{source.path} holds {sizes.get('file') or sizes['name']} for task {task}, which is not a "
            f"built-in model. Build it in PyTorch, and fill it with dtrain.load(model, {os.fspath(run)!r})."
        )
    # The initial weights are thrown away, so drawing them must not change what a seeded program draws later.
    with torch.random.fork_rng(devices=[]):
        model = build(description)
    fill(model, source)
    work_in_data_units(model, description)
    model.description = description
    model.predictor = PREDICTORS[task](description)
    return model.eval()
