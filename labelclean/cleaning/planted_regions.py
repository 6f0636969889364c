"""Planting wrong regions, whose truth the manifest keeps."""

from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints
from labelclean.dataset.images import shape_of
from labelclean.dataset.masks import cell_px
from labelclean.dataset.regions import has_background, refuse_masks
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats.masks.maps import UNCOVERED, RegionMaps
from labelclean.regions.evidence import surrounding

_KINDS = ("uniform", "missing")
_FEWEST_CELLS = 12  # of a region that is changed: 1% of a small image


def require_plantable_regions(dataset: Dataset, kind: str, imbalance: float) -> None:
    if kind not in _KINDS or (kind == "missing" and has_background(dataset)):
        kinds = _KINDS[: 1 if has_background(dataset) else None]
        refuse_masks(dataset, f"--type {kind}", f"Choose from: {', '.join(kinds)}.")
    if imbalance > 1:
        refuse_masks(dataset, "--imbalance", "Leave it out.")


def plant_regions(
    dataset: Dataset, kind: str, rate: float, seed: int
) -> tuple[Dataset, dict[str, Any]]:
    """Change one region in a share of the training masks: to any class, or to the one around it."""
    rng, maps = np.random.default_rng([seed, 2]), RegionMaps(dataset)
    images = np.flatnonzero((dataset.image_splits == 0) & ~dataset.image_is_empty)
    if len(dataset.classes) < 2 or not len(images):
        raise InputError(
            f"{dataset.source}: planting takes training masks with at least 2 classes."
        )
    given = np.append(np.where(dataset.ignored, -1, dataset.labels), -1)
    labels, changed = dataset.annotations["label"].to_numpy(dtype=object, copy=True), 0
    for image in rng.permutation(images).tolist():
        if changed >= round(rate * len(images)):
            break
        if not (shape := shape_of(dataset.image_files[image])):
            continue
        rows = maps.rows(image, shape.upright)
        for row in rng.permutation(_candidates(rows, given)).tolist():
            label = (given[row] + rng.integers(1, len(dataset.classes))) % len(dataset.classes)
            if kind == "missing":
                label = surrounding(rows == row, given[rows])
            if label >= 0:
                labels[row], changed = dataset.classes[label], changed + 1
                break
    return dataset.annotated(label=pd.Series(labels, dtype=str)), {
        "samples": len(dataset) + int(dataset.image_is_empty.sum()),
        "training_samples": len(images),
        "changed": changed,
        "changed_masks": changed,
        "realised_rate": changed / len(images),
        "removed": 0,
        "classes": dataset.classes,
        "transition": [],
    }


def _candidates(rows: Ints, labels: Ints) -> Ints:
    """Return the regions that are large enough to matter, and are not most of their image."""
    own, sizes = np.unique(rows[rows != UNCOVERED], return_counts=True)
    fits = (sizes >= _FEWEST_CELLS * cell_px(*rows.shape) ** 2) & (2 * sizes < rows.size)
    return np.asarray(own[fits & (labels[own] >= 0)])
