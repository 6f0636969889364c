"""Boxes that are invalid, or drawn twice."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from labelclean.arrays import Ints, Mask, components
from labelclean.dataset.geometry import UNDER_A_PIXEL, canonical, is_box_fault
from labelclean.dataset.table import Dataset
from labelclean.formats.resized import UNKNOWN_FRAME
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.wording import sentence

_SAME_BOX_IOU = 0.9
_NEIGHBOURS = 8  # that each box is compared with


def invalid_boxes(context: Context) -> Iterator[Problem]:
    for row in np.flatnonzero((context.faults != "") & ~_elsewhere(context)).tolist():
        if is_box_fault(fault := context.faults[row]):
            item = context.dataset.annotation_item(row)
            since = 2 if fault in (UNDER_A_PIXEL, UNKNOWN_FRAME) else 1
            # A box whose image was resized is still the only record of its object.
            fix = None if fault == UNKNOWN_FRAME else Remove()
            yield Problem("invalid-box", sentence(fault), item, fix=fix, since=since)


def duplicate_boxes(context: Context) -> Iterator[Problem]:
    """Yield the boxes that all but coincide with an earlier one in their image."""
    dataset, review = context.dataset, context.review
    usable = ~dataset.ignored & (context.faults == "") & ~_elsewhere(context)
    rows = np.flatnonzero(usable & ~review.dropped_images[dataset.image_of])
    pairs = _coinciding(dataset, rows[~review.dropped[rows]])
    for later, earlier in dict(pairs.tolist()).items():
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
    for row in _wholly_dropped(dataset, rows, review.dropped):
        message = "Decisions drop both boxes of one object, which leaves it without any."
        key, file = context.keys.annotations[row], dataset.files[row]
        yield Problem("duplicate-box", message, sure=False, key=key, file=file)


def _elsewhere(context: Context) -> Mask:
    """Return the boxes that belong in another place, by a decision or by a fault that all share."""
    return context.review.moved | context.misplaced


def _wholly_dropped(dataset: Dataset, rows: Ints, dropped: Mask) -> list[int]:
    """Return the later boxes of each object whose every box is dropped."""
    pairs = _coinciding(dataset, rows if dropped[rows].any() else rows[:0])
    objects = components(len(dataset), *pairs.T)
    later = np.unique(pairs[:, 0])
    return list(later[~np.isin(objects[later], objects[~dropped])].tolist())


def _coinciding(dataset: Dataset, rows: Ints) -> Ints:
    """Return (n, 2) pairs of rows, the later first, in order. A pile gives few pairs a box."""
    if not len(rows):
        return np.zeros((0, 2), dtype=int)
    # Exact repeats go first, since a tree of points cannot divide them.
    keys = np.column_stack(
        [dataset.image_of[rows], canonical(dataset.corners[rows]).reshape(-1, 8)]
    )
    _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    repeats = np.column_stack([rows, rows[first[same.ravel()]]])
    found, rows = [repeats[repeats[:, 0] != repeats[:, 1]]], rows[np.sort(first)]
    # In a pile, each round leaves only the boxes that come before all their neighbours.
    while len(pairs := _coinciding_neighbours(dataset, rows)):
        found.append(pairs)
        rows = np.setdiff1d(rows, pairs[:, 0])
        rows = rows[np.isin(dataset.image_of[rows], dataset.image_of[pairs[:, 0]])]
    return np.unique(np.concatenate(found), axis=0)


def _coinciding_neighbours(dataset: Dataset, rows: Ints) -> Ints:
    import shapely

    # Such boxes have nearly the same bounds. A fifth coordinate keeps different images apart.
    corners = dataset.corners[rows]
    reach = 2 * (1 - _SAME_BOX_IOU) * np.ptp(corners, axis=1).max(axis=1)
    apart = dataset.image_of[rows] * 2 * reach.max()
    points = np.column_stack([corners.min(axis=1), corners.max(axis=1), apart])
    distances, near = KDTree(points).query(
        points, _NEIGHBOURS, p=np.inf, distance_upper_bound=reach.max()
    )
    own, place = np.nonzero((distances <= reach[:, None]) & (near != np.arange(len(rows))[:, None]))
    pairs = np.unique(np.sort(np.column_stack([own, near[own, place]]))[:, ::-1], axis=0)
    first, second = (np.asarray(shapely.polygons(corners[side])) for side in pairs.T)
    shared = shapely.area(shapely.intersection(first, second))
    same = shared > _SAME_BOX_IOU * (shapely.area(first) + shapely.area(second) - shared)
    return np.asarray(rows[pairs[same]])


def _without_boxes(context: Context) -> str:
    return "" if context.dataset.has_boxes else NOT_APPLICABLE


RULES = (
    Rule(
        name="invalid-box",
        severity="error",
        description="A box is under a pixel across, crosses itself, or does not fit its image.",
        advice="Draw these boxes again, or drop them in the report or with --fix invalid-box.",
        find=invalid_boxes,
        skip=lambda c: NOT_APPLICABLE * (not c.dataset.has_objects or c.dataset.has_mask_files),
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
