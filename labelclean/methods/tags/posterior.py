"""From scores to the chance that each image shows each tag. Arrays are (rows, tags)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Mask
from labelclean.methods.tags.calibration import Calibration, Prior, calibrate, rate_priors
from labelclean.streaming import steps

_MOST_FITTED_CELLS = 1_500_000
# The prior on the share of tags that are forgotten. Half as many are expected to be invented.
_USUAL_RATE, _RATE_DEVIATION, _RATE_SCATTER = 0.03, 1.5, 0.2
_BATCH_DEVIATION, _BATCH_SCATTER = 1.5, 0.7
_LEAST_RATE = 0.012  # so that a blatant mistake among clean tags is still found
# For a score that explains a tag wholly: how far it discounts the tag's rarity, and the curve's
# slope, for each standard deviation of the tag.
_RARITY, _STEEPNESS = 1.3, 7.0
_SLOPE = Prior(1, 0.4, 0.1)
_BIAS = Prior(0, 0.5, 0.5)
# The fit takes some mistakes for its own errors, and so trusts clear scores too little.
# Unclear ones it trusts too much.
_SHARPENING = (0.6, 1.27)
_FEW_IMAGES = 150  # from which the curves of unclear tags are themselves uncertain
_CLEAR = 0.35  # of a tag's variance, explained
# For a tag that is far noisier than the rest: the share of mistakes that its fit starts from, how
# far that may move, and the nats by which the fit must be better.
_HEAVY_RATE, _HEAVY_SCATTER, _HEAVY_PENALTY = 0.3, 1.0, 4.0
_FREEDOM = 4  # by which the scatter of the weights grows for that comparison
_LEAST_TRUE = 0.1  # of the images with a tag, and of those without it, are taken to be right
_BY_CHANCE, _MOST_CORRELATION = 3, 0.95  # the first is a squared correlation, times the images
_FIXED, _EDGE = 1e-3, 1e-4


class Term(NamedTuple):
    """More evidence, and the prior on its weight."""

    values: Floats
    prior: Prior


class _Curve(NamedTuple):
    """Each tag's log odds, as a line in its score."""

    offset: Floats
    slope: Floats


class Posterior(NamedTuple):
    log_odds: Floats  # that the image shows the tag, whether it has it or not
    rates: Floats  # (2, tags) of missing and of wrong tags

    def beliefs(self, tagged: Mask) -> Floats:
        """Return the chance that each image shows each tag, given also whether it has it."""
        miss, add = self.rates
        ratios = np.where(tagged, np.log((1 - miss) / add), np.log(miss / (1 - add)))
        return np.asarray(expit(self.log_odds + ratios))


def correlations(scores: Floats, tagged: Mask) -> Floats:
    """Return how well each tag's score follows it."""
    centred, spread = scores - scores.mean(axis=0), scores.std(axis=0) * tagged.std(axis=0)
    return np.asarray((centred * tagged).mean(axis=0) / (spread + 1e-12), dtype=np.float32)


class TagModel:
    """Every tag's curve and rates, learnt from the first rows, for which `tagged` is given."""

    def __init__(
        self, scores: Floats, more: Sequence[Term], tagged: Mask, rates: Sequence[float] = (0, 0)
    ) -> None:
        """`rates` are those of missing and wrong tags, as far as they are known."""
        self._scores, self._tagged = scores, tagged
        self._others = [_beyond(term.values, scores, len(tagged)) for term in more]
        self._step = max(_MOST_FITTED_CELLS // scores.shape[1], 1)
        add = float(usual_rates(_USUAL_RATE, tagged)[1, 0])
        self._priors = [_BIAS, _SLOPE, *(term.prior for term in more)]
        self._priors += rate_priors(_USUAL_RATE, add, _RATE_DEVIATION, _RATE_SCATTER)
        self._curve = _usual_curve(scores[: len(tagged)], tagged, *rates)
        self._fit = self._calibrate(self._curve, self._priors)

    def allow_noisy_tags(self) -> None:
        """Let single tags be forgotten, or invented, far more often than the rest.

        From the shared rates, a fit would blame the scores for that. So each tag is fitted again
        from those two starts. One is kept if it explains what no freer curve could.
        """
        free = [
            Prior(value, _FIXED, prior.scatter * (_FREEDOM if n < len(self._priors) - 2 else 1))
            for n, (value, prior) in enumerate(zip(self._fit.shared, self._priors, strict=True))
        ]
        best = self._calibrate(self._curve, free).fitness + _HEAVY_PENALTY
        learnt, share = self._scores[: len(self._tagged)], self._tagged.mean(axis=0)
        invented = _HEAVY_RATE * share / (1 - (1 - _HEAVY_RATE) * share)
        forgetful, inventive = rate_priors(
            _HEAVY_RATE, float(np.median(invented)), _FIXED, _HEAVY_SCATTER
        )
        for miss, add, rates in (
            (_HEAVY_RATE, 0, [forgetful, free[-1]]),
            (0, invented, [free[-2], inventive]),
        ):
            curve = _usual_curve(learnt, self._tagged, miss, add)
            trial = self._calibrate(curve, [*free[:-2], *rates])
            # Otherwise a tag that simply is hard to see would look just like a forgotten one.
            is_clear = _as_if_clean(learnt, self._tagged, *trial.rates)[1] ** 2 > _CLEAR
            is_better = (trial.fitness > best) & is_clear
            best = np.where(is_better, trial.fitness, best)
            self._curve = _Curve(*np.where(is_better, curve, self._curve))
            self._fit.parameters[is_better] = trial.parameters[is_better]

    def posterior(self) -> Posterior:
        parts = steps(len(self._scores), self._step)
        log_odds = np.vstack([self._fit.log_odds(self._terms(self._curve, p)).T for p in parts])
        count, rates = len(self._tagged), self._fit.rates
        share, correlation = _as_if_clean(self._scores[:count], self._tagged, *rates)
        trust = np.interp(_clarity(correlation**2), (0, 1), _SHARPENING)
        trust *= count / (count + _FEW_IMAGES * (1 - correlation**2) ** 2)
        log_odds *= trust
        log_odds += (1 - trust).clip(min=0) * logit(share)  # what is left is the tag's frequency
        return Posterior(log_odds, np.maximum(rates, usual_rates(_LEAST_RATE, self._tagged)))

    def _calibrate(self, curve: _Curve, priors: list[Prior]) -> Calibration:
        fitted = slice(min(self._step, len(self._tagged)))
        return calibrate(self._terms(curve, fitted), self._tagged[fitted].T, priors)

    def _terms(self, curve: _Curve, rows: slice) -> Floats:
        usual = curve.offset + curve.slope * self._scores[rows]
        columns = [np.ones_like(usual), usual, *(values[rows] for values in self._others)]
        return np.stack([column.T for column in columns], axis=2, dtype=np.float32)


def _usual_curve(scores: Floats, tagged: Mask, miss: float, add: Floats | float) -> _Curve:
    """Return the map from scores to log odds that is usual under these rates of mistakes.

    Tags alone cannot tell a shallow curve without mistakes from a steep one with some, least of
    all for rare tags. So the curve follows from a tag's frequency and from how much of its
    variance the score explains, and the fit may only adjust it.
    """
    share, correlation = _as_if_clean(scores, tagged, miss, add)
    spread = np.sqrt(share * (1 - share))
    explained, scale = correlation**2, correlation / (scores.std(axis=0) + 1e-12)
    middle = scale * scores.mean(axis=0) + explained * (0.5 - share) / spread
    slope = (1 - explained) / spread + _STEEPNESS * explained * _clarity(explained)
    offset = logit(share) * (1 - _RARITY * explained) - slope * middle
    return _Curve(offset.astype(np.float32), (slope * scale).astype(np.float32))


def _as_if_clean(
    scores: Floats, tagged: Mask, miss: Floats | float, add: Floats | float
) -> tuple[Floats, Floats]:
    """Return each tag's frequency, and its correlation with its score, without these mistakes."""
    kept = np.maximum(1 - miss - add, _EDGE)
    given = tagged.mean(axis=0).clip(_EDGE, 1 - _EDGE)
    share = ((given - add) / kept).clip(_LEAST_TRUE * given, 1 - _LEAST_TRUE * (1 - given))
    widening = tagged.std(axis=0) / (kept * np.sqrt(share * (1 - share)))
    squares = correlations(scores, tagged).clip(min=0) ** 2 - _BY_CHANCE / len(tagged)
    return share, (np.sqrt(squares.clip(min=0)) * widening).clip(0, _MOST_CORRELATION)


def _clarity(explained: Floats) -> Floats:
    """Where a score explains little, its errors are more likely its own than the tags'."""
    return np.asarray(np.minimum(explained / _CLEAR, 1))


def _beyond(values: Floats, scores: Floats, count: int) -> Floats:
    """Remove what the scores explain, so that a term cannot make their curve shallower."""
    values, scores = (each - each[:count].mean(axis=0) for each in (values, scores))
    slope = (values * scores)[:count].sum(axis=0) / ((scores[:count] ** 2).sum(axis=0) + 1e-12)
    return np.asarray(values - slope * scores)


def for_batch(known: Posterior, log_odds: Floats, tagged: Mask, learnt: Mask) -> Posterior:
    """Give some other rows rates of their own, since other people may have tagged them."""
    fitted = slice(max(_MOST_FITTED_CELLS // tagged.shape[1], 1))
    miss, add = np.median(known.rates, axis=1).tolist()
    priors = [Prior(1, _FIXED, _FIXED), *rate_priors(miss, add, _BATCH_DEVIATION, _BATCH_SCATTER)]
    fit = calibrate(log_odds[fitted].T[..., None], tagged[fitted].T, priors)
    return Posterior(log_odds, np.maximum(fit.rates, usual_rates(_LEAST_RATE, learnt)))


def usual_rates(miss: float, tagged: Mask) -> Floats:
    """Return (2, 1) rates, at which half as many tags are invented as are forgotten."""
    odds = min(float(tagged.mean() / (1 - tagged.mean())), 1)
    return np.array([[miss], [miss * odds / 2]], dtype=np.float32)
