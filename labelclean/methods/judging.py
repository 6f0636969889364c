"""What surrounds every method: row order, copies, and classes too small to judge."""

import hashlib
from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, join_groupings, unit_rows
from labelclean.errors import InputError
from labelclean.methods.contract import Method, Problem, Verdict
from labelclean.runtime.observer import Observer
from labelclean.search import find_copies

MIN_CLASS_SIZE = 10

_MIN_OUTSIDE_GROUP = 5
# In few dimensions a point's length is too much of what is known about it to discard.
_UNIT_LENGTH_FROM_WIDTH = 16


@dataclass(frozen=True)
class Evidence:
    """All that a method may know about n samples. It holds no names, and no true labels."""

    labels: Ints  # -1 where there is none
    class_count: int
    splits: Ints  # 0 for training
    groups: Ints
    readable: Mask
    features: Floats | None = None
    probabilities: Floats | None = None
    thumbnails: Floats | None = None
    digests: list[bytes] | None = None  # of the images
    standardise: bool = False  # whether the features' columns are in unrelated units


@dataclass(frozen=True)
class Judgement:
    """A verdict, laid back over the samples as they were given."""

    verdict: Verdict
    rows: Ints  # (n,) each sample's row in the verdict, or -1
    classes: Ints  # the class that each of the verdict's columns stands for
    class_sizes: Ints  # (class_count,) distinct training samples
    assessed: Mask  # (n,)


def judge(method: Method, evidence: Evidence, observer: Observer) -> Judgement:
    """Apply a method. The order of the samples has no effect on the result."""
    labelled = evidence.readable & (evidence.labels >= 0)
    # Where no row is for training, there is no training set to keep the other rows away from.
    learnable = labelled & (evidence.splits == evidence.splits[labelled].min(initial=2))
    identities = _identities(evidence)
    traits = np.column_stack([~learnable, identities, evidence.labels, evidence.splits])
    readable = np.flatnonzero(evidence.readable)
    _, first, twin = np.unique(traits[readable], axis=0, return_index=True, return_inverse=True)
    distinct = readable[first]
    train = distinct[learnable[distinct]]

    require_classes(np.bincount(evidence.labels[train], minlength=evidence.class_count))
    features = _prepared(evidence, distinct, len(train))
    copies = identities[train]
    if features is not None:
        thumbnails = None if evidence.thumbnails is None else evidence.thumbnails[train]
        copies = join_groupings(copies, find_copies(features[: len(train)], thumbnails))
    pictures = np.unique(np.column_stack([evidence.labels[train], copies]), axis=0)
    class_sizes = np.bincount(pictures[:, 0], minlength=evidence.class_count)
    classes = require_classes(class_sizes)

    groups = np.zeros(len(learnable), dtype=np.int64)
    groups[learnable] = join_groupings(identities[learnable], evidence.groups[learnable])
    column_of = np.full(evidence.class_count + 1, -1)
    column_of[classes] = np.arange(len(classes))
    labels = column_of[evidence.labels[distinct]]
    kept = (labels >= 0) | (evidence.labels[distinct] < 0)
    train_groups = join_groupings(groups[train], copies)[kept[: len(train)]]
    problem = Problem(
        labels=labels[kept],
        class_count=len(classes),
        train_count=len(train_groups),
        splits=evidence.splits[distinct[kept]],
        groups=train_groups,
        assessable=_assessable(labels[kept], train_groups),
        features=features if features is None or kept.all() else features[kept],
        probabilities=_among(evidence.probabilities, distinct[kept], classes),
    )
    verdict = method(problem, observer)
    rows = np.full(len(learnable), -1)
    rows[readable] = np.where(kept, np.cumsum(kept) - 1, -1)[twin]
    assessed = (rows >= 0) & problem.assessable[rows] & (not verdict.blind)
    return Judgement(verdict, rows, classes, class_sizes, assessed)


def require_classes(sizes: Ints) -> Ints:
    """Return the classes large enough to judge. There must be two."""
    classes = np.flatnonzero(sizes >= MIN_CLASS_SIZE)
    if len(classes) < 2:
        largest = " and ".join(str(size) for size in np.sort(sizes)[::-1][:2])
        found = {0: "No sample has a label", 1: "There is one class"}
        raise InputError(
            f"{found.get(len(sizes), f'The largest classes have {largest}')}. Judging labels "
            f"takes at least 2 classes of {MIN_CLASS_SIZE} different, readable training samples."
        )
    return classes


def _identities(evidence: Evidence) -> Ints:
    """Number the samples by content, in hash order. Adding samples leaves that order as it was."""
    digests = evidence.digests
    if digests is None:
        known = evidence.features if evidence.features is not None else evidence.probabilities
        assert known is not None
        digests = [hashlib.sha256(row.tobytes()).digest() for row in known]
    keys = np.array(digests, dtype="S32")
    if evidence.features is None and evidence.digests is None:
        # Different images can have the same probabilities, so none counts as a copy.
        return np.argsort(np.lexsort((evidence.splits, evidence.labels, keys)))
    return np.unique(keys, return_inverse=True)[1]


def _prepared(evidence: Evidence, rows: Ints, train_count: int) -> Floats | None:
    """Centre and scale the features, by the training rows alone."""
    if evidence.features is None:
        return None
    features = evidence.features[rows].astype(np.float32, copy=False)
    train = features[:train_count]
    features -= train.mean(axis=0, dtype=np.float64).astype(np.float32)
    features /= max(train.max(), -train.min(), np.float32(1e-30))  # squares must not overflow
    if evidence.standardise:
        spread = np.sqrt(np.einsum("ij,ij->j", train, train) / train_count)
        features /= np.maximum(spread, 1e-2 * spread.mean() + 1e-30)
    return unit_rows(features) if features.shape[1] >= _UNIT_LENGTH_FROM_WIDTH else features


def _assessable(labels: Ints, train_groups: Ints) -> Mask:
    train_labels = labels[: len(train_groups)]
    cells = train_groups * (train_labels.max() + 1) + train_labels
    _, cell, cell_sizes = np.unique(cells, return_inverse=True, return_counts=True)
    assessable = labels >= 0
    outside = np.bincount(train_labels)[train_labels] - cell_sizes[cell]
    assessable[: len(train_groups)] = outside >= _MIN_OUTSIDE_GROUP
    return assessable


def _among(probabilities: Floats | None, rows: Ints, classes: Ints) -> Floats | None:
    """Condition probabilities on the class being one of those judged."""
    if probabilities is None:
        return None
    if len(classes) == probabilities.shape[1]:
        return probabilities[rows]
    kept = probabilities[np.ix_(rows, classes)] + 1e-12
    return np.asarray(kept / kept.sum(axis=1, keepdims=True))
