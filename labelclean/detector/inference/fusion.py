"""Weighted box fusion (Solovyev et al. 2021), for oriented boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from labelclean.detector.geometry.boxes import long_side_first, nearest_rotation
from labelclean.detector.geometry.matching import is_best
from labelclean.detector.geometry.overlap import overlaps_in_groups, paired_iou
from labelclean.detector.model import ScoredBoxes

_JOINING_IOU = 0.55
# One minus IoU is a distance, so two boxes that could join one fused box overlap this much.
_RELATED_IOU = 2 * _JOINING_IOU - 1


class Vote(NamedTuple):
    """What one checkpoint found in one view of a scene."""

    found: ScoredBoxes
    weights: Tensor  # for each class; 0 for those that the checkpoint does not know


def fused(votes: Sequence[Vote]) -> ScoredBoxes:
    """Average the boxes that agree. A box that few views found loses score."""
    found = ScoredBoxes.joined([vote.found for vote in votes])
    strengths = torch.cat([found.scores * weights[found.labels] for found, weights in votes])
    ranking = strengths.argsort(descending=True, stable=True)
    found, strengths = found.select(ranking), strengths[ranking]
    clusters, boxes = _clustered(found.boxes, strengths, found.labels)

    leaders, members, counts = clusters.unique(return_inverse=True, return_counts=True)
    means = strengths.new_zeros(len(leaders)).index_add_(0, members, strengths) / counts
    labels = found.labels[leaders]
    weights = torch.stack([vote.weights for vote in votes])[:, labels]
    scores = means * counts.minimum((weights > 0).sum(dim=0)) / weights.sum(dim=0)
    return ScoredBoxes(long_side_first(*boxes[leaders].unbind(1)), scores.clamp(max=1), labels)


def _clustered(boxes: Tensor, strengths: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first box of each box's cluster and, in that first one's row, the fused box.

    In order of score, each box joins the fused box that it overlaps most. Only nearby boxes affect
    that choice, so boxes with no stronger one pending nearby are processed together.
    """
    clusters, means, totals = torch.arange(len(boxes)), boxes.clone(), strengths.clone()
    better, worse, iou, _ = overlaps_in_groups(boxes, labels)
    better, worse = better[iou > _RELATED_IOU], worse[iou > _RELATED_IOU]
    while len(worse):
        waits = torch.zeros(len(boxes), dtype=torch.bool).index_fill_(0, worse, True)
        is_ready = ~torch.zeros_like(waits).index_fill_(0, worse[waits[better]], True)[worse]
        rows, choices = worse[is_ready], clusters[better[is_ready]]
        iou = paired_iou(boxes[rows], means[choices])
        joins = (iou > _JOINING_IOU) & is_best(iou, rows, len(boxes))
        clusters.scatter_reduce_(0, rows[joins], choices[joins], "amin")

        rows = rows[joins].unique()
        leaders = clusters[rows]
        aligned = nearest_rotation(boxes[rows], boxes[leaders, 4])
        aligned[:, 4] += boxes[leaders, 4]
        totals[leaders] += strengths[rows]
        shares = strengths[rows] / totals[leaders]
        means[leaders] = means[leaders].lerp(aligned, shares[:, None])
        better, worse = better[~is_ready], worse[~is_ready]
    return clusters, means
