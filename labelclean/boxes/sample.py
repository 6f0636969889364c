"""Which scenes are learnt from, and which models may judge each scene."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.boxes.scenes import Scenes

FOLDS, FINE_FOLDS = 3, 9  # a network is trained for each fold, and a ridge for each fine fold
FEWEST_GROUPS, FEWEST_BOXES = 10, 100
WINDOW_CELLS = 80  # of a larger scene, only a square of this side is learnt from
_MOST_CELLS, MOST_BOXES, _BOXES_FROM_ANY_SCENE = 900_000, 5000, 8
_SCENES_FOR_EACH_CLASS = 12
_FEWEST_CLASS_GROUPS, _FEWEST_CLASS_BOXES = 2, 8
_DEALT_UP_TO = 60


@dataclass(frozen=True)
class Sample:
    """A bounded choice of the training scenes, which hardly changes when a few are added."""

    scenes: Ints
    boxes: Ints  # those whose crops are learnt from
    fine_folds: Ints  # of every scene. Each fine fold lies within one fold.

    @property
    def folds(self) -> Ints:
        return self.fine_folds % FOLDS


def shortage(scenes: Scenes, teaching: Mask) -> str:
    """Say why these scenes are too few to learn from, or give ""."""
    homes = scenes.scene_of[scenes.is_judged & teaching[scenes.scene_of]]
    groups = len(np.unique(scenes.groups[homes]))
    if groups >= FEWEST_GROUPS and len(homes) >= FEWEST_BOXES:
        return ""
    return (
        f"learning what the objects look like takes {FEWEST_BOXES} boxes in {FEWEST_GROUPS} "
        f"unrelated training images, and there are {len(homes):,} in {groups:,}"
    )


def choose_sample(scenes: Scenes, teaching: Mask) -> Sample:
    """Take the first scenes in hash order, after a few of every class."""
    rows = np.flatnonzero(scenes.is_judged & teaching[scenes.scene_of])
    pairs = pd.DataFrame({"scene": scenes.scene_of[rows], "label": scenes.labels[rows]})
    pairs = pairs.drop_duplicates()
    turns = np.full(len(scenes), _SCENES_FOR_EACH_CLASS)
    np.minimum.at(turns, pairs["scene"], pairs.groupby("label").cumcount())
    order = np.flatnonzero(teaching)[np.argsort(turns[teaching], kind="stable")]
    cells = scenes.grids[order].clip(max=WINDOW_CELLS).prod(axis=1)
    chosen = np.sort(order[np.cumsum(cells) <= _MOST_CELLS])
    rows = rows[np.isin(scenes.scene_of[rows], chosen)]
    # Crowded scenes give way first.
    draws = scenes.draws(scenes.scene_of[rows], scenes.boxes[rows], "sample", 1)[:, 0]
    crowding = np.bincount(scenes.scene_of[rows])[scenes.scene_of[rows]]
    lateness = draws * crowding.clip(min=_BOXES_FROM_ANY_SCENE)
    boxes = np.sort(rows[np.argsort(lateness, kind="stable")[:MOST_BOXES]])
    return Sample(chosen, boxes, _fine_folds(scenes, np.unique(scenes.scene_of[rows])))


def _fine_folds(scenes: Scenes, with_boxes: Ints) -> Ints:
    """Place each group by its hash. A few groups are dealt out instead, to fill every fold."""
    salt = str(scenes.seed).encode()
    hashes = [hashlib.sha256(salt + file.file_digest).digest()[:4] for file in scenes.files]
    numbers = np.frombuffer(b"".join(hashes), dtype="<u4").astype(np.int64)
    groups, leaders = np.unique(scenes.groups[with_boxes], return_index=True)
    # A group follows its first training scene, so that no other split has a say.
    numbers[groups] = numbers[with_boxes[leaders]]
    if len(groups) <= _DEALT_UP_TO:
        numbers[groups] = np.argsort(np.argsort(numbers[groups]))
    return np.asarray(numbers[scenes.groups] % FINE_FOLDS)


def familiar_classes(scenes: Scenes, sample: Sample) -> Mask:
    """Say which of the (folds, classes + 1) the other folds show. The last is for no label."""
    homes, labels = scenes.scene_of[sample.boxes], scenes.labels[sample.boxes]
    familiar = np.ones((FOLDS, scenes.class_count + 1), dtype=bool)
    for fold in range(FOLDS):
        others = (sample.folds[homes] != fold) & (labels >= 0)
        pairs = np.unique([labels[others], scenes.groups[homes[others]]], axis=1)
        boxes, groups = (
            np.bincount(x, minlength=scenes.class_count) for x in (labels[others], pairs[0])
        )
        familiar[fold, :-1] = (boxes >= _FEWEST_CLASS_BOXES) & (groups >= _FEWEST_CLASS_GROUPS)
    return familiar
