"""Assigning anchors or regions to objects, and sampling those that a step learns from."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from labelclean.detector.geometry.overlap import Overlaps

# A candidate that lies this far inside an ignored object, such as a crowd, is not background.
_INSIDE_IGNORED = 0.5


class Targets(NamedTuple):
    """One tile's objects. A label of -1 marks one that is neither a target nor background."""

    boxes: Tensor
    labels: Tensor


class SampledMatches(NamedTuple):
    positives: Tensor
    objects: Tensor  # one for each positive
    negatives: Tensor


@dataclass(frozen=True)
class Matcher:
    """Sorts candidates by their IoU with the objects, and draws a balanced sample."""

    positive_iou: float
    negative_iou: float
    count: int
    positive_share: float
    rescues: bool = False  # an object also takes its best candidates, down to `negative_iou`

    def sample(self, overlaps: Overlaps, labels: Tensor, usable: Tensor) -> SampledMatches:
        """Draw from the candidates that are `usable`, a mask over all of them."""
        candidates, objects, iou, inside = overlaps
        iou = iou * usable[candidates]
        ignored = labels[objects] < 0
        near = iou >= self.negative_iou
        background = usable.clone()
        background[candidates[near | (ignored & (inside >= _INSIDE_IGNORED))]] = False

        matched = (iou >= self.positive_iou) & is_best(iou, candidates, len(usable))
        if self.rescues:
            matched |= near & is_best(iou, objects, len(labels))
        matched &= ~ignored
        owners = iou.new_full(usable.shape, -1)  # MPS before macOS 15 cannot reduce int64
        owners.scatter_reduce_(0, candidates[matched], objects[matched].to(iou), "amax")
        positives = _draw(owners >= 0, round(self.count * self.positive_share))
        return SampledMatches(
            positives, owners[positives].long(), _draw(background, self.count - len(positives))
        )


def is_best(iou: Tensor, keys: Tensor, key_count: int) -> Tensor:
    """Mark the pairs whose IoU is the highest of those with their key."""
    return iou == iou.new_zeros(key_count).scatter_reduce_(0, keys, iou, "amax")[keys]


def _draw(mask: Tensor, count: int) -> Tensor:
    members = mask.nonzero()[:, 0]
    return members[torch.randperm(len(members), device=mask.device)[:count]]
