"""Turning held-out scores into p(class | image), fitted together with the level of noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize, minimize_scalar
from scipy.special import expit

from labelclean.arrays import Floats, softmax
from labelclean.methods.posterior.transitions import NoiseShape

LOWEST_LEVEL = -8.0
ROWS_FITTED = 20_000

# Standard deviations of the priors. A class's gain and bias let a rare class compete.
_WEIGHT_SPREAD, _GAIN_SPREAD, _BIAS_SPREAD = 8.0, 0.3, 0.4
# Noise above about 1% costs this many nats for each factor of e. Only small sets feel it.
_RELUCTANCE, _ORDINARY_RATE = 0.75, 0.01
# Where a gap separates the classes, a few strays fit as well by blur as by noise. These nats,
# for each factor of e by which total entropy falls, call them noise. Only a gap can earn many.
_GAP_REWARD, _NEGLIGIBLE_BLUR = 1.5, 0.5
_FIT_OPTIONS = {"maxiter": 30, "ftol": 1e-5}


@dataclass(frozen=True)
class Calibration:
    """logit(class) = exp(gain[class]) * sum(weight * score) + bias[class]."""

    weights: Floats  # one for each kind of score
    gains: Floats
    biases: Floats
    level: float  # the log-odds that a label is wrong
    by_class: bool = True  # False where a column is no one class: gains and biases are held

    @classmethod
    def initial(cls, score_kinds: int, class_count: int, level: float) -> "Calibration":
        weights = np.full(score_kinds, 2 / score_kinds, dtype=np.float32)
        zeros = np.zeros(class_count, dtype=np.float32)
        return cls(weights, zeros, zeros, level)

    @property
    def vector(self) -> Floats:
        return np.concatenate([self.weights, self.gains, self.biases, [self.level]])

    def at(self, vector: Floats) -> "Calibration":
        weights, gains, biases, level = np.split(vector, np.cumsum(self._sizes[:-1]))
        return Calibration(weights, gains, biases, float(level[0]), self.by_class)

    def bounds(self, levels: tuple[float, float]) -> Floats:
        bounds = np.repeat([(0, np.inf), (0, 2), (-8, 8), levels], self._sizes, axis=0)
        if not self.by_class:
            bounds[len(self.weights) : -1] = self.vector[len(self.weights) : -1, None]
        return bounds

    @property
    def _sizes(self) -> tuple[int, ...]:
        return len(self.weights), len(self.gains), len(self.biases), 1

    def logits(self, scores: Floats) -> Floats:
        """Combine (kinds, n, classes) scores."""
        return np.asarray(np.tensordot(self.weights, scores, 1) * np.exp(self.gains) + self.biases)

    def refit(
        self, scores: Floats, shape: NoiseShape, sharpness: float, levels: tuple[float, float]
    ) -> "Calibration":
        """Maximise the posterior probability of the given labels, with the level within bounds.

        Noisy labels and blurred classes can explain them equally well. `sharpness`, the price of
        a nat of entropy in p(class | image), breaks that tie in favour of noise.
        """
        scores, shape = np.ascontiguousarray(scores[:, :ROWS_FITTED]), shape.head(ROWS_FITTED)
        best, _ = descend(
            lambda point, curvature: self.at(point).loss(scores, shape, sharpness, curvature),
            self.vector,
            self.bounds(levels),
        )
        return self.at(best)

    def loss(
        self, scores: Floats, shape: NoiseShape, sharpness: float, curvature: bool = False
    ) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient in the order of the fields.

        With `curvature`, the diagonal of the empirical Fisher information replaces the gradient.
        """
        logits = self.logits(scores)
        prior = softmax(logits)
        rates = shape.rates(self.level)
        joint = prior * shape.likelihood(rates)
        chances = joint.sum(axis=1) + 1e-30
        belief = joint / chances[:, None]
        entropy, entropy_slope = entropy_of(prior)
        price, price_slope = reluctance(self.level)
        blur = entropy + _NEGLIGIBLE_BLUR
        loss = price - float(np.log(chances).sum(dtype=np.float64))
        loss += sharpness * blur + _GAP_REWARD * math.log(blur)

        slope = prior - belief + (sharpness + _GAP_REWARD / blur) * entropy_slope
        believed_wrong = 1 - belief[np.arange(len(belief)), shape.labels]
        level_slopes = np.einsum("ij,ij->i", belief, rates) - believed_wrong
        penalty, parts = self.chained(scores, logits, slope, curvature)
        level_part = (
            1 + level_slopes @ level_slopes if curvature else level_slopes.sum() + price_slope
        )
        return loss + penalty, np.concatenate([parts, [level_part]], dtype=np.float64)

    def chained(
        self, scores: Floats, logits: Floats, slope: Floats, curvature: bool
    ) -> tuple[float, Floats]:
        """Carry a loss's slope in the logits back to all but the level, and add their priors."""
        penalty, parts = 0.0, []
        by_kind = np.einsum("knc,nc->nk", scores, slope * np.exp(self.gains))
        for values, spread, slopes in (
            (self.weights, _WEIGHT_SPREAD, by_kind),
            (self.gains, _GAIN_SPREAD, slope * (logits - self.biases)),
            (self.biases, _BIAS_SPREAD, slope),
        ):
            penalty += float(values @ values) / (2 * spread**2)
            from_data, from_prior = (slopes**2, 1) if curvature else (slopes, values)
            parts.append(from_data.sum(axis=0) + from_prior / spread**2)
        return penalty, np.concatenate(parts)


def entropy_of(prior: Floats) -> tuple[float, Floats]:
    """Return the total entropy of (n, classes) probabilities, and its slope in their logits."""
    log_prior = np.log(prior + 1e-30)
    each = -np.einsum("ij,ij->i", prior, log_prior)
    return float(each.sum(dtype=np.float64)), -prior * (log_prior + each[:, None])


def descend(
    loss: Callable[[Floats, bool], tuple[float, Floats]], start: Floats, bounds: Floats
) -> tuple[Floats, float]:
    """Minimise a loss, which gives its gradient or, when asked, its curvature."""
    # In units of its own standard error, every parameter takes a step of a sensible length.
    steps = loss(start.astype(np.float32), True)[1] ** -0.5

    def objective(point: Floats) -> tuple[float, Floats]:
        value, gradient = loss((point * steps).astype(np.float32), False)
        return value, gradient * steps

    limits = Bounds(*(bounds / steps[:, None]).T)
    best = minimize(
        objective, start / steps, jac=True, method="L-BFGS-B", bounds=limits, options=_FIT_OPTIONS
    )
    return (best.x * steps).astype(np.float32), float(best.fun)


def fit_level(prior: Floats, shape: NoiseShape, levels: tuple[float, float]) -> float:
    """Return the most probable level of noise, with p(class | image) taken as known."""

    def loss(level: float) -> float:
        return reluctance(level)[0] - shape.log_likelihood(prior, level)

    return float(minimize_scalar(loss, bounds=levels, options={"xatol": 1e-2}).x)


def reluctance(level: float) -> tuple[float, float]:
    """Return what a level of noise costs, in nats, and its slope."""
    rate = float(expit(level))
    slope = rate * (1 - rate) / (rate + _ORDINARY_RATE)
    return _RELUCTANCE * float(np.log1p(rate / _ORDINARY_RATE)), _RELUCTANCE * slope
