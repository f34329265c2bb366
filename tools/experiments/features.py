"""Times audio feature extraction, from FLAC files to disk, against Lhotse on the same cores."""

import argparse
import csv
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch
from lhotse import CutSet, Fbank, FbankConfig, NumpyFilesWriter, Recording

from experiments.common.runs import print_table
from harness.process import execute
from harness.programs import SHARD

SAMPLE_RATE = 16_000
# A typical utterance of LibriSpeech has this length.
SECONDS = 12


def write_corpus(speech: Path, hours: float, folder: Path) -> list[Path]:
    audio = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in sorted(speech.rglob("*.wav"))])
    starts = np.random.default_rng(0).integers(
        0, len(audio) - SECONDS * SAMPLE_RATE, round(hours * 3600 / SECONDS)
    )
    paths = [folder / f"{number}.flac" for number in range(len(starts))]
    for path, start in zip(paths, starts, strict=True):
        soundfile.write(path, audio[start : start + SECONDS * SAMPLE_RATE], SAMPLE_RATE)
    with (folder / "table.csv").open("w") as table:
        csv.writer(table).writerows([["path", "text"], *([path.name, "words"] for path in paths)])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder with WAV files of 16 kHz at any depth")
    parser.add_argument("--hours", type=float, default=6)
    parser.add_argument("--turns", dest="trials", type=int, default=3, help="trials to run (default: 3)")
    parser.add_argument(
        "--cores", type=int, default=1, help="with several, Lhotse's time includes its workers' start"
    )
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    torch.set_num_threads(1)
    extractor = Fbank(FbankConfig(num_mel_bins=80, dither=0))
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cuts = CutSet.from_cuts(
            Recording.from_file(path).to_cut() for path in write_corpus(args.speech, args.hours, folder)
        )
        for _ in range(args.trials):
            with tempfile.TemporaryDirectory() as out:
                begin = time.perf_counter()
                execute("dtrain-shard", [SHARD, "audio", folder / "table.csv", "--out", f"{out}/ours"])
                middle = time.perf_counter()
                cuts.compute_and_store_features(
                    extractor,
                    f"{out}/theirs",
                    num_jobs=args.cores,
                    storage_type=NumpyFilesWriter,
                    progress_bar=False,
                )
                ours.append(middle - begin)
                theirs.append(time.perf_counter() - middle)
    ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
    speeds = [f"{args.hours * 3600 / statistics.median(times):,.0f}" for times in (ours, theirs)]
    print_table(
        ["Cores", "dtrain, times real time", "Lhotse", "Ratio", "Lowest and highest"],
        [[args.cores, *speeds, f"{statistics.median(ratios):.2f}×", f"{min(ratios):.2f}, {max(ratios):.2f}"]],
    )


if __name__ == "__main__":
    main()
