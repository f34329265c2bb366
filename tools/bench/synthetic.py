"""Random texts, and data in the shapes of WMT14 and ImageNet, so that models can be timed on any machine."""

import itertools
import random
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.process import execute
from harness.programs import SHARD

Source = Callable[[Path], list[object]]
"""A function that writes source files in a folder, and returns dtrain-shard's arguments for them."""

PAIRS = 60_000
# With dtrain's three special tokens and <unk>, the vocabulary is a multiple of 64, which suits every peer.
WORDS = 37_052
IMAGES, SIDE, CLASSES = 2048, 224, 1000
TEXTS, TEXT_LENGTH, TEXT_CLASSES = 8192, 64, 4
TEXT_VOCABULARY = 8000


def sentence_pairs(folder: Path) -> list[object]:
    """Writes pairs with log-normal lengths (mean 29 tokens) and Zipf-distributed words. Every word occurs."""
    rng = random.Random(0)
    words = [f"w{rank}" for rank in range(WORDS)]
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(WORDS)))
    with (folder / "source").open("w") as source, (folder / "target").open("w") as target:
        for number in range(PAIRS):
            length = rng.lognormvariate(3.2, 0.55)
            for side in (source, target):
                more = min(round(length * rng.uniform(0.85, 1.15)), 200)
                print(words[number % WORDS], *rng.choices(words, cum_weights=weights, k=more), file=side)
    return ["text", folder / "source", folder / "target", "--tokens", "word", "--joint", "true"]


def labelled_texts(folder: Path) -> list[object]:
    """Writes texts of one length, with Zipf-distributed words. A label usually follows from the first word.

    So both a classifier's loss and a language model's fall, and neither falls to 0.
    """
    rng = random.Random(0)
    # The vocabulary also has <unk>.
    words = [f"w{rank}" for rank in range(TEXT_VOCABULARY - 1)]
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(words))))
    with (folder / "texts.csv").open("w") as file:
        print("text,label", file=file)
        for number in range(TEXTS):
            topic = rng.randrange(TEXT_CLASSES)
            label = topic if rng.random() < 0.5 else rng.randrange(TEXT_CLASSES)
            rest = rng.choices(words, cum_weights=weights, k=TEXT_LENGTH - 2)
            print(words[topic], *rest, f"{words[number % len(words)]},c{label}", file=file)
    return ["table", folder / "texts.csv", "--target", "label", "--input-type", "text", "--tokens", "word"]


def images(folder: Path) -> list[object]:
    """Writes noise images that are already decoded and cropped, so that JPEG decoding is not timed."""
    rng = random.Random(0)
    with (folder / "images").open("wb") as file:
        file.write(struct.pack(">5I", 0x804, IMAGES, SIDE, SIDE, 3))
        for _ in range(IMAGES):
            file.write(rng.randbytes(SIDE * SIDE * 3))
    labels = [number % CLASSES for number in range(IMAGES)]
    (folder / "labels").write_bytes(struct.pack(f">2I{IMAGES}i", 0xC01, IMAGES, *labels))
    return ["idx", folder / "images", folder / "labels"]


def make_shards(source: Source, shards: Path) -> None:
    if not (shards / "manifest.json").exists():
        with tempfile.TemporaryDirectory() as folder:
            execute("dtrain-shard", [SHARD, *source(Path(folder)), "--force", "--out", shards])
