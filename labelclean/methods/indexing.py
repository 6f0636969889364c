"""From evidence to a task: row order, copies, and classes too small to judge."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, join_groupings, unit_rows
from labelclean.copies.features import copies_in_features
from labelclean.errors import InputError, TooLittleDataError
from labelclean.methods.contract import Task, is_too_wide, learnt_count_of
from labelclean.sampling import fair_sample_first
from labelclean.streaming import Rows, Streamed, held_if_small, select, steps

Scaling = dict[str, Floats]

MIN_CLASS_SIZE = 10

# How far a standard deviation of log size moves a unit feature vector.
_SIZE_WEIGHT = 0.25
_SMALLEST_SIZE_SPREAD = 0.3
# In few dimensions a point's length is too much of what is known about it to discard.
_UNIT_LENGTH_FROM_WIDTH = 16
_SCALING_ROWS = 20_000  # the first in hash order, which are a random sample


@dataclass(frozen=True)
class Evidence:
    """All that a method may know about n samples. It holds no names, and no true labels."""

    labels: Ints  # -1 where there is none
    class_count: int
    splits: Ints  # 0 for training
    groups: Ints
    readable: Mask
    features: Rows | None = None
    probabilities: Floats | None = None
    extremes: Floats | None = None  # (n, 2) the lowest and highest values of the thumbnails
    digests: list[bytes] | None = None  # of the images
    copies: Ints | None = None  # one number for the samples that their pixels show to be copies
    sizes: Floats | None = None  # (n, 2) the logarithms of objects' long and short sides
    trusted: Mask | None = None  # labels that a person has confirmed
    original_labels: Ints | None = None  # the labels before a person corrected or dropped any
    standardise: bool = False  # whether the features' columns are in unrelated units


@dataclass(frozen=True)
class IndexedLabels:
    """A task, and how its rows stand for the samples."""

    task: Task
    rows: Ints  # (n,) each sample's row in the task, or -1
    samples: Ints  # a sample for each row of the task
    classes: Ints  # the class that each of the task's classes stands for
    class_sizes: Ints  # (class_count,) distinct training samples
    copies: Ints  # (n,) one number for the training samples that show one picture
    scaling: Scaling  # what turned the evidence into the task's features

    def spread(self, values: Floats) -> Floats:
        """Lay the task's rows over the samples. Those without a row get zeros."""
        spread = values[self.rows]
        spread[self.rows < 0] = 0
        return spread


def index_labels(
    evidence: Evidence, with_small_classes: bool, fewest_classes: int = 2
) -> IndexedLabels:
    """Prepare the samples for a method. Their order has no effect on the task."""
    labelled = evidence.readable & (evidence.labels >= 0)
    # Where no row is for training, there is no training set to keep the other rows away from.
    learnable = labelled & (evidence.splits == evidence.splits[labelled].min(initial=2))
    identities = _identities(evidence)
    readable = np.flatnonzero(evidence.readable)
    distinct, twin = _distinct(evidence, readable, learnable, identities)
    train_count = int(learnable[distinct].sum())
    order, learnt_count, searched = _sampled(evidence.labels[distinct], train_count)
    distinct, twin = distinct[order], np.argsort(order)[twin]
    train = distinct[:train_count]

    if len(readable) > 1 and np.ptp(identities[readable]) == 0:
        raise InputError("Every sample is identical to the others. Check the images or features.")
    require_classes(
        np.bincount(evidence.labels[train], minlength=evidence.class_count), fewest_classes
    )
    features, scaling = _prepared(evidence, distinct, len(train))
    copies = _copies(evidence, features, train, identities, searched)
    pictures = np.unique(copies * evidence.class_count + evidence.labels[train])
    class_sizes = np.bincount(pictures % evidence.class_count, minlength=evidence.class_count)
    large = require_classes(class_sizes, fewest_classes)
    classes = np.arange(evidence.class_count) if with_small_classes else large

    groups, sample_copies = np.full((2, len(learnable)), -1)
    groups[learnable] = join_groupings(identities[learnable], evidence.groups[learnable])
    sample_copies[learnable] = copies[twin[learnable[readable]]]
    column_of = np.full(evidence.class_count + 1, -1)
    column_of[classes] = np.arange(len(classes))
    kept = (column_of[evidence.labels[distinct]] >= 0) | (evidence.labels[distinct] < 0)
    samples = distinct[kept]
    labels = column_of[evidence.labels[samples]]
    original = labels
    if evidence.original_labels is not None:
        original = column_of[evidence.original_labels[samples]]
    train_groups = join_groupings(join_groupings(groups[train], copies)[kept[: len(train)]])
    supplied, trusted = evidence.probabilities, np.zeros(len(distinct), dtype=bool)
    if evidence.trusted is not None:
        trusted[twin[evidence.trusted[readable]]] = True
    if features is not None and evidence.sizes is not None:
        sample = features[: min(len(train), _SCALING_ROWS)]
        scaling |= _size_scaling(sample, evidence.sizes[train])
        sizes = (evidence.sizes[distinct] - scaling["sizes.mean"]) / scaling["sizes.scale"]
        features = _beside(features, sizes.astype(np.float32))
    if features is not None and not kept.all():
        features = held_if_small(select(features, np.flatnonzero(kept)))
    task = Task(
        labels=labels,
        class_count=len(classes),
        train_count=len(train_groups),
        splits=evidence.splits[samples],
        copies=join_groupings(copies[kept[: len(train)]]),
        groups=train_groups,
        trusted=trusted[kept],
        original_labels=np.where(original >= 0, original, labels),
        assessable=np.isin(evidence.labels[samples], large),
        features=features,
        probabilities=None if supplied is None else among(supplied[samples], classes),
        learnt_count=learnt_count and int(kept[:learnt_count].sum()),
    )
    rows = np.full(len(learnable), -1)
    rows[readable] = np.where(kept, np.cumsum(kept) - 1, -1)[twin]
    return IndexedLabels(task, rows, samples, classes, class_sizes, sample_copies, scaling)


def _distinct(
    evidence: Evidence, readable: Ints, learnable: Mask, identities: Ints
) -> tuple[Ints, Ints]:
    """Return one of each set of exact repeats, the learnable first, and each readable row's."""
    traits = (~learnable, identities, evidence.labels + 1, evidence.splits)
    codes = np.ravel_multi_index(traits, [int(trait.max()) + 1 for trait in traits])
    _, first, twin = np.unique(codes[readable], return_index=True, return_inverse=True)
    return readable[first], twin


def _sampled(labels: Ints, train_count: int) -> tuple[Ints, int | None, int | None]:
    """Put a sample of a very large set first. Return the order, its size, and the copy search's."""
    order, train = np.arange(len(labels)), labels[:train_count]
    is_large = np.bincount(train) >= MIN_CLASS_SIZE
    large, small = np.flatnonzero(is_large[train]), np.flatnonzero(~is_large[train])
    count = learnt_count_of(len(large), int(is_large.sum()))
    if count is None:
        return order, None, None
    order[:train_count] = np.concatenate([large[fair_sample_first(train[large], count)], small])
    # A row's own copies hardly sway a model of so many rows, but they do sway a class's mean.
    return order, count, None if is_too_wide(len(labels), count, int(is_large.sum())) else count


def _copies(
    evidence: Evidence, features: Rows | None, train: Ints, identities: Ints, searched: int | None
) -> Ints:
    """Number the training rows by picture. Features are compared in the first `searched`."""
    known = [identities[train]] + ([] if evidence.copies is None else [evidence.copies[train]])
    # The search in pixels compares whole images. It knows neither crops nor the user's numbers.
    was_searched = len(known) > 1 and evidence.sizes is None and evidence.digests is not None
    if features is None or was_searched:
        return join_groupings(*known)
    near = np.arange(len(train))
    first = near[:searched].copy()
    near[first] = copies_in_features(select(features, first), evidence.labels[train[first]])
    return join_groupings(*known, near)


def require_classes(sizes: Ints, fewest: int = 2) -> Ints:
    """Return the classes large enough to judge. To compare labels, there must be two."""
    classes = np.flatnonzero(sizes >= MIN_CLASS_SIZE)
    if len(classes) < fewest:
        largest = " and ".join(str(size) for size in np.sort(sizes)[::-1][:2])
        found = {0: "No sample has a label", 1: "There is one class"}
        raise TooLittleDataError(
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
        rows = (row for part in steps(len(known)) for row in known[part])
        digests = [hashlib.sha256(row.tobytes()).digest() for row in rows]
    keys = np.array(digests, dtype="S32")
    if evidence.features is None and evidence.digests is None:
        # Different images can have the same probabilities, so none counts as a copy.
        return np.argsort(np.lexsort((evidence.splits, evidence.labels, keys)))
    return np.unique(keys, return_inverse=True)[1]


def _prepared(evidence: Evidence, rows: Ints, train_count: int) -> tuple[Rows | None, Scaling]:
    """Centre and scale the features, by the training rows alone."""
    if evidence.features is None:
        return None, {}
    sample = evidence.features[rows[: min(train_count, _SCALING_ROWS)]]
    scaled, scaling = fit_scaler(sample, evidence.standardise)
    del sample
    return held_if_small(select(evidence.features, rows, scaled)), scaling


def fit_scaler(sample: Floats, each_column: bool) -> tuple[Callable[[Floats], Floats], Scaling]:
    """Return what centres and scales features like these. Both steps overwrite their input."""
    sample = sample.astype(np.float32, copy=False)
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    sample -= mean
    # Squares must not overflow.
    divisors = [np.full_like(mean, max(sample.max(), -sample.min(), 1e-30))]
    if each_column:
        sample /= divisors[0]
        spread = np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
        divisors.append(np.maximum(spread, 1e-2 * spread.mean() + 1e-30))

    def scaled(features: Floats) -> Floats:
        features = features.astype(np.float32, copy=False)
        features -= mean
        for divisor in divisors:
            features /= divisor
        return unit_rows(features) if len(mean) >= _UNIT_LENGTH_FROM_WIDTH else features

    return scaled, {"features.mean": mean, "features.scale": np.prod(divisors, axis=0)}


def _beside(features: Rows, columns: Floats) -> Rows:
    joined = Streamed(len(columns), lambda rows: np.hstack([features[rows], columns[rows]]))
    return held_if_small(joined)


def _size_scaling(train_features: Floats, train_sizes: Floats) -> Scaling:
    """Sizes join the features, to give back what resizing the crops took away."""
    length = np.sqrt(np.einsum("ij,ij->", train_features, train_features) / len(train_features))
    spread = np.maximum(train_sizes.std(axis=0), _SMALLEST_SIZE_SPREAD)
    return {
        "sizes.mean": train_sizes.mean(axis=0),
        "sizes.scale": spread / (_SIZE_WEIGHT * length + 1e-30),
    }


def among(probabilities: Floats, classes: Ints) -> Floats:
    """Condition probabilities on the class being one of these."""
    if len(classes) == probabilities.shape[1]:
        return probabilities
    kept = probabilities[:, classes] + 1e-12
    return np.asarray(kept / kept.sum(axis=1, keepdims=True))
