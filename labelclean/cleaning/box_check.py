"""Running the check of boxes on the dataset as the decisions leave it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import compress

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.boxes import KINDS, BoxFindings, Detections, Suspects, SystematicFault, check_boxes
from labelclean.cleaning.evidence import Gathered
from labelclean.cleaning.request import Request
from labelclean.copies import Copies, Kind
from labelclean.dataset.box_edits import with_added, with_moved
from labelclean.dataset.contents import Content
from labelclean.dataset.scaling import choose_rendering
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats.predictions import read_predictions
from labelclean.rules.baseline import Changes
from labelclean.rules.checks.box_faults import shared_fault
from labelclean.rules.placements import DRAWN_SINCE_IOU, best_overlaps
from labelclean.rules.registry import BOX_RULES, RULES
from labelclean.rules.review import Review
from labelclean.rules.rule import Assessment, BoxCheck
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath, BoxFault, RuleName, Severity
from labelclean.wording import counted

_NO_IMAGES = "the run uses supplied numbers, and not the images; name the rule in --select"


def kinds_wanted(severities: Mapping[RuleName, Severity]) -> tuple[BoxFault, ...]:
    """A rule on all the boxes that is selected alone is about every kind of fault."""
    if not any("boxes" in RULES[name].needs for name, on in severities.items() if on != "off"):
        return ()
    return tuple(kind for kind in KINDS if severities[BOX_RULES[kind]] != "off") or KINDS


def read_detections(
    path: AnyPath | None, dataset: Dataset, kinds: tuple[BoxFault, ...], observer: Observer
) -> Detections | None:
    """Read --predictions, in the dataset's own images and classes."""
    if path is None:
        return None
    if not dataset.has_objects:
        raise InputError(
            f"{dataset.source} labels whole images, and --predictions is for boxes. For a "
            "classifier's output, pass --pred-probs."
        )
    if not kinds:
        observer.warn("--predictions is not used, since no rule on faulty boxes is selected.")
        return None
    found = read_predictions(path, dataset, dataset.image_files, observer)
    count, images = len(found.images), counted(len(set(found.images.tolist())), "image")
    observer.info(f"Read {counted(count, 'prediction')} in {images} from {found.source}")
    labels = pd.Index(dataset.classes, dtype=str).get_indexer(pd.Index(found.classes, dtype=str))
    # Only their order and rough level matter, and some detectors give percentages or logits.
    scores = found.scores
    if count and not 0 <= scores.min() <= scores.max() <= 1:
        scores = pd.Series(scores).rank(pct=True).to_numpy()
    return Detections(found.images, found.corners, labels[found.labels], scores)


def check_decided_boxes(
    review: Review,
    contents: list[Content],
    changes: Changes | None,
    gathered: Gathered,
    copies: Copies | None,
    request: Request,
    kinds: tuple[BoxFault, ...],
    detections: Detections | None,
    observer: Observer,
) -> BoxCheck:
    dataset, options = review.dataset, request.embedding
    nowhere = np.zeros(len(dataset.images), dtype=bool)
    is_asked = request.uses_images or detections is not None or request.gate.select is not None
    if not (kinds and dataset.has_objects and is_asked):
        findings = BoxFindings(not_checked=dict.fromkeys(KINDS, _NO_IMAGES))
        return BoxCheck(findings=findings, kinds=kinds, misplaced_images=nowhere)
    decided = _Decided.of(review)
    training = dataset.image_splits == 0
    groups: Ints = np.arange(len(nowhere))
    if copies is not None and copies.image_count:
        groups = copies.groups(Kind.AUGMENTED)
    found = check_boxes(
        decided.dataset,
        list(compress(contents, decided.has_image)),
        gathered.rendering or choose_rendering(contents, training, options, observer),
        options,
        observer,
        seed=request.seed,
        image_groups=groups[decided.has_image],
        new_images=None if changes is None else changes.new_images[decided.has_image],
        vouched=decided.vouched,
        detections=None if detections is None else decided.among_its_images(detections),
    )
    found = decided.in_original_rows(found)
    found = replace(found, missing=_still_missing(found.missing, review))
    faults = tuple(fault for fault in found.faults if _is_open(fault, review, changes))
    misplaced = np.any([nowhere, *(fault.images for fault in faults)], axis=0)
    return BoxCheck(findings=found, kinds=kinds, open_faults=faults, misplaced_images=misplaced)


def without_faulty_boxes(
    assessment: Assessment, boxes: BoxCheck, dataset: Dataset, changes: Changes | None
) -> Assessment:
    """A box that does not frame its object says nothing of its label. A bad edit still fails."""
    table, misplaced = assessment.table, boxes.misplaced_images[dataset.image_of]
    rows = table["status"].isin(("wrong", "doubtful")) & (changes is None or ~changes.edited)
    rows &= boxes.suspect_boxes(len(dataset), sure=True)
    rows |= misplaced & (table["status"] != "unreadable")
    if not rows.any():
        return assessment
    table = table.copy()
    table.loc[rows, ["score", "suggestion_score"]] = np.nan
    table.loc[rows, ["status", "suggested_label"]] = "unassessed", ""
    table.loc[rows, "reason"] = "its box is loose or spurious"
    table.loc[rows & misplaced, "reason"] = "its box shares a fault with the others"
    return replace(assessment, table=table, errors=np.where(rows, 0, assessment.errors))


@dataclass(frozen=True)
class _Decided:
    """The dataset with every decision applied."""

    dataset: Dataset
    rows: Ints  # of each annotation in the original, or -1 if it is added
    has_image: Mask  # by the original's images
    vouched: Mask

    @classmethod
    def of(cls, review: Review) -> _Decided:
        original, placed = review.dataset, review.placements
        if not review.decisions:
            every = np.ones(len(original.images), dtype=bool)
            return cls(original, np.arange(len(original)), every, np.zeros(len(original), bool))
        kept = [
            item.annotation
            for item, made in review.by_item.items()
            if item.annotation is not None and any(d.rule in BOX_RULES.values() for d in made)
        ]
        rows = np.r_[np.arange(len(original)), np.full(len(placed.added), -1)]
        vouched = np.isin(rows, [-1, *kept, *placed.moved, *placed.carried])
        stays = ~np.append(review.dropped, False)[rows]
        edited = with_added(
            with_moved(original.relabelled(review.labels), placed.moved), placed.added
        )
        has_image = ~review.dropped_images
        return cls(edited.select(stays, has_image), rows[stays], has_image, vouched[stays])

    def among_its_images(self, detections: Detections) -> Detections:
        images, corners, labels, confidences = detections
        rows, images = self.has_image[images], (np.cumsum(self.has_image) - 1)[images]
        return Detections(images[rows], corners[rows], labels[rows], confidences[rows])

    def in_original_rows(self, found: BoxFindings) -> BoxFindings:
        images, rows = np.flatnonzero(self.has_image), np.append(self.rows, -1)
        missing, loose, spurious = (
            replace(own, images=images[own.images], annotations=rows[own.annotations])
            for own in map(found.of, KINDS)
        )
        every = np.arange(len(self.has_image))
        faults = tuple(replace(f, images=np.isin(every, images[f.images])) for f in found.faults)
        return replace(found, missing=missing, loose=loose, spurious=spurious, faults=faults)


def _still_missing(found: Suspects, review: Review) -> Suspects:
    """Leave out the places that a person has looked at, and any that has a box or no class."""
    dataset, rows = review.dataset, np.flatnonzero((found.annotations < 0) & (found.chance > 0))
    images, corners = found.images[rows], found.corners[rows]
    near = np.isin(dataset.image_of, images) & ~review.dropped
    overlap = best_overlaps(corners, images, dataset.corners[near], dataset.image_of[near])
    kept = np.ones(len(found.images), dtype=bool)
    kept[rows] = (overlap < DRAWN_SINCE_IOU) & (found.labels[rows] >= 0)
    kept[rows] &= ~review.placements.cover(images, corners)
    return Suspects(**{each.name: getattr(found, each.name)[kept] for each in fields(found)})


def _is_open(fault: SystematicFault, review: Review, changes: Changes | None) -> bool:
    """Boxes that a baseline holds were accepted as they are."""
    own = fault.images[review.dataset.image_of]
    is_new = changes is None or 2 * changes.added[own].sum() > own.sum()
    return bool(is_new) and not review.settles(shared_fault(fault))
