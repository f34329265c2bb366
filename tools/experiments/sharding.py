"""Measures how dtrain-shard's time and memory grow with its input, and how soon training starts on the
shards.
"""

import argparse
import gzip
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.common.runs import print_table, train
from harness.events import events
from harness.programs import SHARD


def write_pairs(texts: list[Path], count: int, folder: Path) -> list[Path]:
    """Writes `count` sentence pairs. Each joins halves of two real pairs, so that few are duplicates."""
    paths = []
    for side, text in enumerate(texts):
        sentences = [line.split() for line in gzip.decompress(text.read_bytes()).decode().splitlines()]
        heads = [" ".join(words[: len(words) // 2]) for words in sentences]
        tails = [" ".join(words[len(words) // 2 :]) for words in sentences]
        draw = random.Random(0)
        paths.append(folder / f"side-{side}.txt")
        with paths[-1].open("w") as file:
            file.writelines(f"{draw.choice(heads)} {draw.choice(tails)}\n" for _ in range(count))
    return paths


def measure(texts: list[Path], count: int, tokens: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = write_pairs(texts, count, folder)
        begin = time.perf_counter()
        process = subprocess.Popen(
            [SHARD, "text", *sources, "--tokens", tokens, "--out", folder / "data"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - begin
        if status:
            sys.exit("dtrain-shard failed")
        keys = {
            "config": "configs/multi30k.ini",
            "data.train": folder / "data",
            "data.valid": "",
            "model.tie": "none",
        }
        train(keys | {"run.dir": folder / "run", "run.stop_after": "1step"}, ranks=2)
        first_step = events(folder / "run", "step")[0]["elapsed_s"]
        return [
            f"{count:,}",
            f"{seconds:.1f} s",
            f"{usage.ru_utime + usage.ru_stime:.0f} s",
            f"{usage.ru_maxrss / 1024:.0f} MiB",
            f"{first_step:.1f} s",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "texts", nargs=2, type=Path, metavar="TEXT.gz", help="parallel text to make pairs from"
    )
    parser.add_argument("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--tokens", default="bpe")
    args = parser.parse_args()
    rows = [measure(args.texts, count, args.tokens) for count in args.pairs]
    print_table(["Pairs", "Time", "Processor time", "Peak memory", "First step done"], rows)


if __name__ == "__main__":
    main()
