"""An object's pixels: a crop of its scene, turned upright, with some context."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from labelclean.arrays import Floats, Pixels
from labelclean.dataset import geometry

_CONTEXT, _MARGIN_PX = 1.25, 4
# A thin object's crop is narrowed this far, so that it shows the object and not its neighbours.
_NARROWEST = 0.6
_UPRIGHT_WITHIN = 1e-3
PADDING = (124, 116, 104)  # ImageNet's mean colour
_SURROUNDINGS, _FEWEST_SURROUNDING_PX = 2.5, 64
_FARTHEST_PX = 1e5  # to which a line is drawn


def crops(scene: Image.Image, corners: Floats, side: int) -> list[Pixels]:
    """Cut a square picture of each box. A turned box has its long side vertical."""
    pictures = []
    for centre, width, height, angle in zip(*geometry.rectangles(corners), strict=True):
        if width > height and abs(angle) > _UPRIGHT_WITHIN:
            width, height, angle = height, width, angle - math.copysign(math.pi / 2, angle)
        extent = (
            np.maximum([width, height], _NARROWEST * max(width, height)) * _CONTEXT + _MARGIN_PX
        )
        pictures.append(np.asarray(window(scene, centre, extent, angle, side)))
    return pictures


def surroundings_px(corners: Floats) -> float:
    """Return the side of the square of the scene that is shown around (n, 2) corners."""
    return max(_SURROUNDINGS * float(np.ptp(corners, axis=0).max()), _FEWEST_SURROUNDING_PX)


def outlined(
    scene: Image.Image, corners: Floats, side: int, outlines: Sequence[tuple[Floats, str, float]]
) -> Image.Image:
    """Show some (n, 2) corners in their surroundings, for a person.

    Each of `outlines` has (n, 4, 2) boxes to draw, their colour, and their lines' relative width.
    """
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    extent = surroundings_px(corners)
    picture = window(scene, centre, np.array([extent, extent]), 0, side)
    for boxes, colour, weight in outlines:
        stroke = round(weight * max(2, side / 120))  # a large picture is also shown reduced
        boxes = (boxes - centre) * side / extent + side / 2
        seen = ((boxes.max(axis=1) > 0) & (boxes.min(axis=1) < side)).all(axis=1)
        for points in boxes[seen].clip(-_FARTHEST_PX, _FARTHEST_PX).tolist():
            for ink, width in (("black", max(2 * stroke, stroke + 2)), (colour, stroke)):
                ImageDraw.Draw(picture).line(
                    [*map(tuple, [*points, points[0]])], ink, width, "curve"
                )
    return picture


def window(
    scene: Image.Image, centre: Floats, extent: Floats, angle: float, side: int
) -> Image.Image:
    """Sample a turned rectangle of the scene into a square. Beyond the scene it is padded."""
    cos, sin = math.cos(angle), math.sin(angle)
    steps = np.array([[cos, -sin], [sin, cos]]) * extent / side
    origin = centre - steps.sum(axis=1) * side / 2
    # An affine transform does not smooth, so a large object is first reduced to about its size.
    if (factor := round(extent.max() / side)) > 1:
        reach = np.abs(steps).sum(axis=1) * side / 2 + 2 * factor
        low = np.clip(centre - reach, 0, np.array(scene.size) - 1).astype(int)
        high = np.clip(centre + reach, low + 1, scene.size).astype(int)
        scene = scene.reduce(factor, (low[0], low[1], high[0], high[1]))
        steps, origin = steps / factor, (origin - low) / factor
    matrix = np.column_stack([steps, origin]).ravel().tolist()
    return scene.transform(
        (side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=PADDING
    )
