"""Images whose size is not the one that their annotations declare.

Either the image was resized after it was annotated, and its boxes must follow, or only the
declared size is wrong. Where the boxes lie tells which.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelclean.formats.objects import Annotation

Size = tuple[float, float]

UNKNOWN_FRAME = "the box was drawn on an image of another size"

_TOLERANCE = 0.02  # of a side: for sizes that agree, and for boxes that overhang
_CHANCE = 0.05  # that boxes drawn on the larger image would all lie within the smaller


class Mismatch(NamedTuple):
    """An image's two sizes, and its boxes."""

    declared: Size
    actual: Size
    annotations: Sequence[Annotation]

    @property
    def scale(self) -> Size:
        return self.actual[0] / self.declared[0], self.actual[1] / self.declared[1]

    @property
    def keeps_shape(self) -> bool:
        """Otherwise the image may as well have been cropped, padded or turned."""
        return math.isclose(*self.scale, rel_tol=_TOLERANCE)

    def evidence(self) -> int:
        """Return 1 if only the declared size holds the boxes, -1 if only the actual one, or 0."""
        if not self.annotations:
            return 0
        reach = np.reshape([a.corners for a in self.annotations], (-1, 2)).max(axis=0)
        fits = reach <= np.array([self.declared, self.actual]) * (1 + _TOLERANCE)
        return int(fits[0].all()) - int(fits[1].all())


def scales_for(mismatches: Sequence[Mismatch]) -> list[Size | None]:
    """Return the factors that fit each image's boxes to it, or None where none can be known."""
    evidence = [each.evidence() for each in mismatches]
    common = int(np.sign(sum(evidence))) if any(evidence) else _tighter_size(mismatches)
    scales: list[Size | None] = []
    for each, own in zip(mismatches, evidence, strict=True):
        is_slight = all(math.isclose(factor, 1, rel_tol=_TOLERANCE) for factor in each.scale)
        if is_slight or not each.annotations or (own or common) < 0:
            scales.append((1.0, 1.0))
        else:
            scales.append(each.scale if (own or common) > 0 and each.keeps_shape else None)
    return scales


def _tighter_size(mismatches: Sequence[Mismatch]) -> int:
    """Both sizes hold every box. That speaks for the smaller, the more so the more boxes."""
    log_odds = sum(len(each.annotations) * math.log(math.prod(each.scale)) for each in mismatches)
    return int(np.sign(log_odds)) if abs(log_odds) > -math.log(_CHANCE) else 0


def fitted(annotations: Sequence[Annotation], scale: Size | None) -> list[Annotation]:
    """Scale the annotations or, without a scale, mark them as not to be used."""
    if scale is None:
        return [a._replace(invalid=a.invalid or UNKNOWN_FRAME) for a in annotations]
    if scale == (1, 1):
        return list(annotations)
    return [
        a._replace(
            corners=[value * scale[at % 2] for at, value in enumerate(a.corners)],
            shape=a.shape and a.shape.mapped(lambda points: points * scale),
        )
        for a in annotations
    ]
