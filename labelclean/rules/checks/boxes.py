"""Boxes that are invalid, or drawn twice."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from labelclean.arrays import Ints
from labelclean.dataset.geometry import is_box_fault
from labelclean.dataset.table import Dataset
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.wording import sentence

_SAME_BOX_IOU = 0.9


def invalid_boxes(context: Context) -> Iterator[Problem]:
    for row in np.flatnonzero(context.faults != "").tolist():
        if is_box_fault(fault := context.faults[row]):
            item = context.dataset.annotation_item(row)
            yield Problem("invalid-box", sentence(fault), item, fix=Remove())


def duplicate_boxes(context: Context) -> Iterator[Problem]:
    """Yield the boxes that all but coincide with an earlier one in their image."""
    dataset, review = context.dataset, context.review
    usable = ~dataset.ignored & (context.faults == "")
    pairs = _coinciding(dataset, np.flatnonzero(usable & ~review.dropped_images[dataset.image_of]))
    gone = review.dropped[pairs]
    for later, earlier in dict(pairs[~gone.any(axis=1)].tolist()).items():
        label, first_label = review.labels[later], review.labels[earlier]
        names = f"as {label!r}" + f" and as {first_label!r}" * (label != first_label)
        yield Problem(
            "duplicate-box",
            f"One object is boxed twice, {names}.",
            dataset.annotation_item(later),
            dataset.annotation_item(earlier),
            Remove() if label == first_label else None,
            withheld="the labels differ" * (label != first_label),
        )
    survivors = set(pairs[~gone.all(axis=1)].ravel().tolist())
    for row in sorted(set(pairs[gone.all(axis=1), 0].tolist()) - survivors):
        message = "Decisions drop both boxes of one object, which leaves it without any."
        key, file = context.keys.annotations[row], dataset.files[row]
        yield Problem("duplicate-box", message, sure=False, key=key, file=file)


def _coinciding(dataset: Dataset, rows: Ints) -> Ints:
    """Return (n, 2) pairs of rows, the later first."""
    import shapely

    if not len(rows):
        return np.zeros((0, 2), dtype=int)
    # Such boxes have nearly one centre. A third coordinate keeps different images apart.
    corners = dataset.corners[rows]
    reach = (1 - _SAME_BOX_IOU) * np.ptp(corners, axis=1).max(axis=1)
    points = np.column_stack([corners.mean(axis=1), dataset.image_of[rows] * 2 * reach.max()])
    near = KDTree(points).query_ball_point(points, reach)
    found = [(later, row) for later, others in enumerate(near) for row in others if row < later]
    pairs = np.array(found, dtype=int).reshape(-1, 2)
    first, second = (np.asarray(shapely.polygons(corners[side])) for side in pairs.T)
    shared = shapely.area(shapely.intersection(first, second))
    same = shared > _SAME_BOX_IOU * (shapely.area(first) + shapely.area(second) - shared)
    return np.asarray(rows[pairs[same]])


def _without_boxes(context: Context) -> str:
    return "" if context.dataset.has_objects else NOT_APPLICABLE


RULES = (
    Rule(
        name="invalid-box",
        severity="error",
        description="A box has no area, crosses itself, or is outside its image.",
        advice="Draw these boxes again, or drop them in the report or with --fix invalid-box.",
        find=invalid_boxes,
        skip=_without_boxes,
    ),
    Rule(
        name="duplicate-box",
        severity="error",
        description="One object is boxed twice.",
        advice="Drop one box of each pair.",
        find=duplicate_boxes,
        skip=_without_boxes,
        fixed_by_default=True,
    ),
)
