"""Oriented boxes as (..., 5) tensors: x, y, width, height, and a clockwise angle in radians.

An enclosing box is the upright one around it: left, top, right, bottom.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from labelclean.arrays import Floats
from labelclean.dataset import geometry


def wrapped(angles: Tensor) -> Tensor:
    """Bring angles into [-π/2, π/2). Half a turn leaves a box as it was."""
    return (angles + math.pi / 2) % math.pi - math.pi / 2


def long_side_first(x: Tensor, y: Tensor, width: Tensor, height: Tensor, angle: Tensor) -> Tensor:
    """Stack boxes in the one form where the width is the longer side."""
    angle = wrapped(torch.where(width < height, angle + math.pi / 2, angle))
    return torch.stack([x, y, width.maximum(height), width.minimum(height), angle], dim=-1)


def from_corners(corners: Floats) -> Tensor:
    """Return the rectangles of least area around (n, 4, 2) corners."""
    centre, *shape = geometry.rectangles(corners)
    return long_side_first(*(torch.from_numpy(values) for values in (*centre.T, *shape))).float()


def corner_offsets(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and the y of the corners about the centre, each (4, n), clockwise."""
    _, _, width, height, angle = boxes.unbind(-1)
    cos, sin = angle.cos() / 2, angle.sin() / 2
    along_x, along_y, across_x, across_y = width * cos, width * sin, -height * sin, height * cos
    x = torch.stack([along_x + across_x, along_x - across_x])
    y = torch.stack([along_y + across_y, along_y - across_y])
    return torch.cat([-x[:1], x[1:], x[:1], -x[1:]]), torch.cat([-y[:1], y[1:], y[:1], -y[1:]])


def to_corners(boxes: Tensor) -> Tensor:
    """Return (n, 4, 2) corners."""
    return torch.stack(corner_offsets(boxes), dim=-1).transpose(0, 1) + boxes[:, None, :2]


def enclosing_boxes(boxes: Tensor) -> Tensor:
    """Return the (n, 4) upright boxes around oriented ones."""
    cos, sin = boxes[:, 4:].cos().abs(), boxes[:, 4:].sin().abs()
    reach = (boxes[:, 2:4] * cos + boxes[:, 2:4].flip(1) * sin) / 2
    return torch.cat([boxes[:, :2] - reach, boxes[:, :2] + reach], dim=1)


def upright(boxes: Tensor) -> Tensor:
    """Return the enclosing boxes, in the form of oriented boxes at an angle of 0."""
    low, high = enclosing_boxes(boxes).split(2, dim=1)
    return torch.cat([boxes[:, :2], high - low, torch.zeros_like(boxes[:, 4:])], dim=1)


def nearest_rotation(boxes: Tensor, angles: Tensor) -> Tensor:
    """Express each box by the rotation nearest to its given angle. A quarter turn swaps sides."""
    turn = wrapped(boxes[:, 4:] - angles[:, None])
    crosswise = turn.abs() > math.pi / 4
    sides = torch.where(crosswise, boxes[:, 2:4].flip(1), boxes[:, 2:4])
    turn = torch.where(crosswise, wrapped(turn + math.pi / 2), turn)
    return torch.cat([boxes[:, :2], sides, turn], dim=1)


def in_frame(offsets: Tensor | Sequence[Tensor], angle: Tensor) -> tuple[Tensor, Tensor]:
    """Measure offsets, given as x and y, along and across a box that lies at this angle."""
    (x, y), cos, sin = offsets, angle.cos(), angle.sin()
    return x * cos + y * sin, y * cos - x * sin
