"""Small learnable datasets.

Each function writes source files, and returns dtrain-shard's arguments for them.
"""

import itertools
import math
import random
import struct
import wave
import zlib
from pathlib import Path

CLASSES, SIDE = 4, 16
SAMPLE_RATE = 8000


def banded_images(folder: Path, count: int) -> list[object]:
    """Writes noise images, each brighter in the band of rows given by its label.

    Regression uses the label too.
    """
    rng = random.Random(0)
    labels = bytes(rng.randrange(CLASSES) for _ in range(count))
    pixels = bytes(
        rng.randrange(176) + 80 * (row * CLASSES // SIDE == label)
        for label in labels
        for row in range(SIDE)
        for _ in range(SIDE)
    )
    (folder / "images").write_bytes(struct.pack(">4I", 0x803, count, SIDE, SIDE) + pixels)
    (folder / "labels").write_bytes(struct.pack(">2I", 0x801, count) + labels)
    return ["idx", folder / "images", folder / "labels"]


def png(rows: list[bytes]) -> bytes:
    """Encodes a greyscale PNG without Pillow, because the bundle has no image library."""
    chunks = [
        b"IHDR" + struct.pack(">2I5B", len(rows[0]), len(rows), 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def banded_files(folder: Path, count: int) -> list[object]:
    """Writes the images of `banded_images` as PNG files, in a folder for each class."""
    banded_images(folder, count)
    pixels = (folder / "images").read_bytes()[-count * SIDE * SIDE :]
    rows = [pixels[start : start + SIDE] for start in range(0, len(pixels), SIDE)]
    for number, label in enumerate((folder / "labels").read_bytes()[-count:]):
        file = folder / f"files/{label}/{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(png(rows[number * SIDE : (number + 1) * SIDE]))
    return ["images", folder / "files"]


def detection_images(folder: Path, count: int) -> list[object]:
    """Writes noise images that each hold one square, whose class is its brightness."""
    rng = random.Random(0)
    side = 2 * SIDE
    for part in ("images", "labels"):
        (folder / part).mkdir(exist_ok=True)
    for number in range(count):
        label, size = rng.randrange(2), rng.randint(8, 20)
        left, top = (rng.randint(0, side - size) for _ in range(2))
        rows = [
            bytes(
                rng.randrange(60) + 90 * (label + 1) * (0 <= x - left < size and 0 <= y - top < size)
                for x in range(side)
            )
            for y in range(side)
        ]
        (folder / f"images/{number}.png").write_bytes(png(rows))
        box = (left + size / 2, top + size / 2, size, size)
        (folder / f"labels/{number}.txt").write_text(
            f"{label} {' '.join(str(part / side) for part in box)}\n"
        )
    (folder / "data.yaml").write_text("train: images\nnames: [dim, bright]\n")
    return ["yolo", folder / "data.yaml"]


def reversed_words(folder: Path, count: int) -> list[object]:
    """Writes a lexicon of 2 to 20 letters a word.

    A word's pronunciation is its reverse, less the first letter.
    """
    rng = random.Random(0)
    spelled: set[str] = set()
    while len(spelled) < count:
        spelled.add("".join(rng.choices("abcdefghijkl", k=rng.randint(2, 20))))
    lines = [f"{word} {' '.join(word[:0:-1].upper())}\n" for word in sorted(spelled)]
    (folder / "lexicon").write_text("".join(lines))
    return ["lexicon", folder / "lexicon"]


def alphabet_runs(folder: Path, count: int) -> list[object]:
    """Writes lines of 2 to 20 letters, in which most letters follow the one before in the alphabet."""
    rng = random.Random(0)
    letters = "abcdefghijkl"
    with (folder / "lines").open("w") as file:
        for _ in range(count):
            moves = rng.choices((1, 2, 5), weights=(8, 1, 1), k=rng.randint(1, 19))
            places = itertools.accumulate(moves, initial=rng.randrange(len(letters)))
            print(*(letters[place % len(letters)] for place in places), file=file)
    return ["text", folder / "lines", "--tokens", "word"]


def tones(folder: Path, count: int) -> list[object]:
    """Writes audio files of one to four tones. The transcript has one letter for each tone."""
    rng = random.Random(0)
    notes = {
        letter: struct.pack(
            "<1000h", *(round(9000 * math.sin(i * pitch) + rng.gauss(0, 300)) for i in range(1000))
        )
        for letter, pitch in zip("abcd", (0.3, 0.7, 1.2, 2.0), strict=True)
    }
    rows = ["path,text"]
    for number in range(count):
        tune = "".join(rng.sample(list(notes), k=rng.randint(1, 4)))
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(b"".join(notes[letter] for letter in tune) + rng.randbytes(40))
        rows.append(f"{folder.absolute() / f'{number}.wav'},{tune}")
    (folder / "tones.csv").write_text("\n".join(rows) + "\n")
    return ["audio", folder / "tones.csv", "--sample-rate", SAMPLE_RATE, "--mel-bins", 16]
