"""Makes image files, and decodes them with dtrain and with Pillow."""

import io
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from programs import ROOT, flags

SHOW_IMAGES = ROOT / "build/current/show-images"
ORIENTATION = 0x112


def photo(width, height, seed=0):
    """Returns patches of colour with noise added, so that a shift of one pixel changes the values."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)).resize((width, height))
    noisy = np.asarray(patches) + random.normal(0, 25, (height, width, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_file(path, contents):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


def decode_with_pillow(contents):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
    if image.mode == "I;16":
        # Pillow would clip 16-bit grey to 255, though it takes the high byte of other 16-bit modes. Do that
        # here too.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "L" and "transparency" in image.info:
        # Pillow scales the pixels of a PNG with fewer than 8 bits, but not its transparent level.
        image.info["transparency"] *= 255 // (2 ** contents[24] - 1)
    grey = Image.new("RGBA", image.size, (128, 128, 128))
    return Image.alpha_composite(grey, image.convert("RGBA")).convert("RGB")


def show_images(*arguments, keys=None, status=0):
    """Runs dtrain's image test program. Returns its stdout, or its stderr if `status` is not 0."""
    done = subprocess.run(
        [SHOW_IMAGES, *map(str, [*arguments, *flags(keys or {})])], capture_output=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    if status:
        return done.stderr.decode()
    assert not done.stderr
    return done.stdout


def pixels(*arguments):
    size, _, values = show_images(*arguments).partition(b"\n")
    width, height = map(int, size.split())
    return np.frombuffer(values, np.uint8).reshape(height, width, 3)


def max_difference(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return np.abs(first - second).max()


def regions(*arguments, keys=None):
    """Returns the left, top, width and height of each rectangle that the image test program draws."""
    return np.array(show_images(*arguments, keys=keys).split(), int).reshape(-1, 4)


def assert_same_distribution(ours, theirs):
    """Compares two sets of 4,000 `regions` by their edges, sides, areas and shapes."""

    def measures(boxes):
        sides = boxes[:, 2:]
        return np.sort([*boxes.T, sides.prod(1), np.arctan2(*sides.T), *(boxes[:, :2] + sides).T])

    for first, second in zip(measures(ours), measures(theirs), strict=True):
        # This is the Kolmogorov-Smirnov distance. By chance, samples of 4,000 exceed 0.05 once in 10,000
        # times.
        gaps = np.searchsorted(first, second, "right") - np.searchsorted(second, second, "right")
        assert np.abs(gaps).max() / len(first) < 0.05
