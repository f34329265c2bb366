"""Counts the opens, stats, listings and bytes that a whole job needs of its dataset before it trains."""

import argparse
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import h5py

from experiments.common.runs import print_table, train
from experiments.start_up.tracing import KINDS, trace
from harness.process import execute
from harness.programs import SHARD, Keys, flags

SAMPLES_PER_SHARD = 100
RECIPE = {
    "task": "seq2seq",
    "model.width": 16,
    "model.heads": 1,
    "model.layers": 1,
    "model.ffn": 16,
    "batch.tokens": 200,
    "bucket.count": 8,
    "scale.max_batch": "none",
    "schedule.length": "1epoch",
    "run.device": "cpu",
    "run.threads": 1,
    "run.stop_after": "1step",
}


def write_shards(folder: Path, shards: int) -> Path:
    """Writes random sentence pairs of 1 to 40 words with dtrain-shard."""
    draw = random.Random(shards)
    words = [f"w{number}" for number in range(1000)]
    sentences = (draw.choices(words, k=draw.randint(1, 40)) for _ in range(shards * SAMPLES_PER_SHARD))
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        text.writelines(" ".join(sentence) + "\n" for sentence in sentences)
        text.flush()
        options = flags({"tokens": "word", "shards": shards, "out": folder})
        execute("dtrain-shard", [SHARD, "text", text.name, text.name, *options])
    return folder


def write_plain_files(shards: Path, folder: Path) -> Path:
    """Copies the samples to files as a user's own would be, with no manifest and no checksums."""
    folder.mkdir()
    for path in shards.glob("*.h5"):
        with h5py.File(path) as source, h5py.File(folder / path.name, "w") as copy:
            for name in ("input/values", "input/offsets", "target/values", "target/offsets"):
                copy[name] = source[name][()]
    return folder


def measure(keys: Keys, ranks: int, scratch: Path, resumes: bool) -> Counter[str]:
    keys = {**RECIPE, **keys, "run.dir": scratch / "run"}
    shutil.rmtree(scratch / "run", ignore_errors=True)
    if resumes:
        train(keys)
        keys = {**keys, "run.stop_after": "2steps"}
    return trace([*flags({**keys, "batch.lanes": ranks}), "--accept-changes"], ranks, scratch / "data")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/experiment.sh start_up", description=__doc__)
    parser.add_argument("--shards", type=int, default=2000)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 32])
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        shards = write_shards(scratch / "data/shards", arguments.shards)
        plain = write_plain_files(shards, scratch / "data/plain")
        valid = shutil.copytree(shards, scratch / "data/valid")
        cases: dict[str, Keys] = {
            "shards": {"data.train": shards},
            "shards, resumed from one lane": {"data.train": shards},
            "shards, and as many to validate": {"data.train": shards, "data.valid": valid},
            "plain files, by a glob": {"data.train": plain / "*.h5"},
        }
        for case, keys in cases.items():
            for ranks in arguments.ranks:
                counts = measure(keys, ranks, scratch, resumes="resumed" in case)
                rows.append([case, ranks, *(f"{counts[kind]:,}" for kind in KINDS)])
    print_table(["Dataset", "Ranks", *map(str.capitalize, KINDS)], rows)


if __name__ == "__main__":
    main()
