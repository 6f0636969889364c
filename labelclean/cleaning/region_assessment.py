"""Running the search for wrong regions, and tabulating its result for each annotation."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, Mask, Names, join_groupings
from labelclean.boxes.tokens import TokenSource
from labelclean.cleaning.assessment import TYPICAL_SHOWN, overruled, statuses
from labelclean.cleaning.region_scenes import RegionScenes
from labelclean.cleaning.request import Request
from labelclean.copies import Copies
from labelclean.dataset.box_edits import with_added
from labelclean.dataset.contents import Content, image_sizes
from labelclean.dataset.images import Rendering
from labelclean.dataset.regions import corners_of, pixels_text
from labelclean.dataset.table import MASK_FAULT, SPLITS, Dataset
from labelclean.errors import InputError, TooLittleDataError
from labelclean.probe.backbones import resolve_backbone
from labelclean.regions.finder import SMALLEST_CELLS, RegionFindings, judge_regions
from labelclean.regions.segmenter import FEWEST_EXAMPLES
from labelclean.rules.baseline import Changes
from labelclean.rules.review import Review
from labelclean.rules.rule import Assessment, LeftOut, MaskCheck
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions
from labelclean.wording import counted, listing

_FEWEST_UNCHANGED = 20  # masks, for the changed ones to be judged by them alone
_TYPICAL_QUANTILES = (0.6, 0.9)
_THIN = "it is too thin or small to fill a patch"
_RARE = f"under {FEWEST_EXAMPLES} regions in unrelated training images have its class"


def assess_regions(
    review: Review,
    contents: list[Content],
    changes: Changes | None,
    rendering: Rendering,
    copies: Copies,
    faults: tuple[Names, Names],
    request: Request,
    observer: Observer,
) -> Assessment:
    """Judge the masks as the decisions leave them. `faults` are by annotation, and by image."""
    dataset, count = review.dataset, len(review.dataset)
    decided = with_added(dataset.relabelled(review.labels), review.placements.added)
    sizes = image_sizes(dataset.image_files, observer)
    usable = (faults[1] == "") & np.isfinite(sizes).all(axis=1) & ~review.dropped_images
    usable &= ~dataset.image_is_empty | (not dataset.has_mask_files)
    digests = np.array([content.file_digest for content in contents], dtype="S32")
    images = np.lexsort((dataset.image_splits, digests))
    scenes = RegionScenes(decided, images := images[usable[images]], contents, sizes)
    changed = np.zeros(len(usable), dtype=bool)
    if changes is not None:
        changed = changes.new_images | changes.thinned_images | dataset.images_with(changes.touched)
    batches = _batches(dataset.image_splits[images], changed[images], observer)
    groups = join_groupings(copies.hold_out_groups(), dataset.image_groups, digests)[images]
    read = partial(scenes.read, _token_source(rendering, request.embedding, observer))
    found = judge_regions(read, batches, groups, len(scenes.classes), request.seed, observer)
    if found is None:
        faulty = [fault for fault in dataset.images.get(MASK_FAULT, ()) if fault]
        cause = f" {counted(len(faulty), 'mask')} cannot be used: {faulty[0]}." if faulty else ""
        raise TooLittleDataError(
            f"{dataset.source}: Judging masks takes 2 classes that each have {FEWEST_EXAMPLES} "
            f"regions in other, unrelated training images.{cause} To check only files and copies, "
            "name those rules with --select."
        )
    verdicts, left_out = _by_annotation(found, scenes, len(decided))
    verdicts, unusable = verdicts[:count], review.decided | (faults[0] != "")
    table = overruled(_table(verdicts, scenes.classes, decided), review, faults[0])
    if rare := sorted(
        set(review.labels[table["reason"] == _RARE]) - {*review.labels[table["score"].notna()]}
    ):
        observer.warn(f"Not assessed, since too few images show them: {listing(rare, 20)}")
    if found.weak:
        observer.warn(
            "The result is weak: the features can hardly tell the classes apart (held-out accuracy "
            f"{found.accuracy:.1%}). Check flags by eye. More images or --effort high may help."
        )
    errors = np.where(unusable, 0, verdicts["chance"].to_numpy())
    counts = np.bincount(images[found.regions.scenes], found.regions.judged, len(usable))
    return Assessment(
        method=request.method,
        table=table,
        errors=errors,
        confusion=_confusion(verdicts, decided.labels[:count], errors, len(dataset.classes)),
        typical=partial(_typical, review.labels, table, verdicts["size"].to_numpy()),
        held_out_accuracy=found.accuracy,
        weak=found.weak,
        masks=MaskCheck(
            left_out=[each for each in left_out if each.host < count],
            ratios=np.where(unusable, 0, verdicts["ratios"].fillna(0)),
            region_counts=counts,
            changed_images=changed,
            too_small=(table["reason"] == _THIN).to_numpy(),
        ),
    )


def _token_source(rendering: Rendering, options: EmbedOptions, observer: Observer) -> TokenSource:
    backbone = resolve_backbone(options)
    if backbone.native is None:
        raise InputError(
            f"Masks are judged on a DINOv2 backbone's patch tokens, and {backbone.name} has none. "
            "Leave out --backbone."
        )
    return TokenSource(backbone, rendering, options, observer)


def _batches(splits: Ints, changed: Mask, observer: Observer) -> Ints:
    """Hold out the changed masks, by giving them a batch of their own."""
    unchanged = (splits == splits.min(initial=len(SPLITS))) & ~changed
    if changed.any() and unchanged.sum() < _FEWEST_UNCHANGED:
        observer.warn(
            "Too few masks are as they were in the baseline, so the changed ones are judged by "
            "each other."
        )
        return splits
    return np.where(changed, len(SPLITS), splits)


def _by_annotation(
    found: RegionFindings, scenes: RegionScenes, count: int
) -> tuple[pd.DataFrame, list[LeftOut]]:
    """Return a verdict on each annotation, and the suspect parts that are no annotation."""
    regions, parts = found.regions, found.parts
    places = zip(regions.scenes.tolist(), regions.regions.tolist(), strict=True)
    leaders = [scenes.leaders[scene][region] for scene, region in places]
    verdicts = regions.table().assign(size=found.sizes).set_axis(leaders)
    verdicts = verdicts[verdicts.index >= 0].reindex(scenes.leader_of).reset_index(drop=True)
    blank = {"judged": False, "sure": False, "doubtful": False, "chance": 0.0, "looks_like": 0}
    verdicts = verdicts.fillna(blank | {"size": 0}).astype({k: type(v) for k, v in blank.items()})
    # Of annotations that have become one region, only the largest answers for the whole.
    verdicts.loc[scenes.leader_of != np.arange(count), ["sure", "doubtful", "chance", "ratios"]] = (
        False,
        False,
        0,
        0,
    )
    shown, own, left_out = np.flatnonzero(parts.sure | parts.doubtful), parts.table(), []
    members = np.bincount(scenes.leader_of, minlength=count)
    for scene in np.unique(parts.scenes[shown]).tolist():
        rows = scenes.rows(scene)
        for part in shown[parts.scenes[shown] == scene].tolist():
            area = scenes.pixels_of(scene, parts.regions[part], found.points[part], rows)
            if not area.pixels.size or parts.looks_like[part] == scenes.background:
                continue
            under, sizes = np.unique(area.read(rows), return_counts=True)
            host, chance = int(under[sizes.argmax()]), float(parts.chance[part])
            was_joined = host >= 0 and members[scenes.leader_of[host]] > 1
            if was_joined and (
                scenes.leader_of[host] != host or 2 * sizes.max() > (rows == host).sum()
            ):
                if chance > verdicts["chance"].to_numpy()[host]:
                    verdicts.loc[host, own.columns] = own.loc[part]
                continue
            label, image = scenes.classes[parts.looks_like[part]], int(scenes.images[scene])
            shape = corners_of(area), pixels_text(area)
            left_out.append(
                LeftOut(
                    image,
                    host,
                    label,
                    *shape,
                    float(parts.ratios[part]),
                    chance,
                    bool(parts.sure[part]),
                )
            )
    return verdicts, sorted(left_out, key=lambda each: -each.chance)


def _table(verdicts: pd.DataFrame, classes: list[str], dataset: Dataset) -> pd.DataFrame:
    judged, wrong, doubtful = (verdicts[name].to_numpy() for name in ("judged", "sure", "doubtful"))
    names = np.array(classes, dtype=object)[verdicts["looks_like"].to_numpy()]
    rows = slice(len(verdicts))
    reasons = np.select(
        [
            *(wrong, doubtful, judged, dataset.labels[rows] < 0, dataset.ignored[rows]),
            verdicts["size"].to_numpy() < SMALLEST_CELLS,
        ],
        ["looks like " + names, "may be " + names, "", "no label", "marked to be ignored", _THIN],
        _RARE,
    )
    chance, is_suspect = verdicts["chance"], wrong | doubtful
    labels = dataset.annotations["label"].to_numpy()[rows]
    confidence = (chance * verdicts["confidence"]).where(is_suspect, 1 - chance)
    return pd.DataFrame(
        {
            "score": chance.where(judged),
            "status": statuses(wrong, doubtful, judged),
            "reason": pd.Series(reasons, dtype=str),
            "suggested_label": pd.Series(np.where(is_suspect, names, labels) * judged, dtype=str),
            "suggestion_score": confidence.where(judged).round(6),
        }
    )


def _confusion(verdicts: pd.DataFrame, labels: Ints, errors: Floats, count: int) -> csr_array:
    """Return the expected number of judged regions by true class (rows) and label (columns)."""
    rows = (verdicts["judged"] & (verdicts["looks_like"] < count)).to_numpy() & (labels >= 0)
    truths = np.r_[labels[rows], verdicts["looks_like"][rows]]
    cells = truths, np.tile(labels[rows], 2)
    return csr_array((np.r_[1 - errors[rows], errors[rows]], cells), (count, count))


def _typical(
    labels: Names, table: pd.DataFrame, sizes: Floats, classes: Sequence[str]
) -> dict[str, list[int]]:
    """Choose examples of each class: fairly large ones, from its surest half."""
    typical, scores = {}, table["score"].to_numpy()
    for name in classes:
        own = np.flatnonzero((labels == name) & (table["status"] == "ok").to_numpy())
        if len(own := own[scores[own] <= np.median(scores[own])] if len(own) else own):
            places = np.linspace(*_TYPICAL_QUANTILES, TYPICAL_SHOWN) * len(own)
            chosen = own[np.argsort(sizes[own], kind="stable")][places.astype(int)]
            typical[name] = list(dict.fromkeys(chosen.tolist()))
    return typical
