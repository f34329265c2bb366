"""Reads a dtrain run's checkpoint, logs and data, and builds the same training in PyTorch."""

import configparser
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtrain.models.build import build
from dtrain.models.conformer import subsampled_lengths
from dtrain.models.language_model import marks_lines
from dtrain.models.transformer import END, PAD, START, pad_tokens
from dtrain.models.units import standardized
from dtrain.models.yolo import grid_cells
from dtrain.weights.description import typed
from harness import hdf5
from harness.events import sample_log
from twins import preprocessing
from twins.yolo_loss import yolo_loss

DTYPES = {"f": torch.float32, "d": torch.float64, "B": torch.uint8, "q": torch.int64}
IGNORED = -100


def as_tensor(array: hdf5.Array) -> Tensor:
    if not array.data:
        return torch.empty(array.shape, dtype=DTYPES[array.code])
    return torch.frombuffer(bytearray(array.data), dtype=DTYPES[array.code]).view(array.shape)


def read_samples(dataset: Path, field: str) -> list[Tensor]:
    """Returns every sample of a field, in dataset order."""
    samples: list[Tensor] = []
    for arrays in hdf5.read([dataset] if dataset.is_file() else sorted(dataset.glob("*.h5")), field):
        if field in arrays:
            samples.extend(as_tensor(arrays[field]))
        elif lengths := as_tensor(arrays[f"{field}/offsets"]).diff().tolist():
            samples.extend(as_tensor(arrays[f"{field}/values"]).split(lengths))
    return samples


def read_lane_samples(run: Path, field: str = "samples") -> list[list[Any]]:
    """Returns, by step and lane, the dataset positions that log.samples recorded, or another field of that
    log.
    """
    steps: dict[int, list[Any]] = {}
    for record in sample_log(run):
        steps.setdefault(record["step"], []).append(record[field])
    return list(steps.values())


def read_weights(checkpoint: Path) -> dict[str, Tensor]:
    (arrays,) = hdf5.read([checkpoint], "model")
    return {name.removeprefix("model/"): as_tensor(array) for name, array in arrays.items()}


@dataclass
class Batch:
    inputs: tuple[Tensor, ...]
    target: Tensor
    count: int
    """The number of items that the loss is summed over: samples or target tokens. It is 0 for task detect."""


def next_token_batch(texts: Sequence[Tensor], field: dict[str, Any]) -> Batch:
    """Returns a batch for task lm, whose labels are its tokens moved by one place."""
    mark = torch.tensor([field["ids"]] if marks_lines(field) else [], dtype=torch.long)
    rows = [torch.cat([mark, text.long(), mark]) for text in texts]
    labels = pad_sequence([row[1:] for row in rows], batch_first=True, padding_value=IGNORED)
    tokens = pad_sequence([row[:-1] for row in rows], batch_first=True)
    return Batch((tokens,), labels, int((labels != IGNORED).sum()))


class ReferenceRun:
    """The model, data and optimizer of a dtrain checkpoint, rebuilt in PyTorch."""

    def __init__(self, checkpoint: Path) -> None:
        self.config = configparser.ConfigParser(interpolation=None)
        (header,) = hdf5.read([checkpoint], "config", "data")
        self.config.read_string("[top]\n" + header["config"].text())
        self.spec = json.loads(header["data"].text())
        self.task = self.config["top"]["task"]
        self.smoothing = self.config.getfloat("loss", "label_smoothing", fallback=0)
        self.model = self.make_model()
        self.load_weights(checkpoint)
        self.use_data(Path(self.config["data"]["train"].strip('"')))

    def load_weights(self, checkpoint: Path) -> None:
        self.model.load_state_dict(read_weights(checkpoint))

    def use_data(self, dataset: Path) -> None:
        self.inputs = read_samples(dataset, self.config["data"]["input"])
        self.targets = [] if self.task == "lm" else read_samples(dataset, self.config["data"]["target"])
        if self.task == "detect":
            size = self.config.getint("image", "size")
            boxes = zip(read_samples(dataset, "boxes"), read_samples(dataset, "size"), strict=True)
            self.boxes = [box * size / sides.max() for box, sides in boxes]

    def make_model(self) -> nn.Module:
        sizes = {name: typed(value) for name, value in self.config["model"].items()}
        return build({"task": self.task, "model": sizes, **self.spec})

    def make_optimizer(self, fused: bool) -> torch.optim.Optimizer:
        keys = self.config["optim"]
        shared: dict[str, Any] = {
            "lr": float(keys["lr"]),
            "weight_decay": float(keys["weight_decay"]),
            "fused": fused,
        }
        momentum = float(keys["momentum"])
        groups: list[dict[str, Any]] = [{"params": list(self.model.parameters())}]
        if keys["decay_all"] == "false":
            groups = [
                {"params": [one for one in self.model.parameters() if one.dim() > 1]},
                {"params": [one for one in self.model.parameters() if one.dim() <= 1], "weight_decay": 0},
            ]
        if keys["name"] == "sgd":
            return torch.optim.SGD(groups, momentum=momentum, nesterov=keys["nesterov"] == "true", **shared)
        kind = torch.optim.AdamW if keys["name"] == "adamw" else torch.optim.Adam
        return kind(
            groups,
            betas=(momentum, float(keys["beta2"])),
            eps=float(keys["epsilon"]),
            **shared,
        )

    def batch(self, positions: Sequence[int]) -> Batch:
        inputs = [self.inputs[position] for position in positions]
        if self.task == "lm":
            return next_token_batch(inputs, self.spec["input"])
        targets = [self.targets[position] for position in positions]
        if self.task == "seq2seq":
            labels = pad_tokens(targets, after=[END])
            return Batch(
                (pad_tokens(inputs, after=[END]), pad_tokens(targets, before=[START])),
                labels,
                int((labels != PAD).sum()),
            )
        if self.task in ("ctc", "transducer"):
            features = [x.float() for x in inputs]
            if self.config["data"]["normalize"] == "utterance":
                features = [(x - x.mean(0)) / (x.var(0, correction=0) + 1e-10).sqrt() for x in features]
            return Batch(
                (pad_sequence(features, batch_first=True), torch.tensor([len(x) for x in inputs])),
                pad_sequence([tokens.long() + 1 for tokens in targets], batch_first=True),
                sum(max(len(tokens), 1) for tokens in targets),
            )
        image = self.config["image"]
        if self.task == "detect":
            truth = preprocessing.padded_objects([self.boxes[position] for position in positions], targets)
            return Batch((preprocessing.padded_images(inputs, int(image["size"])) / 255,), truth, 0)
        if self.spec["input"].get("encoded"):
            x = torch.stack(
                [preprocessing.centre_crop(one, int(image["size"]), float(image["centre"])) for one in inputs]
            )
            mean, std = (torch.tensor(json.loads(f"[{image[key]}]")) for key in ("mean", "std"))
            return Batch(((x / 255 - mean) / std,), torch.stack(targets).long().flatten(), len(x))
        x = standardized(torch.stack(inputs), [self.spec["input"]])
        y = standardized(torch.stack(targets), [self.spec["target"]]).reshape(len(x), -1)
        if self.spec["input"]["type"] == "uint8":
            x /= 255
        return Batch((x,), y[:, 0].long() if self.task == "classify" else y, len(x))

    def summed_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        if self.task in ("seq2seq", "lm"):
            return F.cross_entropy(
                outputs.flatten(0, 1),
                batch.target.flatten(),
                reduction="sum",
                ignore_index=PAD if self.task == "seq2seq" else IGNORED,
                label_smoothing=self.smoothing,
            )
        if self.task == "ctc":
            lengths = subsampled_lengths(batch.inputs[1]), (batch.target > 0).sum(1)
            by_frame = outputs.log_softmax(2).transpose(0, 1)
            return F.ctc_loss(by_frame, batch.target, *lengths, reduction="sum", zero_infinity=True)
        if self.task == "transducer":
            # Only this task needs torchaudio, so the other benchmarks run without it.
            from torchaudio.functional import rnnt_loss

            frames, counts = subsampled_lengths(batch.inputs[1]).int(), (batch.target > 0).sum(1).int()
            logits = self.model.get_submodule("transducer")(outputs, batch.target)
            loss: Tensor = rnnt_loss(logits, batch.target.int(), frames, counts, blank=0, reduction="sum")
            return loss
        if self.task == "detect":
            grid = grid_cells(batch.inputs[0].shape[1], batch.inputs[0].shape[2], batch.target.device)
            return yolo_loss(outputs[0].float(), outputs[1].float(), grid, batch.target)
        if self.task == "classify":
            return F.cross_entropy(outputs, batch.target, reduction="sum", label_smoothing=self.smoothing)
        return F.mse_loss(outputs, batch.target, reduction="sum") / outputs.shape[1]

    def clip(self) -> None:
        if (limit := float(self.config["optim"]["clip"])) > 0:
            nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
