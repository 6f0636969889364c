"""Deliberately wrong boxes to learn from. Each depends on one given box, and stays cached."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints
from labelclean.boxes import shapes
from labelclean.boxes.scenes import Scenes

ROUGH, LOOSE, EMPTY = range(3)
_IOUS = {ROUGH: (0.55, 0.85), LOOSE: (0.27, 0.55)}
_EMPTY_SHARE, _EMPTY_COVER = 0.4, 0.1


class Placed(NamedTuple):
    """Boxes, each in its scene."""

    boxes: Floats
    scenes: Ints

    def take(self, rows: Ints) -> "Placed":
        return Placed(self.boxes[rows], self.scenes[rows])


def joined(first: Placed, second: Placed) -> Placed:
    return Placed(np.r_[first.boxes, second.boxes], np.r_[first.scenes, second.scenes])


@dataclass(frozen=True)
class Examples:
    """A rough and a loose copy of each box, and for some boxes a copy on nothing."""

    kinds: Ints
    origins: Ints  # the given boxes
    boxes: Floats


def make_examples(scenes: Scenes, rows: Ints) -> Examples:
    boxes, where = scenes.boxes[rows], scenes.scene_of[rows]
    made = []
    for kind, (low, high) in _IOUS.items():
        draws = scenes.draws(where, boxes, f"jitter {kind}", 1 + shapes.JITTER_DRAWS)
        wanted = low + (high - low) * draws[:, 0]
        copies = shapes.jittered(boxes, wanted, draws[:, 1:], scenes.oriented)
        made.append(scenes.tidied(copies, where))
    draws = scenes.draws(where, boxes, "scatter", 3)
    copies = shapes.scattered(boxes, scenes.sizes[where], draws[:, 1:])
    taken = shapes.covered(copies, where, scenes.boxes, scenes.scene_of)
    empty = (draws[:, 0] < _EMPTY_SHARE) & (taken < _EMPTY_COVER)
    return Examples(
        kinds=np.repeat([ROUGH, LOOSE, EMPTY], [len(rows), len(rows), empty.sum()]),
        origins=np.r_[rows, rows, rows[empty]],
        boxes=np.vstack([*made, copies[empty]]),
    )


def framed(boxes: Floats, oriented: bool) -> Floats:
    """Describe boxes as their crops show them: an oriented one has its long side vertical."""
    boxes = shapes.aligned(boxes, 0)
    lying = (boxes[:, 2] > boxes[:, 3]) & oriented
    return shapes.aligned(boxes, boxes[:, 4] + lying * np.pi / 2)
