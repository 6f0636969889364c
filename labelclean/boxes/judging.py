"""From the evidence to findings."""

import numpy as np
from scipy.special import logit

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import calibration, shapes
from labelclean.boxes.calibration import GIVEN, MADE_EMPTY, MADE_LOOSE
from labelclean.boxes.evidence import Evidence, Scored
from labelclean.boxes.examples import Placed
from labelclean.boxes.findings import DOUBTFUL_FROM, KINDS, SURE_FROM, BoxFindings, Kind, Suspects
from labelclean.boxes.sample import Sample, familiar_classes
from labelclean.boxes.scenes import Scenes

_REFINEMENTS = 2
_HAS_BOX_FROM_IOU, _SAME_OBJECT_IOU, _IGNORED_COVER = 0.35, 0.3, 0.3
_LEAST_SEEN_SHARE, _LEAST_SEPARATION = 0.25, 0.8
_BORDER_SHARE, _SMALLEST_QUANTILE = 0.01, 0.01


def judge(scenes: Scenes, sample: Sample, evidence: Evidence) -> BoxFindings:
    familiar = familiar_classes(scenes, sample)
    boxes = evidence.boxes
    is_known = familiar[sample.folds[boxes.placed.scenes], scenes.labels[boxes.rows]]
    fitted = is_known & np.isin(boxes.rows, sample.boxes)
    rare = tuple(np.unique(scenes.labels[boxes.rows[~is_known]]).tolist())
    if not all((fitted & (boxes.origins == origin)).any() for origin in (GIVEN, MADE_LOOSE)):
        reason = "no class is shown in enough unrelated images"
        return BoxFindings(not_checked=dict.fromkeys(KINDS, reason), rare_classes=rare)
    ratios = calibration.fault_ratios(_box_columns(scenes, evidence), boxes.origins, fitted)
    judged = np.flatnonzero(is_known & (boxes.origins == GIVEN))
    loose, spurious, better = _judge_boxes(scenes, evidence, judged, ratios[judged])
    reasons = _weaknesses(ratios[fitted], boxes.origins[fitted], evidence.is_seen[sample.boxes])
    missing = Suspects.none()
    if "missing" not in reasons:
        missing = _judge_places(scenes, evidence, better)
    return BoxFindings(
        missing,
        Suspects.none() if "loose" in reasons else loose,
        Suspects.none() if "spurious" in reasons else spurious,
        not_checked=reasons,
        rare_classes=rare,
    )


def _weaknesses(ratios: Floats, origins: Ints, is_seen: Mask) -> dict[Kind, str]:
    """Name the checks that the models cannot make, since they fail on held-out scenes."""
    from scipy.stats import mannwhitneyu

    reasons: dict[Kind, str] = {}
    if is_seen.mean() < _LEAST_SEEN_SHARE:
        reasons["missing"] = (
            f"the model finds only {is_seen.mean():.0%} of the given boxes again, so either the "
            "objects are too hard for it or most boxes are wrong"
        )
    kinds: tuple[tuple[Kind, int], ...] = (("loose", MADE_LOOSE), ("spurious", MADE_EMPTY))
    for column, (kind, origin) in enumerate(kinds):
        made, given = (ratios[origins == each, column] for each in (origin, GIVEN))
        wins = mannwhitneyu(made, given).statistic if len(made) >= 10 else 0
        if wins <= _LEAST_SEPARATION * len(made) * len(given):
            reasons[kind] = (
                f"the model cannot tell the given boxes from {kind} ones, so either the objects "
                "are too hard for it or most boxes are wrong"
            )
    return reasons


def _odds(shares: Floats) -> Floats:
    return np.asarray(logit(np.clip(shares, 0.02, 0.98)))


def _detection_columns(detections: Scored | None, placed: Placed) -> list[Floats]:
    if detections is None:
        return []
    iou, score = detections.support(placed)
    is_covered = np.isin(placed.scenes, detections.placed.scenes)
    return [is_covered * 1.0, iou, iou * score, score * (iou > 0.25), score * (iou > 0.6)]


def _box_columns(scenes: Scenes, evidence: Evidence) -> Floats:
    placed, _, _, heat, read = evidence.boxes
    kept = shapes.ious(placed.boxes, read.boxes)
    iou, score = evidence.proposals.support(placed)
    size = np.log(shapes.sizes(placed.boxes))
    return np.column_stack(
        [
            *(kept, _odds(kept), read.fit, read.presence, read.likeness, read.best_likeness),
            *(iou, score, iou * score, *_odds(heat).T, size),
            *_detection_columns(evidence.detections, placed),
        ]
    )


def _judge_boxes(
    scenes: Scenes, evidence: Evidence, judged: Ints, ratios: Floats
) -> tuple[Suspects, Suspects, Placed]:
    """Return the loose and the spurious suspects, and the boxes that replace the loose ones."""
    rows = evidence.boxes.rows[judged]
    homes, odds = scenes.scene_of[rows], np.zeros_like(ratios)
    ratios = ratios * ~scenes.is_vouched[rows, None]
    against = ratios
    for _ in range(3):  # each fault is weighed against a sound box and the other fault together
        rates = np.column_stack(
            [calibration.priors(each, scenes.parts[homes]) for each in against.T]
        )
        sound = (1 - rates.sum(axis=1, keepdims=True)).clip(min=0.05)
        odds = ratios * rates / sound
        against = ratios * (1 + rates / sound)[:, ::-1] / (1 + odds[:, ::-1])
    chances = odds / (1 + odds.sum(axis=1, keepdims=True))
    better = evidence.boxes.readings.boxes[judged]
    suspect = np.flatnonzero(chances[:, 0] >= DOUBTFUL_FROM)
    for _ in range(_REFINEMENTS):
        better[suspect] = evidence.inspect(Placed(better[suspect], homes[suspect])).boxes
    loose, spurious = (
        Suspects(
            images=scenes.images[homes],
            annotations=scenes.annotations[rows],
            labels=scenes.labels[rows],
            corners=shapes.to_corners(shapes.aligned(boxes, 0)),
            chance=chances[:, column],
            ratios=against[:, column],
            excused=np.zeros(len(rows), dtype=bool),
        )
        for column, boxes in enumerate((better, scenes.boxes[rows]))
    )
    return loose, spurious, Placed(better, homes).take(np.flatnonzero(chances[:, 0] >= SURE_FROM))


def _judge_places(scenes: Scenes, evidence: Evidence, better: Placed) -> Suspects:
    places = evidence.places
    first, second = places.first, places.second
    placed = Placed(second.boxes, places.scenes)
    owners, ious = shapes.nearest(*placed, scenes.boxes, scenes.scene_of)
    has_box = (ious >= _HAS_BOX_FROM_IOU) | (shapes.nearest(*placed, *better)[1] >= 0.5)
    aside = Placed(scenes.boxes, scenes.scene_of).take(
        np.flatnonzero(scenes.is_valid & ~scenes.is_judged)
    )
    is_repeat = has_box & ~places.was_boxed & evidence.is_seen[owners]
    kept = ~is_repeat & (shapes.covered(*placed, *aside) < _IGNORED_COVER)
    kept &= has_box | ~places.was_boxed
    strength = np.where(kept, places.scores + second.likeness, -np.inf)
    kept &= shapes.unsuppressed(*placed, strength, _SAME_OBJECT_IOU)

    near, other = shapes.touching(*placed, scenes.boxes, scenes.scene_of)
    near, other = (each[~has_box[near] | (owners[near] != other)] for each in (near, other))
    shared = shapes.intersections(placed.boxes[near], scenes.boxes[other])
    inside, around = (
        shapes.best_of(len(kept), near, other, shared / shapes.sizes(boxes) ** 2)[1]
        for boxes in (placed.boxes[near], scenes.boxes[other])
    )
    image_sizes = scenes.sizes[places.scenes]
    at_border = shapes.margins(placed.boxes, image_sizes) < _BORDER_SHARE * image_sizes.min(axis=1)
    smallness = _smallness(scenes, placed.boxes, second.labels)
    columns = np.column_stack(
        [
            *(_odds(places.scores), first.likeness, second.likeness, second.best_likeness),
            *(second.fit, second.presence, _odds(places.steadiness)),
            *(inside, around, at_border, smallness.clip(min=-0.3)),
            *_detection_columns(evidence.detections, placed),
        ]
    )
    fitted = kept & (scenes.parts[places.scenes] == 0)
    if not (fitted & has_box).any():
        return Suspects.none()
    guesses = 5 * (first.likeness + second.likeness - 1.1) + _odds(places.scores)
    ratios = calibration.omission_ratios(columns, guesses, has_box, places.counts, fitted)

    bare = np.flatnonzero(kept & ~has_box)
    is_seen = evidence.is_seen.copy()
    is_seen[owners[kept & has_box & (owners >= 0)]] = True
    seen = np.flatnonzero(is_seen & scenes.is_judged)
    homes = np.r_[places.scenes[bare], scenes.scene_of[seen]]
    ratios = np.r_[ratios[bare], np.zeros(len(seen))]
    rates = calibration.priors(ratios, scenes.parts[homes])
    odds = rates * (ratios - 1).clip(min=0)
    chance, boxes = odds / (1 + odds), np.r_[placed.boxes[bare], scenes.boxes[seen]]
    return Suspects(
        images=scenes.images[homes],
        annotations=np.r_[np.full(len(bare), -1), scenes.annotations[seen]],
        labels=np.r_[second.labels[bare], scenes.labels[seen]],
        corners=shapes.to_corners(shapes.aligned(boxes, 0)),
        chance=chance,
        ratios=ratios,
        excused=np.r_[smallness[bare] > 0.1, np.zeros(len(seen), dtype=bool)],
    )


def _smallness(scenes: Scenes, boxes: Floats, labels: Ints) -> Floats:
    """Return the log of how much smaller each box is than the smallest given ones of its class."""
    smallest = np.ones(scenes.class_count)
    for label in np.unique(labels):
        own = scenes.boxes[scenes.typical & (scenes.labels == label)]
        smallest[label] = np.quantile(shapes.sizes(own), _SMALLEST_QUANTILE) if len(own) else 1
    return np.asarray(np.log(smallest[labels] / shapes.sizes(boxes)))
