"""Estimating each sample's true class and the noise process together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, one_hot, rows_by, softmax, sum_by
from labelclean.methods.contract import Problem, Verdict
from labelclean.methods.posterior.calibration import LOWEST_LEVEL, fit_level
from labelclean.methods.posterior.opening import Opening, clustered
from labelclean.methods.posterior.transitions import NoiseShape
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge
from labelclean.methods.separability import Screening, screen
from labelclean.runtime.observer import Observer

_ROUNDS = 6
_HELD_OUT_ROUNDS = 3
_ANY_RATE, _HEAVY_RATE, _CAUTIOUS_RATE = 0.9, 0.04, 0.02
_SMALLEST_PROBABILITY = 1e-4
# Weak: not half way from always guessing the largest class to always being right.
_WEAK_BELOW = 0.5
# A replaced label is not looked at again, so suggestions are held less firmly than beliefs.
_SUGGESTION_TEMPER = 0.6
# Errors gather at the edge of a class, whatever the probabilities say there.
_TYPICAL_SHARE, _ATYPICAL_CEILING, _NEGLIGIBLE_RIVAL = 0.75, 0.9, 1e-6


def estimate(problem: Problem, observer: Observer) -> Verdict:
    """Judge every sample by all the others, apart from its own copies."""
    points = problem.features
    if points is None:
        assert problem.probabilities is not None
        points = np.sqrt(problem.probabilities, dtype=np.float32)
        points -= points[: problem.train_count].mean(axis=0)
    with observer.progress("Judging labels", len(STRENGTHS) + _ROUNDS) as advance:
        labels = problem.train_labels
        ridge = HeldOutRidge(points[: problem.train_count], labels, problem.copies, advance)
        screening = screen(problem, ridge.held_out(one_hot(labels, problem.class_count)))
        if screening.blind:
            return screening.no_verdict(problem)
        estimation = _Estimation(problem, screening.merged, ridge, points)
        found = estimation.run(_ANY_RATE, advance)
        # Weak features can be read as a few sharp classes under heavy noise. That takes proof.
        unproven = found.rate > _HEAVY_RATE and not found.is_proven()
        if unproven:
            found = estimation.run(_CAUTIOUS_RATE, lambda steps: None)
    verdict = _verdict(problem, screening, found.prior, found.belief)
    return replace(verdict, weak=True) if unproven else verdict


@dataclass(frozen=True)
class _Estimate:
    prior: Floats  # p(class | image), for every row
    belief: Floats  # p(class | image, label)
    rate: float
    opening: Opening
    is_clustered: bool

    def is_proven(self) -> bool:
        return self.is_clustered or self.opening.proves_noise()


class _Estimation:
    """Expectation maximisation, over classes merged where they cannot be told apart."""

    def __init__(self, problem: Problem, merged: Ints, ridge: HeldOutRidge, points: Floats) -> None:
        self._problem, self._ridge, self._points = problem, ridge, points
        self._class_count = int(merged.max()) + 1
        self._labels = np.where(problem.labels >= 0, merged[problem.labels], -1)
        self._fitted = np.flatnonzero(problem.assessable[: problem.train_count])
        self._supplied = None
        if problem.probabilities is not None:
            joined = sum_by(merged, problem.probabilities.T, self._class_count).T
            self._supplied = np.log(joined + _SMALLEST_PROBABILITY, dtype=np.float32)

    def run(self, highest_rate: float, advance: Callable[[int], None]) -> _Estimate:
        """Alternate between the beliefs and the models behind them."""
        levels = (LOWEST_LEVEL, float(logit(highest_rate)))
        train_count, fitted = self._problem.train_count, self._fitted
        labels, trusted = self._labels[fitted], self._problem.trusted
        targets = one_hot(self._labels[:train_count], self._class_count)
        for round_number in range(_ROUNDS):
            scores = self._with_supplied(self._ridge.held_out(targets)[:, fitted], fitted)
            units = np.sqrt(np.einsum("knc,knc->k", scores, scores) / len(fitted)) / 2 + 1e-12
            scores /= units[:, None, None]
            if round_number == 0:
                opening = Opening.fit(scores, scores[len(STRENGTHS) - 1], labels, trusted[fitted])
                calibration, shape = opening.calibration, opening.shape
            if round_number > 0 or calibration.level > levels[1]:
                calibration = calibration.refit(scores, shape, opening.sharpness, levels)
            logits = calibration.logits(scores)
            prior = softmax(logits)
            belief = shape.update(prior, calibration.level)
            if round_number < _ROUNDS - 1:
                shape = shape.learn(prior, belief)
                targets[fitted] = np.where(
                    trusted[fitted, None], belief, _without_echo(belief, logits)
                )
            advance(1)

        is_clustered = clustered(scores[len(STRENGTHS) // 2])
        priors = one_hot(self._labels, self._class_count)
        beliefs = priors.copy()
        priors[fitted], beliefs[fitted] = prior, belief
        if len(others := np.arange(train_count, len(priors))):
            scores = self._ridge.predict(self._points[train_count:], targets)
            scores = self._with_supplied(scores, others) / units[:, None, None]
            priors[others] = softmax(calibration.logits(scores))
            splits = self._problem.splits[others]
            beliefs[others] = _judge_held_out(
                priors[others], self._labels[others], trusted[others], splits, levels
            )
        return _Estimate(priors, beliefs, float(expit(calibration.level)), opening, is_clustered)

    def _with_supplied(self, scores: Floats, rows: Ints) -> Floats:
        if self._supplied is not None:
            scores = np.concatenate([scores, self._supplied[None, rows]])
        scores -= scores.mean(axis=2, keepdims=True)
        return scores


def _without_echo(belief: Floats, logits: Floats) -> Floats:
    """Remove from the beliefs, on average, their response to the scores that produced them.

    Otherwise a label sways its neighbours' beliefs, comes back in its own held-out score, and
    confirms itself. This is the Onsager correction of approximate message passing.
    """
    response = (np.diag(belief.sum(axis=0)) - belief.T @ belief) / len(belief)
    return np.asarray(belief - (logits - logits.mean(axis=0)) @ response)


def _judge_held_out(
    prior: Floats, labels: Ints, trusted: Mask, splits: Ints, levels: tuple[float, float]
) -> Floats:
    """Give each split a noise process of its own: a test set is often cleaner than the rest."""
    belief = prior.copy()
    for rows in filter(len, rows_by(np.where(labels >= 0, splits, -1), int(splits.max()) + 1)):
        shape = NoiseShape.uniform(labels[rows], trusted[rows], prior.shape[1])
        for _ in range(_HELD_OUT_ROUNDS):
            belief[rows] = shape.update(prior[rows], fit_level(prior[rows], shape, levels))
            shape = shape.learn(prior[rows], belief[rows])
    return belief


def _verdict(problem: Problem, screening: Screening, prior: Floats, belief: Floats) -> Verdict:
    """Spread merged classes out again. Within one, the given label stands."""
    merged = screening.merged
    sizes = np.bincount(problem.train_labels, minlength=problem.class_count)
    shares = (sizes / np.bincount(merged, sizes)[merged]).astype(np.float32)
    rows = np.flatnonzero(problem.labels >= 0)
    labels = problem.labels[rows]
    kept = belief[rows, merged[labels]]
    belief[rows, merged[labels]] = 0
    spread = belief[:, merged] * shares
    spread[rows, labels] = kept
    suggestions = spread**_SUGGESTION_TEMPER
    suggestions /= suggestions.sum(axis=1, keepdims=True)
    unusual = _atypical(prior, problem.train_count) & (spread.argmax(axis=1) != problem.labels)
    suggestions[unusual] = suggestions[unusual].clip(max=_ATYPICAL_CEILING)
    # As a ratio in double precision, near-certain scores still rank.
    against = belief.sum(axis=1, dtype=np.float64)
    score = np.zeros(len(belief))
    score[rows] = against[rows] / (against[rows] + kept)

    fitted = np.flatnonzero(problem.assessable[: problem.train_count])
    prior = prior[fitted]
    guessing = prior.mean(axis=0).max()
    return Verdict(
        score=score,
        flagged=score > 0.5,
        belief=spread,
        suggestions=suggestions,
        held_out_accuracy=float(np.mean(prior.argmax(axis=1) == merged[problem.labels[fitted]])),
        weak=bool(prior.max(axis=1).mean() - guessing < _WEAK_BELOW * (1 - guessing)),
        alike=screening.alike,
    )


def _atypical(prior: Floats, train_count: int) -> Mask:
    """Mark the rows with a stronger rival than most training rows of their predicted class have."""
    predicted, rival = prior.argmax(axis=1), np.partition(prior, -2, axis=1)[:, -2]
    members = rows_by(predicted[:train_count], prior.shape[1])
    limits = np.array(
        [np.quantile(rival[rows], _TYPICAL_SHARE) if len(rows) else 0 for rows in members]
    )
    return np.asarray(rival > np.maximum(limits[predicted], _NEGLIGIBLE_RIVAL))
