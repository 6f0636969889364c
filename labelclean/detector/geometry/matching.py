"""Assigning anchors or regions to objects, and sampling those that a step learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from labelclean.detector.geometry.overlap import Overlaps

# A candidate that lies this far inside an ignored object, such as a crowd, is not background.
_INSIDE_IGNORED = 0.5
_HELD, _BACKGROUND = -1, -2  # in place of the object that a candidate is matched to


class Targets(NamedTuple):
    """One tile's objects. A label of -1 marks one that is neither a target nor background."""

    boxes: Tensor
    labels: Tensor


class SampledMatches(NamedTuple):
    positives: Tensor
    objects: Tensor  # one for each positive
    negatives: Tensor

    @property
    def rows(self) -> Tensor:
        return torch.cat([self.positives, self.negatives])


def positive_places(samples: Sequence[SampledMatches]) -> Tensor:
    """Say where the positives are, once the samples' rows are joined."""
    places, start = [], 0
    for positives, _, negatives in samples:
        places.append(torch.arange(start, start + len(positives), device=positives.device))
        start += len(positives) + len(negatives)
    return torch.cat(places)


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
        is_held = near | (ignored & (inside >= _INSIDE_IGNORED))

        matched = (iou >= self.positive_iou) & is_best(iou, candidates, len(usable))
        if self.rescues:
            matched |= near & is_best(iou, objects, len(labels))
        matched &= ~ignored
        # Selecting by a mask would wait for a GPU. MPS before macOS 15 cannot reduce int64.
        claims = torch.where(matched, objects, _HELD).where(is_held, _BACKGROUND).to(iou)
        owners = iou.new_full(usable.shape, _BACKGROUND)
        owners.scatter_reduce_(0, candidates, claims, "amax")
        background = usable & (owners == _BACKGROUND)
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
