"""The PyTorch reference for the loss of dtrain's YOLO."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dtrain.models.yolo import BINS, STRIDES, decode_boxes

CELLS_PER_OBJECT, EPSILON = 10, 1e-7
Edges = tuple[Tensor, ...]


def edges_of(boxes: Tensor) -> Edges:
    return boxes.movedim(-1, 0).contiguous().unbind()


def iou(a: Edges, b: Edges) -> Tensor:
    along_x, along_y = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).clamp_min(0) for i in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    return along_x * along_y / (areas[0] + EPSILON + areas[1] - along_x * along_y)


def complete_iou_loss(a: Edges, b: Edges) -> Tensor:
    iou_loss = 1 - iou(a, b)
    centre_offsets = [((a[i] + a[i + 2] - b[i] - b[i + 2]) / 2).square() for i in (0, 1)]
    hull = [(a[i + 2].maximum(b[i + 2]) - a[i].minimum(b[i])).square() for i in (0, 1)]
    aspect_angles = [torch.atan2(box[2] - box[0], box[3] - box[1] + EPSILON) for box in (a, b)]
    aspect_penalty = ((aspect_angles[0] - aspect_angles[1]) * (2 / math.pi)).square()
    weight = (aspect_penalty / (iou_loss + aspect_penalty + EPSILON)).detach()
    loss: Tensor = (
        iou_loss
        + (centre_offsets[0] + centre_offsets[1]) / (hull[0] + hull[1] + EPSILON)
        + aspect_penalty * weight
    )
    return loss


def assign(
    logits: Tensor, predicted: Tensor, grid: Tensor, boxes: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the object that is assigned to each grid cell, and the cell's target score for that object."""
    truth = edges_of(boxes[:, :, None])
    along_x, along_y = (
        (grid[:, i] - (truth[i] + truth[i + 2]) / 2).abs()
        <= ((truth[i + 2] - truth[i]) / 2).clamp_min(STRIDES[0] / 2)
        for i in (0, 1)
    )
    overlap = iou(truth, edges_of(predicted[:, None])) * (along_x & along_y)
    class_score = (
        logits.transpose(1, 2).sigmoid().sqrt().gather(1, labels.clamp_min(0)[..., None].expand_as(overlap))
    )
    alignment = class_score * overlap.pow(3).square()
    threshold = alignment.topk(min(CELLS_PER_OBJECT, len(grid)), 2).values.amin(2, keepdim=True)
    chosen = (alignment >= threshold) & (alignment > 0)
    owner = (overlap * chosen).max(1, keepdim=True).indices
    own = chosen & (owner == torch.arange(labels.shape[1], device=labels.device)[:, None])
    kept = alignment * own
    scale = (overlap * own).amax(2, keepdim=True) / kept.amax(2, keepdim=True).clamp_min(1e-30)
    return owner.squeeze(1), (kept * scale).sum(1)


def yolo_loss(logits: Tensor, edges: Tensor, grid: Tensor, objects: Tensor) -> Tensor:
    """Returns the loss summed over the batch. `objects` comes from `twins.preprocessing.padded_objects`."""
    boxes, labels = objects[..., :4], objects[..., 4].long()
    predicted = decode_boxes(edges, grid)
    owner, score = assign(logits.detach(), predicted.detach(), grid, boxes, labels)
    targets = boxes.gather(1, owner[..., None].expand_as(predicted))
    is_class = labels.gather(1, owner)[..., None] == torch.arange(logits.shape[2], device=logits.device)
    classes = F.binary_cross_entropy_with_logits(logits, is_class * score[..., None], reduction="sum")
    box_loss = (complete_iou_loss(edges_of(predicted), edges_of(targets)) * score).sum()
    distances = torch.cat([grid[:, :2] - targets[..., :2], targets[..., 2:] - grid[:, :2]], 2) / grid[:, 2:]
    bins = torch.arange(BINS, device=edges.device)
    shares = (1 - (distances.clamp(0, BINS - 1)[..., None] - bins).abs()).clamp_min(0)
    return 7.5 * box_loss + 0.5 * classes - 1.5 / 4 * (edges * (shares * score[..., None, None])).sum()
