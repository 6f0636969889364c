"""Images that belong to no class: blank and clouded tiles, or pictures of something else."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, rows_by, sum_by
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import Context, Rule
from labelclean.search import nearest_among

_FEWEST_MEMBERS, _MOST_MEMBERS = 10, 100
# Distance to a class is to the nearest tenth of it, so that a few strays cannot make a home.
_NEAREST_SHARE, _FEWEST_NEAREST = 0.1, 3
# A stray is this much farther from a class than nine in ten of its members are.
_FARTHER, _USUAL_SHARE = 1.25, 0.9
_BLACK, _WHITE = 4, 250


def no_class(context: Context) -> Iterator[Problem]:
    usable = ~context.review.dropped & (context.faults == "")
    blank = np.zeros(len(usable), dtype=bool)
    if (thumbnails := context.thumbnails) is not None:
        blank = (thumbnails.max(axis=1) <= _BLACK) | (thumbnails.min(axis=1) >= _WHITE)
        # Where most images are that faint, they are drawings or night skies.
        blank &= usable & (2 * (blank & usable).sum() < usable.sum())
    found = dict.fromkeys(np.flatnonzero(blank).tolist(), "The image is blank.")
    if context.features is not None:
        far = _far_from_classes(context, context.features, np.flatnonzero(usable & ~blank))
        found |= dict.fromkeys(far, "The image is unlike every class.")
    for row, message in found.items():
        yield Problem("no-class", message, context.dataset.image_at(row), fix=Remove())


def _far_from_classes(context: Context, features: Floats, rows: Ints) -> list[int]:
    """Compare each row with its own class, and with the one that it seems to be."""
    dataset = context.dataset
    rows = rows[np.argsort(np.array(context.keys)[rows], kind="stable")]
    if len(rows) < _FEWEST_MEMBERS or not dataset.classes:
        return []
    sample = features[rows[:5000]]
    centre, spread = sample.mean(axis=0), sample.std(axis=0)
    spread = np.maximum(spread, 1e-2 * spread.mean() + 1e-30)
    labels, count = dataset.labels[rows], len(dataset.classes)
    if context.assessment.method is None:
        points = (features[rows] - centre) / spread
        sizes = np.bincount(labels + 1, minlength=count + 1).clip(min=1)[:, None]
        means = (sum_by(labels + 1, points, count + 1) / sizes)[1:]
        suggested = nearest_among(means, points, 1)[1][:, 0]
    else:
        names = context.assessment.table["suggested_label"].iloc[rows].fillna("")
        suggested = pd.Index(dataset.classes, dtype=str).get_indexer(pd.Index(names))
    visitors = rows_by(np.where(suggested == labels, -1, suggested), count)
    farness = np.full(len(rows), np.inf)
    for members, others in zip(rows_by(labels, count), visitors, strict=True):
        if len(members) < _FEWEST_MEMBERS:
            farness[members] = 0
            continue
        # Against a baseline, a batch of strays must not vouch for itself.
        earlier = ~context.touched[rows[members]]
        known = (
            np.flatnonzero(earlier) if earlier.sum() >= _FEWEST_MEMBERS else np.arange(len(members))
        )
        both = np.concatenate([members, others])
        distances = _distances((features[rows[both]] - centre) / spread, known[:_MOST_MEMBERS])
        usual = np.quantile(distances[known], _USUAL_SHARE) + 1e-30
        farness[both] = np.minimum(farness[both], distances / usual)
    far = np.flatnonzero(np.isfinite(farness) & (farness > _FARTHER))
    return list(rows[far[np.argsort(-farness[far], kind="stable")]].tolist())


def _distances(points: Floats, references: Ints) -> Floats:
    squares = np.einsum("ij,ij->i", points, points)
    gaps = squares[references] - 2 * points @ points[references].T
    rank = max(_FEWEST_NEAREST, int(_NEAREST_SHARE * len(references)))
    return np.asarray(np.sqrt((np.partition(gaps, rank, axis=1)[:, rank] + squares).clip(min=0)))


def _skip(context: Context) -> str:
    if context.dataset.has_objects:
        return "it is for whole images"
    return "there are no features" * (context.features is None and context.thumbnails is None)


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
