"""Pads the peer's batches to one shape per bucket, as CUDA graphs need, without changing their losses."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from dtrain.models.transformer import PAD


def pad_to_shape(tensor: Tensor, shape: Sequence[int], filler: Tensor | int) -> Tensor:
    padded = tensor.new_empty(list(shape))
    padded[:] = filler
    padded[tuple(slice(length) for length in tensor.shape)] = tensor
    return padded


def pad(task: str, tensors: list[Tensor], shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    if task == "seq2seq":
        source, prefix, labels = (
            pad_to_shape(tensor, shape, PAD) for tensor, shape in zip(tensors, shapes, strict=True)
        )
        # Fill added rows with a real source. The loss ignores them, but attention over only padding may give
        # NaN.
        source[len(tensors[0]) :] = source[0]
        return [source, prefix, labels]
    if task == "ctc":
        # Add no rows, because even an empty transcript has a CTC loss.
        return [
            pad_to_shape(tensor, [len(tensor), *shape[1:]], 0)
            for tensor, shape in zip(tensors, shapes, strict=True)
        ]
    if task == "detect":
        images, objects = tensors
        no_object = torch.tensor([0, 0, 0, 0, -1])
        return [images, pad_to_shape(objects, [len(objects), *shapes[1][1:]], no_object)]
    return tensors


def pad_to_bucket_shapes(
    task: str, batches: list[list[Tensor]], buckets: Sequence[Hashable]
) -> list[list[Tensor]]:
    """Pads each batch to the largest sizes in its bucket, which never exceed the bucket's edge."""
    largest: dict[Hashable, list[list[int]]] = {}
    for tensors, bucket in zip(batches, buckets, strict=True):
        so_far = largest.setdefault(bucket, [list(tensor.shape) for tensor in tensors])
        for sizes, tensor in zip(so_far, tensors, strict=True):
            sizes[:] = map(max, sizes, tensor.shape)
    return [pad(task, tensors, largest[bucket]) for tensors, bucket in zip(batches, buckets, strict=True)]
