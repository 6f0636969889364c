"""The end of early learning: the epoch at which a curve of training accuracy has flattened."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from labelclean.arrays import Floats
from labelclean.settings import require_range

_LEFT = 0.05  # of its rise, when a curve is flat
# What a fit may have left: a little more, since the fits take a while to agree that it is flat.
_MOST_LEFT, _MOST_LEFT_WITHOUT_FIRST = 0.062, 0.09
# The curves that are fitted: exp(-t ** n), which is a sigmoid for n > 1, and (1 - t) ** n, which
# is a polynomial up to its vertex for n > 0 and a power law for n < 0.
_EXPONENTS, _POWERS = (0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5, 2, 3, 4), (1, 2, 4, 8, -1, -2, -4)
_PACES = np.geomspace(0.1, 6, 64)  # when each flattens, as a multiple of the time so far
_MISFIT = 0.008  # of the rise: no real curve is exactly one of these
_STANDARD_ERRORS = 4  # by which a curve must have risen
_FEWEST_POINTS = 5  # one more than a level, a rise, a shape and a pace
_PUBLISHED_FLATNESS = 0.001
_MOST_CREEP = 0.12  # of the rise. An exponential gets there soon after it has flattened.


def early_learning_end(
    accuracies: Sequence[float],
    *,
    degree: int | None = None,
    flatness: float | None = None,
    shortest: int = 6,
) -> int | None:
    """Return the epoch, counted from 1, at which training accuracy flattened, or None.

    That is the first epoch at which a fit to the accuracies so far has made about 95% of its rise.
    If accuracy creeps on instead, it is the first at which the paper's polynomial is flat and the
    later half of the curve has added little. Later accuracies never change the answer.

    Args:
        accuracies: Each epoch's accuracy against the given labels, as a fraction.
        degree: Fit the paper's polynomial instead, of this degree (2 if only `flatness` is
            given). The larger the rise, the later that finds the end.
        flatness: The paper's η, under which that polynomial's second derivative must be: 0.001.
        shortest: The fewest epochs that are fitted.
    """
    require_range("degree", degree, 2)
    for accuracy in accuracies:
        require_range("An accuracy", accuracy, 0, 1)
    curve = np.asarray(accuracies, dtype=float)
    ends = range(max(shortest, 1), len(curve) + 1)
    return next((end for end in ends if is_flat(curve[:end], degree, flatness)), None)


def is_flat(accuracies: Floats, degree: int | None = None, flatness: float | None = None) -> bool:
    """Say whether a curve has flattened by its last point."""
    if degree is not None or flatness is not None:
        eta = _PUBLISHED_FLATNESS if flatness is None else flatness
        return _polynomial_is_flat(accuracies, degree or 2, eta)
    eta = min(_PUBLISHED_FLATNESS, float(np.ptp(accuracies)) / 100)  # η is for a rise of 0.1
    # Beside a large first jump, any later climb looks flat. So the rest must flatten too.
    return (
        _chance_of_flat(accuracies, _MOST_LEFT, _STANDARD_ERRORS) > 0.5
        and _chance_of_flat(accuracies[1:], _MOST_LEFT_WITHOUT_FIRST, 0) > 0.5
    ) or (_polynomial_is_flat(accuracies, 2, eta) and _only_creeps(accuracies))


def _only_creeps(accuracies: Floats) -> bool:
    """A network that memorises never levels off, but its later half adds little to its rise."""
    later = accuracies[len(accuracies) // 2 :]
    gain, start = np.polyfit(np.linspace(0, 1, len(later)), later, 1)
    error = np.diff(later).std() * np.sqrt(6 / len(later))
    return bool(abs(gain) + error < _MOST_CREEP * (start + gain - accuracies[0]))


def _chance_of_flat(accuracies: Floats, most_left: float, least_rise: float) -> float:
    """Fit every shape at every pace, and let each vote with its likelihood.

    The best fit alone would follow the jitter of the last few epochs. `least_rise` is in
    standard errors.
    """
    count = len(accuracies)
    if count < _FEWEST_POINTS:
        return 0
    if not (span := np.ptp(accuracies)):
        return not least_rise
    centred = (accuracies - accuracies.mean()) / span
    shapes, left = _shapes(count)
    rises = shapes @ centred
    errors = centred @ centred - rises**2 + count * _MISFIT**2
    likelihoods = (errors / errors.min()) ** (1 - count / 2)
    have_risen = rises > least_rise * np.sqrt(errors / (count - 2))
    return float(np.average((left <= most_left) & have_risen, weights=likelihoods))


@lru_cache(maxsize=64)
def _shapes(count: int) -> tuple[Floats, Floats]:
    """Return rising curves, centred and of unit length, and the share of each rise that is left."""
    time = np.linspace(0, 1, count) / _PACES[:, None]
    left = np.concatenate(
        [_LEFT ** (time**n) for n in _EXPONENTS]
        + [np.maximum(1 - (1 - _LEFT ** (1 / n)) * time, 0) ** n for n in _POWERS]
    )
    centred = left.mean(axis=1, keepdims=True) - left
    return centred / np.linalg.norm(centred, axis=1, keepdims=True), left[:, -1]


def _polynomial_is_flat(accuracies: Floats, degree: int, flatness: float) -> bool:
    """A straight climb has no second derivative either, so the slope must have halved too."""
    last = len(accuracies) - 1
    if last < max(_FEWEST_POINTS, degree + 1):
        return False
    # With time counted back from this epoch, the coefficients are the derivatives there.
    coefficients, covariance = np.polyfit(np.arange(-last, 1), accuracies, degree, cov=True)
    slope, bend = coefficients[-2], 2 * (abs(coefficients[-3]) + covariance[-3, -3] ** 0.5)
    rise = coefficients[-1] - np.polyval(coefficients, -last)
    return bool(bend < flatness and slope < max(flatness, rise / last / 2))
