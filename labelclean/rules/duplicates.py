"""The rules on copies: harmless alone, harmful when their labels or their splits differ."""

import os
from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from labelclean.arrays import Ints, rows_by
from labelclean.copies import Kind
from labelclean.dataset.contents import image_sizes
from labelclean.dataset.geometry import is_box_fault
from labelclean.dataset.table import SPLITS
from labelclean.rules.subject import Subject, Violation
from labelclean.runtime.observer import Observer
from labelclean.wording import counted, listing

# In two copies of a scene, boxes whose centres are this near, as a share of it, are one object.
_SAME_PLACE = 0.005
# Above this share of the images, it is the lists that are wrong, and that is one error.
_WHOLESALE_SHARE = 0.05


def duplicates(subject: Subject) -> Iterator[Violation]:
    """Compare each copy with the first of its picture, which is an old one if any is."""
    dataset = subject.dataset
    items = _items(subject)
    groups = subject.copies().groups(Kind.WHOLE)[[rows[0] for rows in items]]
    shared = np.flatnonzero(np.bincount(groups)[groups] > 1)
    numbers, members = np.unique(groups[shared], return_inverse=True)
    for group in rows_by(members, len(numbers)):
        first, *others = sorted(
            (items[item] for item in shared[group]),
            key=lambda rows: (
                subject.touched[rows].all(),
                dataset.splits[rows[0]],
                dataset.files[rows[0]],
            ),
        )
        for other in others:
            for violation in _compare(subject, first, other):
                if violation.of_images or not subject.review.settles(*violation.rows):
                    yield violation


def listed_twice(subject: Subject) -> Iterator[Violation]:
    """Yield the images that two splits list. Each is one file, so there is no copy to drop."""
    dataset, changes = subject.dataset, subject.changes
    for (first, second), file, images in dataset.overlaps:
        # A version 1 baseline could not accept these, so its untouched images only warn.
        predates = changes is not None and changes.baseline_version == 1
        touched = set(compress(dataset.files, subject.touched))
        is_wholesale = len(images) > _WHOLESALE_SHARE * len(set(dataset.files))
        for group in [images] if is_wholesale else [(image,) for image in images]:
            named = [os.path.basename(image) for image in group]
            message = (
                f"Both {first} and {second} list {counted(len(named), 'image')}: "
                f"{listing(named, 5)}. List each image in one split only."
            )
            key = "\n".join([first, second, *named])
            only_warns = predates and touched.isdisjoint(group)
            yield Violation("duplicate-leak", message, key=key, file=file, doubtful=only_warns)


def _items(subject: Subject) -> list[Ints]:
    """List what can be a copy: each readable row or, for objects, each image in each split."""
    dataset = subject.dataset
    readable = [
        not file.fault and (not fault or is_box_fault(fault))
        for file, fault in zip(subject.files, subject.faults, strict=True)
    ]
    rows = np.flatnonzero(np.array(readable) & (subject.present | dataset.has_objects))
    if not dataset.has_objects:
        return list(rows[:, None])
    numbers, members = np.unique(dataset.scenes[rows], return_inverse=True)
    return [rows[own] for own in rows_by(members, len(numbers))]


def _compare(subject: Subject, first: Ints, other: Ints) -> Iterator[Violation]:
    dataset, labels = subject.dataset, subject.review.labels
    rows = (int(other[0]), int(first[0]))
    is_exact = subject.files[rows[0]].digest == subject.files[rows[1]].digest
    copy = "An exact copy" if is_exact else "A near copy"
    clashes = [
        (a, b)
        for a, b in _counterparts(subject, other, first)
        if "" != labels[a] != labels[b] != ""
    ]
    for a, b in clashes:
        message = f"{copy}, labelled {labels[a]!r} here and {labels[b]!r} there."
        yield Violation("duplicate-conflict", message, (a, b))
    here, there = (SPLITS[dataset.splits[row]] for row in rows)
    if here != there:
        message = f"{copy}, in {here} here and in {there} there."
        yield Violation("duplicate-leak", message, rows, of_images=dataset.has_objects)
    elif not clashes:
        yield Violation("duplicate", f"{copy}.", rows, of_images=dataset.has_objects)


def _counterparts(subject: Subject, ours: Ints, theirs: Ints) -> list[tuple[int, int]]:
    """Pair the samples of two copies."""
    dataset = subject.dataset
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
