"""Planting missing and wrong tags, whose truth the manifest keeps."""

from typing import Any

import numpy as np

from labelclean.dataset.table import Dataset
from labelclean.dataset.tags import (
    refuse_tags,
    tag_matrix,
    true_tags,
    with_tags_added,
    with_true_tags,
)
from labelclean.errors import InputError
from labelclean.methods.tags.planting import corrupt_tags
from labelclean.runtime.observer import Observer

# By --type: the tags that are dropped, and those that are added, as multiples of --rate.
_SHARES = {"uniform": (1, 0.5), "missing": (1, 0), "spurious": (0, 1)}


def require_plantable_tags(dataset: Dataset, kind: str, imbalance: float) -> None:
    if kind not in _SHARES:
        refuse_tags(dataset, f"--type {kind}", f"Choose from: {', '.join(_SHARES)}.")
    if imbalance > 1:
        refuse_tags(dataset, "--imbalance", "Leave it out.")


def plant_tags(
    dataset: Dataset, kind: str, rate: float, seed: int, observer: Observer
) -> tuple[Dataset, dict[str, Any]]:
    """Return the noisy dataset, and what was done. Noise starts from any known truth."""
    truth = true_tags(dataset) or dataset.image_tags
    training = dataset.image_splits == 0
    pairs = zip(truth, dataset.image_tags, training, strict=True)
    start = [true if is_training else given for true, given, is_training in pairs]
    if restored := sum({*a} != {*b} for a, b in zip(start, dataset.image_tags, strict=True)):
        observer.warn(f"{restored:,} images whose tags were already wrong start from true_labels.")
        dataset = _retagged(dataset, start)
    tags = tag_matrix(dataset)
    if not (count := int(tags[training].sum())):
        raise InputError(f"{dataset.source}: no training image has a tag, so none can be changed.")
    noisy, (dropped, added) = tags.copy(), (rate * share for share in _SHARES[kind])
    noisy[training] = corrupt_tags(tags[training], dropped, added, np.random.default_rng([seed, 2]))
    names = np.array(dataset.classes, dtype=object)
    changed = int((noisy != tags).sum())
    # In the order of their names, so that no tag's place tells that it was planted.
    return with_true_tags(_retagged(dataset, [names[row].tolist() for row in noisy]), truth), {
        "samples": len(dataset.images),
        "training_samples": count,
        "changed": changed,
        "dropped_tags": int((tags & ~noisy).sum()),
        "added_tags": int((noisy & ~tags).sum()),
        "realised_rate": changed / count,
        "removed": 0,
        "classes": dataset.classes,
        "transition": [],
    }


def _retagged(dataset: Dataset, tags: list[list[str]]) -> Dataset:
    bare = dataset.select(np.zeros(len(dataset), bool), np.ones(len(dataset.images), bool))
    images = np.repeat(np.arange(len(tags)), list(map(len, tags)))
    return with_tags_added(bare, images, (tag for own in tags for tag in own))
