"""Builds a trained built-in model."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from dtrain.inference.arrays import Classifier, Regressor
from dtrain.inference.ctc import Transcriber
from dtrain.inference.detect import Detector
from dtrain.inference.lm import Continuer
from dtrain.inference.seq2seq import Translator
from dtrain.inference.transducer import TransducerTranscriber
from dtrain.models.base import BuiltInModel, Predicts
from dtrain.models.build import NAMES, build
from dtrain.models.transducer import HEAD_NAME, UserTransducer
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
    "transducer": TransducerTranscriber,
    "detect": Detector,
}


def load_model(run: str | os.PathLike[str], *, encoder: nn.Module | None = None) -> BuiltInModel:
    """Returns a built-in model on the CPU, in evaluation mode, with the weights that `dtrain eval` would use.

    `run` is a run's folder, a checkpoint or an export. The model's `forward` works in the data's units, and
    its `predict` answers as `dtrain predict` does. Raises `LoadError` if the run is of any other model.

    For a transducer that was trained on your own encoder, give that `encoder`, which is filled in place.
    """
    source = open_source(run)
    description = source.description()
    task, sizes = description["task"], description["model"]
    if (encoder is not None) != (task == "transducer" and "file" in sizes):
        remedy = "Give it as encoder=." if encoder is None else "Leave encoder= out."
        kind = "a" if encoder is None else "no"
        raise LoadError(f"{source.path} holds {kind} transducer on an encoder of your own. {remedy}")
    if encoder is None and (task not in PREDICTORS or sizes.get("name") not in NAMES):
        raise LoadError(
            f"{source.path} holds {sizes.get('file') or sizes['name']} for task {task}, which is not a "
            f"built-in model. Build it in PyTorch, and fill it with dtrain.load(model, {os.fspath(run)!r})."
        )
    # The initial weights are thrown away, so drawing them must not change what a seeded program draws later.
    with torch.random.fork_rng(devices=[]):
        model = build(description) if encoder is None else UserTransducer(encoder, source.tensors())
    if isinstance(model, UserTransducer):
        model.transducer.to(next(model.encoder.parameters(), torch.empty(0)).device)
        fill({"": model.encoder, f"{HEAD_NAME}.": model.transducer}, source)
    else:
        fill({"": model}, source)
    work_in_data_units(model, description)
    model.description = description
    model.predictor = PREDICTORS[task](description)
    return model.eval()
