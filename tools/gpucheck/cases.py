"""The tasks and models that the parity and resume checks train. Add a line to CASES for a new one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpucheck.data import alphabet_runs, banded_files, banded_images, detection_images, reversed_words, tones
from harness.programs import Keys

TORCHSCRIPT, EXPORTED, EXPORTED_YOLO = "torchscript", "exported", "exported-yolo"
MODEL_FILES = {
    TORCHSCRIPT: ("gpucheck.models.scripted", ".pt"),
    EXPORTED: ("gpucheck.models.exported", ".pt2"),
    EXPORTED_YOLO: ("gpucheck.models.yolo", ".pt2"),
}
"""For each model that is not built in, the module that writes its file, and that file's extension."""


@dataclass(frozen=True)
class Case:
    task: str
    model: str
    """A built-in model's name, or a key of MODEL_FILES."""
    data: Callable[[Path, int], list[object]]
    keys: Keys
    """The model's sizes, and a learning rate at which SGD is stable and does not magnify rounding errors."""
    pretrain_steps: int = 0
    """Steps to train on a CPU before a parity check, for a model whose initial weights magnify rounding
    errors.
    """

    @property
    def name(self) -> str:
        return f"{self.task}-{self.model}"


# Use few buckets, so that a short run repeats each bucket and replays its CUDA graph.
TRANSFORMER = Case(
    "seq2seq",
    "transformer",
    reversed_words,
    {"optim.lr": 0.02, "model.width": 64, "model.layers": 2, "bucket.count": 2},
)
CONFORMER = {
    "optim.lr": 0.01,
    "model.width": 32,
    "model.heads": 2,
    "model.layers": 1,
    "model.kernel": 7,
    "model.channels": 8,
    "data.normalize": "utterance",
}
MLP = Case("regress", "mlp", banded_images, {"optim.lr": 0.002})
RESNET = Case("classify", "resnet18", banded_images, {"optim.lr": 0.002, "model.width": 8})
AUGMENTED = {
    "image.size": 20,
    "image.train_size": 16,
    "augment.policy": "trivial",
    "augment.erase": 0.5,
    "augment.mixup": 0.2,
    "augment.cutmix": 1,
}
EXPORTED_LM = Case("lm", EXPORTED, alphabet_runs, {"optim.lr": 0.02, "bucket.count": 2})
CASES = [
    TRANSFORMER,
    Case("classify", "cnn", banded_images, {"optim.lr": 0.002}),
    MLP,
    Case("classify", "mlp", banded_images, {"optim.lr": 0.02}),
    Case("regress", "cnn", banded_images, {"optim.lr": 0.0002}),
    Case("ctc", "conformer", tones, CONFORMER),
    Case("transducer", "conformer", tones, CONFORMER),
    RESNET,
    Case("classify", "resnet50", banded_files, {**RESNET.keys, **AUGMENTED}),
    Case(
        "detect",
        "yolo",
        detection_images,
        {"optim.lr": 0.0002, "model.width": 4, "image.size": 64, "augment.mosaic": 0.5},
        pretrain_steps=60,
    ),
    Case(
        "detect",
        EXPORTED_YOLO,
        detection_images,
        {"optim.lr": 0.0002, "image.size": 64, "augment.mosaic": 0.5},
    ),
    Case("script", TORCHSCRIPT, banded_images, {"optim.lr": 0.02}),
    Case("lm", "transformer", alphabet_runs, TRANSFORMER.keys),
    EXPORTED_LM,
]


def is_new_task_or_model(case: Case) -> bool:
    """Returns whether the case is the first in CASES with its task, or the first with its model."""
    earlier = CASES[: CASES.index(case)]
    return all(other.task != case.task for other in earlier) or all(
        other.model != case.model for other in earlier
    )
