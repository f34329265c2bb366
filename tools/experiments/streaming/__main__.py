"""Measures the peak memory of dtrain predict on files of more and more lines, with a tiny seq2seq model."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py

from experiments.common.runs import print_table, train
from harness.process import execute
from harness.programs import DTRAIN, SHARD, flags

WORDS = "abcdefgh"
MODEL = {"task": "seq2seq", "model.width": 32, "model.heads": 2, "model.layers": 1, "model.ffn": 32}
RECIPE = {"model.dropout": 0, "batch.tokens": 1024, "optim.lr": 0.01, "schedule.length": "300steps"}
SEARCH = {"decode.beam": 2, "decode.nbest": 2, "run.threads": 1, "run.device": "cpu"}


def lines(count: int) -> Iterator[str]:
    """Gives one to three different words on each line, and a blank line now and then."""
    generator = random.Random(0)
    for number in range(count):
        yield "" if number % 50 == 49 else " ".join(generator.sample(WORDS, generator.randint(1, 3)))


def write_lines(path: Path, count: int) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines(count))
    return path


def train_to_copy(folder: Path) -> Path:
    """Trains a model whose output is its input, so that an answer out of its place shows."""
    text = write_lines(folder / "train.txt", 5000)
    execute("dtrain-shard", [SHARD, "text", text, text, "--tokens", "word", "--out", folder / "data"])
    train(MODEL | RECIPE | {"data.train": folder / "data", "run.dir": folder / "run"})
    return folder / "run"


def answers_in(path: Path) -> Iterator[str]:
    """Reads a little at a time, since a child process starts with its parent's peak memory."""
    if path.suffix != ".h5":
        with path.open() as text:
            yield from (line.rstrip("\n") for line in text)
        return
    with h5py.File(path) as file:
        for first in range(0, len(file["text"]), 10_000):
            yield from file["text"].asstr()[first : first + 10_000]


def measure(run: Path, count: int, to_hdf5: bool) -> list[str]:
    source, printed = write_lines(run.parent / "lines.txt", count), run.parent / "printed.txt"
    out = run.parent / f"{count}.h5" if to_hdf5 else printed
    route = [str(source), "--out", str(out)] if to_hdf5 else []
    with source.open() as stdin, printed.open("w") as stdout:
        command = [str(DTRAIN), "predict", str(run), *route, *flags(SEARCH)]
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("dtrain predict failed")
    copied = sum(line == answer for line, answer in zip(lines(count), answers_in(out), strict=True))
    return [
        "a file, to HDF5" if to_hdf5 else "standard input, printed",
        f"{count:,}",
        f"{usage.ru_maxrss / 1024:.0f} MiB",
        f"{usage.ru_utime + usage.ru_stime:.0f} s",
        f"{copied:,}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/experiment.sh streaming", description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[100_000, 1_000_000])
    counts = sorted(set(parser.parse_args().lines))
    with tempfile.TemporaryDirectory() as folder:
        run = train_to_copy(Path(folder))
        rows = [measure(run, count, to_hdf5) for to_hdf5 in (False, True) for count in counts]
    print_table(["Route", "Lines", "Peak memory", "CPU time", "Answers equal to their line"], rows)


if __name__ == "__main__":
    main()
