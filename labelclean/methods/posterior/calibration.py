"""Turning held-out scores into p(class | image), fitted together with the level of noise."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from labelclean.arrays import Floats, softmax
from labelclean.methods.posterior.transitions import NoiseShape

LOWEST_LEVEL = -8.0

# Standard deviations of the priors. A class's gain and bias let a rare class compete.
_WEIGHT_SPREAD, _GAIN_SPREAD, _BIAS_SPREAD = 8.0, 0.3, 0.4
# Noise above about 1% costs this many nats for each factor of e. Only small sets feel it.
_RELUCTANCE, _ORDINARY_RATE = 0.75, 0.01
# Where a gap separates the classes, a few strays fit as well by blur as by noise. These nats,
# for each factor of e by which total entropy falls, call them noise. Only a gap can earn many.
_GAP_REWARD, _NEGLIGIBLE_BLUR = 1.5, 0.5
_ROWS_FITTED = 20_000
_FIT_OPTIONS = {"maxiter": 30, "ftol": 1e-5}


@dataclass(frozen=True)
class Calibration:
    """logit(class) = exp(gain[class]) * sum(weight * score) + bias[class]."""

    weights: Floats  # one for each kind of score
    gains: Floats
    biases: Floats
    level: float  # the log-odds that a label is wrong

    @classmethod
    def initial(cls, score_kinds: int, class_count: int, level: float) -> "Calibration":
        weights = np.full(score_kinds, 2 / score_kinds, dtype=np.float32)
        zeros = np.zeros(class_count, dtype=np.float32)
        return cls(weights, zeros, zeros, level)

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
        kinds, _, class_count = scores.shape
        scores, shape = np.ascontiguousarray(scores[:, :_ROWS_FITTED]), shape.head(_ROWS_FITTED)
        sizes = (kinds, class_count, class_count, 1)
        # In units of its own standard error, every parameter takes a step of a sensible length.
        steps = self.loss(scores, shape, sharpness, curvature=True)[1] ** -0.5

        def unpack(point: Floats) -> "Calibration":
            *arrays, level = np.split((point * steps).astype(np.float32), np.cumsum(sizes[:-1]))
            return Calibration(arrays[0], arrays[1], arrays[2], float(level[0]))

        def objective(point: Floats) -> tuple[float, Floats]:
            loss, gradient = unpack(point).loss(scores, shape, sharpness)
            return loss, gradient * steps

        bounds = np.repeat([(0, np.inf), (0, 2), (-8, 8), levels], sizes, axis=0)
        start = np.concatenate([self.weights, self.gains, self.biases, [self.level]])
        best = minimize(
            objective,
            start / steps,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds / steps[:, None],
            options=_FIT_OPTIONS,
        )
        return unpack(best.x)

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
        log_prior = np.log(prior + 1e-30)
        entropy = -np.einsum("ij,ij->i", prior, log_prior)
        reluctance, reluctance_slope = _reluctance(self.level)
        blur = float(entropy.sum(dtype=np.float64)) + _NEGLIGIBLE_BLUR
        loss = reluctance - float(np.log(chances).sum(dtype=np.float64))
        loss += sharpness * blur + _GAP_REWARD * math.log(blur)

        slope = (
            prior
            - belief
            - (sharpness + _GAP_REWARD / blur) * prior * (log_prior + entropy[:, None])
        )
        believed_wrong = 1 - belief[np.arange(len(belief)), shape.labels]
        level_slopes = np.einsum("ij,ij->i", belief, rates) - believed_wrong
        parts = []
        for values, spread, slopes in (
            (
                self.weights,
                _WEIGHT_SPREAD,
                np.einsum("knc,nc->nk", scores, slope * np.exp(self.gains)),
            ),
            (self.gains, _GAIN_SPREAD, slope * (logits - self.biases)),
            (self.biases, _BIAS_SPREAD, slope),
        ):
            loss += float(values @ values) / (2 * spread**2)
            from_data, from_prior = (slopes**2, 1) if curvature else (slopes, values)
            parts.append(from_data.sum(axis=0) + from_prior / spread**2)
        level_part = (
            1 + level_slopes @ level_slopes if curvature else level_slopes.sum() + reluctance_slope
        )
        return loss, np.concatenate([*parts, [level_part]], dtype=np.float64)


def fit_level(prior: Floats, shape: NoiseShape, levels: tuple[float, float]) -> float:
    """Return the most probable level of noise, with p(class | image) taken as known."""

    def loss(level: float) -> float:
        return _reluctance(level)[0] - shape.log_likelihood(prior, level)

    return float(minimize_scalar(loss, bounds=levels, options={"xatol": 1e-2}).x)


def _reluctance(level: float) -> tuple[float, float]:
    rate = float(expit(level))
    slope = rate * (1 - rate) / (rate + _ORDINARY_RATE)
    return _RELUCTANCE * float(np.log1p(rate / _ORDINARY_RATE)), _RELUCTANCE * slope
