"""Decodes and resizes images as dtrain's loader does when there is no augmentation."""

import io
from collections.abc import Sequence

import torch
from torch import Tensor

GREY, SIDE_MULTIPLE, OBJECT_MULTIPLE = 114, 32, 8


def resized(encoded: Tensor, side: float, longer_side: bool) -> Tensor:
    """Decodes to uint8 [height, width, 3].

    `side` is the new length of the longer side, or else of the shorter.
    """
    # Import this late, because the other reference models run on machines that have only PyTorch.
    from PIL import Image

    image = Image.open(io.BytesIO(bytes(encoded.tolist()))).convert("RGB")
    factor = side / (max(image.size) if longer_side else min(image.size))
    width, height = (round(length * factor) for length in image.size)
    pixels = bytearray(image.resize((width, height), Image.Resampling.BILINEAR).tobytes())
    return torch.frombuffer(pixels, dtype=torch.uint8).view(height, width, 3)


def centre_crop(encoded: Tensor, size: int, centre: float) -> Tensor:
    whole = resized(encoded, size / centre, longer_side=False)
    top, left = ((length - size) // 2 for length in whole.shape[:2])
    return whole[top : top + size, left : left + size]


def round_up(count: int, multiple: int) -> int:
    return -(-max(count, 1) // multiple) * multiple


def padded_images(encoded: Sequence[Tensor], size: int) -> Tensor:
    images = [resized(one, size, longer_side=True) for one in encoded]
    sides = [round_up(max(image.shape[axis] for image in images), SIDE_MULTIPLE) for axis in (0, 1)]
    batch = torch.full((len(images), *sides, 3), GREY, dtype=torch.uint8)
    for canvas, image in zip(batch, images, strict=True):
        canvas[: image.shape[0], : image.shape[1]] = image
    return batch


def padded_objects(boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
    """Returns [batch, objects, 5]: a box's left, top, right, bottom and class, which is -1 for padding."""
    batch = torch.zeros(len(boxes), round_up(max(map(len, boxes)), OBJECT_MULTIPLE), 5)
    batch[..., 4] = -1
    for rows, box, label in zip(batch, boxes, labels, strict=True):
        whole = torch.cat([box[:, :2], box[:, :2] + box[:, 2:], label[:, None]], 1)[box[:, 2:].prod(1) > 0]
        rows[: len(whole)] = whole
    return batch
