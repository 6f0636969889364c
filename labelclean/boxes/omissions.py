"""Judging the places that look like objects, and have no box."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, rows_by
from labelclean.boxes import calibration, shapes
from labelclean.boxes.calibration import log_odds
from labelclean.boxes.evidence import Evidence
from labelclean.boxes.findings import SURE_FROM, Suspects
from labelclean.boxes.kinship import kinship, shaped_alike
from labelclean.boxes.sample import Sample
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed

_HAS_BOX_FROM_IOU, _SAME_OBJECT_IOU, _IGNORED_COVER = 0.35, 0.3, 0.3
_BORDER_SHARE, _BORDER_HABIT, _SMALLEST_QUANTILE = 0.01, 0.7, 0.02
_UNLABELLED_SCENE_ODDS, _TELLING_PLACES = 0.02, 3
_UNLIKE_THE_OTHERS = 0.15  # the share of omissions that their scene's boxes say nothing about


def judge_places(
    scenes: Scenes, sample: Sample, evidence: Evidence, better: Placed
) -> Suspects | None:
    """`better` boxes replace loose ones. Return None if there is nothing to calibrate by."""
    places = evidence.places
    first, second = places.first, places.second
    boxes, labels = evidence.tightened(Placed(second.boxes, places.scenes), second.labels)
    placed = Placed(boxes, places.scenes)
    owners, has_box, kept = _matched(scenes, evidence, placed, better)
    fitted, counts = kept & np.isin(places.scenes, sample.scenes), np.maximum(places.counts, 1.0)
    if not (fitted & has_box).any():
        return None

    image_sizes = scenes.sizes[places.scenes]
    at_border = shapes.margins(boxes, image_sizes) < _BORDER_SHARE * image_sizes.min(axis=1)
    smallness, usualness = _against_class(scenes, sample, boxes, labels)
    columns = [
        log_odds(places.scores),
        *(first.likeness, second.likeness, second.best_likeness, second.fit, second.presence),
        *(log_odds(shapes.ious(first.boxes, second.boxes)), *scenes.overlaps(placed, owners)),
        *(at_border, smallness.clip(min=-0.3), usualness, *evidence.detection_columns(placed)),
    ]
    guesses = 5 * (first.likeness + second.likeness - 1.1) + log_odds(places.scores)
    guesses += log_odds(evidence.confidence_in(placed)).clip(min=0)
    alone, in_company = (
        calibration.omission_ratios(np.column_stack(own), guesses, has_box, counts, fitted)
        for own in (columns, [*columns, *kinship(scenes, evidence, placed, owners).T])
    )
    # A whole class or scene can be forgotten, so unlike neighbours never clear a place.
    share = np.where(np.isin(places.scenes, scenes.scene_of), _UNLIKE_THE_OTHERS, 1)
    ratios = share * alone + (1 - share) * in_company
    boxed = counts[fitted & has_box].sum()
    by_looks = calibration.overlooked_ratios(ratios, guesses, fitted & ~has_box, boxed)
    ratios = calibration.as_far_as_trusted(ratios, by_looks, evidence.is_seen[sample.boxes])
    clear = counts * (fitted & (guesses > 0))
    inner, outer = (
        (weights @ has_box + 1) / (weights.sum() + 1)
        for weights in (clear * ~at_border, clear * at_border)
    )
    excused = (smallness > 0) | (at_border & (outer < _BORDER_HABIT * inner))

    is_seen = evidence.is_seen.copy()
    is_seen[owners[kept & (owners >= 0)]] = True
    bare, seen = kept & ~has_box, np.flatnonzero(is_seen & scenes.is_judged)
    homes = np.r_[places.scenes[bare], scenes.scene_of[seen]]
    ratios, by_looks = (np.r_[own[bare], np.zeros(len(seen))] for own in (ratios, by_looks))
    excused = np.r_[excused[bare], np.zeros(len(seen), dtype=bool)]
    chance, hinted = (_chances(scenes, homes, own, excused) for own in (ratios, by_looks))
    drawn = shaped_alike(scenes, Placed(second.boxes, places.scenes).take(bare), owners[bare])
    drawn, _ = evidence.tightened(Placed(drawn, places.scenes[bare]), labels[bare])
    return Suspects(
        images=scenes.images[homes],
        annotations=np.r_[np.full(bare.sum(), -1), scenes.annotations[seen]],
        labels=np.r_[labels[bare], scenes.labels[seen]],
        corners=shapes.to_corners(shapes.aligned(np.r_[drawn, scenes.boxes[seen]], 0)),
        # What only looks speak for, beyond that trust, is at most doubtful.
        chance=np.maximum(chance, SURE_FROM * hinted.clip(max=0.99)),
        ratios=ratios,
        excused=excused,
    )


def _chances(scenes: Scenes, homes: Ints, ratios: Floats, excused: Mask) -> Floats:
    counted = np.where(excused, 1, ratios)
    rates = calibration.priors(counted, scenes.parts[homes])
    odds = np.maximum(rates, _neglect(scenes, homes, counted)[homes]) * (ratios - 1).clip(min=0)
    return np.asarray(odds / (1 + odds))


def _matched(
    scenes: Scenes, evidence: Evidence, placed: Placed, better: Placed
) -> tuple[Ints, Mask, Mask]:
    """Return each place's given box or -1, whether it has one, and whether it counts at all."""
    places = evidence.places
    owners, ious = shapes.nearest(*placed, scenes.boxes, scenes.scene_of)
    has_box = (ious >= _HAS_BOX_FROM_IOU) | (shapes.nearest(*placed, *better)[1] >= 0.5)
    owners = np.where(has_box, owners, -1)
    # A box that was seen is stood for by the sampled places, and by no others.
    kept = np.where(places.counts > 0, has_box, (owners < 0) | ~evidence.is_seen[owners])
    kept &= scenes.overlaps(placed, among=~scenes.is_judged)[0] < _IGNORED_COVER
    strengths = np.where(kept, places.scores + places.second.likeness, -np.inf)
    return owners, has_box, kept & shapes.unsuppressed(*placed, strengths, _SAME_OBJECT_IOU)


def _against_class(
    scenes: Scenes, sample: Sample, boxes: Floats, labels: Ints
) -> tuple[Floats, Floats]:
    """Return the logs of how far each box is below its class's smallest, and how usual it is."""
    from scipy.spatial import KDTree

    smallness, usualness = np.zeros((2, len(boxes)))
    for label in np.unique(labels):
        own, given = (
            labels == label,
            scenes.boxes[sample.boxes[scenes.labels[sample.boxes] == label]],
        )
        if len(given):
            smallest = np.quantile(shapes.sizes(given), _SMALLEST_QUANTILE)
            smallness[own] = np.log(smallest / shapes.sizes(boxes[own]))
            known, asked = (np.log(np.sort(each[:, 2:4])) for each in (given, boxes[own]))
            near = KDTree(known).query_ball_point(asked, 0.22, return_length=True)
            usualness[own] = np.log(near / len(given) + 0.005)
    return smallness, usualness


def _neglect(scenes: Scenes, homes: Ints, ratios: Floats) -> Floats:
    """Return the chance that each scene without any box was never labelled."""
    chances, members = np.zeros(len(scenes)), rows_by(homes, len(scenes))
    for scene in np.setdiff1d(homes, scenes.scene_of):
        odds = _UNLABELLED_SCENE_ODDS * np.sort(ratios[members[scene]])[-_TELLING_PLACES:].prod()
        chances[scene] = odds / (1 + odds)
    return chances
