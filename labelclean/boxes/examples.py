"""Deliberately wrong boxes to learn from. Each depends on one given box, and stays cached."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints
from labelclean.boxes import shapes
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed


class Origin(IntEnum):
    GIVEN = 0
    LOOSE = 1
    EMPTY = 2
    ROUGH = 3


_IOUS = {Origin.ROUGH: (0.55, 0.85), Origin.LOOSE: (0.27, 0.55)}
_FEW_BOXES = 1500
_EMPTY_SHARE, _FEWEST_EMPTY, _EMPTY_COVER = 0.4, 400, 0.1


class Examples(NamedTuple):
    """Some given boxes, then a rough and a loose copy of each, and some copies on nothing."""

    origins: Ints
    rows: Ints  # the given box that each is, or was made from
    boxes: Floats


def make_examples(scenes: Scenes, rows: Ints) -> Examples:
    """A small dataset gets twice the rough and loose copies."""
    boxes, where = scenes.boxes[rows], scenes.scene_of[rows]
    origins, made = [*_IOUS] * (2 if len(rows) < _FEW_BOXES else 1), [boxes]
    for number, origin in enumerate(origins):
        draws = scenes.draws(where, boxes, f"jitter {number}", 1 + shapes.JITTER_DRAWS)
        wanted = np.interp(draws[:, 0], (0, 1), _IOUS[origin])
        copies = shapes.jittered(boxes, wanted, draws[:, 1:], scenes.oriented)
        made.append(scenes.tidied(copies, where))
    draws = scenes.draws(where, boxes, "scatter", 3)
    copies = shapes.scattered(boxes, scenes.sizes[where], draws[:, 1:])
    empty = draws[:, 0] < max(_EMPTY_SHARE, _FEWEST_EMPTY / len(rows))
    empty &= scenes.overlaps(Placed(copies, where))[0] < _EMPTY_COVER
    return Examples(
        np.repeat([Origin.GIVEN, *origins, Origin.EMPTY], [*map(len, made), int(empty.sum())]),
        np.r_[np.tile(rows, len(made)), rows[empty]],
        np.vstack([*made, copies[empty]]),
    )
