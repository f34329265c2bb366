"""Random data in the shapes of real datasets, so that models can be timed on any machine."""

import itertools
import random
import struct
import tempfile
import wave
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
LONG_PAIRS, LONG_PAIR_LENGTH = 512, 256
DOCUMENTS, DOCUMENT_LENGTH, DOCUMENT_VOCABULARY = 256, 1024, 50_257
UTTERANCES, UTTERANCE_SECONDS, SAMPLE_RATE = 128, 15, 16_000
SPOKEN_WORDS, WORDS_IN_UTTERANCE = 1023, 50
PLANAR_IMAGES = 192


def lines_with_every_word(rng: random.Random, vocabulary: int, lines: int, length: int) -> list[str]:
    """Returns lines of `length` words each. Every word occurs, and the rest are Zipf-distributed."""
    words = [f"w{rank}" for rank in range(vocabulary)]
    weights = [1 / (rank + 1) for rank in range(vocabulary)]
    text = words + rng.choices(words, weights, k=lines * length - vocabulary)
    rng.shuffle(text)
    return [" ".join(text[first : first + length]) + "\n" for first in range(0, len(text), length)]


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


def long_pairs(folder: Path) -> list[object]:
    """Writes pairs whose sides each have LONG_PAIR_LENGTH tokens, once dtrain has marked their ends."""
    rng = random.Random(0)
    for side in ("source", "target"):
        (folder / side).write_text(
            "".join(lines_with_every_word(rng, WORDS, LONG_PAIRS, LONG_PAIR_LENGTH - 1))
        )
    return ["text", folder / "source", folder / "target", "--tokens", "word", "--joint", "true"]


def documents(folder: Path) -> list[object]:
    """Writes texts that fill GPT-2's context. With <unk>, the vocabulary is as large as GPT-2's."""
    lines = lines_with_every_word(random.Random(0), DOCUMENT_VOCABULARY - 1, DOCUMENTS, DOCUMENT_LENGTH)
    (folder / "documents").write_text("".join(lines))
    return ["text", folder / "documents", "--tokens", "word"]


def utterances(folder: Path) -> list[object]:
    """Writes recordings of noise, with random transcripts."""
    rng = random.Random(0)
    rows = ["path\ttext\n"]
    for number, text in enumerate(lines_with_every_word(rng, SPOKEN_WORDS, UTTERANCES, WORDS_IN_UTTERANCE)):
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(rng.randbytes(2 * SAMPLE_RATE * UTTERANCE_SECONDS))
        rows.append(f"{number}.wav\t{text}")
    (folder / "utterances.tsv").write_text("".join(rows))
    return ["audio", folder / "utterances.tsv", "--tokens", "word"]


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


def with_labels(folder: Path, count: int) -> list[object]:
    labels = [number % CLASSES for number in range(count)]
    (folder / "labels").write_bytes(struct.pack(f">2I{count}i", 0xC01, count, *labels))
    return ["idx", folder / "images", folder / "labels"]


def images(folder: Path) -> list[object]:
    """Writes noise images that are already decoded and cropped, so that JPEG decoding is not timed."""
    rng = random.Random(0)
    with (folder / "images").open("wb") as file:
        file.write(struct.pack(">5I", 0x804, IMAGES, SIDE, SIDE, 3))
        for _ in range(IMAGES):
            file.write(rng.randbytes(SIDE * SIDE * 3))
    return with_labels(folder, IMAGES)


def planar_images(folder: Path) -> list[object]:
    """Writes noise images as Hugging Face's models take them: in floats, with the channels first."""
    rng = random.Random(0)
    levels = [struct.pack(">f", level / 255) for level in range(256)]
    with (folder / "images").open("wb") as file:
        file.write(struct.pack(">5I", 0xD04, PLANAR_IMAGES, 3, SIDE, SIDE))
        for _ in range(PLANAR_IMAGES):
            file.write(b"".join(levels[level] for level in rng.randbytes(3 * SIDE * SIDE)))
    return with_labels(folder, PLANAR_IMAGES)


def make_shards(source: Source, shards: Path) -> None:
    if not (shards / "manifest.json").exists():
        with tempfile.TemporaryDirectory() as folder:
            execute("dtrain-shard", [SHARD, *source(Path(folder)), "--force", "--out", shards])
