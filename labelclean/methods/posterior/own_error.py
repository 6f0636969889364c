"""How often the model errs on right labels, told from the shape of its scores and not the labels.

Classes that overlap leave many samples near the border between them. Separate classes leave few,
however many labels are wrong. The power law is empirical; benchmarks/own_error.py checks it.
"""

import numpy as np

from labelclean.arrays import Floats, Ints, components, one_hot
from labelclean.methods.contract import OwnError
from labelclean.methods.ridge import HeldOutRidge
from labelclean.noise import count_transitions

_FACTOR, _BORDER_POWER, _SPREAD_POWER = 79.0, 4.72, -0.82
_LOG_FACTOR, _LOG_BORDER_POWER, _CLASS_POWER, _LOG_SLACK = 133.0, 3.97, -0.31, 1.3
_ERROR_IF_CUT = 0.3
_BORDER_WIDTH = 0.4  # of the mean margin
_FAMILY_SHARE = 0.1  # of a class, near its border with another
# At this instability, the model is allowed twice the errors that its margins suggest.
_UNSTABLE, _UNSTABLE_POWER = 0.35, 6
_ALL_DISPUTED, _DISPUTED_POWER = 0.45, 5


def estimate_own_error(scores: Floats, refitted: Floats, labels: Ints) -> OwnError:
    """Read (strengths, n, classes) held-out scores, and those `fitted_on_predictions`."""
    flexible, middle, smooth = scores
    likely = _FACTOR * border_share(refitted) ** _BORDER_POWER * spread(refitted) ** _SPREAD_POWER
    # Where a flexible fit and a smooth one disagree, self-training has made up the margins.
    instability = np.mean(flexible.argmax(axis=1) != smooth.argmax(axis=1)) / spread(middle)
    allowed = likely * (1 + (instability / _UNSTABLE) ** _UNSTABLE_POWER)
    # Disputes far from any border are either weak features, or noise that needs no help to show.
    allowed += (clear_disputes(smooth, labels) / _ALL_DISPUTED) ** _DISPUTED_POWER
    # A class that is hardly ever predicted has no border to show, though the model errs on it.
    count = middle.shape[1]
    sizes, predicted = (
        np.bincount(each, minlength=count) for each in (labels, middle.argmax(axis=1))
    )
    allowed += sizes @ (1 - predicted / sizes.clip(min=1)).clip(min=0) ** 3 / len(labels)
    return OwnError(likely, min(float(allowed), 1))


def own_error_of_probabilities(probabilities: Floats) -> OwnError:
    """Read a user's (n, classes) probabilities, whose sureness says little about their errors.

    Margins between logarithms keep their shape at any temperature, unless rounding has cut them.
    """
    is_cut = np.partition(probabilities, -2, axis=1)[:, -2] == 0
    border = border_share(np.log(probabilities + 1e-38))
    likely = _LOG_FACTOR * border**_LOG_BORDER_POWER * probabilities.shape[1] ** _CLASS_POWER
    return OwnError(likely, min(_LOG_SLACK * likely + _ERROR_IF_CUT * float(is_cut.mean()), 1))


def clear_disputes(scores: Floats, labels: Ints) -> float:
    """Return the share of disputed labels among the half of the samples with the widest margins."""
    margin = margins(scores)
    return float((scores.argmax(axis=1) != labels)[margin >= np.median(margin)].mean())


def fitted_on_predictions(ridge: HeldOutRidge, scores: Floats) -> Floats:
    """Return held-out scores of a fit to the predicted classes, which wrong labels hardly reach."""
    return np.asarray(ridge.held_out(one_hot(scores[1].argmax(axis=1), scores.shape[2]))[1])


def families(refitted: Floats) -> Ints:
    """Number the sets of classes that overlap only with each other.

    A score for each lets overlap be heavy within a family and slight between families. Without
    it, noise would seem to be the better explanation.
    """
    count, margin = refitted.shape[1], margins(refitted)
    second, best = np.argpartition(refitted, -2, axis=1)[:, -2:].T
    is_near = margin < _BORDER_WIDTH * margin.mean()
    near = count_transitions(best[is_near], second[is_near], count)
    overlap = near > _FAMILY_SHARE * np.bincount(best, minlength=count)[:, None]
    return components(count, *np.nonzero(overlap & overlap.T))


def margins(scores: Floats) -> Floats:
    """Return how far the best of each row's scores lies above the second."""
    return np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)[:, 0]


def border_share(scores: Floats) -> float:
    """Return the share of samples near a border, as a soft count."""
    margin = margins(scores)
    return float(np.exp(-margin / (_BORDER_WIDTH * margin.mean() + 1e-12)).mean())


def spread(scores: Floats) -> float:
    """Return the share of the positive scores that goes to other classes than the best.

    Where it is high, margins are narrow because of many weak rivals, which cause few errors.
    """
    positive = scores.clip(min=0)
    return max(float(1 - np.mean(positive.max(axis=1) / (positive.sum(axis=1) + 1e-12))), 1e-3)
