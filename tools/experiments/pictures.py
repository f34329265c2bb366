"""Measures how many images one core decodes and augments in a second, in dtrain and in torchvision."""

import argparse
import functools
import io
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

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
BATCH, CLASSES = 32, 1000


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


def torchvision_pipelines(is_v2_recipe: bool) -> dict[str, Callable[[Path], torch.Tensor]]:
    def compose(api: ModuleType, to_floats: object) -> Callable[[object], torch.Tensor]:
        steps = [api.RandomResizedCrop(176 if is_v2_recipe else 224), api.RandomHorizontalFlip()]
        if is_v2_recipe:
            steps.append(api.TrivialAugmentWide(interpolation=api.InterpolationMode.BILINEAR))
        steps += [to_floats, api.Normalize(MEAN, STD)]
        if is_v2_recipe:
            steps.append(api.RandomErasing(0.1))
        composed: Callable[[object], torch.Tensor] = api.Compose(steps)
        return composed

    usual = compose(transforms, transforms.ToTensor())
    newer = compose(v2, v2.ToDtype(torch.float32, scale=True))
    return {
        "torchvision with Pillow": lambda file: usual(Image.open(file).convert("RGB")),
        "torchvision v2 with `decode_image`": lambda file: newer(decode_image(str(file), ImageReadMode.RGB)),
    }


def load_all(load: Callable[[Path], torch.Tensor], files: list[Path]) -> None:
    for file in files:
        load(file)


def load_and_mix_all(load: Callable[[Path], torch.Tensor], files: list[Path]) -> None:
    """Also collates batches and gives each mixup or CutMix, as the recipe's DataLoader workers do."""
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])
    for first in range(0, len(files), BATCH):
        images = torch.stack([load(file) for file in files[first : first + BATCH]])
        mix(images, torch.arange(len(images)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photographs, to make the images from")
    parser.add_argument("--pictures", dest="images", type=int, default=400)
    parser.add_argument("--turns", dest="trials", type=int, default=7, help="trials to run (default: 7)")
    parser.add_argument("--bytes", action="store_true", help="dtrain skips normalising, as it does for a GPU")
    parser.add_argument("--v2", action="store_true", help="all of configs/resnet50-v2.ini, with its mixing")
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
            pipeline: functools.partial(load_and_mix_all if args.v2 else load_all, load, files)
            for pipeline, load in torchvision_pipelines(args.v2).items()
        }
        switches = [f"--{switch}" for switch in ("bytes", "v2") if getattr(args, switch)]
        driver: list[Path | str] = [DRIVER, scratch / "shards", *switches]
        print_throughput(time_loaders(driver, pipelines, args.trials), len(files))


if __name__ == "__main__":
    main()
