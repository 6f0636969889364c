"""Box coders: an object as the offsets that a network regresses from an anchor or a region."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from labelclean.detector.geometry.boxes import corner_offsets, in_frame, regular, seen_from, upright

_MOST_LOG_GROWTH = math.log(1000 / 16)
_TIE_PX = 0.1
_THINNEST_PX = 0.1


@dataclass(frozen=True)
class HullCoder:
    """From an upright anchor: the object's hull. It decodes to a box at an angle of 0."""

    stds: tuple[float, ...] = (1, 1, 1, 1)

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        centre, size = _centre_and_size(anchors)
        sides = upright(boxes)[:, 2:4]
        deltas = torch.cat([(boxes[:, :2] - centre) / size, (sides / size).log()], dim=1)
        return deltas / deltas.new_tensor(self.stds)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        centre, size = _centre_and_size(anchors)
        shift, growth = (deltas * deltas.new_tensor(self.stds)).split(2, dim=1)
        level = torch.zeros_like(size[:, :1])
        return torch.cat([centre + shift * size, size * _growth(growth), level], dim=1)


@dataclass(frozen=True)
class MidpointCoder:
    """From an upright anchor: the object's hull, and where its top and right corners lie on it."""

    stds: tuple[float, ...] = (1, 1, 1, 1, 0.5, 0.5)

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        x, y = corner_offsets(boxes)
        right, bottom = x.amax(dim=0), y.amax(dim=0)
        top = x.masked_fill(y > _TIE_PX - bottom, -math.inf).argmax(dim=0, keepdim=True)
        hull = 2 * torch.stack([right, bottom], dim=1)
        # The right corner is the next one round. A tie of its own could choose the top one again.
        offsets = torch.cat([x.gather(0, top), y.gather(0, (top + 1) % 4)]).T / hull
        deltas = torch.cat([HullCoder().encode(anchors, boxes), offsets], dim=1)
        return deltas / deltas.new_tensor(self.stds)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        deltas = deltas * deltas.new_tensor(self.stds)
        x, y, width, height, _ = HullCoder().decode(anchors, deltas[:, :4]).unbind(1)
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
        return regular(
            x,
            y,
            torch.hypot(*side).clamp(min=_THINNEST_PX),
            torch.hypot(*other).clamp(min=_THINNEST_PX),
            side[1].atan2(side[0]),
        )


ProposalCoder = HullCoder | MidpointCoder


@dataclass(frozen=True)
class RegionCoder:
    """From an oriented region, in its own frame, by the smaller of the two turns that fit."""

    stds: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2, 0.1)

    def encode(self, regions: Tensor, boxes: Tensor) -> Tensor:
        shift = in_frame((boxes[:, :2] - regions[:, :2]).T, regions[:, 4])
        _, sides, turn = seen_from(boxes, regions[:, 4]).split(2, dim=1)
        size = regions[:, 2:4]
        deltas = torch.cat([torch.stack(shift, dim=1) / size, (sides / size).log(), turn], dim=1)
        return deltas / deltas.new_tensor(self.stds)

    def decode(self, regions: Tensor, deltas: Tensor) -> Tensor:
        deltas = deltas * deltas.new_tensor(self.stds)
        x, y = in_frame((deltas[:, :2] * regions[:, 2:4]).T, -regions[:, 4])
        width, height = (regions[:, 2:4] * _growth(deltas[:, 2:4])).unbind(1)
        angle = regions[:, 4] + deltas[:, 4]
        return regular(regions[:, 0] + x, regions[:, 1] + y, width, height, angle)


def _centre_and_size(hulls: Tensor) -> tuple[Tensor, Tensor]:
    return (hulls[:, :2] + hulls[:, 2:]) / 2, hulls[:, 2:] - hulls[:, :2]


def _growth(logarithms: Tensor) -> Tensor:
    return logarithms.clamp(-_MOST_LOG_GROWTH, _MOST_LOG_GROWTH).exp()
