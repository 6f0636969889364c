"""What an object has beyond its four corners: polygons, a mask, key points and its own bounds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats

Bounds = tuple[float, float, float, float]  # left, top, right, bottom


def bounds_of(points: Sequence[float]) -> Bounds:
    """Return the upright box around a flat list of x and y."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def area_of(points: Sequence[float]) -> float:
    """Return the area inside a flat list of x and y."""
    xs, ys = points[::2], points[1::2]
    return abs(sum(xs[at - 1] * ys[at] - xs[at] * ys[at - 1] for at in range(len(xs)))) / 2


class Code(NamedTuple):
    """What a pixel of a mask file holds. A palette gives it both, and so does a shade of grey."""

    number: int | None
    colour: int | None  # as 0xRRGGBB


class ObjectShape(NamedTuple):
    """An object's shape as it was read, in the same pixels as its corners."""

    bounds: Bounds | None = None  # where they are not those of the corners
    polygons: Sequence[Sequence[float]] = ()  # the parts, each a flat list of x and y
    mask: Mapping[str, object] | None = None  # run lengths as COCO has them; {} for any other kind
    keypoints: Sequence[float] = ()  # x, y and COCO's visibility: 0 absent, 1 hidden, 2 visible
    keypoint_names: Sequence[str] = ()
    area: float | None = None  # of the mask

    @classmethod
    def of_polygons(cls, polygons: Sequence[Sequence[float]]) -> ObjectShape:
        return cls(bounds_of([value for part in polygons for value in part]), polygons)

    @property
    def kinds(self) -> list[str]:
        """Name what it has, as `Writer.keeps` does."""
        has = {"polygon": self.polygons, "mask": self.mask is not None, "keypoints": self.keypoints}
        return [kind for kind, present in has.items() if present]

    def mapped(self, move: Callable[[Floats], Floats]) -> ObjectShape:
        """Return the shape after `move` has been applied to its (n, 2) points.

        Run lengths cannot follow, so only the fact that there was a mask remains.
        """

        def moved(points: Sequence[float]) -> list[float]:
            return list(move(np.array(points, dtype=float).reshape(-1, 2)).ravel().tolist())

        keypoints = np.array(self.keypoints, dtype=float).reshape(-1, 3)
        present = keypoints[:, 2] > 0
        keypoints[present, :2] = move(keypoints[present, :2])
        return self._replace(
            bounds=self.bounds and bounds_of(moved(self.bounds)),
            polygons=[moved(part) for part in self.polygons],
            mask=None if self.mask is None else {},
            keypoints=keypoints.ravel().tolist(),
        )
