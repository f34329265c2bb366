"""Builds the pipeline of a run, a checkpoint or an export."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dtrain.deploying.arrays import Classifier, Regressor
from dtrain.deploying.detect import Detector
from dtrain.deploying.pipeline import Pipeline
from dtrain.deploying.speech import Transcriber
from dtrain.deploying.user_model import UserModel
from dtrain.exporting.errors import ExportError
from dtrain.models.build import NAMES, build
from dtrain.weights.checkpoint import Checkpoint
from dtrain.weights.load import fill
from dtrain.weights.source import Source

#: The tasks that can be converted, each with the options that it takes.
OPTIONS = {"classify": (), "regress": (), "detect": ("nms", "min_score", "overlap"), "ctc": ("audio",)}
OWN_WAY = "fill it with dtrain.load(model, run), and give it to torch.onnx.export"


@dataclass
class Options:
    audio: bool = False
    nms: bool = True
    min_score: float | None = None
    overlap: float | None = None

    def thresholds(self) -> dict[str, float]:
        given = {"min_score": self.min_score, "overlap": self.overlap}
        return {name: float(value) for name, value in given.items() if value is not None}

    def check(self, task: str) -> None:
        for name, value in vars(self).items():
            if value != getattr(Options, name) and name not in OPTIONS[task]:
                raise ExportError(f"{name}={value} does not apply to task {task}. Leave it out.")
        for name, value in self.thresholds().items():
            if not self.nms:
                raise ExportError(
                    f"{name} is for the NMS, which nms=False leaves out. Give only one of them."
                )
            if not 0 <= value <= 1:
                raise ExportError(f"{name} is {value}, and must be from 0 to 1.")


def model_of(source: Source, description: dict[str, Any]) -> nn.Module:
    sizes = description["model"]
    if "file" in sizes and isinstance(source, Checkpoint):
        return UserModel(source)
    if "file" in sizes:
        raise ExportError(
            f"{source.path} has the weights of {sizes['file']}, but not its graph. Give the run's folder, or "
            "a checkpoint."
        )
    if sizes["name"] not in NAMES:
        raise ExportError(
            f"{source.path} holds a plug-in's model, {sizes['name']}. Build it in PyTorch, {OWN_WAY}."
        )
    # The initial weights are thrown away, so drawing them must not change what a seeded program draws later.
    with torch.random.fork_rng(devices=[]):
        model = build(description)
    fill({"": model}, source)
    return model


def pipeline_of(source: Source, options: Options) -> Pipeline:
    description = source.description()
    if (task := description["task"]) not in OPTIONS:
        raise ExportError(
            f"{source.path} is of task {task}, and to_onnx converts only {', '.join(OPTIONS)}. Give parts "
            f"of dtrain.load_model(run) to torch.onnx.export; or build your own model, {OWN_WAY}."
        )
    options.check(task)
    model = model_of(source, description)
    description["decode"] |= options.thresholds()
    pipeline: Pipeline
    match task:
        case "detect":
            pipeline = Detector(description, model, options.nms)
        case "ctc":
            pipeline = Transcriber(description, model, options.audio)
        case _:
            pipeline = (Classifier if task == "classify" else Regressor)(description, model)
    return pipeline.eval().requires_grad_(False)
