"""From scores to the chance that each image shows each tag. Arrays are (rows, tags)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Mask
from labelclean.methods.tags.calibration import Calibration, Prior, calibrate, rate_priors
from labelclean.streaming import steps

_MOST_FITTED_CELLS = 1_500_000
_USUAL_RATE, _RATE_DEVIATION, _RATE_SCATTER = 0.03, 1.5, 0.2
_BATCH_DEVIATION, _BATCH_SCATTER = 1.5, 0.7
_LEAST_RATE = 0.004  # so that a blatant mistake among clean tags is still found
_RARITY, _STEEPNESS = 1.3, 7.5
_SLOPE = Prior(1, 0.02, 0.1)
_BIAS = Prior(0, 0.5, 0.5)
# The fit takes some mistakes for its own errors, and so trusts the scores too little.
_SHARPENING = 1.15


class Term(NamedTuple):
    """More evidence, and the prior on its weight."""

    values: Floats
    prior: Prior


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


def usual_log_odds(scores: Floats, tagged: Mask) -> Floats:
    """Map scores to log odds by a fixed curve. `tagged` is of the first rows.

    Tags alone cannot tell a shallow curve without mistakes from a steep one with some, least of
    all for rare tags. So the curve follows from a tag's frequency and from how much of its
    variance the score explains, and the fit may only adjust it.
    """
    learnt, share = scores[: len(tagged)], tagged.mean(axis=0, dtype=np.float32)
    correlation, spread = correlations(learnt, tagged).clip(min=0), np.sqrt(share * (1 - share))
    explained = correlation**2
    standard = (scores - learnt.mean(axis=0)) * (correlation / (learnt.std(axis=0) + 1e-12))
    from_middle = standard - explained * (0.5 - share) / spread
    slope = (1 - explained) / spread + _STEEPNESS * explained
    return np.asarray(logit(share) * (1 - _RARITY * explained) + slope * from_middle)


def fit_posterior(usual: Floats, more: Sequence[Term], tagged: Mask) -> Posterior:
    """Learn the weights and rates from the first rows, for which `tagged` is given."""
    terms = [Term(np.broadcast_to(np.float32(1), usual.shape), _BIAS), Term(usual, _SLOPE), *more]
    step = max(_MOST_FITTED_CELLS // usual.shape[1], 1)

    def stacked(rows: slice) -> Floats:
        return np.stack([term.values[rows].T for term in terms], axis=2, dtype=np.float32)

    fitted, odds = slice(min(step, len(tagged))), _odds_of(tagged)
    rates = rate_priors(_USUAL_RATE, _USUAL_RATE * odds / 2, _RATE_DEVIATION, _RATE_SCATTER)
    fit = calibrate(stacked(fitted), tagged[fitted].T, [*(term.prior for term in terms), *rates])
    log_odds = np.vstack([fit.log_odds(stacked(rows)).T for rows in steps(len(usual), step)])
    return Posterior(_SHARPENING * log_odds, _at_least(fit, odds))


def for_batch(known: Posterior, log_odds: Floats, tagged: Mask, learnt: Mask) -> Posterior:
    """Give some other rows rates of their own, since other people may have tagged them."""
    fitted = slice(max(_MOST_FITTED_CELLS // tagged.shape[1], 1))
    miss, add = np.median(known.rates, axis=1).tolist()
    priors = [Prior(1, 1e-3, 1e-3), *rate_priors(miss, add, _BATCH_DEVIATION, _BATCH_SCATTER)]
    fit = calibrate(log_odds[fitted].T[..., None], tagged[fitted].T, priors)
    return Posterior(log_odds, _at_least(fit, _odds_of(learnt)))


def _odds_of(tagged: Mask) -> float:
    """Return the tags that are given, for each that is not."""
    return min(float(tagged.mean() / (1 - tagged.mean())), 1)


def _at_least(fit: Calibration, odds: float) -> Floats:
    return np.maximum(fit.rates, np.array([[_LEAST_RATE], [_LEAST_RATE * odds / 2]], np.float32))
