"""What a detector is trained and validated on."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask, join_groupings, rows_by
from labelclean.dataset.box_cells import OMITTED_BOXES, noted_boxes
from labelclean.dataset.contents import Content
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.detector import annotated
from labelclean.detector.scenes import Scene, SceneStore, Tile
from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.wording import counted

SPLIT_FILE = "split.csv"

_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class DetectorData:
    """Scenes on both sides of a split."""

    training: list[Scene]
    validation: list[Scene]
    source: Path
    validation_source: Path
    knows_truth: bool
    split: pd.DataFrame | None = None  # the manifest of a split that was made here

    @property
    def contents(self) -> list[Content]:
        return [scene.content for scene in (*self.training, *self.validation)]

    @property
    def classes(self) -> list[str]:
        return _classes(self.training, self.source)

    def without(self, faults: dict[bytes, str], observer: Observer) -> DetectorData:
        """Leave out the scenes that did not decode."""
        return replace(
            self,
            training=annotated.readable(self.training, faults, self.source, observer),
            validation=annotated.readable(
                self.validation, faults, self.validation_source, observer
            ),
        )

    def tiles(self, store: SceneStore, observer: Observer) -> list[Tile]:
        """Cut the training scenes."""
        tiles, classes, unseen = [], self.classes, 0
        for scene in self.training:
            own = list(store.tiles(scene, classes))
            seen = np.concatenate([tile.objects[tile.labels >= 0] for tile in own])
            unseen += int((scene.labels != "").sum()) - len(np.unique(seen))
            tiles += own
        why = "too large for any tile, or under a pixel wide. Change --scale, --tile or --overlap."
        if not any((tile.labels >= 0).any() for tile in tiles):
            raise InputError(f"Every object in {self.source} is {why}")
        if unseen:
            observer.warn(f"Training ignores {counted(unseen, 'object')}, being {why}")
        return tiles


def split_scenes(
    whole: Dataset, other: Dataset | None, out: Path, observer: Observer
) -> DetectorData:
    """Validate on the other dataset, or on this one's validation rows, or on some of its scenes."""

    def scenes_in(dataset: Dataset) -> list[Scene]:
        return annotated.readable(
            annotated.scenes_of(dataset, observer), {}, dataset.source, observer
        )

    dataset = annotated.in_split(whole, "train", Observer())
    scenes = scenes_in(dataset)
    _classes(scenes, whole.source)
    knows_truth = bool((dataset.column("true_label") != "").any())
    if other is not None or (whole.image_splits == SPLITS.index("val")).any():
        measured = annotated.in_split(whole if other is None else other, "auto", observer)
        training, validation = _with_omissions(scenes, dataset, observer), scenes_in(measured)
        return DetectorData(training, validation, whole.source, measured.source, knows_truth)
    chosen = _held_out(dataset, scenes)
    training, validation = ([scenes[n] for n in np.flatnonzero(side)] for side in (~chosen, chosen))
    observer.info(f"Holding out {counted(len(validation), 'scene')} for validation")
    is_out = pd.Series(dataset.image_files).isin([scene.content.file for scene in validation])
    rows = dataset.with_splits(np.where(is_out, SPLITS.index("val"), 0)).to_rows(out)
    training = _with_omissions(training, dataset, observer)
    return DetectorData(training, validation, whole.source, out / SPLIT_FILE, knows_truth, rows)


def fingerprint(tiles: Sequence[Tile], classes: Sequence[str]) -> str:
    """Identify what is trained on, wherever its files are."""
    digest = hashlib.sha256(json.dumps(classes).encode())
    for tile in tiles:
        digest.update(tile.scene.digest + tile.corners.astype("<f4").tobytes())
        digest.update(tile.labels.astype("<i8").tobytes())
    return digest.hexdigest()


def _with_omissions(scenes: list[Scene], dataset: Dataset, observer: Observer) -> list[Scene]:
    """Ignore the objects that `detect` is sure have no box, which would pass for background."""
    images, corners = noted_boxes(dataset, OMITTED_BOXES)
    by_file: dict[str, list[int]] = {}
    for row, image in enumerate(images.tolist()):
        by_file.setdefault(dataset.image_files[image], []).append(row)
    count, extended = 0, []
    for scene in scenes:
        if rows := by_file.get(scene.content.file):
            blank, count = np.full(len(rows), "", dtype=object), count + len(rows)
            added = (corners[rows], blank, blank, np.zeros(len(rows), dtype=bool))
            columns: list[Any] = list(map(np.concatenate, zip(scene[1:], added, strict=True)))
            scene = Scene(scene.content, *columns)
        extended.append(scene)
    if count:
        observer.info(f"Taking {counted(count, 'sure omission')} for neither object nor background")
    return extended


def _classes(scenes: Sequence[Scene], source: Path) -> list[str]:
    classes = sorted({name for scene in scenes for name in scene.labels} - {""})
    if not classes:
        raise InputError(f"{source} has no labelled, valid box in its training rows to learn from.")
    return classes


def _held_out(dataset: Dataset, scenes: list[Scene]) -> Mask:
    """Choose a tenth of the scenes, in whole groups.

    The images' bytes decide, so noisy, clean and cleaned labels hold out the same scenes. Only a
    group that would take most of a class's objects with it is passed over.
    """
    group_of = dict(zip(dataset.image_files, dataset.image_groups, strict=True))
    groups: Ints = join_groupings(
        np.array([group_of[scene.content.file] for scene in scenes]),
        pd.factorize(np.array([scene.content.digest for scene in scenes], dtype=object))[0],
    )
    spare = Counter(name for scene in scenes for name in scene.labels if name)
    spare = Counter({name: count // 2 for name, count in spare.items()})
    chosen, has_objects = np.zeros(len(scenes), dtype=bool), False
    for members in rows_by(groups, groups.max() + 1):
        is_enough = chosen.mean() >= _HELD_OUT_SHARE
        if is_enough and has_objects:
            break
        taken = Counter(name for n in members for name in scenes[n].labels if name)
        if taken <= spare and (taken or not is_enough):
            chosen[members], spare, has_objects = True, spare - taken, has_objects or bool(taken)
    if not has_objects:
        raise InputError(
            f"{dataset.source} has too few scenes to hold any out. Pass --val with other data, "
            "or with the same data to measure the fit."
        )
    return chosen
