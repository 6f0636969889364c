"""Judging the boxes that were given: sound, loose or spurious."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import calibration, shapes
from labelclean.boxes.calibration import log_odds
from labelclean.boxes.evidence import Evidence
from labelclean.boxes.findings import DOUBTFUL_FROM, SURE_FROM, Suspects
from labelclean.boxes.kinship import shaped_alike
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed

_REFINEMENTS, _REPEAT_IOU = 2, 0.7


def fault_ratios(evidence: Evidence, fitted: Mask) -> Floats:
    """Return each box's likelihood ratios of being loose and spurious. Its class has no say."""
    placed, _, origins, heat, read = evidence.boxes
    kept, sizes = shapes.ious(placed.boxes, read.boxes), shapes.sizes(placed.boxes)
    shift = np.hypot(*(read.boxes - placed.boxes)[:, :2].T) / sizes
    iou, score = evidence.proposals.support(placed)
    better_iou, _ = evidence.proposals.support(Placed(read.boxes, placed.scenes))
    columns = [
        *(kept, log_odds(kept), np.sqrt(shift), np.log(shapes.sizes(read.boxes) / sizes)),
        *(read.fit, read.presence, read.likeness, read.best_likeness, kept * read.likeness),
        *(iou, iou**2, score, iou * score, better_iou, *log_odds(heat).T, np.log(sizes)),
        *evidence.detection_columns(placed),
    ]
    return calibration.fault_ratios(np.column_stack(columns), origins, fitted)


def judge_given(
    scenes: Scenes, evidence: Evidence, judged: Ints, ratios: Floats
) -> tuple[Suspects, Suspects, Placed]:
    """Return the loose and the spurious suspects, and the boxes that replace sure loose ones."""
    rows = evidence.boxes.rows[judged]
    homes = scenes.scene_of[rows]
    against = ratios = ratios * ~scenes.is_vouched[rows, None]
    for _ in range(3):  # each fault is weighed against a sound box and the other fault together
        rates = np.column_stack([calibration.priors(own, scenes.parts[homes]) for own in against.T])
        prior_odds = rates / (1 - rates.sum(axis=1, keepdims=True)).clip(min=0.05)
        odds = ratios * prior_odds
        against = ratios * ((1 + prior_odds) / (1 + odds))[:, ::-1]
    chances = odds / (1 + odds.sum(axis=1, keepdims=True))

    better, labels = evidence.boxes.readings.boxes[judged], scenes.labels[rows]
    suspect = chances[:, 0] >= DOUBTFUL_FROM
    for _ in range(_REFINEMENTS):
        better[suspect] = evidence.inspect(Placed(better[suspect], homes[suspect])).boxes
    better[suspect] = shaped_alike(scenes, Placed(better, homes).take(suspect), rows[suspect])
    better, _ = evidence.tightened(Placed(better, homes), labels)
    # Moving a box onto another one would only repeat that.
    other, iou = shapes.nearest(better[suspect], homes[suspect], scenes.boxes, scenes.scene_of)
    repeats = np.zeros(len(rows), dtype=bool)
    repeats[suspect] = (other != rows[suspect]) & (iou > _REPEAT_IOU)
    loose, spurious = (
        Suspects(
            images=scenes.images[homes],
            annotations=scenes.annotations[rows],
            labels=labels,
            corners=shapes.to_corners(shapes.aligned(boxes, 0)),
            chance=chances[:, column],
            ratios=against[:, column],
            excused=repeats & (column == 0),
        )
        for column, boxes in enumerate((better, scenes.boxes[rows]))
    )
    return loose, spurious, Placed(better, homes).take(chances[:, 0] >= SURE_FROM)
