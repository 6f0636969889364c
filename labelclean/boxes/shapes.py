"""Boxes as (n, 5) arrays: the centre's x and y, width, height, and a clockwise angle in radians."""

from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.dataset import geometry

_CORNER_STEPS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_UPRIGHT_WITHIN, _LEAST_TURNED_SHARE = 0.01, 0.05
_LARGEST_TURN = 0.3
_BISECTIONS = 12
_POLYGONS_AT_ONCE, _IMAGES_AT_ONCE = 100_000, 2000
JITTER_DRAWS = 9


Rows = Ints | Mask | slice


class Placed(NamedTuple):
    """Boxes, each in its scene."""

    boxes: Floats
    scenes: Ints

    def take(self, rows: Rows) -> Placed:
        return Placed(self.boxes[rows], self.scenes[rows])


class Scored(NamedTuple):
    """A detector's boxes."""

    placed: Placed
    scores: Floats

    def take(self, rows: Rows) -> Scored:
        return Scored(self.placed.take(rows), self.scores[rows])

    def best_for(self, placed: Placed) -> tuple[Ints, Floats]:
        """Return the one among these that best bears out each box, or -1, and their IoU."""
        first, second = touching(*placed, *self.placed)
        overlaps = ious(placed.boxes[first], self.placed.boxes[second])
        strengths = overlaps * np.sqrt(self.scores[second])
        pair, _ = best_of(len(placed.boxes), first, np.arange(len(first)), strengths)
        return np.r_[second, -1][pair], np.r_[overlaps, 0][pair]

    def support(self, placed: Placed) -> tuple[Floats, Floats]:
        """Return the IoU and the score of the best for each box."""
        best, overlaps = self.best_for(placed)
        return overlaps, np.r_[self.scores, 0][best]


def joined(first: Placed, second: Placed) -> Placed:
    return Placed(np.r_[first.boxes, second.boxes], np.r_[first.scenes, second.scenes])


def from_corners(corners: Floats) -> Floats:
    return np.column_stack(geometry.rectangles(corners))


def to_corners(boxes: Floats) -> Floats:
    """Return (n, 4, 2) corners, clockwise. An upright box starts at its top left."""
    return boxes[:, None, :2] + turned(_CORNER_STEPS * boxes[:, None, 2:4], boxes[:, 4:])


def turned(vectors: Floats, angles: Floats) -> Floats:
    """Turn (..., 2) vectors clockwise."""
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], np.cos(angles), np.sin(angles)
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)


def sizes(boxes: Floats) -> Floats:
    """Return the side of a square with each box's area."""
    return np.sqrt(boxes[..., 2] * boxes[..., 3])


def are_oriented(boxes: Floats) -> bool:
    """Tell a dataset of oriented boxes from one of upright boxes."""
    return bool((np.abs(boxes[:, 4]) > _UPRIGHT_WITHIN).sum() > _LEAST_TURNED_SHARE * len(boxes))


def aligned(boxes: Floats, angles: Floats | float) -> Floats:
    """Describe the same rectangles by the sides that lie nearest to these angles."""
    quarters = np.round((boxes[:, 4] - angles) / (np.pi / 2))
    sides = np.where(quarters[:, None] % 2 == 1, boxes[:, [3, 2]], boxes[:, 2:4])
    return np.column_stack([boxes[:, :2], sides, boxes[:, 4] - quarters * np.pi / 2])


def framed(boxes: Floats, oriented: bool) -> Floats:
    """Describe boxes as their crops show them: an oriented one has its long side vertical."""
    boxes = aligned(boxes, 0)
    lying = (boxes[:, 2] > boxes[:, 3]) & oriented
    return aligned(boxes, boxes[:, 4] + lying * np.pi / 2)


def reach(points: Floats, boxes: Floats) -> Floats:
    """Place (..., 2) points in (..., 5) boxes: 0 is the centre, and 1 is the outline."""
    local = turned(points - boxes[..., :2], -boxes[..., 4])
    return np.asarray(2 * np.abs(local / boxes[..., 2:4]).max(axis=-1))


def margins(boxes: Floats, image_sizes: Floats) -> Floats:
    """Return each box's distance from its image's border. It is negative if the box overhangs."""
    corners = to_corners(boxes)
    return np.asarray(np.minimum(corners.min(axis=1), image_sizes - corners.max(axis=1)).min(1))


def clipped(boxes: Floats, image_sizes: Floats) -> Floats:
    """Cut upright boxes to their images, leaving at least a pixel."""
    low = np.clip(boxes[:, :2] - boxes[:, 2:4] / 2, 0, image_sizes - 1)
    high = np.clip(boxes[:, :2] + boxes[:, 2:4] / 2, low + 1, image_sizes)
    return np.column_stack([(low + high) / 2, high - low, boxes[:, 4]])


def intersections(first: Floats, second: Floats) -> Floats:
    """Return the area that each box shares with its counterpart."""
    import shapely

    (low, high), (other_low, other_high) = _bounds(first), _bounds(second)
    areas = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(min=0).prod(axis=1)
    slanted = np.flatnonzero((areas > 0) & ((first[:, 4] != 0) | (second[:, 4] != 0)))
    for start in range(0, len(slanted), _POLYGONS_AT_ONCE):
        rows = slanted[start : start + _POLYGONS_AT_ONCE]
        one, other = (shapely.polygons(to_corners(boxes[rows])) for boxes in (first, second))
        areas[rows] = shapely.area(shapely.intersection(one, other))
    return np.asarray(areas)


def ious(first: Floats, second: Floats) -> Floats:
    """Return each box's intersection over union with its counterpart."""
    shared = intersections(first, second)
    return shared / np.maximum(sizes(first) ** 2 + sizes(second) ** 2 - shared, 1e-12)


def touching(boxes: Floats, images: Ints, others: Floats, other_images: Ints) -> tuple[Ints, Ints]:
    """List the pairs of a box and another in the same image whose bounds meet."""
    import shapely

    bounds, other_bounds = np.hstack(_bounds(boxes)), np.hstack(_bounds(others))
    # Laid side by side, many images can be searched with one tree.
    stride = 2 * np.abs(np.r_[bounds, other_bounds]).max(initial=0) + 1

    def laid_out(each: Floats, where: Ints) -> np.ndarray:
        return np.asarray(shapely.box(*(each + np.outer(where, [stride, 0, stride, 0])).T))

    pairs = [np.zeros((2, 0), dtype=np.int64)]
    for lot in np.intersect1d(images // _IMAGES_AT_ONCE, other_images // _IMAGES_AT_ONCE):
        own, theirs = (np.flatnonzero(n // _IMAGES_AT_ONCE == lot) for n in (images, other_images))
        tree = shapely.STRtree(laid_out(other_bounds[theirs], other_images[theirs]))
        near, found = tree.query(laid_out(bounds[own], images[own]))
        pairs.append(np.stack([own[near], theirs[found]]))
    first, second = np.hstack(pairs)
    order = np.lexsort((second, first))
    return first[order], second[order]


def best_of(count: int, first: Ints, second: Ints, values: Floats) -> tuple[Ints, Floats]:
    """For each of `count` rows, return its partner of the highest value, or -1 and 0."""
    partners, best = np.full(count, -1), np.zeros(count)
    order = np.argsort(-values, kind="stable")
    order = order[values[order] > 0]
    rows, leading = np.unique(first[order], return_index=True)
    partners[rows], best[rows] = second[order[leading]], values[order[leading]]
    return partners, best


def nearest(boxes: Floats, images: Ints, others: Floats, other_images: Ints) -> tuple[Ints, Floats]:
    """Return the other box in the same image that each overlaps most, or -1, and their IoU."""
    first, second = touching(boxes, images, others, other_images)
    return best_of(len(boxes), first, second, ious(boxes[first], others[second]))


def unsuppressed(boxes: Floats, images: Ints, scores: Floats, most_iou: float) -> Mask:
    """Non-maximum suppression: keep the boxes that no better kept box overlaps by more."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    first, second = touching(boxes, images, boxes, images)
    first, second = (rows[ranks[first] < ranks[second]] for rows in (first, second))
    close = np.flatnonzero(ious(boxes[first], boxes[second]) > most_iou)
    kept = np.ones(len(boxes), dtype=bool)
    for pair in close[np.argsort(ranks[first[close]], kind="stable")]:
        kept[second[pair]] &= not kept[first[pair]]
    return kept


def jittered(boxes: Floats, wanted_ious: Floats, draws: Floats, oriented: bool) -> Floats:
    """Shift or resize each box, or both, to about the wanted IoU. An oriented one may turn too.

    `draws` are (n, JITTER_DRAWS) numbers from 0 to 1.
    """
    kind, signed = draws[:, :1], 2 * draws[:, 1:] - 1
    shift = signed[:, 0:2] * (kind < 0.8)
    growth = (signed[:, 2:3] + 0.7 * signed[:, 3:5]) * (kind > 0.3)
    low, high = np.zeros((len(boxes), 1)), np.full((len(boxes), 1), 8.0)
    for _ in range(_BISECTIONS):
        step = (low + high) / 2
        centre, sides = step * shift, np.exp(step * growth)
        spans = np.minimum(centre + sides / 2, 0.5) - np.maximum(centre - sides / 2, -0.5)
        shared = spans.clip(min=0).prod(axis=1)
        too_near = (shared / (1 + sides.prod(axis=1) - shared) > wanted_ious)[:, None]
        low, high = np.where(too_near, step, low), np.where(too_near, high, step)
    turn = _LARGEST_TURN * signed[:, 5] * signed[:, 6] * oriented
    centres = boxes[:, :2] + turned(centre * boxes[:, 2:4], boxes[:, 4])
    return np.column_stack([centres, sides * boxes[:, 2:4], boxes[:, 4] + turn])


def scattered(models: Floats, image_sizes: Floats, draws: Floats) -> Floats:
    """Put boxes like `models` anywhere inside images, given (n, 2) numbers from 0 to 1."""
    low, high = _bounds(models)
    shrink = np.minimum(1, (image_sizes / (high - low)).min(axis=1, keepdims=True))
    extent = (high - low) * shrink
    centres = extent / 2 + draws * (image_sizes - extent)
    return np.column_stack([centres, models[:, 2:4] * shrink, models[:, 4]])


def _bounds(boxes: Floats) -> tuple[Floats, Floats]:
    cos, sin = np.abs(np.cos(boxes[:, 4:])), np.abs(np.sin(boxes[:, 4:]))
    half = (boxes[:, 2:4] * cos + boxes[:, [3, 2]] * sin) / 2
    return boxes[:, :2] - half, boxes[:, :2] + half
