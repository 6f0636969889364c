"""How often the model clearly disputes a right tag, told from the shape of its scores.

The rates of mistakes are learnt mostly from the starkest ones. Without those, as after mending,
the fit takes the rest for its own errors. But a model that errs much leaves many scores near the
middle, whatever the tags say, so it may claim only about as many errors as those make likely.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from labelclean.arrays import Floats, Mask
from labelclean.methods.tags.posterior import Posterior, usual_rates

# A dispute is clear if the score is this far beyond the middle, and the log odds are this high.
_CLEAR_SCORE, _CLEAR_LOG_ODDS = 0.2, 1.5
_BORDER_WIDTH = 0.15
# The power law is empirical. The untouched and mended sets of benchmarks/tags.py check it.
_FACTOR, _BORDER_POWER, _VARIANCE_POWER = 0.345, 1.22, 0.6
_MARGIN = 0.22  # for the law's error, as a share of the count
_CHANCE, _LEAST_COUNT = (
    3.0,
    20,
)  # a count varies by this multiple of itself, and more if it is small
_MOST_RATE = 0.2


class Readings(NamedTuple):
    """The same log odds, under rates that put fewer of the disputes down to the model."""

    cautious: Posterior  # the model may err more than is likely, by a margin
    likely: Posterior


def readings(fitted: Posterior, scores: Floats, tagged: Mask, learnt: Mask, seen: Mask) -> Readings:
    """Raise the rates until they explain the disputes that the model's own errors cannot.

    `scores` are the ridge's, and `learnt` are the tags that it was fitted to. Only the tags that
    are `seen` are counted.
    """
    signs = np.where(tagged, np.float32(-1), np.float32(1))
    is_clear = (signs * (scores - 0.5) > _CLEAR_SCORE) & (signs * fitted.log_odds > _CLEAR_LOG_ODDS)
    rows, tags = np.nonzero(is_clear & seen)
    log_odds, given = fitted.log_odds[rows, tags], tagged[rows, tags]
    ratio = usual_rates(1, learnt)

    def own_errors(level: float) -> float:
        rates = np.maximum(fitted.rates, level * ratio)
        beliefs = Posterior(log_odds, rates[:, tags]).beliefs(given)
        return float(np.where(given, beliefs, 1 - beliefs).sum())

    def with_at_most(count: float) -> Posterior:
        if own_errors(0) <= count:
            return fitted
        level = _MOST_RATE
        if own_errors(level) < count:
            level = brentq(lambda level: own_errors(level) - count, 0, level, xtol=1e-4)
        return fitted._replace(rates=np.maximum(fitted.rates, level * ratio))

    likely = float(_likely_errors(scores, learnt)[seen].sum())
    margin = float(np.sqrt((_MARGIN * likely) ** 2 + _CHANCE * (likely + _LEAST_COUNT)))
    # Disputes beyond the margin show that there is noise, so the margin is given up as they grow.
    allowed = likely + float(np.clip(2 * margin - (own_errors(0) - likely), 0, margin))
    return Readings(with_at_most(allowed), with_at_most(likely))


def _likely_errors(scores: Floats, learnt: Mask) -> Floats:
    """Return how many clear disputes of each tag are the model's own errors."""
    border = np.exp(-(((scores - 0.5) / _BORDER_WIDTH) ** 2) / 2).mean(axis=0)
    rate = _FACTOR * border**_BORDER_POWER * learnt.var(axis=0) ** _VARIANCE_POWER
    return np.asarray(len(scores) * rate)
