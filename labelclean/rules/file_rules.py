"""The rules that need no model: files, boxes, class names and decisions."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, takewhile

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from labelclean.dataset.contents import identify
from labelclean.dataset.geometry import is_box_fault
from labelclean.formats import spelling_of
from labelclean.rules.subject import Subject, Violation

_SAME_BOX_IOU = 0.9
_SHORTEST_TYPO = 4
# A name that is this much rarer than its near twin is a slip, unless its samples prove otherwise.
_RARE_SHARE = 0.2


def faulty_files(subject: Subject) -> Iterator[Violation]:
    """Yield each unreadable image once, each invalid box, and each file without its partner."""
    dataset, seen = subject.dataset, set()
    for row, fault in enumerate(subject.faults):
        if not fault or subject.review.decided[row]:
            continue
        if is_box_fault(fault):
            yield Violation("invalid-box", _sentence(fault), (row,))
        elif dataset.files[row] not in seen:
            seen.add(dataset.files[row])
            yield Violation("unreadable-image", _sentence(fault), (row,), of_images=True)
    for image in identify(list(dataset.unannotated), subject.observer):
        key = image.digest.hex() or os.path.basename(image.file)
        yield Violation(
            "missing-label-file", "The image has no label file.", key=key, file=image.file
        )
    for file in dataset.imageless:
        key = os.path.basename(file)
        yield Violation("unreadable-image", "This label file has no image.", key=key, file=file)


def duplicate_boxes(subject: Subject) -> Iterator[Violation]:
    """Yield the boxes that all but coincide with an earlier one in their image."""
    import shapely

    dataset, labels = subject.dataset, subject.review.labels
    usable = dataset.is_sample & subject.present & ~dataset.ignored
    rows = np.flatnonzero(usable & np.array([not fault for fault in subject.faults]))
    if not len(rows):
        return
    # Boxes this alike have nearly one centre. Lifting each image to its own height parts them.
    corners = dataset.corners[rows]
    reach = (1 - _SAME_BOX_IOU) * np.ptp(corners, axis=1).max(axis=1)
    heights = dataset.scenes[rows] * 2 * reach.max()
    points = np.column_stack([corners.mean(axis=1), heights])
    near = KDTree(points).query_ball_point(points, reach)
    pairs = np.array([(a, b) for b, others in enumerate(near) for a in others if a < b]).reshape(
        -1, 2
    )
    first, second = (np.asarray(shapely.polygons(corners[side])) for side in pairs.astype(int).T)
    shared = shapely.area(shapely.intersection(first, second))
    same = shared > _SAME_BOX_IOU * (shapely.area(first) + shapely.area(second) - shared)
    for later, earlier in {b: a for a, b in rows[pairs[same].astype(int)].tolist()}.items():
        if not subject.review.settles(earlier, later):
            names = f"as {labels[later]!r}"
            names += f" and as {labels[earlier]!r}" * (labels[later] != labels[earlier])
            yield Violation(
                "duplicate-box", f"One object is boxed twice, {names}.", (later, earlier)
            )


def class_names(subject: Subject) -> Iterator[Violation]:
    """Yield the names that differ by case, by spacing, or by one slip of the hand."""
    sizes = pd.Series(subject.review.labels, dtype=str).value_counts()
    spellings = {name: spelling_of(name) for name in sorted(sizes.index) if name.strip()}
    # Two names are one slip apart only if losing a letter from each can make them equal.
    buckets = defaultdict(list)
    for name, spelt in spellings.items():
        for form in {spelt, *(spelt[:n] + spelt[n + 1 :] for n in range(len(spelt)))}:
            buckets[form, *re.findall(r"\d+", spelt)].append(name)
    for first, second in sorted(
        {pair for names in buckets.values() for pair in combinations(names, 2)}
    ):
        rare, common = sorted((first, second), key=lambda name: sizes[name])
        is_respelt = spellings[first] == spellings[second]
        if is_respelt or _is_slip(spellings[first], spellings[second]):
            how = "differ only by case or spacing" if is_respelt else "differ by one letter"
            yield Violation(
                "similar-class-names",
                f"{rare!r} ({sizes[rare]:,}) and {common!r} ({sizes[common]:,}) {how}.",
                key=f"{first}\n{second}",
                doubtful=not is_respelt
                and _may_differ(subject, rare, common, sizes[rare] / sizes[common]),
            )


def stale_decisions(subject: Subject) -> Iterator[Violation]:
    for decision, row, reason in subject.review.stale:
        message = f"The decision to {decision.decision} is not applied: {reason}. Remove its row."
        yield Violation(
            "stale-decision", message, key=decision.sample, file=subject.dataset.files[row]
        )


def _is_slip(first: str, second: str) -> bool:
    """One letter is added, changed, or swapped with the next. `type a` and `type b` are series."""
    start = sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))
    a, b = first[start:], second[start:]
    is_series = len(a) == len(b) == 1
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    is_near = is_swap or a[1:] in (b, b[1:]) or b[1:] == a
    return is_near and not is_series and max(len(first), len(second)) >= _SHORTEST_TYPO


def _may_differ(subject: Subject, rare: str, common: str, ratio: float) -> bool:
    """`horse` and `house` are one letter apart too, but their pictures are not alike."""
    if subject.opinion is not None:
        if any({rare, common} <= set(names) for names in subject.opinion.alike):
            return False
        judged = subject.having("ok", "wrong") & (subject.review.labels == rare)
        if judged.any():
            return bool(
                (subject.opinion.assessment["suggested_label"][judged] == rare).mean() > 0.5
            )
    return ratio > _RARE_SHARE


def _sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."
