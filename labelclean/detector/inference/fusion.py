"""Weighted box fusion (Solovyev et al. 2021), for oriented boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from labelclean.detector.geometry.boxes import regular, seen_from
from labelclean.detector.geometry.matching import is_best
from labelclean.detector.geometry.overlap import paired_iou, rivals
from labelclean.detector.model import Found

_JOINING_IOU = 0.55
# One minus IoU is a distance, so two boxes that could join one fused box overlap this much.
_RELATED_IOU = 2 * _JOINING_IOU - 1


class Vote(NamedTuple):
    """What one checkpoint found in one view of a scene."""

    found: Found
    weights: Tensor  # for each class; 0 for those that the checkpoint does not know


def fused(votes: Sequence[Vote]) -> Found:
    """Average the boxes that agree. A box that few views found loses score."""
    found = Found.joined([vote.found for vote in votes])
    strengths = torch.cat([found.scores * weights[found.labels] for found, weights in votes])
    ranking = strengths.argsort(descending=True, stable=True)
    found, strengths = found.select(ranking), strengths[ranking]
    clusters, boxes = _clustered(found.boxes, strengths, found.labels)

    leaders, members, counts = clusters.unique(return_inverse=True, return_counts=True)
    means = strengths.new_zeros(len(leaders)).index_add_(0, members, strengths) / counts
    labels = found.labels[leaders]
    weights = torch.stack([vote.weights for vote in votes])[:, labels]
    scores = means * counts.minimum((weights > 0).sum(dim=0)) / weights.sum(dim=0)
    return Found(regular(*boxes[leaders].unbind(1)), scores.clamp(max=1), labels)


def _clustered(boxes: Tensor, strengths: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first box of each box's cluster and, in that first one's row, the fused box.

    Each box in turn, strongest first, joins the fused box that it overlaps most. Only the boxes
    related to it can change its choice, so all that wait for none take their turn at once.
    """
    clusters, means, totals = torch.arange(len(boxes)), boxes.clone(), strengths.clone()
    better, worse, iou, _ = rivals(boxes, labels)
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
        aligned = seen_from(boxes[rows], boxes[leaders, 4])
        aligned[:, 4] += boxes[leaders, 4]
        totals[leaders] += strengths[rows]
        shares = strengths[rows] / totals[leaders]
        means[leaders] = means[leaders].lerp(aligned, shares[:, None])
        better, worse = better[~is_ready], worse[~is_ready]
    return clusters, means
