"""A logistic regression for each tag, observed through forgotten and invented tags.

    P(tagged) = p (1 - miss) + (1 - p) add,   where p = sigmoid(terms @ weights)

Every tag has its own weights and rates. They scatter about shared ones, so a tag with few images
is judged much like the others, and one with many can differ.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Mask

_MOST_RATE = np.array([0.8, 0.5])  # of `miss` and `add`
_DEGREES_OF_FREEDOM = 4  # of the scatter, whose heavy tails let one tag be far noisier
_ITERATIONS, _TOLERANCE, _STEP_SIZES = 25, 0.05, (1, 0.5, 0.25, 0.1, 0.03)


class Prior(NamedTuple):
    """On one parameter."""

    mean: float
    deviation: float  # of the shared value
    scatter: float  # of a tag's value about that


class Calibration(NamedTuple):
    """Arrays have a row for each tag."""

    parameters: Floats  # the weights, and then the two rates on their own scale
    shared: Floats
    fitness: Floats  # each tag's log likelihood, with the prior on its parameters

    @property
    def rates(self) -> Floats:
        """(2, tags) the chances that a true tag is left out, and that a false one is given."""
        return np.asarray((_MOST_RATE * expit(self.parameters[:, -2:])).T, dtype=np.float32)

    def log_odds(self, terms: Floats) -> Floats:
        """Turn (tags, rows, d) terms into (tags, rows) log odds."""
        return np.asarray((terms @ self.parameters[:, :-2, None].astype(np.float32))[..., 0])


def rate_priors(miss: float, add: float, deviation: float, scatter: float) -> list[Prior]:
    means = logit((np.array([miss, add]) / _MOST_RATE).clip(1e-6, 0.9))
    return [Prior(mean, deviation, scatter) for mean in means.tolist()]


def calibrate(terms: Floats, tagged: Mask, priors: list[Prior]) -> Calibration:
    """Find the most probable parameters, by Fisher scoring. `tagged` is (tags, rows)."""
    mean, deviation, scatter = np.array(priors).T

    def at(parameters: Floats, shared: Floats) -> tuple[Calibration, float]:
        fit = Calibration(parameters, shared, np.empty(0))
        chance = _chances(fit, terms)[1]
        offsets = ((parameters - shared) / scatter) ** 2 / _DEGREES_OF_FREEDOM
        fitness = np.log(np.where(tagged, chance, 1 - chance)).sum(axis=1, dtype=np.float64)
        fitness -= (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(offsets).sum(axis=1)
        total = fitness.sum() - (((shared - mean) / deviation) ** 2).sum() / 2
        return fit._replace(fitness=fitness), float(total)

    fit, best = at(np.tile(mean, (len(tagged), 1)), mean)
    for _ in range(_ITERATIONS):
        own, shared = _step(fit, terms, tagged, mean, deviation, scatter)
        for size in _STEP_SIZES:
            trial, total = at(fit.parameters + size * own, fit.shared + size * shared)
            if (gain := total - best) > 0:
                fit, best = trial, total
                break
        if gain < _TOLERANCE:
            break
    return fit


def _chances(fit: Calibration, terms: Floats) -> tuple[Floats, Floats]:
    """Return the chances that each image shows each tag, and that it is given it."""
    shows, (miss, add) = expit(fit.log_odds(terms)), fit.rates[..., None]
    return shows, (shows * (1 - miss) + (1 - shows) * add).clip(1e-7, 1 - 1e-6)


def _step(
    fit: Calibration, terms: Floats, tagged: Mask, mean: Floats, deviation: Floats, scatter: Floats
) -> tuple[Floats, Floats]:
    """Return a Newton step for every tag, and for the shared values by their Schur complement."""
    (shows, chance), (miss, add) = _chances(fit, terms), fit.rates[..., None]
    most_miss, most_add = _MOST_RATE.tolist()
    slopes = np.dstack(
        [
            terms * ((1 - miss - add) * shows * (1 - shows))[..., None],
            -shows * miss * (1 - miss / most_miss),
            (1 - shows) * add * (1 - add / most_add),
        ]
    )
    spread = np.sqrt(chance * (1 - chance))
    slopes /= spread[..., None]
    offsets, identity = fit.parameters - fit.shared, np.eye(len(mean))
    precision = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * scatter**2 + offsets**2)
    gradient = (((tagged - chance) / spread)[:, None] @ slopes)[:, 0] - precision * offsets
    covariance = np.linalg.inv(slopes.transpose(0, 2, 1) @ slopes + precision[:, None] * identity)
    own = np.einsum("kij,kj->ki", covariance, gradient)
    curvature = (deviation**-2 + precision.sum(axis=0)) * identity
    curvature -= np.einsum("ki,kij,kj->ij", precision, covariance, precision)
    pull = (mean - fit.shared) / deviation**2 + (precision * (offsets + own)).sum(axis=0)
    shared = np.linalg.solve(curvature, pull)
    return own + np.einsum("kij,kj->ki", covariance, precision * shared), shared
