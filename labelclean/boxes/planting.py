"""Planting missing, loose and spurious boxes, and scoring what was found against them."""

from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes

LOOSE_IOUS = (0.3, 0.55)
FOUND_FROM_IOU, TIGHT_FROM_IOU = 0.4, 0.7
_TRIES = 50


@dataclass(frozen=True)
class Planted:
    """Changes to some boxes. `dropped`, `loosened` and `added_like` are rows of those boxes."""

    dropped: Ints
    loosened: Ints
    loosened_corners: Floats  # (len(loosened), 4, 2)
    added_like: Ints  # whose class and shape each spurious box has
    added_images: Ints
    added_corners: Floats


def plant(
    corners: Floats,
    images: Ints,
    image_sizes: Floats,
    rng: np.random.Generator,
    *,
    missing: float = 0.1,
    loose: float = 0.05,
    spurious: float = 0.05,
    eligible: Mask | None = None,
) -> Planted:
    """Drop, loosen and add these shares of the `eligible` boxes, which are by default all.

    `images` gives each of the (n, 4, 2) boxes its row in the (images, 2) widths and heights.
    A spurious box goes into an image with an eligible box, and touches no other box. Where no
    place is found for a fault, there is one fewer.
    """
    boxes = shapes.from_corners(corners)
    usable = (shapes.sizes(boxes) > 0) & np.isfinite(image_sizes[images]).all(axis=1)
    pool = rng.permutation(np.flatnonzero(usable if eligible is None else usable & eligible))
    drops, moves, additions = (round(share * len(pool)) for share in (missing, loose, spurious))
    loosened = np.sort(pool[drops : drops + moves])
    moved, was_moved = _loosen(
        boxes[loosened], image_sizes[images[loosened]], shapes.are_oriented(boxes[usable]), rng
    )
    like = rng.choice(pool, additions)
    taken = np.r_[boxes[usable], moved], np.r_[images[usable], images[loosened]]
    added, homes = _add(boxes[like], np.unique(images[pool]), image_sizes, *taken, rng)
    return Planted(
        dropped=np.sort(pool[:drops]),
        loosened=loosened[was_moved],
        loosened_corners=shapes.to_corners(moved[was_moved]),
        added_like=like[homes >= 0],
        added_images=homes[homes >= 0],
        added_corners=shapes.to_corners(added[homes >= 0]),
    )


def _loosen(
    boxes: Floats, image_sizes: Floats, oriented: bool, rng: np.random.Generator
) -> tuple[Floats, Mask]:
    moved, done = boxes.copy(), np.zeros(len(boxes), dtype=bool)
    for _ in range(_TRIES):
        rows = np.flatnonzero(~done)
        draws = rng.random((len(rows), shapes.JITTER_DRAWS))
        tried = shapes.jittered(boxes[rows], rng.uniform(*LOOSE_IOUS, len(rows)), draws, oriented)
        tried = tried if oriented else shapes.clipped(tried, image_sizes[rows])
        overlap = shapes.ious(tried, boxes[rows])
        inside = ((tried[:, :2] > 0) & (tried[:, :2] < image_sizes[rows])).all(axis=1)
        moved[rows], done[rows] = tried, inside & (overlap.clip(*LOOSE_IOUS) == overlap)
    return moved, done


def _add(
    models: Floats,
    scenes: Ints,
    image_sizes: Floats,
    boxes: Floats,
    images: Ints,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Return boxes on nothing, and their images, which are -1 where there was no room."""
    added, homes = models.copy(), np.full(len(models), -1)
    for _ in range(_TRIES):
        rows = np.flatnonzero(homes < 0)
        where = rng.choice(scenes, len(rows))
        tried = shapes.scattered(models[rows], image_sizes[where], rng.random((len(rows), 2)))
        taken = np.r_[boxes, added[homes >= 0]], np.r_[images, homes[homes >= 0]]
        free = shapes.nearest(tried, where, *taken)[0] < 0
        free &= shapes.unsuppressed(tried, where, free.astype(float), 0)
        added[rows], homes[rows] = tried, np.where(free, where, -1)
    return added, homes


def match_missing(
    proposed: Floats, images: Ints, scores: Floats, dropped: Floats, dropped_images: Ints
) -> tuple[Ints, Floats]:
    """Return the dropped box that each proposal finds, or -1, and their IoU.

    Both are (n, 4, 2) corners. A dropped box is found once, by the highest score that reaches it.
    """
    boxes, truth = shapes.from_corners(proposed), shapes.from_corners(dropped)
    first, second = shapes.touching(boxes, images, truth, dropped_images)
    overlaps = shapes.ious(boxes[first], truth[second])
    found, best = np.full(len(boxes), -1), np.zeros(len(boxes))
    is_taken = np.zeros(len(truth), dtype=bool)
    for pair in np.lexsort((-overlaps, first, -scores[first])):
        row, target = first[pair], second[pair]
        if overlaps[pair] >= FOUND_FROM_IOU and found[row] < 0 and not is_taken[target]:
            found[row], best[row], is_taken[target] = target, overlaps[pair], True
    return found, best


def corner_ious(first: Floats, second: Floats) -> Floats:
    """Return the IoU of each (4, 2) box with its counterpart, such as a proposal and the truth."""
    return shapes.ious(shapes.from_corners(first), shapes.from_corners(second))


def score(is_right: Mask, scores: Floats, flagged: Mask, planted: int) -> dict[str, float]:
    """Measure one kind of finding against `planted` faults, some of which may have no score."""
    found, hits = int((is_right & flagged).sum()), is_right[np.argsort(-scores, kind="stable")]
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return {
        "precision": found / max(1, int(flagged.sum())),
        "recall": found / max(1, planted),
        "f1": 2 * found / max(1, int(flagged.sum()) + planted),
        "average_precision": float(precisions[hits].sum()) / max(1, planted),
    }
