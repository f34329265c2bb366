"""The recipes that are timed. The peer cannot draw dtrain's augmentation, so neither side has any."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.programs import ROOT, Keys


@dataclass(frozen=True)
class Workload:
    config: str
    data: str
    source: str
    """What makes the data."""
    steps: dict[str, int]
    """How many to time, on each device."""
    warmup: int
    keys: Keys = field(default_factory=dict)

    @property
    def shards(self) -> Path:
        return ROOT / "data" / self.data / "train"


def zeros(*names: str) -> Keys:
    return {f"augment.{name}": 0 for name in names}


WORKLOADS = {
    "g2p": Workload("configs/g2p.ini", "cmudict", "tools/setup.sh", {"cpu": 250, "cuda": 600}, 50),
    "fashion": Workload(
        "configs/fashion.ini", "fashion", "tools/fashion-mnist.sh", {"cpu": 800, "cuda": 2000}, 50
    ),
    "multi30k": Workload(
        "configs/multi30k.ini",
        "multi30k",
        "docs/recipes/multi30k.md",
        {"cpu": 40, "cuda": 400},
        10,
        {"optim.ema": 0},
    ),
    "conformer": Workload(
        "configs/an4.ini",
        "an4",
        "docs/recipes/an4.md",
        {"cpu": 80, "cuda": 400},
        20,
        zeros("freq_masks", "time_masks"),
    ),
    "resnet50": Workload(
        "configs/resnet50.ini",
        "flowers",
        "docs/recipes/flowers.md",
        {"cpu": 6, "cuda": 60},
        2,
        {"batch.size": 16, "data.workers": 1, "augment.area": 1, "augment.flip": "false"},
    ),
    "yolo": Workload(
        "configs/bccd.ini",
        "bccd",
        "docs/detection.md",
        {"cpu": 20, "cuda": 200},
        4,
        {
            **zeros("mosaic", "scale", "shift", "hue", "saturation", "brightness"),
            "augment.flip": "false",
            "data.cache_gb": 0,
        },
    ),
}
