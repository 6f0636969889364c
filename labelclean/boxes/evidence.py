"""Gathering what both stages, and any detections of the user's, say of boxes and of places."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes
from labelclean.boxes.examples import Examples, Origin, make_examples
from labelclean.boxes.inspector import Inspector, Readings, Teaching
from labelclean.boxes.sample import Sample
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed, Scored, joined
from labelclean.boxes.survey import Survey, survey
from labelclean.boxes.tokens import TokenSource
from labelclean.runtime.observer import Observer

_LEAST_RANK, _CLEAR_RANK, _SAME_PLACE_IOU, _ON_BOX_IOU = 0.2, 0.8, 0.45, 0.5
_MOST_BOXED_PLACES, _PLACES_PER_SEEN_BOX, _MOST_TAUGHT_PLACES = 500, 0.25, 3000
_FEWEST_PLACES = 1000
_BARE_BELOW_IOU, _TAUGHT_FROM_IOU = 0.2, 0.3
_WORTH_A_SECOND_LOOK = 0.3
_FEWEST_MATCHES, _MATCHES_PER_BOX, _LEAST_MATCH = 250, 0.12, 0.15
_HEAT_POWER, _KNOWN_FROM_IOU = 0.35, 0.6


class Supplied(NamedTuple):
    """The user's detections."""

    scored: Scored
    labels: Ints


class BoxEvidence(NamedTuple):
    """The given boxes, and then their copies."""

    placed: Placed
    rows: Ints  # the given box that each is, or was made from
    origins: Ints
    heat: Floats
    readings: Readings


class PlaceEvidence(NamedTuple):
    """Places that look like objects: those without a box, and a sample of those with one."""

    scenes: Ints
    scores: Floats
    counts: Ints  # how many places that were proposed on a box each stands for; 0 for the others
    first: Readings
    second: Readings  # of the box that the first reading gave

    def followed_by(self, others: PlaceEvidence) -> PlaceEvidence:
        return PlaceEvidence(
            np.r_[self.scenes, others.scenes],
            np.r_[self.scores, others.scores],
            np.r_[self.counts, others.counts],
            self.first.followed_by(others.first),
            self.second.followed_by(others.second),
        )


@dataclass(frozen=True)
class Evidence:
    boxes: BoxEvidence
    places: PlaceEvidence
    proposals: Scored
    supplied: Supplied | None
    is_seen: Mask  # for each given box, whether a proposal lies on it
    inspect: Inspector

    def detection_columns(self, placed: Placed) -> list[Floats]:
        """Describe how the user's detections, if there are any, bear out each box."""
        if self.supplied is None:
            return []
        iou, score = self.supplied.scored.support(placed)
        is_covered = np.isin(placed.scenes, self.supplied.scored.placed.scenes)
        return [is_covered * 1.0, iou, iou * score, score * (iou > 0.25), score * (iou > 0.6)]

    def confidence_in(self, placed: Placed) -> Floats:
        """Return the score of the user's detection on each box, or 0."""
        if self.supplied is None:
            return np.zeros(len(placed.boxes))
        iou, score = self.supplied.scored.support(placed)
        return score * (iou >= _ON_BOX_IOU)

    def tightened(self, placed: Placed, labels: Ints) -> tuple[Floats, Ints]:
        """Prefer the user's detections to these boxes, if they fit the given ones more closely."""
        if self.supplied is None:
            return placed.boxes, labels
        given = self.boxes.placed.take(self.boxes.origins == Origin.GIVEN)
        theirs, own = self.supplied.scored, Placed(self.places.second.boxes, self.places.scenes)
        fits = theirs.support(given)[0], shapes.nearest(*given, *own)[1]
        both = np.minimum(*fits) >= _ON_BOX_IOU
        if (fits[0] - fits[1]) @ both <= 0:
            return placed.boxes, labels
        best, ious = theirs.best_for(placed)
        is_same, named = ious >= _ON_BOX_IOU, self.supplied.labels[best]
        boxes = np.where(is_same[:, None], theirs.placed.boxes[best], placed.boxes)
        return boxes, np.where(is_same & (named >= 0), named, labels)


def gather(
    scenes: Scenes,
    sample: Sample,
    wanted: Mask,
    supplied: Supplied | None,
    source: TokenSource,
    observer: Observer,
) -> Evidence:
    """Train both stages on the sample, and apply them to the `wanted` scenes."""
    examples = make_examples(scenes, sample.boxes)
    others = np.setdiff1d(np.flatnonzero(scenes.is_judged & wanted[scenes.scene_of]), sample.boxes)
    rows = np.r_[examples.rows, others]
    asked = Placed(np.r_[examples.boxes, scenes.boxes[others]], scenes.scene_of[rows])
    seen = survey(scenes, sample, np.flatnonzero(wanted), asked, source, observer)
    proposals, detections = seen.proposals, supplied.scored if supplied else None
    places, counts, is_seen, is_taught = _places(scenes, sample, proposals, detections)

    # Boxes that the first stage does not bear out may be faulty, and teach less.
    ious, _ = proposals.support(Placed(scenes.boxes, scenes.scene_of).take(sample.boxes))
    trust = np.zeros(len(scenes.boxes))
    is_cold = seen.heat[: len(sample.boxes)].max(axis=1) < 0.05
    trust[sample.boxes] = np.select([is_cold, ious < 0.45], [0.2, 0.5], 1)
    teaching = _teaching(scenes, examples, places.placed.take(is_taught), trust)
    inspect = Inspector(scenes, sample, teaching, source, observer)

    count = len(examples.rows)
    readings, first = Readings.blank(asked.boxes), Readings.blank(places.placed.boxes)
    readings.put(np.s_[:count], inspect.taught.take(np.s_[:count]))
    readings.put(np.s_[count:], inspect(asked.take(np.s_[count:])))
    first.put(is_taught, inspect.taught.take(np.s_[count:]))
    first.put(~is_taught, inspect(places.placed.take(~is_taught)))
    proposed = _second_look(places, counts, first, inspect)
    matches = _best_matches(scenes, sample, seen, Placed(proposed.second.boxes, proposed.scenes))
    matched = _second_look(matches, 0 * matches.placed.scenes, inspect(matches.placed), inspect)

    origins = np.r_[examples.origins, np.full(len(others), Origin.GIVEN)]
    kept = (origins != Origin.ROUGH) & seen.was_read[asked.scenes]
    return Evidence(
        BoxEvidence(
            asked.take(kept), rows[kept], origins[kept], seen.heat[kept], readings.take(kept)
        ),
        proposed.followed_by(matched),
        proposals,
        supplied,
        is_seen,
        inspect,
    )


def _second_look(
    places: Scored, counts: Ints, first: Readings, inspect: Inspector
) -> PlaceEvidence:
    again = first.likeness > _WORTH_A_SECOND_LOOK
    homes = places.placed.scenes[again]
    second = inspect(Placed(first.boxes[again], homes))
    return PlaceEvidence(homes, places.scores[again], counts[again], first.take(again), second)


def _best_matches(scenes: Scenes, sample: Sample, seen: Survey, known: Placed) -> Scored:
    """Choose the best matches that are not `known` yet. The sample sets the cut for all scenes."""
    placed, heat = seen.matches
    ranks = seen.similarities * heat**_HEAT_POWER * (1 - scenes.overlaps(placed)[0])
    ranks *= shapes.nearest(*placed, *known)[1] < _KNOWN_FROM_IOU
    sampled = np.sort(ranks[np.isin(placed.scenes, sample.scenes)])[::-1]
    most = max(_FEWEST_MATCHES, int(_MATCHES_PER_BOX * len(sample.boxes)))
    return seen.matches.take(ranks > max(_LEAST_MATCH, float(sampled[most:].max(initial=0))))


class _Places(NamedTuple):
    places: Scored
    counts: Ints
    is_seen: Mask
    is_taught: Mask


def _places(
    scenes: Scenes, sample: Sample, proposals: Scored, detections: Scored | None
) -> _Places:
    """Choose the places whose crops are worth reading."""
    placed, scores = proposals
    ranks = scores
    if detections is not None:
        iou, score = proposals.support(detections.placed)
        placed, ranks = joined(placed, detections.placed), np.r_[scores, detections.scores]
        scores = np.r_[scores, score * (iou > _TAUGHT_FROM_IOU)]
    strong = np.flatnonzero(ranks > _LEAST_RANK)
    strong = strong[shapes.unsuppressed(*placed.take(strong), ranks[strong], _SAME_PLACE_IOU)]
    placed, scores = placed.take(strong), scores[strong]
    owners, ious = shapes.nearest(*placed, scenes.boxes, scenes.scene_of)
    on_box = ious >= _ON_BOX_IOU
    is_seen = np.isin(np.arange(len(scenes.boxes)), owners[on_box])
    # A part of an object that has a box is seldom another object.
    ranks = ranks[strong] * (1 - 0.6 * scenes.overlaps(placed, np.where(on_box, owners, -1))[0])

    is_sampled = np.isin(placed.scenes, sample.scenes)
    bare = np.sort(ranks[is_sampled & ~on_box])[::-1]
    seen = is_seen[scenes.is_judged & np.isin(scenes.scene_of, sample.scenes)]
    most = max(_FEWEST_PLACES, int(_PLACES_PER_SEEN_BOX * seen.sum() + (~seen).sum()))
    least = min(_CLEAR_RANK, bare[most] if most < len(bare) else 0)
    boxed = np.flatnonzero(is_sampled & on_box & (ranks > least))
    step = 1 + len(boxed) // _MOST_BOXED_PLACES
    chosen = np.r_[np.flatnonzero(~on_box & (ranks > least)), boxed[::step]]
    taught = np.flatnonzero(is_sampled[chosen])
    return _Places(
        Scored(placed.take(chosen), scores[chosen]),
        step * on_box[chosen],
        is_seen,
        np.isin(np.arange(len(chosen)), taught[:: 1 + len(taught) // _MOST_TAUGHT_PLACES]),
    )


def _teaching(scenes: Scenes, examples: Examples, places: Placed, trust: Floats) -> Teaching:
    """List the sample's boxes, their copies, and the first stage's own hits and mistakes."""
    owners, ious = shapes.nearest(*places, scenes.boxes, scenes.scene_of)
    is_bare = ious < _BARE_BELOW_IOU
    is_bare &= scenes.overlaps(places, among=~scenes.is_judged)[0] == 0
    rows = np.r_[examples.rows, owners]
    is_empty = np.r_[examples.origins == Origin.EMPTY, is_bare]
    weights = trust[rows] * np.r_[np.ones(len(examples.rows)), ious >= _TAUGHT_FROM_IOU]
    is_close = np.r_[examples.origins != Origin.LOOSE, ious >= _ON_BOX_IOU]
    placed = joined(Placed(examples.boxes, scenes.scene_of[examples.rows]), places)
    return Teaching(
        placed=placed,
        objects=np.where(is_empty[:, None], placed.boxes, scenes.boxes[rows]),
        is_present=~is_empty,
        labels=np.where(is_empty, -1, scenes.labels[rows]),
        outline_weights=np.where(is_empty, 0.5, weights),
        class_weights=np.where(is_empty, 1, weights * is_close * (scenes.labels[rows] >= 0)),
    )
