"""Estimating each sample's true class and the noise process together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logit

from labelclean.arrays import Floats, Ints, one_hot, rows_by, softmax, sum_by
from labelclean.methods.contract import Problem, Records, Verdict
from labelclean.methods.folds import out_of_fold
from labelclean.methods.posterior.calibration import Calibration, fit_level
from labelclean.methods.posterior.transitions import NoiseShape
from labelclean.methods.ridge import STRENGTHS, HeldOutRidge
from labelclean.methods.separability import Screening, screen
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions

_ROUNDS = 6
_OPENING_STEPS = 2
_HELD_OUT_ROUNDS = 3
_SMOOTHEST = len(STRENGTHS) - 1
# The preference for sharp classes grows with the evidence, so weak features cannot run away.
_MOST_SHARPNESS, _SHARPNESS_PER_NAT = 0.015, 0.1
_SMALLEST_PROBABILITY = 1e-4
# Weak: not half way from always guessing the largest class to always being right.
_WEAK_BELOW = 0.5
_COLLAPSED_ABOVE = 0.99
# Given labels say little about which other class is right, so that choice is held less firmly.
_SUGGESTION_TEMPER = 0.5


def record(problem: Problem, trainer: Trainer, options: MethodOptions) -> Records:
    """Train only where there is nothing else to go on: fine-tuned features know the labels."""
    if problem.features is not None or problem.probabilities is not None:
        return {}
    return {"pred_probs": out_of_fold(problem, trainer, options.folds)}


def decide(
    problem: Problem, records: Records, options: MethodOptions, observer: Observer
) -> Verdict:
    """Flag the labels that are more likely wrong than right."""
    if problem.features is None and problem.probabilities is None:
        problem = replace(problem, probabilities=records["pred_probs"])
    points = problem.features
    if points is None:
        assert problem.probabilities is not None
        points = np.sqrt(problem.probabilities, dtype=np.float32)
        points -= points[: problem.train_count].mean(axis=0)
    with observer.progress("Judging labels", len(STRENGTHS) + _ROUNDS) as advance:
        labels = problem.train_labels
        ridge = HeldOutRidge(points[: problem.train_count], labels, problem.groups, advance)
        screening = screen(problem, ridge.held_out(one_hot(labels, problem.class_count)))
        if screening.blind:
            return screening.no_verdict(problem)
        prior, belief = _Estimation(problem, screening.merged, ridge, points).run(advance)
    verdict = _verdict(problem, screening, prior, belief)
    return screening.no_verdict(problem) if _collapsed(problem, verdict) else verdict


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

    def run(self, advance: Callable[[int], None]) -> tuple[Floats, Floats]:
        """Return p(class | image) and p(class | image, label) for every row."""
        train_count, fitted = self._problem.train_count, self._fitted
        labels = self._labels[fitted]
        targets = one_hot(self._labels[:train_count], self._class_count)
        for round_number in range(_ROUNDS):
            scores = self._with_supplied(self._ridge.held_out(targets)[:, fitted], fitted)
            units = np.sqrt(np.einsum("knc,knc->k", scores, scores) / len(fitted)) / 2 + 1e-12
            scores /= units[:, None, None]
            if round_number == 0:
                calibration, shape, sharpness = _opening(scores, labels)
            else:
                calibration = calibration.refit(scores, shape, sharpness, hold_level=False)
            logits = calibration.logits(scores)
            prior = softmax(logits)
            belief = shape.update(prior, calibration.level)
            if round_number < _ROUNDS - 1:
                shape = NoiseShape.learn(labels, prior, belief)
                targets[fitted] = _without_echo(belief, logits)
            advance(1)

        priors = one_hot(self._labels, self._class_count)
        beliefs = priors.copy()
        priors[fitted], beliefs[fitted] = prior, belief
        if len(others := np.arange(train_count, len(priors))):
            scores = self._ridge.predict(self._points[train_count:], targets)
            scores = self._with_supplied(scores, others) / units[:, None, None]
            priors[others] = softmax(calibration.logits(scores))
            splits = self._problem.splits[others]
            beliefs[others] = _judge_held_out(priors[others], self._labels[others], splits)
        return priors, beliefs

    def _with_supplied(self, scores: Floats, rows: Ints) -> Floats:
        if self._supplied is not None:
            scores = np.concatenate([scores, self._supplied[None, rows]])
        scores -= scores.mean(axis=2, keepdims=True)
        return scores


def _opening(scores: Floats, labels: Ints) -> tuple[Calibration, NoiseShape, float]:
    """Fit the first round with the level held, and return the sharpness that its evidence earns.

    Scores from noisy labels are blurred, so a free level would fall to zero and stay there.
    """
    kinds, count, class_count = scores.shape
    level = _anchored_level(scores[_SMOOTHEST], labels)
    calibration = Calibration.initial(kinds, class_count, level)
    shape = NoiseShape.uniform(labels, class_count)
    for step in range(_OPENING_STEPS + 1):
        calibration = calibration.refit(scores, shape, sharpness=0, hold_level=True)
        prior = softmax(calibration.logits(scores))
        if step < _OPENING_STEPS:
            shape = NoiseShape.learn(labels, prior, shape.update(prior, level))
    gain = shape.log_likelihood(prior, level) / count + _entropy(labels)
    return calibration, shape, min(_MOST_SHARPNESS, _SHARPNESS_PER_NAT * max(gain, 0))


def _anchored_level(scores: Floats, labels: Ints) -> float:
    """Start from how often the label differs from the prediction in the clearer half of the set."""
    class_count = scores.shape[1]
    margins = np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)[:, 0]
    disputed = (scores.argmax(axis=1) != labels)[margins >= np.median(margins)].mean()
    return float(logit(np.clip(disputed, 0.01, 0.9 * (class_count - 1) / class_count)))


def _entropy(labels: Ints) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-shares @ np.log(shares))


def _without_echo(belief: Floats, logits: Floats) -> Floats:
    """Remove from the beliefs, on average, their response to the scores that produced them.

    Otherwise a label sways its neighbours' beliefs, comes back in its own held-out score, and
    confirms itself. This is the Onsager correction of approximate message passing.
    """
    response = (np.diag(belief.sum(axis=0)) - belief.T @ belief) / len(belief)
    return np.asarray(belief - (logits - logits.mean(axis=0)) @ response)


def _judge_held_out(prior: Floats, labels: Ints, splits: Ints) -> Floats:
    """Give each split a noise process of its own: a test set is often cleaner than the rest."""
    belief = prior.copy()
    for rows in filter(len, rows_by(np.where(labels >= 0, splits, -1), int(splits.max()) + 1)):
        shape = NoiseShape.uniform(labels[rows], prior.shape[1])
        for _ in range(_HELD_OUT_ROUNDS):
            belief[rows] = shape.update(prior[rows], fit_level(prior[rows], shape))
            shape = NoiseShape.learn(labels[rows], prior[rows], belief[rows])
    return belief


def _collapsed(problem: Problem, verdict: Verdict) -> bool:
    """One class with random labels explains any data. Ending there shows only a lack of signal."""
    labels, flagged = problem.train_labels, verdict.flagged[: problem.train_count]
    others = labels != verdict.belief.sum(axis=0).argmax()
    return bool(flagged[others].mean() > _COLLAPSED_ABOVE)


def _verdict(problem: Problem, screening: Screening, prior: Floats, belief: Floats) -> Verdict:
    """Spread merged classes out again. Within one, the given label stands."""
    merged = screening.merged
    sizes = np.bincount(problem.train_labels, minlength=problem.class_count)
    shares = (sizes / np.bincount(merged, sizes)[merged]).astype(np.float32)
    rows = np.flatnonzero(problem.labels >= 0)
    labels = problem.labels[rows]
    kept = belief[rows, merged[labels]]
    belief[rows, merged[labels]] = 0
    tempered = belief**_SUGGESTION_TEMPER
    tempered *= (belief.sum(axis=1) / (tempered.sum(axis=1) + 1e-30))[:, None]
    spread, suggestions = belief[:, merged] * shares, tempered[:, merged] * shares
    spread[rows, labels] = suggestions[rows, labels] = kept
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
