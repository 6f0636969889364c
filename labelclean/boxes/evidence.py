"""Gathering what both stages, and any detections of the user's, say of boxes and of places."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes
from labelclean.boxes.calibration import GIVEN, MADE_EMPTY, MADE_LOOSE
from labelclean.boxes.examples import EMPTY, LOOSE, Examples, Placed, joined, make_examples
from labelclean.boxes.inspector import Inspector, Readings, Teaching
from labelclean.boxes.sample import Sample
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.survey import survey
from labelclean.boxes.tokens import TokenSource
from labelclean.runtime.observer import Observer

_LEAST_SCORE, _SAME_IOU, _LEAST_SUPPORT = 0.25, 0.5, 0.15
_MOST_BOXED_PLACES, _PLACES_PER_BOX, _MOST_TAUGHT_PLACES = 500, 0.6, 3000
_WORTH_A_SECOND_LOOK = 0.25


class Scored(NamedTuple):
    placed: Placed
    scores: Floats

    def support(self, placed: Placed) -> tuple[Floats, Floats]:
        """Return the IoU and the score of the one among these that best bears out each box."""
        first, second = shapes.touching(*placed, *self.placed)
        ious = shapes.ious(placed.boxes[first], self.placed.boxes[second])
        strengths = ious * np.sqrt(self.scores[second])
        pair, _ = shapes.best_of(len(placed.boxes), first, np.arange(len(first)), strengths)
        return np.r_[ious, 0][pair], np.r_[self.scores[second], 0][pair]


class BoxEvidence(NamedTuple):
    """The given boxes, and then the copies that were made loose or put on nothing."""

    placed: Placed
    rows: Ints  # the given box that each is, or was made from
    origins: Ints
    heat: Floats
    readings: Readings


class PlaceEvidence(NamedTuple):
    """Places that look like objects: all that have no box, and a sample of those that have one."""

    scenes: Ints
    scores: Floats
    counts: Floats  # how many places each stands for
    was_boxed: Mask  # before its crop was read
    first: Readings
    second: Readings  # of the box that the first reading gave
    steadiness: Floats  # the IoU of the two readings' boxes


@dataclass(frozen=True)
class Evidence:
    boxes: BoxEvidence
    places: PlaceEvidence
    proposals: Scored
    detections: Scored | None
    is_seen: Mask  # for each given box, whether a proposal lies on it
    was_read: Mask  # for each scene
    inspect: Inspector


def gather(
    scenes: Scenes,
    sample: Sample,
    wanted: Mask,
    detections: Scored | None,
    source: TokenSource,
    observer: Observer,
) -> Evidence:
    """Train both stages on the sample, and apply them to the `wanted` scenes."""
    rows = np.flatnonzero(scenes.is_judged & wanted[scenes.scene_of])
    rows = np.r_[sample.boxes, np.setdiff1d(rows, sample.boxes)]
    given, taught = Placed(scenes.boxes[rows], scenes.scene_of[rows]), len(sample.boxes)
    examples = make_examples(scenes, sample.boxes)
    made = Placed(examples.boxes, scenes.scene_of[examples.origins])
    asked = joined(given, made)
    seen = survey(scenes, sample, np.flatnonzero(wanted), asked, source, observer)
    proposals = Scored(seen.proposals, seen.scores)
    places, counts, boxes_seen = _places(scenes, proposals, detections, seen.was_read)
    was_boxed = counts > 0

    overlaps = shapes.nearest(*places.placed, scenes.boxes, scenes.scene_of)[1]
    bare = np.flatnonzero(np.isin(places.placed.scenes, sample.scenes) & (overlaps < 0.2))
    bare = bare[:: 1 + len(bare) // _MOST_TAUGHT_PLACES]
    iou, _ = proposals.support(given.take(np.arange(taught)))
    trust = np.where(seen.heat[:taught].max(axis=1) < 0.05, 0.2, np.where(iou < 0.45, 0.5, 1))
    trust[scenes.is_vouched[sample.boxes]] = 1
    teaching = _teaching(scenes, sample, examples, places.placed.take(bare), trust)
    inspect = Inspector(scenes, sample, teaching, source, observer)

    readings = Readings.blank(asked.boxes)
    known = np.r_[np.arange(taught), len(rows) + np.arange(len(made.boxes))]
    readings.put(known, inspect.taught.take(np.arange(len(known))))
    readings.put(rest := np.arange(taught, len(rows)), inspect(given.take(rest)))
    origins = np.select(
        [examples.kinds == LOOSE, examples.kinds == EMPTY], [MADE_LOOSE, MADE_EMPTY], -1
    )
    origins = np.r_[np.full(len(rows), GIVEN), origins]
    kept = np.flatnonzero((origins >= 0) & seen.was_read[asked.scenes])
    boxes = BoxEvidence(
        asked.take(kept),
        np.r_[rows, examples.origins][kept],
        origins[kept],
        seen.heat[kept],
        readings.take(kept),
    )

    first = Readings.blank(places.placed.boxes)
    first.put(bare, inspect.taught.take(len(known) + np.arange(len(bare))))
    first.put(rest := np.setdiff1d(np.arange(len(counts)), bare), inspect(places.placed.take(rest)))
    again = np.flatnonzero(first.likeness > _WORTH_A_SECOND_LOOK)
    homes = places.placed.scenes[again]
    second = inspect(Placed(first.boxes[again], homes))
    found = PlaceEvidence(
        homes,
        places.scores[again],
        np.maximum(counts[again], 1),
        was_boxed[again],
        first.take(again),
        second,
        shapes.ious(first.boxes[again], second.boxes),
    )
    return Evidence(boxes, found, proposals, detections, boxes_seen, seen.was_read, inspect)


def _places(
    scenes: Scenes, proposals: Scored, detections: Scored | None, was_read: Mask
) -> tuple[Scored, Floats, Mask]:
    """Choose the places to inspect. Return them, how many boxed places each stands for, and
    which given boxes have such a place."""
    placed, scores = proposals
    ranks = scores
    if detections is not None:
        extra = detections.placed.take(np.flatnonzero(was_read[detections.placed.scenes]))
        iou, score = proposals.support(extra)
        ranks = np.r_[scores, detections.scores[was_read[detections.placed.scenes]]]
        placed, scores = joined(placed, extra), np.r_[scores, score * (iou > 0.3)]
    strong = np.flatnonzero(ranks > _LEAST_SCORE)
    strong = strong[shapes.unsuppressed(*placed.take(strong), ranks[strong], 0.4)]
    owners, ious = shapes.nearest(*placed.take(strong), scenes.boxes, scenes.scene_of)
    is_seen = np.isin(np.arange(len(scenes.boxes)), owners[ious >= _SAME_IOU])
    boxed, others = strong[ious >= _SAME_IOU], strong[ious < _SAME_IOU]
    boxed = boxed[scenes.parts[placed.scenes[boxed]] == 0]
    step = 1 + len(boxed) // _MOST_BOXED_PLACES
    unseen = (scenes.is_judged & ~is_seen).sum()
    most = int(_PLACES_PER_BOX * is_seen.sum() + unseen + (ranks[others] > 0.7).sum())
    others = np.sort(others[np.argsort(-ranks[others], kind="stable")[:most]])
    chosen = np.r_[others, boxed[::step]]
    counts = np.r_[np.zeros(len(others)), np.full(len(boxed[::step]), step)]
    return Scored(placed.take(chosen), scores[chosen]), counts, is_seen


def _teaching(
    scenes: Scenes, sample: Sample, examples: Examples, bare: Placed, trust: Floats
) -> Teaching:
    """List the sample's boxes, their copies, and the places that only look like objects."""
    rows, count = np.r_[sample.boxes, examples.origins], len(bare.boxes)
    kinds = np.r_[np.full(len(sample.boxes), -1), examples.kinds]
    placed = Placed(np.r_[scenes.boxes[sample.boxes], examples.boxes], scenes.scene_of[rows])
    weights = np.where(kinds == EMPTY, 1, trust[np.searchsorted(sample.boxes, rows)])
    weights = weights * ((scenes.labels[rows] >= 0) | (kinds == EMPTY))
    return Teaching(
        placed=joined(placed, bare),
        objects=np.r_[scenes.boxes[rows], bare.boxes],
        labels=np.r_[np.where(kinds == EMPTY, -1, scenes.labels[rows]), np.full(count, -1)],
        outline_weights=np.r_[weights * np.where(kinds == EMPTY, 0.7, 1), np.full(count, 0.3)],
        class_weights=np.r_[weights * (kinds != LOOSE), np.ones(count)],
    )
