"""Images that belong to no class: blank and clouded tiles, or pictures of something else."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from labelclean.arrays import Floats, Ints, Mask, rows_by
from labelclean.copies import Kind
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.search import nearest_among
from labelclean.streaming import Rows, mapped, select, sums_by

_FEWEST_MEMBERS, _MOST_MEMBERS = 10, 100
# Distance to a class is to its nearest tenth, so that a few outliers in it do not count.
_NEAREST_SHARE, _FEWEST_NEAREST = 0.1, 3
# An outlier is this much farther from its class and the dataset than nine in ten images are.
_FARTHER, _USUAL_SHARE = 1.3, 0.9
# A wrong label is about to be replaced, so less is enough to doubt that any class would be right.
_FARTHER_IF_WRONG = 1.2
_FARTHER_FROM_CLASS = 1.12  # at the least, whatever its distance from the dataset
_MOST_USUAL, _SHRINKAGE = 2000, 0.1
_BLACK, _WHITE = 4, 250


def no_class(context: Context) -> Iterator[Problem]:
    dataset, usable = context.dataset, ~context.review.dropped & (context.faults == "")
    blank = np.zeros(len(usable), dtype=bool)
    if context.extremes is not None:
        lowest, highest = context.extremes.T
        blank = (highest <= _BLACK) | (lowest >= _WHITE)
        # Where most images are that faint, they are drawings or night skies.
        blank &= usable & (2 * (blank & usable).sum() < usable.sum())
    for row in np.flatnonzero(blank).tolist():
        yield Problem("no-class", "The image is blank.", dataset.image_item(row), fix=Remove())
    if context.features is not None:
        far = _far_from_classes(context, context.features, np.flatnonzero(usable & ~blank))
        for row, sure in far.items():
            message = f"The image {'is' if sure else 'may be'} unlike every class."
            yield Problem("no-class", message, dataset.image_item(row), fix=Remove(), sure=sure)


def _far_from_classes(context: Context, features: Rows, rows: Ints) -> dict[int, bool]:
    """Return the rows far from their own class and the one they seem to be, and if that is sure."""
    dataset = context.dataset
    rows = rows[np.argsort(np.array(context.keys.images)[rows], kind="stable")]
    if len(rows) < _FEWEST_MEMBERS or not dataset.classes:
        return {}
    sample = features[rows[:5000]]
    centre, spread = sample.mean(axis=0), sample.std(axis=0)
    spread = np.maximum(spread, 1e-2 * spread.mean() + 1e-30)

    def scaled(chosen: Ints) -> Rows:
        return select(features, rows[chosen], lambda part: (part - centre) / spread)

    labels, count = dataset.labels[rows], len(dataset.classes)
    names = context.assessment.table["suggested_label"].iloc[rows].fillna("")
    suggested = pd.Index(dataset.classes, dtype=str).get_indexer(pd.Index(names))
    # The suggestion for a decided label is that label, whatever the image looks like.
    unguided = context.review.decided[rows] | (context.assessment.method is None)
    if unguided.any():
        sizes = np.bincount(labels + 1, minlength=count + 1).clip(min=1)[:, None]
        means = (sums_by(labels + 1, select(features, rows), count + 1) / sizes)[1:]
        means = (means - centre) / spread
        suggested[unguided] = mapped(
            lambda points: nearest_among(means, points, 1)[1][:, 0],
            scaled(np.flatnonzero(unguided)),
        )
    resembling = rows_by(np.where(suggested == labels, -1, suggested), count)
    distance_ratio, flagged = np.full(len(rows), np.inf), context.having("wrong")
    is_first = _first_copies(context, rows)
    for members, others in zip(rows_by(labels, count), resembling, strict=True):
        known = np.flatnonzero(is_first[members])
        if len(known) < _FEWEST_MEMBERS:
            distance_ratio[members] = 0
            continue
        # Wrong labels would make a class look wide, and so would a new batch of outliers.
        for suspect in (flagged, context.touched):
            if len(rest := known[~suspect[rows[members[known]]]]) >= _FEWEST_MEMBERS:
                known = rest
        both = np.concatenate([members, others])
        references = scaled(members[known[:_MOST_MEMBERS]])[:]
        distances = mapped(partial(_distances, references), scaled(both))
        usual = np.quantile(distances[known], _USUAL_SHARE) + 1e-30
        distance_ratio[both] = np.minimum(distance_ratio[both], distances / usual)
    # An odd view of a class is far from it too, but only in ways in which the dataset varies.
    odd = np.flatnonzero(np.isfinite(distance_ratio) & (distance_ratio > _FARTHER_FROM_CLASS))
    ordinary = np.flatnonzero((distance_ratio <= 1) & ~flagged[rows] & is_first)[:_MOST_USUAL]
    if len(odd) and len(ordinary) >= _FEWEST_MEMBERS:
        distance_ratio[odd] = np.sqrt(
            distance_ratio[odd] * _novelty(scaled(odd), scaled(ordinary)[:])
        )
    limits = np.where(flagged[rows], _FARTHER_IF_WRONG, _FARTHER)
    far = np.flatnonzero(np.isfinite(distance_ratio) & (distance_ratio > limits))
    far = far[np.argsort(-distance_ratio[far], kind="stable")]
    return dict(zip(rows[far].tolist(), (distance_ratio[far] > _FARTHER).tolist(), strict=True))


def _first_copies(context: Context, rows: Ints) -> Mask:
    """Copies lie close together, which would make every other distance look unusual."""
    copies = context.copies
    images = np.array(context.keys.images) if copies is None else copies.groups(Kind.AUGMENTED)
    pairs = pd.DataFrame({"image": images[rows], "label": context.dataset.labels[rows]})
    return ~pairs.duplicated().to_numpy()


def _distances(references: Floats, points: Floats) -> Floats:
    squares = np.einsum("ij,ij->i", points, points)
    gaps = np.einsum("ij,ij->i", references, references) - 2 * (points @ references.T)
    rank = max(_FEWEST_NEAREST, int(_NEAREST_SHARE * len(references)))
    return np.asarray(np.sqrt((np.partition(gaps, rank, axis=1)[:, rank] + squares).clip(min=0)))


def _novelty(points: Rows, ordinary: Floats) -> Floats:
    """Return Mahalanobis distances from half of `ordinary`, relative to those of its other half."""
    fitted, held_out = ordinary[::2], ordinary[1::2]
    centre = fitted.mean(axis=0)
    fitted = fitted - centre
    # Woodbury's identity puts a Cholesky factor of the rows' products in the place of an SVD.
    products = (fitted @ fitted.T).astype(np.float64)
    products[np.diag_indices_from(products)] += _SHRINKAGE * len(fitted)
    root = np.linalg.cholesky(products).astype(np.float32)

    def distances(part: Floats) -> Floats:
        offsets = part - centre
        explained = solve_triangular(root, fitted @ offsets.T, lower=True, check_finite=False)
        squares = np.einsum("ij,ij->i", offsets, offsets) - (explained**2).sum(axis=0)
        return np.asarray(np.sqrt(squares.clip(min=0)))

    return np.asarray(
        mapped(distances, points) / (np.quantile(distances(held_out), _USUAL_SHARE) + 1e-30)
    )


def _skip(context: Context) -> str:
    if context.dataset.has_objects:
        return "it is for whole images"
    if context.dataset.has_tags:
        return NOT_APPLICABLE
    return "there are no features" * (context.features is None and context.extremes is None)


RULES = (
    Rule(
        name="no-class",
        severity="warning",
        description="An image is blank, or unlike every class.",
        advice="Drop these images in the report, or with --fix no-class.",
        find=no_class,
        needs=("features",),
        skip=_skip,
        with_judgement="runs",
        offers_relabel=True,
        bars_relabel=True,
    ),
)
