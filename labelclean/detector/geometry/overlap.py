"""Rotated IoU and NMS in plain tensor operations, for any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from labelclean.detector.geometry.boxes import corner_offsets, enclosing_boxes, in_frame

_COMPARISONS_AT_ONCE = 1 << 22
_FEWEST_ROWS_AT_ONCE = 256
_TINY = 1e-12


class Overlaps(NamedTuple):
    """The pairs of boxes that may meet. Most pairs do not, and are left out."""

    first: Tensor
    second: Tensor
    iou: Tensor
    inside: Tensor  # the share of the first that the second covers


def shared_areas(first: Tensor, second: Tensor) -> Tensor:
    """Return the area common to first[i] and second[i].

    In the second box's frame, that area is the integral of y, clamped to the box, along the first
    box's outline. No crossing points are found or sorted, so collinear edges are no special case.
    """
    centre = in_frame((first[:, :2] - second[:, :2]).T, second[:, 4])
    x, y = corner_offsets(torch.cat([first[:, :4], first[:, 4:] - second[:, 4:]], dim=1))
    x, y = x + centre[0], y + centre[1]
    half_width, half_height = second[:, 2] / 2, second[:, 3] / 2

    run, rise = x.roll(-1, 0) - x, y.roll(-1, 0) - y
    start = x.clamp(-half_width, half_width)
    end = start.roll(-1, 0)
    run = torch.where(run == 0, 1, run)
    y_start = y + rise * ((start - x) / run).clamp(0, 1)
    y_end = y + rise * ((end - x) / run).clamp(0, 1)

    low, high = y_start.minimum(y_end), y_start.maximum(y_end)
    span = (high - low).clamp(min=_TINY)
    below = ((-half_height - low) / span).clamp(0, 1)
    above = ((high - half_height) / span).clamp(0, 1)
    middle = (low.clamp(-half_height, half_height) + high.clamp(-half_height, half_height)) / 2
    mean = (above - below) * half_height + (1 - above - below) * middle
    return ((end - start) * mean).sum(dim=0).abs()


def touching(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """List the pairs of upright boxes that meet. It is quickest if `first` is in spatial order."""
    rows_at_once = max(_FEWEST_ROWS_AT_ONCE, _COMPARISONS_AT_ONCE // max(1, len(second)))
    if len(first) <= rows_at_once:
        return _meeting(first, second)
    pairs = []
    for start in range(0, len(first), rows_at_once):
        part = first[start : start + rows_at_once]
        low, high = part[:, :2].amin(dim=0), part[:, 2:].amax(dim=0)
        near = ((second[:, :2] < high) & (second[:, 2:] > low)).all(1).nonzero()[:, 0]
        rows, columns = _meeting(part, second[near])
        pairs.append(torch.stack([rows + start, near[columns]]))
    rows, columns = torch.cat(pairs, dim=1)
    return rows, columns


def _meeting(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    (left, top, right, bottom), others = first.T.contiguous(), second.T[..., None]
    meets = (others[0] < right) & (others[2] > left) & (others[1] < bottom) & (others[3] > top)
    columns, rows = meets.nonzero().T
    return rows, columns


def upright_overlaps(first: Tensor, second: Tensor) -> Overlaps:
    """Compare every upright box of one set with every one of another."""
    rows, columns = touching(first, second)
    a, b = first.index_select(0, rows), second.index_select(0, columns)
    shared = a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])
    return _measured(rows, columns, _area(shared), a[:, 2:] - a[:, :2], b[:, 2:] - b[:, :2])


def rotated_overlaps(first: Tensor, second: Tensor) -> Overlaps:
    """Compare every oriented box of one set with every one of another."""
    return _rotated(first, second, *touching(enclosing_boxes(first), enclosing_boxes(second)))


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of first[i] with second[i]."""
    rows = torch.arange(len(first), device=first.device)
    return _rotated(first, second, rows, rows).iou


def overlaps_in_groups(boxes: Tensor, groups: Tensor) -> Overlaps:
    """Compare each box with the later ones of its group."""
    if not len(boxes):
        return rotated_overlaps(boxes, boxes)
    # Groups are laid side by side, and swept from the left, so that few pairs are compared.
    spread = enclosing_boxes(boxes)
    spread[:, ::2] += groups[:, None] * (spread.max() - spread.min() + 1)
    spread[:, :2] -= 1  # wider than the rounding that the shift brings
    sweep = spread[:, 0].argsort()
    rows, columns = touching(spread[sweep], spread)
    rows = sweep[rows]
    wanted = (rows < columns) & (groups[rows] == groups[columns])
    return _rotated(boxes, boxes, rows[wanted], columns[wanted])


def rotated_nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """Return the boxes that greedy suppression keeps within each group, best first."""
    ranking = scores.argsort(descending=True, stable=True)
    found = overlaps_in_groups(boxes[ranking], groups[ranking])
    close = found.iou > threshold
    better, worse = found.first[close], found.second[close]

    # Keep each box that no undecided, higher-scoring box overlaps, and drop those it overlaps.
    kept = torch.ones_like(scores, dtype=torch.bool)
    while len(better):
        outranked = torch.zeros_like(kept).index_fill_(0, worse, True)
        kept[worse[~outranked[better]]] = False
        undecided = kept[better] & kept[worse]
        better, worse = better[undecided], worse[undecided]
    return ranking[kept]


def _rotated(first: Tensor, second: Tensor, rows: Tensor, columns: Tensor) -> Overlaps:
    a, b = first.index_select(0, rows), second.index_select(0, columns)
    return _measured(rows, columns, shared_areas(a, b), a[:, 2:4], b[:, 2:4])


def _measured(
    rows: Tensor, columns: Tensor, shared: Tensor, first_sides: Tensor, second_sides: Tensor
) -> Overlaps:
    own = _area(first_sides).clamp(min=_TINY)
    return Overlaps(rows, columns, shared / (own + _area(second_sides) - shared), shared / own)


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]
