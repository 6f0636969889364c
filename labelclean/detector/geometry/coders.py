"""Box coders: an object as the offsets that a network regresses from an anchor or a region."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from labelclean.detector.geometry.boxes import (
    corner_offsets,
    in_frame,
    long_side_first,
    nearest_rotation,
    upright,
)
from labelclean.detector.geometry.constants import constant_like

_MOST_LOG_GROWTH = math.log(1000 / 16)
_TIE_PX = 0.1
_THINNEST_PX = 0.1


@dataclass(frozen=True)
class UprightCoder:
    """Codes an object's enclosing box against an upright anchor. It decodes at an angle of 0."""

    stds: tuple[float, ...] = (1, 1, 1, 1)

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        centre, size = _centre_and_size(anchors)
        sides = upright(boxes)[:, 2:4]
        deltas = torch.cat([(boxes[:, :2] - centre) / size, (sides / size).log()], dim=1)
        return deltas / constant_like(self.stds, deltas)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        centre, size = _centre_and_size(anchors)
        shift, growth = (deltas * constant_like(self.stds, deltas)).split(2, dim=1)
        level = torch.zeros_like(size[:, :1])
        return torch.cat([centre + shift * size, size * _growth(growth), level], dim=1)


@dataclass(frozen=True)
class MidpointCoder:
    """Oriented R-CNN's coding: the enclosing box, and the top and right corners' offsets on it."""

    stds: tuple[float, ...] = (1, 1, 1, 1, 0.5, 0.5)

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        x, y = corner_offsets(boxes)
        right, bottom = x.amax(dim=0), y.amax(dim=0)
        top = x.masked_fill(y > _TIE_PX - bottom, -math.inf).argmax(dim=0, keepdim=True)
        enclosing = 2 * torch.stack([right, bottom], dim=1)
        # Take the next corner as the right one: a search for it could tie with the top one.
        offsets = torch.cat([x.gather(0, top), y.gather(0, (top + 1) % 4)]).T / enclosing
        deltas = torch.cat([UprightCoder().encode(anchors, boxes), offsets], dim=1)
        return deltas / constant_like(self.stds, deltas)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        deltas = deltas * constant_like(self.stds, deltas)
        x, y, width, height, _ = UprightCoder().decode(anchors, deltas[:, :4]).unbind(1)
        along_top, along_right = deltas[:, 4:].clamp(-0.5, 0.5).unbind(1)
        # A parallelogram becomes a rectangle once its diagonals are equal.
        diagonals = torch.stack(
            [
                torch.stack([along_top * width, -height / 2]),
                torch.stack([width / 2, along_right * height]),
            ]
        )
        lengths = diagonals[:, 0].hypot(diagonals[:, 1])
        top, right = diagonals * (lengths.amax(dim=0) / lengths)[:, None]
        side, other = right - top, right + top
        return long_side_first(
            x,
            y,
            torch.hypot(*side).clamp(min=_THINNEST_PX),
            torch.hypot(*other).clamp(min=_THINNEST_PX),
            side[1].atan2(side[0]),
        )


ProposalCoder = UprightCoder | MidpointCoder


@dataclass(frozen=True)
class RegionCoder:
    """Codes a box in an oriented region's frame, with the smaller of the two fitting rotations."""

    stds: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2, 0.1)

    def encode(self, regions: Tensor, boxes: Tensor) -> Tensor:
        shift = in_frame((boxes[:, :2] - regions[:, :2]).T, regions[:, 4])
        _, sides, turn = nearest_rotation(boxes, regions[:, 4]).split(2, dim=1)
        size = regions[:, 2:4]
        deltas = torch.cat([torch.stack(shift, dim=1) / size, (sides / size).log(), turn], dim=1)
        return deltas / constant_like(self.stds, deltas)

    def decode(self, regions: Tensor, deltas: Tensor) -> Tensor:
        deltas = deltas * constant_like(self.stds, deltas)
        x, y = in_frame((deltas[:, :2] * regions[:, 2:4]).T, -regions[:, 4])
        width, height = (regions[:, 2:4] * _growth(deltas[:, 2:4])).unbind(1)
        angle = regions[:, 4] + deltas[:, 4]
        return long_side_first(regions[:, 0] + x, regions[:, 1] + y, width, height, angle)


def _centre_and_size(enclosing_boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = enclosing_boxes.split(2, dim=1)
    return (low + high) / 2, high - low


def _growth(logarithms: Tensor) -> Tensor:
    return logarithms.clamp(-_MOST_LOG_GROWTH, _MOST_LOG_GROWTH).exp()
