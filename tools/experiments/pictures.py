"""Measures how many images one core decodes and augments in a second, in dtrain and in torchvision."""

import argparse
import functools
import io
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from experiments.common.loader_timing import print_throughput, time_loaders
from harness.process import execute
from harness.programs import ROOT, SHARD

DRIVER = ROOT / "build/current/image-rate"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WIDTH, HEIGHT, BYTES = 500, 375, 110_000


def like_imagenet(photos: list[Path], subsampling: str) -> bytes:
    """Makes a JPEG of ImageNet's typical size from four photographs, since one enlarged would lack detail."""
    sheet = Image.new("RGB", (WIDTH, HEIGHT))
    tile = (WIDTH // 2, (HEIGHT + 1) // 2)
    for i, photo in enumerate(photos):
        sheet.paste(Image.open(photo).convert("RGB").resize(tile), (i % 2 * tile[0], i // 2 * tile[1]))
    versions = []
    for quality in range(85, 100):
        file = io.BytesIO()
        sheet.save(file, "JPEG", quality=quality, subsampling=subsampling)
        versions.append(file.getvalue())
    return min(versions, key=lambda version: abs(len(version) - BYTES))


def make_files(source: Path, folder: Path, count: int) -> list[Path]:
    photos = sorted(file for file in source.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
    if not photos:
        raise SystemExit(f"there are no JPEG files under {source}. Name a folder of photographs.")
    folder.mkdir(parents=True)
    files = [folder / f"{i}.jpg" for i in range(count)]
    for i, file in enumerate(files):
        file.write_bytes(like_imagenet(random.Random(i).choices(photos, k=4), ("4:2:0", "4:4:4")[i % 2]))
    return files


def torchvision_pipelines() -> dict[str, Callable[[Path], object]]:
    usual = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    newer = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    return {
        "torchvision with Pillow": lambda file: usual(Image.open(file).convert("RGB")),
        "torchvision v2 with `decode_image`": lambda file: newer(decode_image(str(file), ImageReadMode.RGB)),
    }


def load_all(load: Callable[[Path], object], files: list[Path]) -> None:
    for file in files:
        load(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photographs, to make the images from")
    parser.add_argument("--pictures", dest="images", type=int, default=400)
    parser.add_argument("--turns", dest="trials", type=int, default=7, help="trials to run (default: 7)")
    parser.add_argument("--bytes", action="store_true", help="dtrain skips normalising, as it does for a GPU")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = make_files(args.photos, scratch / "images/all", args.images)
        execute("dtrain-shard", [SHARD, "images", scratch / "images", "--out", scratch / "shards"])
        kilobytes = statistics.fmean(file.stat().st_size for file in files) / 1000
        print(f"{len(files)} images of {WIDTH}×{HEIGHT}, of {kilobytes:.0f} KB on average\n")
        pipelines = {
            pipeline: functools.partial(load_all, load, files)
            for pipeline, load in torchvision_pipelines().items()
        }
        driver: list[Path | str] = [DRIVER, scratch / "shards", *(["--bytes"] if args.bytes else [])]
        print_throughput(time_loaders(driver, pipelines, args.trials), len(files))


if __name__ == "__main__":
    main()
