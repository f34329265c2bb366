"""Injects each kind of fault into a real run, and prints what dtrain report finds in it."""

import argparse
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from experiments.common.runs import print_table, train
from harness.launchers import Mpirun
from harness.process import execute
from harness.programs import DTRAIN, ROOT, SHARD, Keys

G2P: Keys = {"config": "configs/g2p.ini"}
FASHION: Keys = {"config": "configs/fashion.ini"}
SHORT_RUN: Keys = {"data.valid": "", "run.stop_after": "20s", "log.every": "100steps"}
WIDE_MLP: Keys = {**FASHION, **SHORT_RUN, "model.name": "mlp", "model.width": 2048}


@dataclass(frozen=True)
class FaultyRun:
    kind: str
    description: str
    keys: Keys
    ranks: int = 2
    with_neighbour: bool = False
    over_tcp: bool = False


FAULTS = {
    "loader": FaultyRun(
        "loader_bound",
        "PNGs of a megapixel on one loader thread",
        {
            **SHORT_RUN,
            "task": "classify",
            "model.name": "cnn",
            "data.train": "SCRATCH/large",
            "image.size": 32,
        }
        | {"batch.size": 8, "schedule.length": "100epochs", "log.every": "10steps"},
        ranks=1,
    ),
    "mismatch": FaultyRun(
        "bucket_mismatch",
        "`bucket.agree = false`, with 128 words in every batch",
        {**G2P, **SHORT_RUN, "bucket.agree": False, "batch.size": 128, "scale.reference_batch": 128}
        | {"run.stop_after": "30s"},
    ),
    "straggler": FaultyRun(
        "straggler", "a busy program on rank 1's core", {**G2P, **SHORT_RUN}, with_neighbour=True
    ),
    "network": FaultyRun(
        "network_bound",
        "6 million parameters and 4 samples in a batch, over TCP",
        {**WIDE_MLP, "batch.size": 4, "optim.lr": 0.01},
        over_tcp=True,
    ),
    "padding": FaultyRun("padding", "one bucket", {**G2P, **SHORT_RUN, "bucket.count": 1}),
    "validation": FaultyRun(
        "validation_bound",
        "a validation every 20 steps",
        {**FASHION, "valid.every": "20steps", "schedule.length": "2epochs"},
    ),
    "checkpoints": FaultyRun(
        "checkpoint_bound",
        "a checkpoint at every step",
        {**WIDE_MLP, "checkpoint.every": "1step", "run.stop_after": "10s", "log.every": "10steps"},
        ranks=1,
    ),
    "slow": FaultyRun(
        "compute_bound",
        "`g2p` at eight times its width",
        {**G2P, **SHORT_RUN, "model.width": 512, "model.ffn": 2048, "log.every": "20steps"},
    ),
    "low-rate": FaultyRun(
        "not_learning",
        "`fashion` at a 10,000th of its learning rate",
        {**FASHION, "optim.lr": 2e-6, "schedule.length": "1epoch"},
    ),
    "sgd-words": FaultyRun(
        "not_learning",
        "`g2p` under SGD at Adam's learning rate",
        {**G2P, "optim.name": "sgd", "schedule.length": "1epoch"},
    ),
    "runaway": FaultyRun(
        "runaway_decoding",
        "outputs that may be only half as long as their inputs",
        {**G2P, "decode.max_ratio": 0.5, "decode.max_extra": 0, "schedule.length": "1epoch"},
    ),
    "sgd": FaultyRun(
        "not_learning",
        "a Transformer under SGD at Adam's learning rate, on phrases of twelve words",
        {**G2P, "optim.name": "sgd", "optim.momentum": 0, "schedule.length": "400steps"}
        | {"data.train": "SCRATCH/train.h5", "data.valid": "SCRATCH/valid.h5", "valid.every": "200steps"},
    ),
    "rate-g2p": FaultyRun(
        "diverged",
        "`g2p` at 100 times its learning rate",
        {**G2P, "optim.lr": 0.3, "schedule.length": "2epochs"},
    ),
    "rate-fashion": FaultyRun(
        "diverged",
        "`fashion` at 100 times its learning rate",
        {**FASHION, "optim.lr": 2, "schedule.length": "2epochs"},
    ),
    "labels": FaultyRun(
        "not_generalising",
        "validation labels shuffled",
        {**FASHION, "data.valid": "SCRATCH/shuffled.h5", "schedule.length": "2epochs"},
    ),
    "batch": FaultyRun(
        "batch_too_large",
        "64 lanes of 64, with no limit",
        {**FASHION, "batch.lanes": 64, "scale.rule": "sqrt", "schedule.length": "5epochs"}
        | {"scale.max_batch": "none", "log.every": "5steps"},
    ),
    "healthy-g2p": FaultyRun("", "`g2p` as it is", G2P),
    "healthy-fashion": FaultyRun("", "`fashion` as it is", FASHION),
}


def make_phrases(split: str, scratch: Path) -> None:
    """Joins CMUdict's words into phrases of twelve.

    In single words the end token is the most common, so even an untrained model would stop decoding in time.
    """
    with (
        h5py.File(ROOT / "data/cmudict" / split / "shard-0000.h5") as words,
        h5py.File(scratch / f"{split}.h5", "w") as phrases,
    ):
        for field in ("input", "target"):
            offsets = words[f"{field}/offsets"][::12]
            phrases[f"{field}/offsets"] = offsets
            phrases[f"{field}/values"] = words[f"{field}/values"][: offsets[-1]]


def make_data(scratch: Path) -> None:
    for split in ("train", "valid"):
        make_phrases(split, scratch)
    random = np.random.default_rng(0)
    for number in range(32):
        folder = scratch / "pngs" / str(number % 2)
        folder.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 16, (1000, 1000, 3), np.uint8) + np.uint8(100 * (number % 2))
        Image.fromarray(pixels).save(folder / f"{number}.png", compress_level=1)
    execute("dtrain-shard", [SHARD, "images", scratch / "pngs", "--out", scratch / "large"])

    fields: dict[str, list[np.ndarray]] = {"input": [], "target": []}
    for path in (ROOT / "data/fashion/test").glob("*.h5"):
        with h5py.File(path) as file:
            for name, parts in fields.items():
                parts.append(file[name][:])
    with h5py.File(scratch / "shuffled.h5", "w") as file:
        file["input"] = np.concatenate(fields["input"])
        file["target"] = random.permutation(np.concatenate(fields["target"]))


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    """Runs a busy loop on the second core, to which rank 1 is bound."""
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[1:2])
        yield
    finally:
        process.kill()
        process.wait()


def train_with_fault(fault: FaultyRun, run: Path, scratch: Path) -> None:
    keys = {key: str(value).replace("SCRATCH", str(scratch)) for key, value in fault.keys.items()}
    launcher = Mpirun(cores=1 if fault.with_neighbour else None, over_tcp=fault.over_tcp)
    with busy_neighbour() if fault.with_neighbour else contextlib.nullcontext():
        train(keys | {"run.dir": str(run)}, fault.ranks, may_diverge=True, launcher=launcher)


def record(run: Path, archive: Path) -> None:
    """Archives the files that dtrain report reads, with this machine's host name and paths removed."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as kept:
        for name in ("config.ini", "metrics.jsonl"):
            text = (run / name).read_text().replace(f"{run.parent}/", "").replace(f"{ROOT}/", "")
            host = re.escape(socket.gethostname())
            kept.writestr(name, re.sub(rf'(?<="){host}(?=")|(?<= on ){host}\b', "node1", text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(FAULTS)}")
    parser.add_argument("--record", type=Path, metavar="DIR", help="keep each run's log there, for the tests")
    args = parser.parse_args()
    if unknown := set(args.names) - set(FAULTS):
        parser.error(f"there is no run called {min(unknown)}")
    rows, missed = [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        make_data(scratch)
        for name in args.names or FAULTS:
            fault, run = FAULTS[name], scratch / name
            train_with_fault(fault, run, scratch)
            if args.record:
                record(run, args.record / f"{name}.zip")
            report = json.loads(execute("dtrain report", [DTRAIN, "report", run, "--json"]))
            kinds = [finding["kind"] for finding in report["findings"]]
            rows.append([fault.description, ", ".join(f"`{kind}`" for kind in kinds) or "none"])
            if "".join(kinds[:1]) != fault.kind:
                missed.append(name)
    print_table(["Run", "Findings, in order"], rows)
    if missed:
        sys.exit(f"The first finding is not the injected fault in: {', '.join(missed)}")


if __name__ == "__main__":
    main()
