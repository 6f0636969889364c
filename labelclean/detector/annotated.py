"""An object dataset as scenes, for training a detector or measuring one."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Names, rows_by
from labelclean.dataset import geometry
from labelclean.dataset.contents import (
    Content,
    box_faults,
    identify,
    image_sizes,
    require_most_readable,
)
from labelclean.dataset.regions import refuse_masks
from labelclean.dataset.table import SPLITS, Dataset, is_set
from labelclean.detector.inference.evaluation import Detections, Objects, evaluate, mean_of
from labelclean.detector.scenes import Scene
from labelclean.errors import InputError
from labelclean.formats import read_dataset
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath, ReadOptions, SplitChoice
from labelclean.wording import counted, listing


def read_objects(data: AnyPath, reading: ReadOptions, observer: Observer) -> Dataset:
    """Read a dataset that must have boxes."""
    dataset = read_dataset(data, reading, observer, changes_labels=False)
    if dataset.has_mask_files:
        refuse_masks(dataset, "A detector", "It needs boxes, as DOTA, YOLO, COCO or XML have them.")
    if not dataset.has_objects:
        raise InputError(
            f"{dataset.source} labels whole images, and a detector needs boxes. Name DOTA, YOLO, "
            "COCO or XML annotations, or a manifest with the columns x1 to y4."
        )
    return dataset


def in_split(dataset: Dataset, split: SplitChoice, observer: Observer) -> Dataset:
    """Select a split. `auto` is the first that has rows, of val, test and train."""
    if split == "all":
        return dataset
    present = [name for number, name in enumerate(SPLITS) if (dataset.image_splits == number).any()]
    name = next(s for s in ("val", "test", "train") if s in present) if split == "auto" else split
    if name not in present:
        raise InputError(f"{dataset.source} has no {name} rows, only {listing(present)}.")
    if len(present) > 1:
        observer.info(f"Using the {name} rows of {dataset.source}")
    return dataset.select(images=dataset.image_splits == SPLITS.index(name))


def scenes_of(dataset: Dataset, observer: Observer, by_content: bool = True) -> list[Scene]:
    """Gather each image's usable objects, in an order independent of rows and file names.

    Without `by_content`, the images need not exist.
    """
    codes, files = pd.factorize(np.array(dataset.image_files, dtype=object))
    contents = identify(list(files), observer) if by_content else [Content(file) for file in files]
    faults = np.array(box_faults(dataset, image_sizes(dataset.files, observer)), dtype=object)
    if len(invalid := np.flatnonzero(faults != "")):
        places = [f"{dataset.files[row]} ({faults[row]})" for row in invalid]
        observer.warn(f"Left out {len(places):,} invalid boxes: {listing(places, 3, '; ')}")
    usable = np.flatnonzero(faults == "")
    usable = usable[np.lexsort(geometry.canonical(dataset.corners[usable]).reshape(-1, 8).T)]
    unsure = dataset.ignored | (dataset.labels < 0)
    labels = np.where(unsure, "", dataset.annotations["label"].to_numpy(dtype=object))
    truth = np.where(unsure, "", dataset.truth.to_numpy(dtype=object))
    columns: tuple[Any, ...] = (dataset.corners, labels, truth, is_set(dataset.column("difficult")))
    scenes = [
        Scene(content, *(column[usable[rows]] for column in columns))
        for content, rows in zip(
            contents, rows_by(codes[dataset.image_of[usable]], len(files)), strict=True
        )
    ]
    return sorted(scenes, key=lambda scene: scene.content.digest)


def readable(
    scenes: list[Scene], faults: dict[bytes, str], source: object, observer: Observer
) -> list[Scene]:
    """Leave out the scenes that cannot be read, or stop if that is most of them."""
    reasons = [scene.content.fault or faults.get(scene.content.digest, "") for scene in scenes]
    pairs = list(zip(scenes, reasons, strict=True))
    report_unreadable([(s.content.file, reason) for s, reason in pairs], source, observer)
    return [scene for scene, reason in pairs if not reason]


def report_unreadable(
    faults: Sequence[tuple[str, str]], source: object, observer: Observer
) -> None:
    """Warn of unreadable images, or stop if most are. Each comes with its reason, or ""."""
    lost = [f"{file} ({reason})" for file, reason in faults if reason]
    require_most_readable(lost, len(faults), source, "Check the files and their paths.")
    if lost:
        observer.warn(
            f"Left out {counted(len(lost), 'unreadable image')}: {listing(lost, 3, '; ')}"
        )


def measure(
    scenes: Sequence[Scene],
    names: Sequence[Names],
    found: Iterable[Detections],
    classes: Sequence[str],
) -> dict[str, Any]:
    """Score detections, whose labels index `classes`, against the objects under these names."""
    known = [*classes, *sorted(set(np.concatenate(names)) - {"", *classes})]
    numbers = {name: number for number, name in enumerate(known)}
    pairs = [
        (Objects(s.corners, np.array([numbers.get(n, -1) for n in own], int), s.difficult), each)
        for s, own, each in zip(scenes, names, found, strict=True)
    ]
    results = dict(zip(known, evaluate(pairs, len(known)), strict=True))
    return {
        "map50": mean_of([result.ap50 for result in results.values()]),
        "map50_all_points": mean_of([result.ap50_all_points for result in results.values()]),
        "classes": {name: results[name]._asdict() for name in sorted(results)},
    }


def check_classes(scenes: Sequence[Scene], classes: Sequence[str], observer: Observer) -> None:
    """Say which of the scenes' classes can never be detected, and stop if that is all of them."""
    held = {name for scene in scenes for name in scene.truth[~scene.difficult]} - {""}
    if not held:
        raise InputError(
            "There is no object to measure against: none is labelled, or all are difficult or "
            "ignored. Name other data, or another split."
        )
    if classes and not held & set(classes):
        raise InputError(
            f"The objects are named {listing(sorted(held))}, and the detections "
            f"{listing(classes)}. Give both the same class names."
        )
    if absent := sorted(held - set(classes)):
        others = sorted(set(classes) - held)
        hint = f". The detections also have: {listing(others)}" if others else ""
        observer.warn(f"These classes are never detected, and score 0: {listing(absent)}{hint}")
