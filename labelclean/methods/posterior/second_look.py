"""Judging the uncertain labels again, through a stronger and costlier view of their images.

The noise process stays as the first look found it. Only p(class | image) is replaced.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, join_groupings, one_hot, rows_by, softmax
from labelclean.methods.contract import OwnError, SecondView, Task
from labelclean.methods.indexing import fit_scaler
from labelclean.methods.posterior.model import units_of
from labelclean.methods.posterior.verdicts import Block, is_doubtful, odds_against
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge

# Whatever its share, a split may have the first number of looks, and never over the second.
_LOOK_BOUNDS = (1_200, 10_000)
_FEWEST_REFERENCES, _FEWEST_PER_CLASS, _REFERENCES_PER_LOOK = 200, 4, 1 / 6
_FEWEST_MISTAKES = 2.0
_SMALL_ERROR, _CAUTION_POWER = 0.01, 1.4
_ROUNDS = 8
# The prior on the weights of the first look's logits and the second's scores.
_USUAL_WEIGHTS, _WEIGHT_DEVIATIONS = np.array([0.4, 4.0]), np.array([0.5, 3.0])
# The fit takes look-alike mistakes for its own errors, and so trusts the scores too little.
_SHARPENING = np.array([1, 1.5])


class _Doubts(NamedTuple):
    """For each row of a task, what the first look leaves open."""

    risk: Floats  # the chance that flagging it, or not, is a mistake
    error: Floats  # the chance that its label is wrong
    is_doubtful: Mask


def with_second_look(
    task: Task, view: SecondView, labels: Ints, blocks: Iterator[Block], own_error: OwnError
) -> Iterator[Block]:
    """Yield the blocks, and then one that revises some of their rows.

    The first block holds the rows that are learnt from. `labels` are over the blocks' classes.
    """
    first = next(blocks)
    fitted = Block(first.rows, first.prior, first.belief.copy())
    # Under look-alike mistakes a model blames the labels for its own errors, and is too sure.
    expected = float(np.mean(1 - fitted.prior.max(axis=1)))
    overconfidence = (own_error.likely + _SMALL_ERROR) / (expected + _SMALL_ERROR)
    caution = max(overconfidence, 1) ** _CAUTION_POWER
    doubts = _Doubts(np.zeros(len(labels)), np.zeros(len(labels)), np.zeros(len(labels), bool))
    _note(doubts, fitted, task, labels, caution)
    yield first
    held_out = []
    for block in blocks:
        _note(doubts, block, task, labels, caution)
        held_out.append(block.only(_is_open(doubts, block.rows, view)))
        yield block

    uncertain, wanted = _choose(doubts, task.splits, view)
    if not wanted.any():
        return
    stands_for = _with_references(fitted.belief.argmax(axis=1), uncertain[fitted.rows])
    learnt = fitted.only(stands_for > 0)
    looked = Block.joined([learnt, *(block.only(wanted[block.rows]) for block in held_out)])
    features = view.embed(looked.rows, int(wanted.sum()))
    if features is not None:
        revised = _judged(task, labels, looked, features, stands_for[stands_for > 0])
        yield revised.only(wanted[looked.rows])


def _note(doubts: _Doubts, block: Block, task: Task, labels: Ints, caution: float) -> None:
    """Enter a block's rows, but for those that are not judged or that a person has settled."""
    rows, prior, belief = block.only(task.assessable[block.rows] & ~task.trusted[block.rows])
    error = 1 - belief[np.arange(len(rows)), labels[rows]]
    doubts.error[rows] = error
    doubts.risk[rows] = expit(-np.abs(logit(error.clip(0, 1))) / caution)
    doubts.is_doubtful[rows] = is_doubtful(error, odds_against(prior, labels[rows])) & (error < 0.5)


def _is_open(doubts: _Doubts, rows: Ints, view: SecondView) -> Mask:
    return (doubts.risk[rows] > view.least_risk) | doubts.is_doubtful[rows]


def _choose(doubts: _Doubts, splits: Ints, view: SecondView) -> tuple[Mask, Mask]:
    """Return each split's most uncertain rows, and those of the splits where a look would pay."""
    uncertain, wanted = np.zeros((2, len(splits)), dtype=bool)
    for rows in filter(len, rows_by(splits, splits.max() + 1)):
        open_rows = rows[_is_open(doubts, rows, view)]
        urgency = np.maximum(doubts.risk[open_rows], view.least_risk)
        most = int(np.clip(view.most_share * len(rows), *_LOOK_BOUNDS))
        chosen = open_rows[np.argsort(-urgency, kind="stable")[:most]]
        tolerated = max(view.tolerated_share * float(doubts.error[rows].sum()), _FEWEST_MISTAKES)
        uncertain[chosen], wanted[chosen] = True, doubts.risk[open_rows].sum() > tolerated
    return uncertain, wanted


def _with_references(believed: Ints, uncertain: Mask) -> Floats:
    """Add a few certain rows of each class. Return how many rows each stands for, or 0.

    Rows are in the order of their hashes, so the choice is fair, and added samples hardly move it.
    """
    count = max(_FEWEST_REFERENCES, _REFERENCES_PER_LOOK * uncertain.sum())
    per_class = max(round(count / len(np.unique(believed))), _FEWEST_PER_CLASS)
    stands_for = uncertain.astype(float)
    for rows in filter(len, rows_by(np.where(uncertain, -1, believed), believed.max() + 1)):
        stands_for[rows[:per_class]] = max(len(rows) / per_class, 1)
    return stands_for


def _judged(task: Task, labels: Ints, looked: Block, features: Floats, stands_for: Floats) -> Block:
    """Learn from the first rows, which are all in `stands_for`, and judge every row."""
    (rows, prior, belief), learnt = looked, slice(len(stands_for))
    scaled, _ = fit_scaler(features[learnt].copy(), each_column=True)
    points, given = scaled(features), labels[rows[learnt]]
    copies = join_groupings(task.copies[rows[learnt]])
    ridge = HeldOutRidge(points[learnt], given, copies, strengths=STRENGTHS[1:2])
    likelihood = belief / (prior.astype(np.float64) + 1e-30)  # of the label, by class
    first_logits = np.log(prior + 1e-30)
    # Half of the start is the labels, or the first look's errors would be learnt as they are.
    targets = (one_hot(given, prior.shape[1]) + belief[learnt]) / 2
    for _ in range(_ROUNDS):
        scores = ridge.held_out(targets)
        if len(rows) > len(given):
            predicted = ridge.predictor(targets)(points[len(given) :])
            scores = np.concatenate([scores, predicted], axis=1)
        scores -= scores.mean(axis=2, keepdims=True)
        kinds = np.stack([first_logits, *scores / units_of(scores[:, learnt])])
        weights = _weights(kinds[:, learnt], likelihood[learnt], stands_for)
        prior = softmax(np.tensordot(_SHARPENING * weights, kinds, 1))
        belief = prior * likelihood
        belief /= belief.sum(axis=1, keepdims=True)
        targets = belief[learnt].astype(np.float32)
    return Block(rows, prior.astype(np.float32), belief.astype(np.float32))


def _weights(kinds: Floats, likelihood: Floats, stands_for: Floats) -> Floats:
    """Weigh the two looks so that the labels are most probable. A look that is no help gets none.

    The uncertain rows alone would make both look bad, since their labels are the disputed ones.
    """

    def loss(weights: Floats) -> tuple[float, Floats]:
        prior = softmax(np.tensordot(weights, kinds, 1))
        joint = prior * likelihood + 1e-300
        evidence, offset = joint.sum(axis=1), (weights - _USUAL_WEIGHTS) / _WEIGHT_DEVIATIONS
        slope = (prior - joint / evidence[:, None]) * stands_for[:, None]
        return (
            float(offset @ offset / 2 - stands_for @ np.log(evidence)),
            np.einsum("knc,nc->k", kinds, slope) + offset / _WEIGHT_DEVIATIONS,
        )

    return np.asarray(minimize(loss, _USUAL_WEIGHTS, jac=True, bounds=[(0, None)] * 2).x)
