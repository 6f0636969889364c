"""Running the method for tags, and tabulating its result for each tag, given or missing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, Mask
from labelclean.cleaning.assessment import TYPICAL_SHOWN, overruled, statuses
from labelclean.cleaning.evidence import Gathered, with_copies
from labelclean.cleaning.request import Request
from labelclean.copies import Copies
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.dataset.tags import tag_matrix
from labelclean.errors import InputError
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence
from labelclean.methods.tags import judge_tags
from labelclean.methods.tags.contract import Tags, TagVerdict
from labelclean.methods.tags.estimates import noise_interval
from labelclean.rules.baseline import Changes
from labelclean.rules.identity import image_key, tag_key
from labelclean.rules.review import Review
from labelclean.rules.rule import Assessment, Omissions
from labelclean.rules.tally import added_images
from labelclean.runtime.observer import Observer
from labelclean.wording import listing

_MOST_CELLS = 50_000_000  # images times tags
_NEGLIGIBLE = 1e-5
_RARE = f"under {MIN_CLASS_SIZE} different training images have the tag, or lack it"
_UNLEARNT = "the images do not tell where the tag belongs"
_UNTAGGED = "no image of its split has a tag"


def require_judgeable_tags(dataset: Dataset) -> None:
    """Stop if the tags alone show that none could be judged, or that there are too many."""
    images, counts = len(dataset.images), np.bincount(dataset.labels)
    if not (np.minimum(counts, images - counts) >= MIN_CLASS_SIZE).any():
        raise InputError(
            f"{dataset.source}: Judging a tag takes {MIN_CLASS_SIZE} training images that have it "
            f"and {MIN_CLASS_SIZE} that lack it, and no tag has that many."
        )
    if images * len(dataset.classes) > _MOST_CELLS:
        raise InputError(
            f"{dataset.source} has {images:,} images and {len(dataset.classes):,} different tags. "
            f"The limit is {_MOST_CELLS:,} images times tags. Leave out the rarest tags."
        )


def assess_tags(
    review: Review,
    changes: Changes | None,
    gathered: Gathered,
    copies: Copies | None,
    request: Request,
    observer: Observer,
) -> Assessment:
    """Judge the tags as the decisions leave them."""
    dataset = review.dataset.relabelled(review.labels)
    tags = _tags(dataset, review, changes)
    evidence = _evidence(review, changes, gathered.evidence, observer)
    if copies is not None:
        evidence = with_copies(evidence, dataset.whole_images, copies)
    verdict = judge_tags(evidence, tags)
    agrees = verdict.log_odds[verdict.judged & tags.given] > 0
    accuracy = float(agrees.mean()) if len(agrees) else None
    for caution in _cautions(dataset, tags, verdict):
        observer.warn(caution)
    if verdict.weak:
        observer.warn(
            "The result is weak: the features say little of the tags, so many mistakes go unseen. "
            "Check flags by eye. More images, --input-size 154 or your own --features may help."
        )

    cells, is_kept = (dataset.image_of, dataset.labels), dataset.labels >= 0
    faults = np.array(gathered.faults, dtype=object)[dataset.image_of]
    table = overruled(_table(dataset, verdict), review, faults)
    errors = np.where(is_kept, verdict.errors[cells], 0).astype(float)
    omissions = _omissions(tags, verdict)
    return Assessment(
        method=request.method,
        table=table.assign(suggested_label="", suggestion_score=np.nan),
        errors=errors,
        interval=_interval(cells, errors, table["status"] != "unassessed", omissions, verdict),
        confusion=csr_array((len(dataset.classes),) * 2),
        typical=partial(_typical, dataset, verdict.log_odds[cells], table["status"] == "ok"),
        held_out_accuracy=accuracy,
        weak=verdict.weak,
        omissions=omissions,
    )


def _tags(dataset: Dataset, review: Review, changes: Changes | None) -> Tags:
    given, columns = tag_matrix(dataset), {name: n for n, name in enumerate(dataset.classes)}
    trusted, edited = np.zeros((2, *given.shape), dtype=bool)
    for (image, tag), is_wanted in review.tags.items():
        if tag in columns:
            given[image, columns[tag]], trusted[image, columns[tag]] = is_wanted, True
    original = given.copy()
    original[dataset.image_of[review.mislabelled], review.dataset.labels[review.mislabelled]] = True
    for addition in review.placements.added:
        original[addition.image, columns[addition.label]] = False
    if changes is not None:
        added = changes.added & (dataset.labels >= 0)
        edited[dataset.image_of[added], dataset.labels[added]] = True
        thinned = set(map(image_key, changes.removed))
        for image, key in enumerate(review.keys.images):
            if key in thinned:
                lost = [changes.lost(tag_key(key, tag)) for tag in columns]
                edited[image] |= lost & ~given[image]
        edited[added_images(dataset, changes)] = False
    return Tags(given, original, trusted, edited & ~trusted)


def _evidence(
    review: Review, changes: Changes | None, gathered: Evidence, observer: Observer
) -> Evidence:
    """Leave out the images that say nothing of tags, and hold out those that are new."""
    dataset, splits = review.dataset, gathered.splits
    is_tagged = np.bincount(dataset.splits, minlength=len(SPLITS)) > 0
    usable = gathered.readable & ~review.dropped_images
    if untagged := int((usable & ~is_tagged[splits]).sum()):
        observer.warn(f"{untagged:,} images are not judged, because {_UNTAGGED}.")
    usable &= is_tagged[splits]
    if changes is not None:
        added = added_images(dataset, changes)
        for_learning = usable & (splits == splits[usable].min(initial=len(SPLITS)))
        if (for_learning & ~added).sum() >= 2 * MIN_CLASS_SIZE:
            splits = np.where(added, len(SPLITS), splits)
        else:
            observer.warn(
                "Too few images are as they were in the baseline, so the new ones are judged by "
                "each other."
            )
    labels = np.zeros(len(splits), dtype=np.int64)
    return replace(gathered, labels=labels, class_count=1, splits=splits, readable=usable)


def _table(dataset: Dataset, verdict: TagVerdict) -> pd.DataFrame:
    cells = dataset.image_of, dataset.labels
    judged, wrong, doubtful = verdict.judged[cells], verdict.sure[cells], verdict.doubtful[cells]
    reasons = np.select(
        [wrong, doubtful, judged, verdict.rare[dataset.labels]],
        ["does not seem to show it", "may not show it", "", _RARE],
        _UNLEARNT,
    )
    return pd.DataFrame(
        {
            "score": np.where(judged, verdict.errors[cells].astype(float), np.nan),
            "status": statuses(wrong, doubtful, judged),
            "reason": pd.Series(reasons, dtype=str),
            "suggested_label": "",
            "suggestion_score": np.nan,
        }
    )


def _omissions(tags: Tags, verdict: TagVerdict) -> Omissions:
    """The tags that decisions add are among them, with no chance of a mistake."""
    is_open = verdict.judged & ~tags.given & ~tags.trusted
    is_possible = is_open & ((verdict.errors > _NEGLIGIBLE) | tags.edited)
    cells = np.nonzero(is_possible | (tags.given & ~tags.original))
    return Omissions(
        images=cells[0],
        labels=cells[1],
        errors=verdict.errors[cells].astype(float),
        sure=verdict.sure[cells],
        doubtful=verdict.doubtful[cells],
        edited=tags.edited[cells],
        judged_images=verdict.judged_images,
    )


def _interval(
    cells: tuple[Ints, Ints],
    errors: Floats,
    is_judged: pd.Series[bool],
    omissions: Omissions,
    verdict: TagVerdict,
) -> Callable[[Mask | Ints], list[float] | None]:
    """Return what gives the range of the noise in some of the given tags and the omissions."""
    disputed = np.r_[
        (verdict.log_odds[cells] < 0) & is_judged,
        verdict.log_odds[omissions.images, omissions.labels] > 0,
    ]
    weights = np.r_[is_judged, np.where(omissions.edited, 1, omissions.errors)]
    every = np.r_[errors, omissions.errors]

    def interval(rows: Mask | Ints) -> list[float] | None:
        return noise_interval(every[rows], weights[rows], disputed[rows])

    return interval


def _cautions(dataset: Dataset, tags: Tags, verdict: TagVerdict) -> list[str]:
    counts = tags.given.sum(axis=0)
    return [
        f"Neither wrong nor missing tags are sought where {reason}: "
        + listing([f"{dataset.classes[n]} ({counts[n]:,})" for n in chosen], 20)
        for reason, marked in ((_RARE, verdict.rare), (_UNLEARNT, verdict.unlearnt))
        if len(chosen := np.flatnonzero(marked & (counts > 0)))
    ]


def _typical(
    dataset: Dataset, log_odds: Floats, is_sound: pd.Series[bool], classes: Sequence[str]
) -> dict[str, list[int]]:
    """Choose examples of each tag, from the half of its images that show it most clearly."""
    typical = {}
    for name in classes:
        own: Ints = np.flatnonzero((dataset.annotations["label"] == name) & is_sound)
        if len(own):
            own = own[np.argsort(-log_odds[own], kind="stable")]
            places = np.linspace(0, len(own) // 2, TYPICAL_SHOWN).astype(int)
            typical[name] = list(dict.fromkeys(own[places].tolist()))
    return typical
