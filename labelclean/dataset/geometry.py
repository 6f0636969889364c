"""Quadrilaterals, as (n, 4, 2) corners in pixels, with y pointing down."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats

# The EXIF orientations that transpose an image, and then mirror it.
TRANSPOSING, MIRRORING_X, MIRRORING_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
UNDER_A_PIXEL = "the box is less than a pixel across"

_DIRECTIONS = ((0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3))
# Corners that agree to a hundredth of a pixel are the same corners.
_DECIMALS = 2


class Rectangles(NamedTuple):
    """`width` lies along `angle`, which is clockwise, in radians, and in [-π/4, π/4)."""

    centre: Floats  # (n, 2)
    width: Floats
    height: Floats
    angle: Floats


def canonical(corners: Floats) -> Floats:
    """Round and sort the corners, so that neither winding nor the starting corner matters."""
    rounded = corners.astype(np.float64).round(_DECIMALS) + 0.0  # adding zero turns -0 into 0
    order = np.lexsort((rounded[..., 1], rounded[..., 0]), axis=1)
    return np.take_along_axis(rounded, order[..., None], axis=1)


def rectangles(corners: Floats) -> Rectangles:
    """Return each quadrilateral's rectangle of least area. One of its sides joins two corners."""
    points = canonical(corners)
    x, y = points[..., 0], points[..., 1]
    best = np.full((6, len(points)), np.inf)
    for first, second in _DIRECTIONS:
        angle = np.arctan2(y[:, second] - y[:, first], x[:, second] - x[:, first])
        angle = (angle + np.pi / 4) % (np.pi / 2) - np.pi / 4
        cos, sin = np.cos(angle), np.sin(angle)
        along, across = x.T * cos + y.T * sin, y.T * cos - x.T * sin
        width, height = np.ptp(along, axis=0), np.ptp(across, axis=0)
        u, v = along.min(axis=0) + width / 2, across.min(axis=0) + height / 2
        found = np.stack(
            [width * height, u * cos - v * sin, u * sin + v * cos, width, height, angle]
        )
        best = np.where(found[0] < best[0] - 1e-9, found, best)
    return Rectangles(best[1:3].T, *best[3:])


def corners_of(x: float, y: float, width: float, height: float, angle: float = 0) -> list[float]:
    """Return the eight coordinates of a rectangle about a centre, clockwise."""
    cos, sin = math.cos(angle), math.sin(angle)
    steps = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    offsets = [(u * width / 2, v * height / 2) for u, v in steps]
    return [value for u, v in offsets for value in (x + u * cos - v * sin, y + u * sin + v * cos)]


def box_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    """Return the eight coordinates of an upright box."""
    return [left, top, right, top, right, bottom, left, bottom]


def enclosing_corners(polygons: Sequence[Sequence[float]]) -> Floats:
    """Return the (n, 8) rectangles of least area around flat lists of x and y."""
    import shapely

    if not polygons:
        return np.zeros((0, 8))
    owners = np.repeat(np.arange(len(polygons)), [len(polygon) // 2 for polygon in polygons])
    points = np.concatenate(polygons, dtype=np.float64).reshape(-1, 2)
    envelopes = shapely.oriented_envelope(shapely.linestrings(points, indices=owners))
    coordinates = shapely.get_coordinates(envelopes)
    counts = np.asarray(shapely.get_num_coordinates(envelopes))
    # Points in a line give a line or a point. Repeating its end makes a box of no area.
    positions = (np.cumsum(counts) - counts)[:, None] + np.minimum(
        np.arange(4), counts[:, None] - 1
    )
    return np.asarray(coordinates[positions].reshape(-1, 8))


def areas(corners: Floats) -> Floats:
    """Return the areas of simple quadrilaterals."""
    return np.abs(_cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])) / 2


def faults(corners: Floats, image_sizes: Floats) -> list[str]:
    """Say why each box cannot be used, or give "". Sizes are (n, 2), and NaN where unknown."""
    edges = np.roll(corners, -1, axis=1) - corners
    turns = _cross(edges, np.roll(edges, -1, axis=1))
    crossing = ((turns > 1e-9).sum(axis=1) == 2) & ((turns < -1e-9).sum(axis=1) == 2)
    outside = ((corners.max(axis=1) <= 0) | (corners.min(axis=1) >= image_sizes)).any(axis=1)
    huge = (np.ptp(corners, axis=1) > 10 * image_sizes.max(axis=1, keepdims=True)).any(axis=1)
    longest, area = np.linalg.norm(edges, axis=2).max(axis=1, initial=0), areas(corners)
    # Without its image's size, a YOLO box is not in pixels.
    tiny = ((longest < 0.99) | (area < 0.5 * longest)) & np.isfinite(image_sizes).all(axis=1)
    reasons = np.array(
        [
            "",
            "the box crosses itself",
            "the box has no area",
            "the box is wholly outside the image",
            "the box is over ten times the size of the image",
            UNDER_A_PIXEL,
        ],
        dtype=object,
    )
    return list(reasons[np.select([crossing, area < 1e-6, outside, huge, tiny], [1, 2, 3, 4, 5])])


def is_box_fault(reason: str) -> bool:
    """Tell the reason that a box is invalid from the reason that a file is unreadable."""
    return reason.startswith("the box ")


def turned_upright(corners: Floats, orientation: int, stored_size: tuple[int, int]) -> Floats:
    """Move corners from an image's stored pixels to where an EXIF orientation shows them."""
    size = np.array(stored_size)
    if orientation in TRANSPOSING:
        corners, size = corners[..., ::-1], size[::-1]
    return np.where(
        [orientation in MIRRORING_X, orientation in MIRRORING_Y], size - corners, corners
    )


def _cross(first: Floats, second: Floats) -> Floats:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
