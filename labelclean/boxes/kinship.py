"""What the boxed objects of a scene say about another place in it."""

import numpy as np

from labelclean.arrays import Floats, Ints, rows_by
from labelclean.boxes import shapes
from labelclean.boxes.evidence import Evidence
from labelclean.boxes.examples import Origin
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed

_LEAST_LIKENESS, _MOST_COMPARED = 0.3, 500
# Shapes are compared by the summed differences of their sides' logarithms.
_SAME_SHAPE, _SIMILAR_SHAPE = 0.6, 0.9
_DISTANCES = (1.5, 20)  # in units of a box's size
_OWN_WEIGHT, _SHAPE_VARIANCE = 1.2, 0.15


def kinship(scenes: Scenes, evidence: Evidence, placed: Placed, owners: Ints) -> Floats:
    """Compare each place with its scene's boxes, apart from its own, which `owners` names.

    The columns say how like one of them it looks, how far off the nearest of a similar shape is,
    how much the likest shape differs, how many have its shape, and whether there are no others.
    """
    boxes, found = evidence.boxes, np.zeros((len(owners), 5))
    given = np.flatnonzero(
        (boxes.origins == Origin.GIVEN) & (boxes.readings.likeness > _LEAST_LIKENESS)
    )
    members = rows_by(boxes.placed.scenes[given], len(scenes))
    for scene, own in enumerate(rows_by(placed.scenes, len(scenes))):
        others = given[members[scene][:: 1 + len(members[scene]) // _MOST_COMPARED]]
        here, there = placed.boxes[own, None], boxes.placed.boxes[others]
        counts = boxes.rows[others] != owners[own, None]
        looks = evidence.places.second.looks[own].astype(float) @ boxes.readings.looks[others].T
        looks -= 0.3 * np.abs(np.log(shapes.sizes(here) / shapes.sizes(there)))
        unlike = np.abs(np.log(np.sort(here[..., 2:4]) / np.sort(there[:, 2:4]))).sum(axis=2)
        apart = np.linalg.norm(here[..., :2] - there[:, :2], axis=2) / shapes.sizes(here)
        nearest = apart.min(axis=1, where=counts & (unlike < _SIMILAR_SHAPE), initial=np.inf)
        found[own] = np.column_stack(
            [
                looks.max(axis=1, where=counts, initial=_LEAST_LIKENESS),
                np.log(nearest.clip(*_DISTANCES)),
                unlike.min(axis=1, where=counts, initial=1),
                np.log1p((counts & (unlike < _SAME_SHAPE)).sum(axis=1)),
                ~counts.any(axis=1),
            ]
        )
    return found


def shaped_alike(scenes: Scenes, placed: Placed, owners: Ints) -> Floats:
    """Draw each proposal's sides and angle towards those of similar boxes in its scene.

    One annotator drew those around objects seen from one place. `owners` are left out.
    """
    boxes = placed.boxes.copy()
    for box, scene, owner in zip(boxes, placed.scenes, owners, strict=True):
        rows = scenes.members[scene]
        others = shapes.aligned(
            scenes.boxes[rows[scenes.is_judged[rows] & (rows != owner)]], box[4]
        )
        steps = np.column_stack([np.log(others[:, 2:4] / box[2:4]), others[:, 4] - box[4]])
        weights = np.exp(-(steps**2).sum(axis=1) / _SHAPE_VARIANCE)
        step = weights @ steps / (_OWN_WEIGHT + weights.sum())
        box[2:] = *(box[2:4] * np.exp(step[:2])), box[4] + step[2] * scenes.oriented
    return scenes.tidied(boxes, placed.scenes)
