"""Faulty boxes whose truth a manifest holds: planting them, and scoring what is found."""

from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Mask
from labelclean.boxes import Suspects, planting
from labelclean.dataset.box_cells import (
    Corners,
    as_array,
    as_corners,
    box_in,
    box_text,
    noted_boxes,
    with_noted_boxes,
)
from labelclean.dataset.box_edits import Addition, rounded_like, with_added, with_moved
from labelclean.dataset.contents import box_faults, image_sizes
from labelclean.dataset.table import Dataset, is_set
from labelclean.errors import InputError
from labelclean.metrics import share
from labelclean.rules.review import Review
from labelclean.runtime.observer import Observer
from labelclean.settings import BoxFault

# A loosened box's right corners, or NO_OBJECT. And the boxes that were dropped from an image.
TRUE_BOX, NO_OBJECT, DROPPED_BOXES = "true_box", "none", "true_missing_boxes"


def plant_boxes(
    dataset: Dataset, kind: BoxFault, rate: float, seed: int, observer: Observer
) -> tuple[Dataset, dict[str, Any]]:
    """Spoil a share of the training boxes. Earlier faults stay, with their truth."""
    if not dataset.has_objects:
        raise InputError(
            f"{dataset.source} labels whole images, and --type {kind} needs boxes. Choose uniform, "
            "asym or instance."
        )
    sizes, truth = image_sizes(dataset.image_files, observer), dataset.column(TRUE_BOX)
    eligible = dataset.training & (dataset.labels >= 0) & (truth == "").to_numpy()
    eligible &= ~(dataset.ignored | is_set(dataset.column("difficult")))
    eligible &= np.array(box_faults(dataset, sizes[dataset.image_of]), dtype=object) == ""
    if not (count := int((eligible & np.isfinite(sizes[dataset.image_of, 0])).sum())):
        raise InputError(
            f"{dataset.source} has no valid training box in an image that can be read."
        )
    # A spurious box must not land on an object whose box has been dropped or moved.
    images, dropped = noted_boxes(dataset, DROPPED_BOXES)
    loose = np.flatnonzero(_is_loose(dataset))
    planted = planting.plant(
        np.concatenate([dataset.corners, dropped, _true_corners(dataset, loose)]),
        np.r_[dataset.image_of, images, dataset.image_of[loose]],
        sizes,
        np.random.default_rng([seed, 3]),
        **{name: rate * (name == kind) for name in ("missing", "loose", "spurious")},
        eligible=np.r_[eligible, np.zeros(len(images) + len(loose), dtype=bool)],
    )
    texts = list(map(box_text, as_corners(dataset.corners[planted.loosened])))
    truth = pd.Series(texts, planted.loosened, dtype=str).combine_first(truth)
    loosened, added = _rounded(dataset, planted)
    moves = dict(zip(planted.loosened.tolist(), loosened, strict=True))
    labels = dataset.annotations["label"].iloc[planted.added_like]
    additions = list(map(Addition, planted.added_images, labels, added, strict=True))
    noisy = with_added(with_moved(dataset.annotated(**{TRUE_BOX: truth}), moves), additions)
    rows = np.arange(len(noisy))
    noisy = noisy.annotated(
        **{TRUE_BOX: noisy.column(TRUE_BOX).mask(rows >= len(dataset), NO_OBJECT)}
    )
    noisy = noisy.select(~np.isin(rows, planted.dropped), np.ones(len(sizes), dtype=bool))
    noisy = with_noted_boxes(
        noisy,
        DROPPED_BOXES,
        np.r_[images, dataset.image_of[planted.dropped]],
        np.concatenate([dropped, dataset.corners[planted.dropped]]),
    )
    changed = len(planted.dropped) + len(moves) + len(additions)
    return noisy, {
        "samples": len(noisy) + int(noisy.image_is_empty.sum()),
        "training_samples": count,
        "changed": changed,
        "realised_rate": changed / count,
        "removed": 0,
    }


def evaluation(kind: BoxFault, found: Suspects, review: Review) -> dict[str, Any]:
    """Score the findings in the training split, if planted faults of this kind are left."""
    dataset = review.dataset
    if TRUE_BOX not in dataset.columns:
        return {}
    is_candidate = (found.annotations < 0) == (kind == "missing")
    rows = np.flatnonzero(
        is_candidate & (found.chance > 0) & (dataset.image_splits[found.images] == 0)
    )
    chance, sure, corners = found.chance[rows], found.sure[rows], found.corners[rows]
    if kind == "missing":
        images, boxes = noted_boxes(dataset, DROPPED_BOXES)
        left = ~review.placements.cover(images, boxes) & ~review.dropped_images[images]
        where = (boxes[left], images[left])
        hits, ious = planting.match_missing(corners, found.images[rows], chance, *where)
        is_right = hits >= 0
    else:
        left = _is_loose(dataset) if kind == "loose" else _truths(dataset) == NO_OBJECT
        left = left & ~(review.dropped | review.moved)
        is_right, ious = left[found.annotations[rows]], np.zeros(len(rows))
        if kind == "loose":
            truth = _true_corners(dataset, found.annotations[rows[is_right]])
            ious[is_right] = planting.corner_ious(corners[is_right], truth)
    if not left.any():
        return {}
    figures: dict[str, Any] = planting.score(is_right, chance, sure, int(left.sum()))
    if kind != "spurious":
        fits = ious[is_right & sure] >= planting.TIGHT_FROM_IOU
        figures["tight_proposals"] = share(fits.sum(), len(fits))
    return {"evaluation": {"planted": int(left.sum()), **figures}}


def _rounded(dataset: Dataset, planted: planting.Planted) -> tuple[list[Corners], list[Corners]]:
    """Return the loose and the spurious boxes, which their decimals should not give away."""
    loose = rounded_like(dataset, planted.loosened_corners)
    ious = planting.corner_ious(loose, dataset.corners[planted.loosened])
    strays = ious.clip(*planting.LOOSE_IOUS) != ious
    loose[strays] = planted.loosened_corners[strays].round(2)
    return as_corners(loose), as_corners(rounded_like(dataset, planted.added_corners))


def _truths(dataset: Dataset) -> Any:
    return dataset.column(TRUE_BOX).str.strip().to_numpy()


def _is_loose(dataset: Dataset) -> Mask:
    return ~pd.Series(_truths(dataset)).isin(("", NO_OBJECT)).to_numpy()


def _true_corners(dataset: Dataset, rows: Any) -> Floats:
    try:
        return as_array(list(map(box_in, _truths(dataset)[rows])))
    except ValueError as error:
        raise InputError(
            f"{dataset.source}: in the column {TRUE_BOX}, {error}. Mend it, or rename the column."
        ) from error
