"""The rules on copies: harmless alone, harmful when their labels or their splits differ."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from labelclean.arrays import rows_by
from labelclean.copies import Kind
from labelclean.dataset.contents import image_sizes
from labelclean.dataset.table import SPLITS, Item
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import Context, Rule
from labelclean.runtime.observer import Observer
from labelclean.wording import counted, listing, percent

# In two copies of a scene, boxes whose centres are this near, as a share of it, are one object.
_SAME_PLACE = 0.005
# When more than this share of the images leak, it is the split that is wrong: that is one error.
_WHOLESALE_SHARE, _FEWEST_WHOLESALE = 0.05, 3


def duplicates(context: Context) -> Iterator[Problem]:
    dataset, leaks = context.dataset, []
    for first, *others in _copies(context):
        held_out = next((row for row in (first, *others) if not dataset.training[row]), first)
        for row in others:
            clashes = list(_conflicts(context, row, first))
            yield from clashes
            # Every training copy of a held-out image leaks, and not only the first of them.
            twin = held_out if dataset.training[row] and dataset.training[first] else first
            if dataset.splits[row] != dataset.splits[twin]:
                leaks.append(_leak(context, row, twin))
            elif not clashes:
                images = dataset.image_at(row), dataset.image_at(first)
                yield Problem("duplicate", f"{_kind(context, row, first)}.", *images, Remove())
    yield from _as_one_if_many(
        context, [leak for leak in leaks if not context.review.settles(leak)]
    )
    yield from _listed_twice(context)


def _copies(context: Context) -> Iterator[list[int]]:
    """Yield a row for each image of one picture. The first is an old one, if any is."""
    assert context.copies is not None
    dataset, review, pictures = context.dataset, context.review, context.copies.groups(Kind.WHOLE)
    gone = review.in_dropped_scene if dataset.has_objects else review.dropped
    rows = dataset.images["row"].to_numpy()
    rows = rows[~gone[rows]]
    rows = rows[np.bincount(pictures[rows])[pictures[rows]] > 1]
    numbers, members = np.unique(pictures[rows], return_inverse=True)
    for group in rows_by(members, len(numbers)):
        yield sorted(
            rows[group].tolist(),
            key=lambda row: (
                context.is_new(dataset.image_at(row)),
                dataset.splits[row],
                dataset.files[row],
            ),
        )


def _kind(context: Context, row: int, twin: int) -> str:
    is_exact = context.contents[row].digest == context.contents[twin].digest
    return "An exact copy" if is_exact else "A near copy"


def _leak(context: Context, row: int, twin: int) -> Problem:
    """The copy to drop is the one that is learnt from."""
    dataset = context.dataset
    row, twin = sorted((row, twin), key=lambda each: dataset.splits[each])
    here, there = SPLITS[dataset.splits[row]], SPLITS[dataset.splits[twin]]
    return Problem(
        "duplicate-leak",
        f"{_kind(context, row, twin)}, in {here} here and in {there} there.",
        dataset.image_at(row),
        dataset.image_at(twin),
        Remove(),
        withheld="both splits name one file" * (dataset.files[row] == dataset.files[twin]),
    )


def _as_one_if_many(context: Context, leaks: list[Problem]) -> Iterator[Problem]:
    """Dropping so much of the training set would hide that the splits were made wrongly."""
    splits = context.dataset.images["split"].to_numpy()
    leaking = {leak.items[0].image for leak in leaks if splits[leak.items[0].image] == 0}
    share = len(leaking) / max(1, (splits == 0).sum())
    if share > _WHOLESALE_SHARE:
        reason = f"over {_WHOLESALE_SHARE:.0%} of the training images leak"
        leaks = [replace(leak, withheld=reason) for leak in leaks]
        are_new = [any(map(context.is_new, leak.items)) for leak in leaks]
        if sum(are_new) >= _FEWEST_WHOLESALE:
            message = (
                f"{counted(len(leaking), 'training image')} ({percent(share)}) have a copy in "
                "another split, as problems.csv lists. Make the splits again."
            )
            yield Problem("duplicate-leak", message, acceptable=False)
            leaks = [replace(p, rolled_up=new) for p, new in zip(leaks, are_new, strict=True)]
    yield from leaks


def _listed_twice(context: Context) -> Iterator[Problem]:
    """Yield the images that two splits list. Each is one file, so there is no copy to drop."""
    dataset = context.dataset
    for (first, second), file, images in dataset.overlaps:
        is_wholesale = len(images) > _WHOLESALE_SHARE * len(dataset.images)
        changed = {dataset.files[row] for row in np.flatnonzero(context.touched)}
        for named in [images] if is_wholesale else [(image,) for image in images]:
            names = [os.path.basename(image) for image in named]
            message = (
                f"Both {first} and {second} list {counted(len(names), 'image')}: "
                f"{listing(names, 5)}. List each image in one split only."
            )
            key, since = "\n".join([first, second, *names]), 1 + changed.isdisjoint(named)
            yield Problem("duplicate-leak", message, key=key, file=file, since=since)


def _conflicts(context: Context, row: int, twin: int) -> Iterator[Problem]:
    """Of two labels that differ, the one to change is the more suspect."""
    dataset, labels = context.dataset, context.review.labels
    for here, there in _counterparts(context, dataset.image_at(row), dataset.image_at(twin)):
        if "" != labels[here] != labels[there] != "":
            if context.assessment.errors[there] > context.assessment.errors[here]:
                here, there = there, here
            yield Problem(
                "duplicate-conflict",
                f"{_kind(context, row, twin)}, labelled {labels[here]!r} here and "
                f"{labels[there]!r} there.",
                dataset.annotation_at(here),
                dataset.annotation_at(there),
                looks_like=labels[there],
            )


def _counterparts(context: Context, *images: Item) -> list[tuple[int, int]]:
    """Pair the annotations of two copies."""
    dataset = context.dataset
    ours, theirs = (np.array(dataset.rows_of(image)) for image in images)
    if not dataset.has_objects:
        return [(int(ours[0]), int(theirs[0]))]
    sizes = image_sizes([dataset.files[ours[0]], dataset.files[theirs[0]]], Observer())
    ours, theirs = (
        rows[dataset.is_sample[rows] & ~dataset.ignored[rows]] for rows in (ours, theirs)
    )
    if not len(ours) or not len(theirs):
        return []
    here, there = (
        dataset.corners[rows].mean(axis=1) / size
        for rows, size in zip((ours, theirs), sizes, strict=True)
    )
    distances, nearest = KDTree(there).query(here)
    # Boxes that nest may share a centre, so only a mutual choice counts.
    mutual = (distances < _SAME_PLACE) & (
        KDTree(here).query(there)[1][nearest] == np.arange(len(here))
    )
    return list(zip(ours[mutual].tolist(), theirs[nearest[mutual]].tolist(), strict=True))


def _without_images(context: Context) -> str:
    return "there are no images" * all(content.fault for content in context.contents)


def _without_splits(context: Context) -> str:
    has_splits = context.dataset.splits.any() or context.dataset.overlaps
    return _without_images(context) if has_splits else "there are no splits"


RULES = (
    Rule(
        name="duplicate-conflict",
        severity="error",
        description="Copies of an image have different labels.",
        advice="Give each pair one label, or drop one of the two.",
        find=duplicates,
        needs=("copies",),
        skip=_without_images,
        offers_relabel=True,
    ),
    Rule(
        name="duplicate-leak",
        severity="error",
        description="Copies of an image are in different splits.",
        advice="Keep each image, with its copies, in one split: drop the training copy.",
        find=duplicates,
        needs=("copies",),
        skip=_without_splits,
        fixed_by_default=True,
    ),
    Rule(
        name="duplicate",
        severity="warning",
        description="An image is a copy of another.",
        advice="Drop the copies in the report, or with --fix duplicate.",
        find=duplicates,
        needs=("copies",),
        skip=_without_images,
    ),
)
