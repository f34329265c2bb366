"""Times loading with speed perturbation and noise against Lhotse's, in alternating trials on one core."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import soundfile
import torch
from lhotse import CutSet, Fbank, FbankConfig, Recording, SupervisionSegment
from lhotse.dataset import CutMix, K2SpeechRecognitionDataset, OnTheFlyFeatures, PerturbSpeed, SpecAugment

from experiments.common.runs import print_table
from experiments.features import SAMPLE_RATE, SECONDS, write_corpus
from harness.process import execute
from harness.programs import ROOT, SHARD

BATCH = 8
#: Each pipeline's share of utterances with noise, and whether it has SpecAugment.
PIPELINES = {
    "speed, and noise in half": (0.5, False),
    "speed, and noise in all": (1.0, False),
    "speed, noise in half, and SpecAugment": (0.5, True),
}


def write_noise(folder: Path) -> CutSet:
    """Writes WAV files of a minute, and cuts them into windows as icefall does with MUSAN."""
    folder.mkdir()
    paths = [folder / f"{number}.wav" for number in range(10)]
    for number, path in enumerate(paths):
        white = np.random.default_rng(number).normal(0, 0.1, 60 * SAMPLE_RATE)
        soundfile.write(path, np.convolve(white, np.ones(1 + number) / (1 + number), "same"), SAMPLE_RATE)
    cuts = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in paths)
    return cuts.cut_into_windows(10).to_eager()


def batches_of(paths: list[Path]) -> list[CutSet]:
    cuts = [Recording.from_file(path).to_cut() for path in paths]
    for cut in cuts:
        cut.supervisions = [SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text="words")]
    return [CutSet.from_cuts(cuts[first : first + BATCH]) for first in range(0, len(cuts), BATCH)]


def lhotse_dataset(noise: CutSet, share: float, has_spec_augment: bool) -> K2SpeechRecognitionDataset:
    """Returns Lhotse's pipeline for on-the-fly features, with no padding before the noise is mixed in."""
    return K2SpeechRecognitionDataset(
        cut_transforms=[
            PerturbSpeed([0.9, 1.1], p=2 / 3),
            CutMix(noise, snr=(10, 20), p=share, pad_to_longest=False, preserve_id=True),
        ],
        input_strategy=OnTheFlyFeatures(Fbank(FbankConfig(num_mel_bins=80, dither=0))),
        input_transforms=[SpecAugment(time_warp_factor=80, p=1)] if has_spec_augment else [],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder with WAV files of 16 kHz at any depth")
    parser.add_argument("--minutes", type=float, default=24, help="the audio in a trial (default: 24)")
    parser.add_argument("--turns", dest="trials", type=int, default=5, help="trials to run (default: 5)")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = write_corpus(args.speech, args.minutes / 60, folder)
        batches, noise = batches_of(paths), write_noise(folder / "wav")
        for source in (["table.csv", "--store", "audio", "speech"], ["wav", "--noise", "noise"]):
            command: list[str | Path] = [folder / source[0], *source[1:-1], "--out", folder / source[-1]]
            execute("dtrain-shard", [SHARD, "audio", *command])
        driver = [ROOT / "build/current/audio-rate", folder]
        with subprocess.Popen(driver, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:
            assert loader.stdout
            for pipeline, (share, has_spec_augment) in PIPELINES.items():
                dataset = lhotse_dataset(noise, share, has_spec_augment)
                # A few batches warm Lhotse up, and make its resampling filters.
                for batch in batches[:3]:
                    dataset[batch]
                ours, theirs = [], []
                for trial in range(args.trials):
                    start = time.process_time()
                    for batch in batches:
                        dataset[batch]
                    theirs.append(time.process_time() - start)
                    print(trial, share, int(has_spec_augment), file=loader.stdin, flush=True)
                    ours.append(float(loader.stdout.readline()))
                ratios = sorted(peer / own for own, peer in zip(ours, theirs, strict=True))
                speeds = [
                    f"{len(paths) * SECONDS / statistics.median(times):,.0f}" for times in (ours, theirs)
                ]
                ratio = f"{statistics.median(ratios):.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f})"
                rows.append([pipeline, *speeds, ratio])
    print_table(["Pipeline", "dtrain, times real time", "Lhotse", "Ratio (least to most)"], rows)


if __name__ == "__main__":
    main()
