"""The recipes that the benchmark times.

The peer cannot reproduce dtrain's augmentation, so it is turned off.
"""

import importlib.util
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import synthetic
from harness.programs import ROOT, Keys


@dataclass(frozen=True)
class Workload:
    config: str
    data: str
    source: str | synthetic.Source
    """The script or manual page that makes the data, or a function that generates it."""
    steps: int
    """The number of timed steps."""
    warmup: int
    keys: Keys = field(default_factory=dict)
    precision: str = "auto"
    target: float | None = None
    """The speed-up over the fastest peer that dtrain should reach, on a GPU and in this precision."""
    huggingface: str | None = None
    """The name of a model in huggingface.py, which is exported for dtrain."""

    @property
    def shards(self) -> Path:
        return ROOT / "data" / self.data / "train"

    def missing_requirement(self) -> str | None:
        """Returns what this machine lacks for the workload, and where to get it."""
        if self.huggingface and not importlib.util.find_spec("transformers"):
            return f"the package transformers, which {sys.executable} lacks: see tools/setup/pip-peers.txt"
        if callable(self.source) or self.shards.exists():
            return None
        return f"{self.shards}: see {self.source}"


def without_augmentation(*names: str) -> Keys:
    return {f"augment.{name}": 0 for name in names}


def exported(model: str, task: str, batch_size: int) -> Workload:
    keys = {"task": task, "batch.size": batch_size}
    config = "tools/bench/huggingface.ini"
    return Workload(config, "synthetic-texts", synthetic.labelled_texts, 50, 10, keys, huggingface=model)


def full_size(workload: Workload, data: str, source: synthetic.Source) -> Workload:
    """Gives a workload other data, and only a few steps, since each takes seconds on a CPU."""
    return replace(workload, data=data, source=source, steps=4, warmup=1)


UNCROPPED = {"augment.area": 1, "augment.flip": "false"}
CPU_WORKLOADS = {
    "g2p": Workload("configs/g2p.ini", "cmudict", "tools/setup.sh", 250, 50),
    "fashion": Workload("configs/fashion.ini", "fashion", "tools/fashion-mnist.sh", 800, 50),
    "multi30k": Workload(
        "configs/multi30k.ini", "multi30k", "docs/recipes/multi30k.md", 40, 10, {"optim.ema": 0}
    ),
    "conformer": Workload(
        "configs/an4.ini",
        "an4",
        "docs/recipes/an4.md",
        80,
        20,
        without_augmentation("freq_masks", "time_masks"),
    ),
    "resnet50": Workload(
        "configs/resnet50.ini",
        "flowers",
        "docs/recipes/flowers.md",
        6,
        2,
        {"batch.size": 16, "data.workers": 1, **UNCROPPED},
    ),
    "yolo": Workload(
        "configs/bccd.ini",
        "bccd",
        "docs/detection.md",
        20,
        4,
        {
            **without_augmentation("mosaic", "scale", "shift", "hue", "saturation", "brightness"),
            "augment.flip": "false",
            "data.cache_gb": 0,
        },
    ),
    "bert": exported("bert", "classify", 16),
    "llama": exported("llama", "lm", 8),
    # These four have the published models' widths and lengths, with fewer layers and a smaller batch.
    "transformer-256": Workload(
        "configs/wmt-base.ini",
        "synthetic-long-pairs",
        synthetic.long_pairs,
        4,
        1,
        {"model.layers": 2, "batch.tokens": 4 * synthetic.LONG_PAIR_LENGTH, "valid.quick_every": "never"},
    ),
    "conformer-m": Workload(
        "configs/librispeech.ini",
        "synthetic-speech",
        synthetic.utterances,
        4,
        1,
        {
            "model.layers": 8,
            "batch.seconds": 60,
            "data.workers": 1,
            **without_augmentation("freq_masks", "time_masks"),
        },
    ),
    "vit": full_size(exported("vit", "classify", 6), "synthetic-planar-images", synthetic.planar_images),
    "gpt2": full_size(exported("gpt2", "lm", 1), "synthetic-documents", synthetic.documents),
}
# The warm-up steps cover every bucket, so that neither side autotunes or captures graphs while it is timed.
GPU_WORKLOADS = {
    "g2p": replace(
        CPU_WORKLOADS["g2p"],
        steps=1500,
        warmup=500,
        # Lengthen the schedule, or on many ranks the recipe would end before the timed steps do.
        keys={"schedule.length": "1000epochs", "schedule.warmup": "700steps"},
        target=2,
    ),
    "transformer-base": Workload(
        "configs/wmt-base.ini",
        "synthetic-wmt",
        synthetic.sentence_pairs,
        650,
        650,
        {"valid.quick_every": "never"},
        "bf16",
        target=1.2,
    ),
    "resnet50": Workload(
        "configs/resnet50.ini", "synthetic-imagenet", synthetic.images, 240, 40, UNCROPPED, "bf16", target=1
    ),
    "fashion": replace(CPU_WORKLOADS["fashion"], steps=2000),
    "multi30k": replace(CPU_WORKLOADS["multi30k"], steps=400, warmup=200),
    "conformer": replace(CPU_WORKLOADS["conformer"], steps=400),
    "yolo": replace(CPU_WORKLOADS["yolo"], steps=200, warmup=20),
    "bert": replace(CPU_WORKLOADS["bert"], steps=400, warmup=40),
    "llama": replace(CPU_WORKLOADS["llama"], steps=400, warmup=40),
    **{
        name: replace(CPU_WORKLOADS[name], steps=100, warmup=20, precision="bf16")
        for name in ("transformer-256", "conformer-m", "vit", "gpt2")
    },
}
WORKLOADS = {"cpu": CPU_WORKLOADS, "cuda": GPU_WORKLOADS}
