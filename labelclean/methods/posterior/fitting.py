"""Fitting the label model to the given labels, without blaming itself for too many of them."""

import math
from collections.abc import Set
from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from labelclean.arrays import Floats
from labelclean.methods.contract import OwnError
from labelclean.methods.posterior.model import LARGEST_GAP, LabelModel, Labels
from labelclean.methods.posterior.own_error import margins

ROWS_FITTED = 20_000

# In the order of the parameter vector. A resemblance of 1 would be the same thing as overlap.
_BOUNDS = {
    "weights": (0, np.inf),
    "gains": (0, 2),
    "biases": (-8, 8),
    "level": (-8, 2.2),
    "resemblance": (0, 0.5),
}
CALIBRATION, NOISE = frozenset({"weights", "gains", "biases"}), frozenset({"level", "resemblance"})
_PRIOR_DEVIATIONS = {"weights": 8.0, "gains": 0.2, "biases": 0.4}
# Noise above about 1% costs this many nats for each factor of e. Only small sets feel it.
_NOISE_PENALTY, _ORDINARY_RATE = 0.75, 0.01
# Nats for a unit of resemblance, so that a few outliers cannot pass for look-alike mistakes. It
# rises to the second figure as the model's own errors could explain any number of disputes.
_RESEMBLANCE_PENALTIES = (10.0, 100.0)
# The model may expect from this share of its likely errors up to all that it is allowed. Each error
# far outside that range costs this many nats.
_FEWEST_ERRORS, _RANGE_PENALTY = 0.4, 4.0
# Where a gap separates the classes, a few strays fit as well by overlap as by noise. These nats,
# for each factor of e by which the expected errors fall, call them noise. Likely errors beyond
# the few that are estimated even across a gap are added, so only a gap earns many.
_GAP_REWARD, _LIKELY_WITH_GAP = 3.0, 0.009
# Any expected error has a small price, which breaks ties in favour of noise. It rises to the second
# figure as the allowance stops deciding. It falls as the model gets worse, and from the neutral
# error rate on it favours overlap, so that weak features cannot pass for heavy noise.
_ERROR_PRICES, _NEUTRAL_ERROR = (0.04, 0.19), 0.17
_LOWEST_START = -5.0
_OPTIONS = {"maxiter": 30, "ftol": 1e-5}


def fit(
    model: LabelModel,
    scores: Floats,
    labels: Labels,
    free: Set[str] = CALIBRATION | NOISE,
    own_error: OwnError | None = None,
) -> LabelModel:
    """Maximise the posterior probability of the `free` parameters."""
    objective = Objective(model, scores, labels, own_error)
    start = objective.start
    if "level" in free:  # without noise its gradient vanishes, so no fit starts there
        start[-2] = max(start[-2], _LOWEST_START)
    bounds = np.repeat(list(_BOUNDS.values()), objective.sizes, axis=0)
    is_fixed = np.repeat([name not in free for name in _BOUNDS], objective.sizes)
    bounds[is_fixed] = start[is_fixed, None]
    # In units of its own standard error, every parameter takes a step of a sensible length.
    steps = objective(start, curvature=True)[1] ** -0.5

    def scaled(point: Floats) -> tuple[float, Floats]:
        loss, gradient = objective(point * steps)
        return loss, gradient * steps

    limits = Bounds(*(bounds / steps[:, None]).T)
    best = minimize(
        scaled, start / steps, jac=True, method="L-BFGS-B", bounds=limits, options=_OPTIONS
    )
    return objective.model_at(best.x * steps)


class Objective:
    """The negative log posterior of a parameter vector.

    The vector holds the level of noise at a typical margin, which hardly moves with resemblance.
    """

    def __init__(
        self, model: LabelModel, scores: Floats, labels: Labels, own_error: OwnError | None
    ) -> None:
        scores, labels = np.ascontiguousarray(scores[:, :ROWS_FITTED]), labels.head(ROWS_FITTED)
        self._model, self._scores, self._labels, self._own_error = model, scores, labels, own_error
        self._margin = min(float(margins(model.logits(scores)).mean()), LARGEST_GAP)
        typical = replace(model, level=model.level - model.resemblance * self._margin)
        parts = [np.atleast_1d(getattr(typical, name)) for name in _BOUNDS]
        self.sizes, self.start = list(map(len, parts)), np.concatenate(parts, dtype=np.float64)

    def model_at(self, point: Floats) -> LabelModel:
        weights, gains, biases, _ = np.split(point.astype(np.float32), np.cumsum(self.sizes[:3]))
        level, resemblance = point[-2:].tolist()
        level += resemblance * self._margin
        return LabelModel(weights, gains, biases, level, resemblance, self._model.pair_factors)

    def excused(self) -> float:
        """Return how many of the labels that the model disputes it believes to be right."""
        found, given = (
            self._model.infer(self._model.logits(self._scores), self._labels),
            self._labels.given,
        )
        own = np.arange(len(given)), given
        return float(found.belief[own] @ (found.logits[own] < 0))

    def __call__(self, point: Floats, curvature: bool = False) -> tuple[float, Floats]:
        """Return the loss, with its gradient or else the diagonal of the Fisher information."""
        model, scores = self.model_at(point), self._scores
        logits = model.logits(scores)
        found, own = model.infer(logits, self._labels), (np.arange(len(logits)), self._labels.given)
        shares = found.belief / found.normalisers
        surprise = found.looks * (shares @ model.odds)  # the expected label, less the given one
        surprise[own] -= 1
        level_slopes = found.belief[own] - np.einsum("ij,ij->i", shares, found.looks)
        resemblance_slopes = np.einsum("ij,ij->i", surprise, found.logits)

        loss, slope = _error_penalty(found.prior, self._own_error)
        loss -= float(np.log(found.likelihood).sum(dtype=np.float64))
        slope += found.prior - found.belief + np.float32(model.resemblance) * surprise
        slopes = {
            "weights": np.einsum("knc,nc->nk", scores, slope * np.exp(model.gains)),
            "gains": slope * (logits - model.biases),
            "biases": slope,
        }
        parts = []
        for name, deviation in _PRIOR_DEVIATIONS.items():
            values = getattr(model, name)
            loss += float(values @ values) / (2 * deviation**2)
            from_data, from_prior = (slopes[name] ** 2, 1) if curvature else (slopes[name], values)
            parts.append(from_data.sum(axis=0) + from_prior / deviation**2)

        rate = float(expit(point[-2]))
        loss += _NOISE_PENALTY * math.log1p(rate / _ORDINARY_RATE)
        allowed = 0 if self._own_error is None else self._own_error.allowed
        resemblance_penalty = float(np.interp(allowed**2, (0, 1), _RESEMBLANCE_PENALTIES))
        loss += resemblance_penalty * model.resemblance
        noise = np.stack([level_slopes, resemblance_slopes + self._margin * level_slopes])
        if curvature:
            parts.append((noise**2).sum(axis=1) + np.array([1, 25]))
        else:
            from_prior = _NOISE_PENALTY * rate * (1 - rate) / (rate + _ORDINARY_RATE)
            parts.append(noise.sum(axis=1) + np.array([from_prior, resemblance_penalty]))
        return loss, np.concatenate(parts, dtype=np.float64)


def _error_penalty(prior: Floats, own_error: OwnError | None) -> tuple[float, Floats]:
    """Price the errors that (n, classes) probabilities expect. Return the slope in the logits too.

    Overlap and look-alike mistakes explain the labels about equally well, so this decides. Outside
    the range, the penalty is a Poisson deviance, which starts gently.
    """
    if own_error is None:
        return 0, np.zeros_like(prior)
    best = np.arange(len(prior)), prior.argmax(axis=1)
    errors = float((1 - prior[best]).sum(dtype=np.float64)) + 0.2
    overlap = len(prior) * max(own_error.likely - _LIKELY_WITH_GAP, 0)
    nearest = min(max(errors, _FEWEST_ERRORS * overlap), len(prior) * own_error.allowed + 0.2)
    deviance = errors - nearest - nearest * math.log(errors / nearest)
    price = float(np.interp(own_error.allowed, (0, 1), _ERROR_PRICES))
    price *= max(1 - own_error.likely / _NEUTRAL_ERROR, -1 / 3)
    reward = _GAP_REWARD * (1 - own_error.allowed)
    slope = prior * prior[best][:, None]
    slope[best] -= prior[best]
    slope *= np.float32(
        price + reward / (errors + overlap) + _RANGE_PENALTY * (1 - nearest / errors)
    )
    return price * errors + reward * math.log(errors + overlap) + _RANGE_PENALTY * deviance, slope
