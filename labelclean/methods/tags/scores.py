"""What an image's features, and its other tags, say of each tag. No tag speaks for itself.

Arrays are (rows, tags). The first rows are those that are learnt from.
"""

from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge
from labelclean.streaming import Rows, select, steps

_NEIGHBOURS, _MOST_REFERENCES = 64, 7000
_CLOSENESS = 7.0  # a neighbour's weight falls by this many nats for each unit of cosine
_TAG_DISTANCE = 1.0  # and by this many for each other tag in which the two images differ
_RESIDUAL_RIDGE = 10.0
_CELLS_PER_STEP = 4_000_000


class Neighbours(NamedTuple):
    """Each row's nearest learnt rows outside its own group."""

    rows: Ints  # (n, m)
    log_weights: Floats


def ridge_scores(features: Rows, targets: Floats, groups: Ints) -> Floats:
    """Predict the learnt rows without their own groups, and the others from all of them."""
    count = len(targets)
    learnt, others = (
        select(features, rows) for rows in np.split(np.arange(len(features)), [count])
    )
    ridge = HeldOutRidge(learnt, np.zeros(count, np.int64), groups, strengths=STRENGTHS[1:2])
    held_out = ridge.held_out(targets)[0]
    return np.vstack([held_out, ridge.predictor(targets)(others)[0]]) if len(others) else held_out


def find_neighbours(features: Rows, groups: Ints) -> Neighbours:
    """`groups` is of the learnt rows. In a large set, the first of those stand for all."""
    references = features[: min(len(groups), _MOST_REFERENCES)]
    squares = np.einsum("ij,ij->i", references, references)
    own = np.r_[groups, np.full(len(features) - len(groups), -1)]
    count, found, weights = min(_NEIGHBOURS, len(references) - 1), [], []
    for part in steps(len(features), _CELLS_PER_STEP // len(references)):
        nearness = (features[part] @ references.T - squares / 2) / max(squares.mean(), 1e-30)
        nearness[own[part, None] == groups[: len(references)]] = -np.inf
        found.append(np.argpartition(-nearness, count, axis=1)[:, :count].copy())
        weights.append(_CLOSENESS * np.take_along_axis(nearness, found[-1], axis=1))
    return Neighbours(np.vstack(found), np.vstack(weights))


def votes(neighbours: Neighbours, tags: Floats, beliefs: Floats) -> Floats:
    """Return the share of the neighbours with each tag. Those whose other tags agree count more."""
    shares = np.empty(beliefs.shape, dtype=np.float32)
    for part in steps(len(beliefs), 1 + _CELLS_PER_STEP // (_NEIGHBOURS * tags.shape[1])):
        rows = neighbours.rows[part]
        gaps = _TAG_DISTANCE * (beliefs[rows] - beliefs[part, None]) ** 2
        weights = (neighbours.log_weights[part] - gaps.sum(axis=2))[..., None] + gaps
        weights = np.exp(weights - weights.max(axis=1, keepdims=True).clip(min=-1e30))
        shares[part] = (weights * tags[rows]).sum(axis=1) / weights.sum(axis=1).clip(min=1e-30)
    return shares


def co_occurrence(residuals: Floats, count: int) -> Floats:
    """Predict how far each tag departs from its image's score, from how far the others do.

    One inverse gives every tag's ridge regression on all the others, and its leave-one-out form.
    """
    learnt = residuals[:count]
    gram = (learnt.T @ learnt).astype(np.float64) + _RESIDUAL_RIDGE * np.eye(learnt.shape[1])
    inverse = np.linalg.inv(gram).astype(np.float32)
    projected, diagonal = residuals @ inverse, np.diag(inverse)
    unexplained = projected / diagonal
    leverage = (projected[:count] * learnt).sum(axis=1, keepdims=True)
    unexplained[:count] /= (1 - leverage + projected[:count] ** 2 / diagonal).clip(min=0.05)
    return np.asarray(residuals - unexplained)
