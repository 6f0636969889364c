"""From beliefs to a verdict: scores, suggestions, and how far they can be relied on."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, one_hot, rows_by
from labelclean.methods.contract import OwnError, Task, Verdict
from labelclean.methods.separability import Screening

# Weak: not half way from always guessing the largest class to always being right.
_WEAK_BELOW = 0.5
_DOUBTFUL_ODDS, _LENIENCE, DOUBTFUL_SCORE = 30.0, 0.4, 0.25
# A replaced label is not looked at again, so suggestions are held less firmly than beliefs.
_SUGGESTION_TEMPER = 0.6
# Errors gather at the edge of a class, whatever the probabilities say there.
_TYPICAL_SHARE, _ATYPICAL_CEILING, _NEGLIGIBLE_RIVAL = 0.75, 0.9, 1e-6


class Block(NamedTuple):
    """Some of a task's rows, over classes that are merged where they are alike."""

    rows: Ints
    prior: Floats  # p(class | image)
    belief: Floats  # p(class | image, label)

    def only(self, kept: Mask) -> Block:
        return Block(self.rows[kept], self.prior[kept], self.belief[kept])

    @staticmethod
    def joined(blocks: list[Block]) -> Block:
        return Block(*map(np.concatenate, zip(*blocks, strict=True)))


def verdict_of(
    task: Task,
    screening: Screening,
    blocks: Iterator[Block],
    own_error: OwnError,
) -> Verdict:
    """Spread merged classes out again; within one, the given label stands.

    The first block holds the rows that the model was fitted on. A later one may revise rows,
    but the disputes stay those of the first model, since `own_error` is that model's.
    """
    merged, fitted = screening.merged, next(blocks)
    sizes = np.bincount(task.train_labels, minlength=task.class_count)
    shares = (sizes / np.bincount(merged, sizes)[merged]).astype(np.float32)
    limits = _rival_limits(fitted.prior)
    spread, (score, against) = (
        one_hot(task.labels, task.class_count),
        np.zeros((2, len(task.labels))),
    )
    suggestions, (disputed, seen) = spread.copy(), np.zeros((2, len(score)), dtype=bool)
    for rows, prior, belief in chain([fitted], blocks):
        labels = task.labels[rows]
        own = np.flatnonzero(labels >= 0)
        columns = merged[labels[own]]
        score[rows[own]] = error_probability(belief[own], columns)
        against[rows[own]] = odds_against(prior[own], columns)
        disputed[rows] = np.where(seen[rows], disputed[rows], against[rows] > 1)
        seen[rows] = True
        kept = belief[own, columns]
        belief[own, columns] = 0
        belief = belief[:, merged] * shares
        belief[own, labels[own]] = kept
        unusual = (_rivals(prior) > limits[prior.argmax(axis=1)]) & (
            belief.argmax(axis=1) != labels
        )
        spread[rows], suggestions[rows] = belief, tempered(belief, unusual)
    # The disputes that are put down neither to noise nor to the model's likely errors.
    excused = np.mean((disputed * (1 - score) * ~task.trusted)[fitted.rows])
    unexplained = max(0, 1 - own_error.likely / (float(excused) + 1e-9))
    return Verdict(
        score=score,
        flagged=score > 0.5,
        doubtful=is_doubtful(score, against, unexplained),
        disputed=disputed,
        own_error=own_error,
        belief=spread,
        suggestions=suggestions,
        held_out_accuracy=float(np.mean(~disputed[fitted.rows])),
        weak=is_weak(fitted.prior, guessing=float(fitted.prior.mean(axis=0).max())),
        alike=screening.alike,
    )


def error_probability(belief: Floats, columns: Ints) -> Floats:
    """Return the belief in all but these columns. In double precision, near-certain rows rank."""
    own = belief[np.arange(len(belief)), columns]
    against = np.sum(
        belief, axis=1, dtype=np.float64, where=np.arange(belief.shape[1]) != columns[:, None]
    )
    return np.asarray(against / (against + own))


def odds_against(prior: Floats, columns: Ints) -> Floats:
    """Return how many times likelier than these columns the image makes its best class."""
    return np.asarray(prior.max(axis=1) / (prior[np.arange(len(prior)), columns] + 1e-30))


def is_doubtful(score: Floats, against: Floats, unexplained: float = 0) -> Mask:
    """Show a label that the image speaks against, so that a low estimate cannot hide it.

    The larger the `unexplained` share of the disputes, the lower the odds that it takes.
    """
    odds = _DOUBTFUL_ODDS ** (1 - _LENIENCE * unexplained)
    return np.asarray((against > odds) | ((score > DOUBTFUL_SCORE) & (against > 1)))


def tempered(belief: Floats, unusual: Mask) -> Floats:
    """Return how sure each class would be as a new label."""
    suggestions = belief**_SUGGESTION_TEMPER
    suggestions /= suggestions.sum(axis=1, keepdims=True)
    suggestions[unusual] = suggestions[unusual].clip(max=_ATYPICAL_CEILING)
    return suggestions


def is_weak(prior: Floats, guessing: float) -> bool:
    return float(prior.max(axis=1).mean()) - guessing < _WEAK_BELOW * (1 - guessing)


def _rivals(prior: Floats) -> Floats:
    return np.partition(prior, -2, axis=1)[:, -2]


def _rival_limits(prior: Floats) -> Floats:
    """Return, for each class, a rival's chance that few of the rows predicted as it exceed."""
    rivals, members = _rivals(prior), rows_by(prior.argmax(axis=1), prior.shape[1])
    limits = [np.quantile(rivals[rows], _TYPICAL_SHARE) if len(rows) else 0 for rows in members]
    return np.array(limits).clip(min=_NEGLIGIBLE_RIVAL)
