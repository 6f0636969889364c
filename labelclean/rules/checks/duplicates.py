"""The rules on copies: harmless alone, harmful when their labels or their splits differ."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, repeat

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, rows_by
from labelclean.copies import Kind, same_objects
from labelclean.dataset.table import SPLITS
from labelclean.formats.yolo_config import PLACEHOLDERS
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import Context, Rule
from labelclean.wording import counted, listing, percent

# When more than this share of the images leak, it is the split that is wrong: that is one error.
_WHOLESALE_SHARE, _FEWEST_WHOLESALE = 0.05, 3
_NAMES = {
    Kind.EXACT: "An exact copy",
    Kind.RESAVED: "A near copy",
    Kind.WHOLE: "A brighter or darker copy",
    Kind.AUGMENTED: "A cropped, turned or tinted copy",
    Kind.OVERLAP: "An overlapping or very similar image",
}


class _RelatedImages:
    """The images that no decision has dropped, and how they are related."""

    def __init__(self, context: Context) -> None:
        assert context.copies is not None
        self._context, self._copies, dataset = context, context.copies, context.dataset
        self._images = np.flatnonzero(~context.review.dropped_images)
        self._groups = {kind: self._copies.groups(kind) for kind in Kind if kind < Kind.OVERLAP}
        self._objects = same_objects(self._copies, dataset) if dataset.has_objects else None

    def groups(self, loosest: Kind) -> Iterator[list[int]]:
        """Yield each set of copies. The first is an old one, if any is."""
        context, dataset, related = self._context, self._context.dataset, self._groups[loosest]
        images = self._images[np.bincount(related[self._images])[related[self._images]] > 1]
        numbers, members = np.unique(related[images], return_inverse=True)
        for group in rows_by(members, len(numbers)):
            yield sorted(
                images[group].tolist(),
                key=lambda image: (
                    context.is_new(dataset.image_item(image)),
                    dataset.image_splits[image],
                    dataset.image_files[image],
                ),
            )

    def kind(self, image: int, twin: int) -> Kind:
        shared = (kind for kind, groups in self._groups.items() if groups[image] == groups[twin])
        return next(shared, Kind.OVERLAP)

    def overlaps(self) -> Ints:
        """Return (m, 2) images, each with the one that it overlaps most in a later split."""
        links = self._copies.links[self._copies.links["kind"] == Kind.OVERLAP]
        linked = links["images"][np.argsort(-links["evidence"], kind="stable")]
        pairs = pd.DataFrame(
            np.hstack([linked, linked[:, ::-1]]).reshape(-1, 2), columns=["a", "b"]
        )
        images = pd.Series(self._images, index=self._copies.image_of[self._images])
        pairs = pairs.join(images.rename("image"), "a", "inner").join(
            images.rename("twin"), "b", "inner"
        )
        splits = self._context.dataset.image_splits
        later = splits[pairs["image"].to_numpy()] < splits[pairs["twin"].to_numpy()]
        return np.asarray(pairs[later].drop_duplicates("image")[["image", "twin"]])

    def counterparts(self, image: int, twin: int) -> list[tuple[int, int]]:
        """Pair the annotations of two copies."""
        if (objects := self._objects) is None:
            return [(image, twin)]
        dataset = self._context.dataset
        ours, theirs = (dataset.annotations_of(dataset.image_item(each)) for each in (image, twin))
        by_object = {objects[box]: box for box in theirs}
        return [(box, by_object[objects[box]]) for box in ours if objects[box] in by_object]


def duplicates(context: Context) -> Iterator[Problem]:
    dataset, related = context.dataset, _RelatedImages(context)
    leaks: list[tuple[int, int]] = []
    for first, *others in related.groups(Kind.WHOLE):
        held_out = next((image for image in (first, *others) if dataset.image_splits[image]), first)
        for image in others:
            clashes = list(_conflicts(context, related, image, first))
            yield from clashes
            # Every training copy of a held-out image leaks, and not only the first of them.
            twin = first if dataset.image_splits[[image, first]].any() else held_out
            if dataset.image_splits[image] != dataset.image_splits[twin]:
                leaks.append(
                    (image, twin)
                    if dataset.image_splits[image] < dataset.image_splits[twin]
                    else (twin, image)
                )
            elif not clashes:
                kind = related.kind(image, first)
                pair = dataset.image_item(image), dataset.image_item(first)
                yield Problem(
                    "duplicate",
                    f"{_NAMES[kind]}.",
                    *pair,
                    Remove(),
                    withheld=_link_to(image, first, context),
                    since=_since(kind),
                )

    # Within one split, augmented copies are meant to be there.
    leaking = {image for image, _ in leaks}
    for group in related.groups(Kind.AUGMENTED):
        last = max(group, key=lambda image: dataset.image_splits[image])
        for image in group:
            if related.kind(image, group[0]) == Kind.AUGMENTED:
                yield from _conflicts(context, related, image, group[0])
            is_earlier = dataset.image_splits[image] < dataset.image_splits[last]
            if is_earlier and image not in leaking and related.kind(image, last) == Kind.AUGMENTED:
                leaks.append((image, last))
    yield from _as_one_if_many(context, _unsettled_leaks(context, related, leaks))

    leaking = {image for image, _ in leaks}
    overlaps = [
        (image, twin) for image, twin in related.overlaps().tolist() if image not in leaking
    ]
    yield from _as_one_warning_if_many(context, _unsettled_leaks(context, related, overlaps))
    yield from _listed_twice(context)


def _link_to(image: int, twin: int, context: Context) -> str:
    """Deleting the file that a link leads to would lose both."""
    file, other = (context.dataset.image_files[each] for each in (image, twin))
    is_target = os.path.islink(other) and os.path.realpath(other) == os.path.realpath(file)
    return "its twin is a link to it" * (is_target and not os.path.islink(file))


def _since(kind: Kind) -> int:
    return 1 if kind <= Kind.RESAVED else 2


def _unsettled_leaks(
    context: Context, related: _RelatedImages, pairs: list[tuple[int, int]]
) -> list[Problem]:
    """The copy to drop is the first of a pair, which is the one that is learnt from."""
    dataset, leaks = context.dataset, []
    for image, twin in pairs:
        kind, withheld = related.kind(image, twin), _link_to(image, twin, context)
        if dataset.image_files[image] == dataset.image_files[twin]:
            withheld = "both splits name one file"
        elif kind == Kind.AUGMENTED:
            withheld = "it is not a plain copy of the whole image"
        here, there = SPLITS[dataset.image_splits[image]], SPLITS[dataset.image_splits[twin]]
        leaks.append(
            Problem(
                "duplicate-leak",
                f"{_NAMES[kind]}, in {here} here and in {there} there.",
                dataset.image_item(image),
                dataset.image_item(twin),
                Remove(),
                sure=kind != Kind.OVERLAP,
                withheld=withheld,
                since=_since(kind),
            )
        )
    return [leak for leak in leaks if not context.review.settles(leak)]


def _as_one_warning_if_many(context: Context, overlaps: list[Problem]) -> list[Problem]:
    """Tiles, frames or look-alikes that were split at random all overlap, for one reason."""
    if len(overlaps) <= max(_FEWEST_WHOLESALE, _WHOLESALE_SHARE * len(context.dataset.images)):
        return overlaps
    message = (
        f"{counted(len(overlaps), 'image')} overlap or closely resemble one in another split, as "
        "problems.csv lists. If they are tiles or video frames, split them by scene."
    )
    summary = Problem("duplicate-leak", message, sure=False, key="overlaps", since=2)
    return [summary, *(replace(overlap, rolled_up=True) for overlap in overlaps)]


def _as_one_if_many(context: Context, leaks: list[Problem]) -> Iterator[Problem]:
    """Dropping so much of the training set would hide that the splits were made wrongly."""
    splits = context.dataset.image_splits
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
    dataset, changes = context.dataset, context.changes
    read = dataset.images_by_file() if dataset.overlaps else {}
    touched = (
        repeat(True)
        if changes is None
        else changes.new_images | dataset.images_with(changes.touched)
    )
    changed = set(compress(dataset.image_files, touched))
    for (first, second), file, is_repeat, images in dataset.overlaps:
        is_wholesale = is_repeat or len(images) > _WHOLESALE_SHARE * len(dataset.images)
        for named in [images] if is_wholesale else [(image,) for image in images]:
            names = [os.path.basename(image) for image in named]
            message = (
                f"Both {first} and {second} list {counted(len(names), 'image')}: "
                f"{listing(names, 5)}. List each image in one split only."
            )
            if is_repeat:
                message = (
                    f"`{second}` repeats `{first}`, so both list {counted(len(names), 'image')}. "
                    f"Give `{second}` images of its own or, if it is there only because a loader "
                    f"insists, add `{PLACEHOLDERS}: [{second}]` to this file."
                )
            key, since = "\n".join([first, second, *names]), 1 + changed.isdisjoint(named)
            item = (
                dataset.image_item(read[named[0]]) if len(named) == 1 and named[0] in read else None
            )
            yield Problem("duplicate-leak", message, item, key=key, file=file, since=since)


def _conflicts(
    context: Context, related: _RelatedImages, image: int, twin: int
) -> Iterator[Problem]:
    """Of two labels that differ, the one to change is the more suspect."""
    dataset, labels, kind = context.dataset, context.review.labels, related.kind(image, twin)
    decided, errors = context.review.decided, context.assessment.errors
    if dataset.has_tags:
        ours, theirs = (context.review.tags_of(each) for each in (image, twin))
        if differing := [repr(tag) for tag in sorted(ours ^ theirs)]:
            message = f"{_NAMES[kind]}, and only one of the two has {listing(differing)}."
            pair = dataset.image_item(image), dataset.image_item(twin)
            yield Problem("duplicate-conflict", message, *pair, sure=kind <= Kind.WHOLE, since=2)
        return
    for here, there in related.counterparts(image, twin):
        if "" != labels[here] != labels[there] != "":
            if (not decided[there], errors[there]) > (not decided[here], errors[here]):
                here, there = there, here
            yield Problem(
                "duplicate-conflict",
                f"{_NAMES[kind]}, labelled {labels[here]!r} here and {labels[there]!r} there.",
                dataset.annotation_item(here),
                dataset.annotation_item(there),
                sure=kind <= Kind.WHOLE,  # a crop can show something else
                looks_like=labels[there],
                since=_since(kind),
            )


def _without_images(context: Context) -> str:
    return "there are no images" * all(content.fault for content in context.contents)


def _without_splits(context: Context) -> str:
    has_splits = context.dataset.image_splits.any() or context.dataset.overlaps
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
        advice="Keep each image and its copies in one split. Of two files, drop the training copy.",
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
