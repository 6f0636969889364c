"""From beliefs to a verdict: scores, suggestions, and how far they can be relied on."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, one_hot, rows_by
from labelclean.methods.contract import Task, Verdict
from labelclean.methods.separability import Screening

# Weak: not half way from always guessing the largest class to always being right.
_WEAK_BELOW = 0.5
# A replaced label is not looked at again, so suggestions are held less firmly than beliefs.
_SUGGESTION_TEMPER = 0.6
# Errors gather at the edge of a class, whatever the probabilities say there.
_TYPICAL_SHARE, _ATYPICAL_CEILING, _NEGLIGIBLE_RIVAL = 0.75, 0.9, 1e-6


class Block(NamedTuple):
    """Some of a task's rows, over classes that are merged where they are alike."""

    rows: Ints
    prior: Floats  # p(class | image)
    belief: Floats  # p(class | image, label)


def verdict_of(
    task: Task, screening: Screening, blocks: Iterator[Block], advance: Callable[[int], None]
) -> Verdict:
    """Spread merged classes out again; within one, the given label stands.

    The first block holds the rows that the model was fitted on.
    """
    merged, fitted = screening.merged, next(blocks)
    sizes = np.bincount(task.train_labels, minlength=task.class_count)
    shares = (sizes / np.bincount(merged, sizes)[merged]).astype(np.float32)
    limits = _rival_limits(fitted.prior)
    spread, score = one_hot(task.labels, task.class_count), np.zeros(len(task.labels))
    suggestions = spread.copy()
    for rows, prior, belief in chain([fitted], blocks):
        labels = task.labels[rows]
        own = np.flatnonzero(labels >= 0)
        score[rows[own]] = doubt(belief[own], merged[labels[own]])
        kept = belief[own, merged[labels[own]]]
        belief[own, merged[labels[own]]] = 0
        belief = belief[:, merged] * shares
        belief[own, labels[own]] = kept
        unusual = (_rivals(prior) > limits[prior.argmax(axis=1)]) & (
            belief.argmax(axis=1) != labels
        )
        spread[rows], suggestions[rows] = belief, tempered(belief, unusual)
        advance(len(rows))
    predicted, sureness = fitted.prior.argmax(axis=1), float(fitted.prior.max(axis=1).mean())
    return Verdict(
        score=score,
        flagged=score > 0.5,
        belief=spread,
        suggestions=suggestions,
        held_out_accuracy=float(np.mean(predicted == merged[task.labels[fitted.rows]])),
        expected_error=1 - sureness,
        weak=is_weak(sureness, guessing=float(fitted.prior.mean(axis=0).max())),
        alike=screening.alike,
    )


def doubt(belief: Floats, columns: Ints) -> Floats:
    """Return the belief in all but these columns. In double precision, near-certain rows rank."""
    own = belief[np.arange(len(belief)), columns]
    against = np.sum(
        belief, axis=1, dtype=np.float64, where=np.arange(belief.shape[1]) != columns[:, None]
    )
    return np.asarray(against / (against + own))


def tempered(belief: Floats, unusual: Mask) -> Floats:
    """Return how sure each class would be as a new label."""
    suggestions = belief**_SUGGESTION_TEMPER
    suggestions /= suggestions.sum(axis=1, keepdims=True)
    suggestions[unusual] = suggestions[unusual].clip(max=_ATYPICAL_CEILING)
    return suggestions


def is_weak(sureness: float, guessing: float) -> bool:
    return sureness - guessing < _WEAK_BELOW * (1 - guessing)


def _rivals(prior: Floats) -> Floats:
    return np.partition(prior, -2, axis=1)[:, -2]


def _rival_limits(prior: Floats) -> Floats:
    """Return, for each class, a rival's chance that few of the rows predicted as it exceed."""
    rivals, members = _rivals(prior), rows_by(prior.argmax(axis=1), prior.shape[1])
    limits = [np.quantile(rivals[rows], _TYPICAL_SHARE) if len(rows) else 0 for rows in members]
    return np.array(limits).clip(min=_NEGLIGIBLE_RIVAL)
