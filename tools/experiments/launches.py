"""Counts the host's calls and the kernel launches in a steady-state step, on the test device."""

import argparse
import random
import struct
import tempfile
from itertools import pairwise
from pathlib import Path

from bench.synthetic import make_shards
from experiments.common.runs import print_table
from harness.process import execute
from harness.programs import ROOT, Keys, flags

STANDIN = ROOT / "build/current/dtrain-standin"
SAMPLES = 64


def pairs(folder: Path) -> list[object]:
    """Writes sentences of one length, so that every batch has the same shape."""
    rng = random.Random(0)
    for side in ("source", "target"):
        lines = [" ".join(f"w{rng.randrange(100)}" for _ in range(15)) for _ in range(SAMPLES)]
        (folder / side).write_text("\n".join(lines) + "\n")
    return ["text", folder / "source", folder / "target", "--tokens", "word", "--joint", "true"]


def images(folder: Path) -> list[object]:
    pixels = random.Random(0).randbytes(SAMPLES * 64 * 64 * 3)
    (folder / "images").write_bytes(struct.pack(">5I", 0x804, SAMPLES, 64, 64, 3) + pixels)
    (folder / "labels").write_bytes(struct.pack(f">2I{SAMPLES}i", 0xC01, SAMPLES, *range(SAMPLES)))
    return ["idx", folder / "images", folder / "labels"]


def workloads(scratch: Path) -> dict[str, Keys]:
    """Returns workloads with each recipe's depth and optimizer. Small widths and batches change no count."""
    make_shards(pairs, scratch / "pairs")
    make_shards(images, scratch / "images")
    text = {"data.train": scratch / "pairs", "batch.tokens": 64}
    narrow = {"model.width": 64, "model.ffn": 128, "run.precision": "bf16", "valid.quick_every": "never"}
    return {
        "the default recipe": {"config": "configs/g2p.ini"} | text,
        "Transformer-base, bf16": {"config": "configs/wmt-base.ini"} | text | narrow,
        "ResNet-50, bf16": {
            "config": "configs/resnet50.ini",
            "data.train": scratch / "images",
            "model.width": 8,
            "batch.size": 4,
            "augment.area": 1,
            "run.precision": "bf16",
        },
    }


def last_step(keys: Keys, kernels: str) -> list[str]:
    """Returns the device trace between the last two optimizer updates, which begin by uploading the learning
    rate.
    """
    with tempfile.TemporaryDirectory() as folder:
        own = {"run.dir": Path(folder, "run"), "run.stop_after": "6steps", "data.valid": "", "run.threads": 1}
        environment = {"CUDA_VISIBLE_DEVICES": "0", "STANDIN_TRACE": folder, "DTRAIN_KERNELS": kernels}
        execute("dtrain-standin", [STANDIN, *flags({**keys, **own})], environment)
        lines = Path(folder, "0").read_text().splitlines()
    updates = [at for at, line in enumerate(lines) if line.startswith("upload Float [] ")]
    begin, end = list(pairwise(updates))[-1]
    return lines[begin:end]


def counts(step: list[str]) -> str:
    calls = sum(line.startswith(("kernel ", "graph ", "event ", "nccl ")) for line in step)
    kernels = sum(line.startswith(("kernel ", "node ")) and line != "kernel an upload" for line in step)
    return f"{calls:,}; {kernels:,}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            [name, counts(last_step(keys, "cuda")), counts(last_step({**keys, "run.graphs": "off"}, "aten"))]
            for name, keys in workloads(Path(scratch)).items()
        ]
    print_table(["Calls; kernels", "With graphs and dtrain's kernels", "With neither"], rows)


if __name__ == "__main__":
    main()
