"""Rotated average precision at IoU 0.5, by the rules of Pascal VOC and DOTA."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from labelclean.arrays import Floats, Ints, Mask, rows_by

_IOU = 0.5


class Detections(NamedTuple):
    """What was found in one scene."""

    corners: Floats
    scores: Floats
    labels: Ints

    def scaled(self, zoom: float) -> Detections:
        return self._replace(corners=self.corners * zoom)

    def scoring(self, least: float) -> Detections:
        sure = self.scores >= least
        return Detections(self.corners[sure], self.scores[sure], self.labels[sure])


class Objects(NamedTuple):
    """What one scene holds. Any detection inside an object labelled -1 is ignored."""

    corners: Floats
    labels: Ints
    difficult: Mask


class ClassResult(NamedTuple):
    """The last three are None for a class without objects."""

    objects: int
    detections: int
    recall: float | None
    ap50: float | None  # VOC07: the mean precision at eleven recalls
    ap50_all_points: float | None


def evaluate(scenes: Sequence[tuple[Objects, Detections]], class_count: int) -> list[ClassResult]:
    """Score each class over all the scenes."""
    outcomes = np.concatenate([_outcomes(*scene) for scene in scenes])
    scores = np.concatenate([found.scores for _, found in scenes])
    labels = np.concatenate([found.labels for _, found in scenes])
    counted = np.concatenate(
        [held.labels[(held.labels >= 0) & ~held.difficult] for held, _ in scenes]
    )
    results = []
    for rows, total in zip(
        rows_by(labels, class_count),
        np.bincount(counted, minlength=class_count).tolist(),
        strict=True,
    ):
        judged = rows[outcomes[rows] >= 0]
        precisions = _precisions(outcomes[judged], scores[judged], total) if total else (None,) * 3
        results.append(ClassResult(total, len(rows), *precisions))
    return results


def mean_of(values: Sequence[float | None]) -> float | None:
    """Average over the classes that have objects."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _outcomes(held: Objects, found: Detections) -> Ints:
    """Return 1 for each true detection, 0 for a false one, and -1 for one that is ignored."""
    outcomes = np.zeros(len(found.scores), dtype=np.int64)
    if not len(outcomes) or not len(held.labels):
        return outcomes
    objects, detections = np.asarray(shapely.polygons(held.corners)), _polygons(found.corners)
    rows, columns = shapely.STRtree(objects).query(detections)
    related = (held.labels[columns] == found.labels[rows]) | (held.labels[columns] < 0)
    # Intersecting is slow, and most enclosing boxes overlap too little for a match.
    lows = np.maximum(found.corners.min(axis=1)[rows], held.corners.min(axis=1)[columns])
    highs = np.minimum(found.corners.max(axis=1)[rows], held.corners.max(axis=1)[columns])
    related &= (highs - lows).prod(axis=1) > _IOU * shapely.area(detections)[rows]
    rows, columns = rows[related], columns[related]
    shared = shapely.area(shapely.intersection(detections[rows], objects[columns]))
    own = shapely.area(detections)[rows]
    ignored = held.labels[columns] < 0
    outcomes[rows[ignored & (shared > _IOU * own)]] = -1

    iou = shared / (own + shapely.area(objects)[columns] - shared)
    matches = np.flatnonzero(~ignored & (iou > _IOU))
    matches = matches[np.lexsort((-iou[matches], -found.scores[rows[matches]]))]
    best = matches[np.sort(np.unique(rows[matches], return_index=True)[1])]  # for each detection
    first = best[np.unique(columns[best], return_index=True)[1]]  # for each object
    outcomes[rows[best]] = 0
    outcomes[rows[first]] = 1
    outcomes[rows[best[held.difficult[columns[best]]]]] = -1
    return outcomes


def _polygons(corners: Floats) -> NDArray[np.object_]:
    """Another tool's box may cross itself. Its convex hull is used then."""
    polygons = np.asarray(shapely.polygons(corners))
    crossed = ~shapely.is_valid(polygons)
    polygons[crossed] = shapely.convex_hull(polygons[crossed])
    return polygons


def _precisions(hits: Ints, scores: Floats, total: int) -> tuple[float, float, float]:
    """Return the recall and both averages. Tied scores enter together, whatever their order."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = np.cumsum(hits[order])[ends]
    best = np.append(np.maximum.accumulate((found / (ends + 1))[::-1])[::-1], 0)
    eleven = best[np.searchsorted(10 * found, np.arange(11) * total)].mean()
    area = best[:-1] @ np.diff(found, prepend=0) / total
    return float(hits.sum() / total), float(eleven), float(area)
