"""Decodes images as dtrain does."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from torch import Tensor

from dtrain.inference.optional import require
from dtrain.inference.resize import Pixels

# Transparent pixels are drawn over this grey.
BACKGROUND = 128
LUMINANCE = (0.2126, 0.7152, 0.0722)


def is_pillow_image(given: Any) -> bool:
    return hasattr(given, "getbands")


def is_file(given: Any) -> bool:
    return isinstance(given, str | os.PathLike | bytes)


def decoded(given: Any, needs_every_bit: bool = False) -> npt.NDArray[Any]:
    """Returns the upright pixels of a Pillow image, or of an image file's path or bytes."""
    contents = Path(given).read_bytes() if isinstance(given, str | os.PathLike) else given
    try:
        image = given if is_pillow_image(given) else require("PIL.Image").open(io.BytesIO(contents))
        is_deep = image.mode.startswith(("I", "F"))
        if needs_every_bit and not is_deep and ";16" in str(getattr(image, "tile", "")):
            raise ValueError("Pillow drops the low bits of 16-bit colour, so give the image as an array")
        image = require("PIL.ImageOps").exif_transpose(image)
        return np.asarray(
            image if is_deep else image.convert("RGBA" if image.has_transparency_data else "RGB")
        )
    except OSError as error:
        raise ValueError(f"it cannot be read as an image ({error})") from error


def colours_and_alpha(pixels: npt.NDArray[Any], levels: Sequence[float] | None) -> tuple[Pixels, Pixels]:
    """Splits grey or RGB pixels, with or without alpha, into 8-bit colours and [height, width, 1] of alpha.

    `levels` are the values that become black and white if there are more than 8 bits.
    """
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise ValueError(f"its shape is {list(pixels.shape)}, but an image is [height, width, channels]")
    colours, alpha = np.split(pixels, [1 if pixels.shape[2] <= 2 else 3], 2)
    if pixels.dtype == np.uint8:
        return colours, alpha if alpha.size else np.full_like(colours[..., :1], 255)
    is_16_bits = pixels.dtype.kind == "u" and pixels.itemsize == 2
    if not levels and not is_16_bits and not (pixels.dtype.kind == "f" and not (pixels > 1).any()):
        raise ValueError(f"the scale of its {pixels.dtype} pixels is unknown. Give uint8")
    full = 1 << 16 if is_16_bits else 1
    black, white = levels or (0, full)

    def to_bytes(values: npt.NDArray[Any]) -> Pixels:
        return np.asarray(np.nan_to_num(values).clip(0, 255), np.uint8)

    opacity = (alpha / full if alpha.size else 1) * ~np.isnan(pixels).any(2, keepdims=True)
    return to_bytes((colours.astype(np.float64) - black) * (256 / (white - black))), to_bytes(256.0 * opacity)


def read_image(given: Any, levels: Sequence[float] | None) -> Pixels:
    """Returns [height, width, 3] from a file's path or bytes, a Pillow image, or an array of pixels."""
    if is_file(given) or is_pillow_image(given):
        pixels = decoded(given, needs_every_bit=bool(levels))
    else:
        pixels = given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)
    colours, alpha = colours_and_alpha(pixels, levels)
    if alpha.min() < 255:
        weight = alpha.astype(np.int32)
        colours = ((colours * weight + BACKGROUND * (255 - weight) + 127) // 255).astype(np.uint8)
    return np.broadcast_to(colours, (*colours.shape[:2], 3))


def read_array_image(given: Any, shape: Sequence[int]) -> Pixels:
    """Reads an image for a model that was trained on uint8 arrays of `shape`. It is not resized.

    Colours become grey, and transparent pixels are drawn over black, in linear light.
    """
    height, width, channels = [*shape, 1, 1][:3]
    if len(shape) not in (2, 3) or channels > 4:
        raise ValueError(f"it is an image, but the model takes inputs of shape {list(shape)}")
    colours, alpha = colours_and_alpha(decoded(given), None)
    if colours.shape[:2] != (height, width):
        raise ValueError(
            f"it is {colours.shape[1]} by {colours.shape[0]} pixels, but the model takes {width} by {height}"
        )
    srgb = np.broadcast_to(colours / 255, (height, width, 3))
    light = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    if channels <= 2:
        light = (light @ LUMINANCE)[..., None]
    if channels % 2:
        light = light * (alpha / 255)
    srgb = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    pixels = np.rint(255 * srgb).astype(np.uint8)
    return (pixels if channels % 2 else np.dstack([pixels, alpha])).reshape(shape)
