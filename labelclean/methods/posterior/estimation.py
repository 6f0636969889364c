"""Estimating each sample's true class and the noise process together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from labelclean.arrays import Floats, Ints, one_hot, rows_by, softmax, sum_by
from labelclean.methods.contract import OwnError, Task, Verdict
from labelclean.methods.posterior.fitting import (
    CALIBRATION,
    NOISE,
    ROWS_FITTED,
    Objective,
    fit,
)
from labelclean.methods.posterior.model import LARGEST_GAP, Inference, LabelModel, Labels, units_of
from labelclean.methods.posterior.own_error import (
    clear_disputes,
    estimate_own_error,
    families,
    fitted_on_predictions,
    own_error_of_probabilities,
)
from labelclean.methods.posterior.second_look import with_second_look
from labelclean.methods.posterior.verdicts import Block, verdict_of
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge
from labelclean.methods.separability import screen
from labelclean.runtime.observer import Observer
from labelclean.streaming import Rows, select

_ROUNDS, _PAIR_STEPS = 6, 2
_OWN_ERROR_SLACK = 1.25
_ZERO_PROBABILITY = (1e-37, 1e-4)  # what a probability of 0 may stand for


class Estimate(NamedTuple):
    verdict: Verdict
    # Gives (learnt rows, classes) p(class | image), with other rows held out together.
    prior_without: Callable[[Ints], Floats] | None = None


def estimate(task: Task, observer: Observer) -> Estimate:
    """Judge every sample by the others, apart from its own copies."""
    points = task.features
    if points is None:
        assert task.probabilities is not None
        roots = np.sqrt(task.probabilities, dtype=np.float32)
        roots -= roots[: task.train_count].mean(axis=0)
        points = roots
    with observer.progress("Judging labels", len(STRENGTHS) + _ROUNDS) as advance:
        learnt = task.learnt_part()
        labels = learnt.train_labels
        ridge = HeldOutRidge(select(points, np.arange(len(labels))), labels, learnt.copies, advance)
        first_scores = ridge.held_out(one_hot(labels, task.class_count))
        screening = screen(learnt, first_scores)
        if screening.blind:
            return Estimate(screening.no_verdict(task))
        estimation = _Estimation(task, screening.merged, ridge, points, first_scores)
        found = estimation.run(advance)
    blocks, own_error = _counted(estimation.blocks(found), task, observer), estimation.own_error
    if task.second_view is not None:
        merged_labels = np.append(screening.merged, -1)[task.labels]
        blocks = with_second_look(task, task.second_view, merged_labels, blocks, own_error)
    verdict = verdict_of(task, screening, blocks, own_error)
    return Estimate(verdict, partial(estimation.prior_without, found))


def _counted(blocks: Iterator[Block], task: Task, observer: Observer) -> Iterator[Block]:
    with observer.progress("Scoring labels", len(task.labels)) as advance:
        for block in blocks:
            yield block
            advance(len(block.rows))


@dataclass(frozen=True)
class _Fit:
    """The models after a round, and what they make of the rows that they were fitted on."""

    targets: Floats  # that the scores came from
    units: Floats  # of each kind of score
    model: LabelModel
    found: Inference


class _Estimation:
    """Expectation maximisation, over classes merged where they cannot be told apart."""

    def __init__(
        self, task: Task, merged: Ints, ridge: HeldOutRidge, points: Rows, first_scores: Floats
    ) -> None:
        self._task, self._ridge, self._points, self._merged = task, ridge, points, merged
        self._class_count, learnt_count = int(merged.max()) + 1, first_scores.shape[1]
        to_merged = np.append(merged, -1)
        self._labels, self._given = to_merged[task.labels], to_merged[task.original_labels]
        self._label_targets = one_hot(self._labels[:learnt_count], self._class_count)
        self._fitted = np.flatnonzero(task.assessable[:learnt_count])
        # A dropped sample is not learnt from, but its label still shows what the noise is like.
        is_dropped = (self._labels < 0) & (self._given >= 0) & (task.splits == task.splits[0])
        self._dropped = np.flatnonzero(is_dropped)
        scores = first_scores @ one_hot(merged, self._class_count)
        refitted = fitted_on_predictions(ridge, scores)
        if task.probabilities is not None:  # a 0 is less than any that rounding has left
            smallest = np.min(task.probabilities, where=task.probabilities > 0, initial=1)
            self._zero = float(np.clip(smallest / 2, *_ZERO_PROBABILITY))
        if task.features is None:
            self.own_error = own_error_of_probabilities(self._supplied(self._fitted))
        else:
            self.own_error = estimate_own_error(scores, refitted, self._labels[:learnt_count])
        self._families = families(refitted)

    def run(self, advance: Callable[[int], None]) -> _Fit:
        """Alternate between the beliefs and the models behind them."""
        labels = self._labels_of(np.concatenate([self._fitted, self._dropped]))
        targets = self._label_targets
        for round_number in range(_ROUNDS):
            scores = self._held_out_scores(targets)
            units = units_of(scores)
            scores /= units
            if round_number == 0:
                model, labels = _first_fit(scores, labels, self.own_error)
            else:
                model = fit(model, scores, labels, own_error=self.own_error)
            logits = model.logits(scores)
            found = model.infer(logits, labels)
            if round_number < _ROUNDS - 1:
                targets = self._targets(found.belief, logits, model.resemblance)
                model, labels = model.with_pairs_counted(found, labels)
            advance(1)
        return _Fit(targets, units, model, found)

    def blocks(self, last: _Fit) -> Iterator[Block]:
        """Yield the fitted rows, and then the others, a few thousand at a time."""
        count, task, start = len(self._fitted), self._task, len(last.targets)
        yield Block(self._fitted, last.found.prior[:count], last.found.belief[:count])
        if start == len(self._labels):
            return
        predict = self._ridge.predictor(last.targets)
        # Training rows that were not learnt from come first, and those without a label last.
        kinds = np.where(np.arange(len(self._labels)) < task.train_count, 0, task.splits + 1)
        kinds = np.where(self._labels >= 0, kinds, kinds.max() + 1)[start:]
        for kind, members in enumerate(rows_by(kinds, int(kinds.max()) + 1)):
            parts = np.array_split(members + start, len(members) // ROWS_FITTED + 1)
            for rows in filter(len, parts):
                scores = self._completed(predict(select(self._points, rows)), rows) / last.units
                logits, labels = last.model.logits(scores), self._labels_of(rows)
                if self._labels[rows[0]] < 0:
                    prior = softmax(logits)
                    yield Block(rows, prior, prior.copy())
                    continue
                model = last.model
                if kind > 0:
                    model, labels = _with_own_noise(model, scores, labels)
                found = model.infer(logits, labels)
                yield Block(rows, found.prior, found.belief)

    def prior_without(self, last: _Fit, groups: Ints) -> Floats:
        """Score the learnt rows as if their whole groups had been left out."""
        rows = np.arange(len(last.targets))
        scores = self._completed(self._ridge.regrouped(groups[rows]).held_out(last.targets), rows)
        return softmax(last.model.logits(scores / last.units))[:, self._merged]

    def _labels_of(self, rows: Ints) -> Labels:
        return Labels(self._given[rows], np.where(self._task.trusted[rows], self._labels[rows], -1))

    def _targets(self, belief: Floats, logits: Floats, resemblance: float) -> Floats:
        """Return what the next scores are fitted on: the beliefs, and any decision as it is."""
        targets, labels = self._label_targets.copy(), self._labels[self._fitted]
        undecided = np.where(self._task.trusted[self._fitted], -1, labels)
        for rows in filter(len, rows_by(undecided, self._class_count)):
            targets[self._fitted[rows]] = _without_echo(belief[rows], logits[rows])
        # Under resemblance, beliefs near a border follow the model. The label keeps it in check.
        return targets + np.float32(resemblance) * (self._label_targets - targets)

    def _held_out_scores(self, targets: Floats) -> Floats:
        scores = self._ridge.held_out(targets)[:, self._fitted]
        if len(self._dropped):
            predicted = self._ridge.predictor(targets)(select(self._points, self._dropped))
            scores = np.concatenate([scores, predicted], axis=1)
        return self._completed(scores, np.concatenate([self._fitted, self._dropped]))

    def _completed(self, scores: Floats, rows: Ints) -> Floats:
        """Add to the ridge's scores those of the families, and the user's probabilities."""
        kinds = list(scores)
        if 0 < self._families.max() < self._class_count - 1:
            kinds.append(sum_by(self._families, scores[-1].T, self._class_count)[self._families].T)
        if self._task.probabilities is not None:
            kinds.append(np.log(self._supplied(rows) + self._zero, dtype=np.float32))
        scores = np.stack(kinds)
        scores -= scores.mean(axis=2, keepdims=True)
        return scores

    def _supplied(self, rows: Ints) -> Floats:
        assert self._task.probabilities is not None
        return sum_by(self._merged, self._task.probabilities[rows].T, self._class_count).T


def _first_fit(scores: Floats, labels: Labels, own_error: OwnError) -> tuple[LabelModel, Labels]:
    """Start from two readings of the disputed labels, and keep the more probable result.

    One has little noise, spread evenly: the rate of disputes in the clearer half of the set. In
    the other, every disputed label is wrong. A fit stays with whichever reading it starts near.
    """
    (kinds, _, class_count), smoothest = scores.shape, scores[len(STRENGTHS) - 1]
    rate = np.clip(clear_disputes(smoothest, labels.given), 0.01, 0.9 * (1 - 1 / class_count))
    even = LabelModel.initial(kinds, class_count, float(logit(rate)))
    certain = LARGEST_GAP * one_hot(smoothest.argmax(axis=1), class_count)
    fits = []
    for model, counted in (
        (even, labels),
        even.with_pairs_counted(even.infer(certain, labels), labels),
    ):
        model, counted = _fit_with_pairs(model, scores, counted, CALIBRATION)
        fits.append((fit(model, scores, counted, own_error=own_error), counted))
    # The model's own errors fall on a few pairs too. Taking one for noise must gain over a nat.
    most = _OWN_ERROR_SLACK * own_error.likely * min(len(smoothest), ROWS_FITTED)
    objectives = [Objective(model, scores, counted, own_error) for model, counted in fits]
    losses = [each(each.start)[0] - min(each.excused(), most) for each in objectives]
    return fits[int(np.argmin(losses))]


def _with_own_noise(model: LabelModel, scores: Floats, labels: Labels) -> tuple[LabelModel, Labels]:
    """Give a split a noise process of its own: a test set is often cleaner than the rest."""
    uniform = replace(model, level=-2, resemblance=0, pair_factors=np.ones_like(model.pair_factors))
    return _fit_with_pairs(uniform, scores, labels, NOISE)


def _fit_with_pairs(
    model: LabelModel, scores: Floats, labels: Labels, free: frozenset[str]
) -> tuple[LabelModel, Labels]:
    for _ in range(_PAIR_STEPS):
        model = fit(model, scores, labels, free)
        model, labels = model.with_pairs_counted(model.infer(model.logits(scores), labels), labels)
    return fit(model, scores, labels, free), labels


def _without_echo(belief: Floats, logits: Floats) -> Floats:
    """Remove from one label's beliefs their average response to the scores that produced them.

    Otherwise a label sways its neighbours' beliefs, comes back in its own held-out score, and
    confirms itself. This is the Onsager correction of approximate message passing.
    """
    centred = logits - logits.mean(axis=0)
    response = centred * belief.sum(axis=0) - np.linalg.multi_dot([centred, belief.T, belief])
    return np.asarray(belief - response / len(belief))
