"""Between the shapes that people draw and the four corners that labelclean judges."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from labelclean.dataset import geometry
from labelclean.dataset.shapes import ObjectShape
from labelclean.formats.objects import Annotation, Box, finite, upright_box

_ELLIPSE_POINTS = 32
_RECTANGLE_TOLERANCE_PX = 0.02  # corners that were rounded to hundredths are still a rectangle


class Rectangle(NamedTuple):
    """A rectangle about its centre, turned clockwise."""

    x: float
    y: float
    width: float
    height: float
    degrees: float = 0

    @property
    def corners(self) -> list[float]:
        return geometry.corners_of(*self[:4], math.radians(self.degrees))

    @property
    def unturned(self) -> tuple[float, float, float, float]:
        """Its left, top, right and bottom before it is turned."""
        x, y, width, height, _ = self
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def of_rectangle(ref: str, label: str, rectangle: Rectangle) -> Annotation:
    _, invalid = upright_box(*rectangle.unturned)
    return Annotation(ref, label, rectangle.corners, invalid=invalid)


def of_ellipse(ref: str, label: str, around: Rectangle) -> Annotation:
    """Other formats get an ellipse as a polygon."""
    x, y, width, height, degrees = around
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    angles = (2 * math.pi * n / _ELLIPSE_POINTS for n in range(_ELLIPSE_POINTS))
    offsets = (turn * complex(width * math.cos(a), height * math.sin(a)) / 2 for a in angles)
    points = [value for offset in offsets for value in (x + offset.real, y + offset.imag)]
    return Annotation(ref, label, around.corners, shape=ObjectShape.of_polygons([points]))


def of_polygon(ref: str, label: str, points: Sequence[float]) -> Annotation:
    """Four points are the corners themselves. Other polygons get theirs from `enclose`."""
    if not points or len(points) % 2:
        raise ValueError(f"the polygon has {len(points)} coordinates")
    if len(points) == 8:
        return Annotation(ref, label, points)
    return Annotation(ref, label, (), shape=ObjectShape.of_polygons([points]))


def enclose(lists: Sequence[list[Annotation]]) -> None:
    """Give all the polygons in these lists their rectangles of least area, in one call."""
    places = [(own, n, a.shape) for own in lists for n, a in enumerate(own) if not a.corners]
    # A line needs two points, and a polygon may have been left at one.
    polygons = [[*s.polygons[0], *s.polygons[0][:2]] for _, _, s in places if s]
    enclosing = geometry.enclosing_corners(polygons).tolist()
    for (own, n, _), corners in zip(places, enclosing, strict=True):
        own[n] = own[n]._replace(corners=corners)


def box_at(label: str, corners: Sequence[float]) -> Box:
    fitted = geometry.rectangles(np.array(corners, dtype=float).reshape(1, 4, 2))
    return Box(label, list(corners), np.column_stack(fitted)[0].tolist(), False, False)


def rectangle_around(box: Box) -> Rectangle:
    x, y, width, height, angle = box.rectangle
    return Rectangle(x, y, width, height, round(math.degrees(angle), 6) % 360)


def drawing_of(box: Box) -> Rectangle | list[float]:
    """Return the rectangle that a box is, or else its polygon."""
    if parts := box.shape.polygons:
        # These tools have no polygons of several parts, so lines of no width join them.
        loops = ([*parts[0][:2], *part, *part[:2]] for part in parts[1:])
        return [*parts[0], *chain(*loops)]
    rectangle = rectangle_around(box)
    fitted, own = pairs(rectangle.corners), pairs(box.corners)
    error = max(min(math.dist(corner, point) for point in own) for corner in fitted)
    return rectangle if error <= _RECTANGLE_TOLERANCE_PX else list(box.corners)


def pairs(points: Sequence[float]) -> list[list[float]]:
    return [[x, y] for x, y in zip(points[::2], points[1::2], strict=True)]


def flat(points: object) -> list[float]:
    """Read JSON's pairs of x and y. Raises ValueError."""
    if not isinstance(points, list) or not all(isinstance(p, list) and len(p) > 1 for p in points):
        raise ValueError("the points are not a list of pairs")
    return finite([value for point in points for value in point[:2]])
