"""Estimating each sample's true class and the noise process together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, one_hot, rows_by, softmax, sum_by
from labelclean.methods.contract import Task, Verdict
from labelclean.methods.posterior.calibration import (
    LOWEST_LEVEL,
    ROWS_FITTED,
    Calibration,
    fit_level,
)
from labelclean.methods.posterior.opening import Opening, clustered
from labelclean.methods.posterior.resemblance import Resemblance, stark_share
from labelclean.methods.posterior.transitions import NoiseShape
from labelclean.methods.posterior.verdicts import Block, verdict_of
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge
from labelclean.methods.separability import screen
from labelclean.runtime.observer import Observer

_ROUNDS, _RESEMBLANCE_ROUNDS, _HELD_OUT_ROUNDS = 6, 4, 3
_ANY_RATE, _HEAVY_RATE, _CAUTIOUS_RATE = 0.9, 0.04, 0.02
_SMALLEST_PROBABILITY = 1e-4
# Near a border, beliefs now follow the model. Some of the label keeps its errors from settling.
_LABEL_SHARE = 0.5
_WIDE_GAP = 2.5


def estimate(task: Task, observer: Observer) -> Verdict:
    """Judge every sample by the others, apart from its own copies."""
    points = task.features
    if points is None:
        assert task.probabilities is not None
        points = np.sqrt(task.probabilities, dtype=np.float32)
        points -= points[: task.train_count].mean(axis=0)
    with observer.progress("Judging labels", len(STRENGTHS) + _ROUNDS) as advance:
        learnt = task.learnt_part()
        labels = learnt.train_labels
        ridge = HeldOutRidge(points[: len(labels)], labels, learnt.copies, advance)
        first_scores = ridge.held_out(one_hot(labels, task.class_count))
        screening = screen(learnt, first_scores)
        if screening.blind:
            return screening.no_verdict(task)
        estimation = _Estimation(task, len(labels), screening.merged, ridge, points)
        found = estimation.run(_ANY_RATE, advance)
        pulled = estimation.with_resemblance(found, stark_share(first_scores[-1], labels))
        # Weak features can be read as a few sharp classes under heavy noise. That takes proof.
        is_heavy = expit(found.calibration.level) > _HEAVY_RATE
        unproven = pulled is None and is_heavy and not found.is_proven()
        found = estimation.run(_CAUTIOUS_RATE, lambda steps: None) if unproven else pulled or found
    with observer.progress("Scoring labels", len(points)) as advance:
        verdict = verdict_of(task, screening, estimation.blocks(found), advance)
    return replace(verdict, weak=True) if unproven else verdict


@dataclass(frozen=True)
class _Fit:
    """The models after a round, and what they make of the rows that they were fitted on."""

    targets: Floats  # that the scores came from
    scores: Floats
    units: Floats  # of each kind of score
    calibration: Calibration
    noise: NoiseShape | Resemblance
    belief: Floats  # p(class | image, label)
    levels: tuple[float, float]
    opening: Opening

    def is_proven(self) -> bool:
        return clustered(self.scores[len(STRENGTHS) // 2]) or self.opening.proves_noise()


class _Estimation:
    """Expectation maximisation, over classes merged where they cannot be told apart."""

    def __init__(
        self, task: Task, learnt_count: int, merged: Ints, ridge: HeldOutRidge, points: Floats
    ) -> None:
        self._problem, self._ridge, self._points, self._merged = task, ridge, points, merged
        self._class_count, self._learnt_count = int(merged.max()) + 1, learnt_count
        self._labels = np.where(task.labels >= 0, merged[task.labels], -1)
        self._fitted = np.flatnonzero(task.assessable[:learnt_count])
        self._given = self._labels[self._fitted], task.trusted[self._fitted]

    def run(self, highest_rate: float, advance: Callable[[int], None]) -> _Fit:
        """Alternate between the beliefs and the models behind them."""
        levels = (LOWEST_LEVEL, float(logit(highest_rate)))
        targets = one_hot(self._labels[: self._learnt_count], self._class_count)
        for round_number in range(_ROUNDS):
            scores, units = self._scores(targets)
            if round_number == 0:
                opening = Opening.fit(scores, scores[len(STRENGTHS) - 1], *self._given)
                calibration, shape = opening.calibration, opening.shape
            if round_number > 0 or calibration.level > levels[1]:
                calibration = calibration.refit(scores, shape, opening.sharpness, levels)
            logits = calibration.logits(scores)
            prior = softmax(logits)
            belief = shape.update(prior, calibration.level)
            if round_number < _ROUNDS - 1:
                shape, targets = shape.learn(prior, belief), self._targets(belief, logits)
            advance(1)
        return _Fit(targets, scores, units, calibration, shape, belief, levels, opening)

    def with_resemblance(self, fit: _Fit, stark: float) -> _Fit | None:
        """Go on under mistakes that depend on the image, if the labels show that they do."""
        scores, given = fit.scores, one_hot(self._labels[: self._learnt_count], self._class_count)
        # Across a wide gap the labels cannot tell blur from pull, but the gap itself can.
        sharpness = fit.opening.sharpness * clustered(scores[len(STRENGTHS) - 1], _WIDE_GAP)
        repeats = self._learnt_count / len(np.unique(self._problem.copies[: self._learnt_count]))
        model = Resemblance.detect(fit.calibration, scores, *self._given, sharpness, repeats, stark)
        if model is None:
            return None
        for _ in range(_RESEMBLANCE_ROUNDS):
            logits = model.calibration.logits(scores)
            targets = self._targets(model.belief(logits, *self._given), logits)
            targets += _LABEL_SHARE * (given - targets)
            scores, units = self._scores(targets)
            model = model.refit(scores, *self._given)[0]
        belief = model.belief(model.calibration.logits(scores), *self._given)
        return _Fit(
            targets, scores, units, model.calibration, model, belief, fit.levels, fit.opening
        )

    def blocks(self, fit: _Fit) -> Iterator[Block]:
        """Yield the fitted rows, and then the others, a few thousand at a time."""
        yield Block(self._fitted, softmax(fit.calibration.logits(fit.scores)), fit.belief)
        task, start = self._problem, self._learnt_count
        if start == len(self._labels):
            return
        predict = self._ridge.predictor(fit.targets)
        # Training rows that were not learnt from come first, and those without a label last.
        kinds = np.where(np.arange(len(self._labels)) < task.train_count, 0, task.splits + 1)
        kinds = np.where(self._labels >= 0, kinds, kinds.max() + 1)[start:]
        for kind, members in enumerate(rows_by(kinds, int(kinds.max()) + 1)):
            parts = np.array_split(members + start, len(members) // ROWS_FITTED + 1)
            for rows in filter(len, parts):
                scores = self._with_supplied(predict(self._points[rows]), rows)
                logits = fit.calibration.logits(scores / fit.units)
                prior, given = softmax(logits), (self._labels[rows], task.trusted[rows])
                if given[0][0] < 0:
                    belief = prior.copy()
                elif kind > 0:
                    belief = _under_own_noise(prior, *given, fit.levels)
                elif isinstance(fit.noise, Resemblance):
                    belief = fit.noise.belief(logits, *given)
                else:
                    belief = fit.noise.seen_by(*given).update(prior, fit.calibration.level)
                yield Block(rows, prior, belief)

    def _scores(self, targets: Floats) -> tuple[Floats, Floats]:
        scores = self._with_supplied(self._ridge.held_out(targets)[:, self._fitted], self._fitted)
        units = units_of(scores)
        return np.divide(scores, units, out=scores), units

    def _targets(self, belief: Floats, logits: Floats) -> Floats:
        targets = one_hot(self._labels[: self._learnt_count], self._class_count)
        targets[self._fitted] = np.where(
            self._given[1][:, None], belief, _without_echo(belief, logits)
        )
        return targets

    def _with_supplied(self, scores: Floats, rows: Ints) -> Floats:
        if self._problem.probabilities is not None:
            joined = sum_by(self._merged, self._problem.probabilities[rows].T, self._class_count).T
            supplied = np.log(joined + _SMALLEST_PROBABILITY, dtype=np.float32)
            scores = np.concatenate([scores, supplied[None]])
        scores -= scores.mean(axis=2, keepdims=True)
        return scores


def units_of(scores: Floats) -> Floats:
    """Return what to divide (kinds, n, classes) scores by, for every kind to have one size."""
    sizes = np.sqrt(np.einsum("knc,knc->k", scores, scores) / scores.shape[1])
    return np.asarray(sizes[:, None, None] / 2 + 1e-12)


def _without_echo(belief: Floats, logits: Floats) -> Floats:
    """Remove from the beliefs, on average, their response to the scores that produced them.

    Otherwise a label sways its neighbours' beliefs, comes back in its own held-out score, and
    confirms itself. This is the Onsager correction of approximate message passing.
    """
    response = (np.diag(belief.sum(axis=0)) - belief.T @ belief) / len(belief)
    return np.asarray(belief - (logits - logits.mean(axis=0)) @ response)


def _under_own_noise(
    prior: Floats, labels: Ints, trusted: Mask, levels: tuple[float, float]
) -> Floats:
    """Give a split a noise process of its own: a test set is often cleaner than the rest."""
    shape = NoiseShape.uniform(labels, trusted, prior.shape[1])
    for _ in range(_HELD_OUT_ROUNDS):
        belief = shape.update(prior, fit_level(prior, shape, levels))
        shape = shape.learn(prior, belief)
    return belief
