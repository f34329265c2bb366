"""Resizes images with dtrain's own integer arithmetic, so that a model gets the pixels that it trained on."""

import numpy as np
import numpy.typing as npt

Pixels = npt.NDArray[np.uint8]
Integers = npt.NDArray[np.int32]

# A filter's weights have the first number of fractional bits, and the values between the passes the second.
WEIGHT_BITS, LEVEL_BITS = 14, 7


def triangle_filter(old: int, new: int, kept: range) -> tuple[Integers, Integers]:
    """Returns the input pixels of each output pixel in `kept`, and their weights, both as [outputs, taps]."""
    scale = old / new
    # The triangle widens when the image shrinks, so that no input pixel is skipped.
    radius = max(scale, 1)
    middles = (np.array(kept)[:, None] + 0.5) * scale - 0.5
    places = np.maximum(np.floor(middles - radius) + 1, 0) + np.arange(int(2 * radius) + 1)
    running = np.cumsum(np.maximum(radius - np.abs(places - middles), 0) * (places < old), 1)
    # Rounding the running sum makes the weights add up to exactly 1.
    due = (running / running[:, -1:] * (2 << WEIGHT_BITS) + 1).astype(np.int32) // 2
    return np.minimum(places, old - 1).astype(np.int32), np.diff(due, prepend=np.int32(0))


def resize_rows(values: Pixels | Integers, new: int, kept: range, dropped_bits: int) -> Integers:
    places, weights = triangle_filter(len(values), new, kept)
    sums = np.full((len(kept), *values.shape[1:]), 1 << (dropped_bits - 1), np.int32)
    for place, weight in zip(places.T, weights.T, strict=True):
        sums += values[place] * weight[:, None, None]
    return sums >> dropped_bits


def resize(image: Pixels, height: int, width: int, crop: int | None = None) -> Pixels:
    """Resizes [height, width, 3] bilinearly. With `crop`, only a central square of that side is returned."""

    def kept(side: int) -> range:
        margin = round((side - crop) / 2) if crop else 0
        return range(margin, margin + (crop or side))

    rows = resize_rows(image, height, kept(height), WEIGHT_BITS - LEVEL_BITS)
    columns = resize_rows(rows.swapaxes(0, 1), width, kept(width), WEIGHT_BITS + LEVEL_BITS)
    return np.ascontiguousarray(columns.swapaxes(0, 1), np.uint8)
