"""Measures shuffled reads from shards in the page cache, against PyTorch's DataLoader over h5py."""

import argparse
import statistics
import time
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

from experiments.common.runs import print_table
from harness.process import execute
from harness.programs import ROOT

Sample = list[np.ndarray]


def reader_of(node: h5py.Dataset | h5py.Group) -> Callable[[int], np.ndarray]:
    """Returns a function that reads one sample of a field.

    Datasets stay open, and offsets are held in memory.
    """
    if isinstance(node, h5py.Dataset):
        return lambda index: node[index]
    values, offsets = node["values"], node["offsets"][:].tolist()
    return lambda index: values[offsets[index] : offsets[index + 1]]


class Shards(Dataset[Sample]):
    def __init__(self, folder: Path) -> None:
        self.files = [h5py.File(path) for path in sorted(folder.glob("*.h5"))]
        self.readers = [[reader_of(file[field]) for field in ("input", "target")] for file in self.files]
        self.starts: list[int] = np.cumsum(
            [0, *(len(file["checksum/input"]) for file in self.files)]
        ).tolist()

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, position: int) -> Sample:
        shard = bisect_right(self.starts, position) - 1
        return [read(position - self.starts[shard]) for read in self.readers[shard]]


def peer_seconds(data: Shards, count: int) -> float:
    """Times the DataLoader with no worker processes and no collation, which dtrain's side leaves out too."""
    sampler = RandomSampler(data, replacement=True, num_samples=count)
    begin = time.perf_counter()
    for _ in DataLoader(data, batch_size=64, sampler=sampler, collate_fn=list):
        pass
    return time.perf_counter() - begin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="folders that dtrain-shard wrote")
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--turns", dest="trials", type=int, default=5, help="trials to run (default: 5)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for folder in args.datasets:
        data = Shards(folder)
        argv = [ROOT / "build/current/reader-rate", folder.absolute(), args.samples]
        trials = [
            (float(execute("reader-rate", argv).split()[0]), peer_seconds(data, args.samples))
            for _ in range(args.trials)
        ]
        ratios = [peer / own for own, peer in trials]
        throughputs = [f"{args.samples / statistics.median(side):,.0f}" for side in zip(*trials, strict=True)]
        rows.append(
            [
                folder,
                *throughputs,
                f"{statistics.median(ratios):.1f}×",
                f"{min(ratios):.1f}, {max(ratios):.1f}",
            ]
        )
    print_table(["Dataset", "dtrain, samples/s", "DataLoader", "Ratio", "Lowest and highest"], rows)


if __name__ == "__main__":
    main()
