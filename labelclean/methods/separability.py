"""Whether held-out scores tell the classes apart: at all, and pair by pair."""

import numpy as np

from labelclean.arrays import Floats, Ints, components, rows_by
from labelclean.noise import count_transitions

_SIGNAL_DEVIATIONS = 3.0
_PAIR_DEVIATIONS = 2.5
_LOWEST_USEFUL_AUC = 0.55
# A pair is tested when this share of one class is taken for the other.
_SUSPICIOUS_CONFUSION = 0.2


def has_signal(scores: Floats, labels: Ints) -> bool:
    """Test whether (n, classes) scores agree with the labels more often than chance would."""
    count, class_count = scores.shape
    if not count:
        return False
    # Standardised, a rare class can be predicted too, and so can show a signal.
    predicted = ((scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-6)).argmax(axis=1)
    given, guessed = (np.bincount(x, minlength=class_count) / count for x in (labels, predicted))
    chance = given @ guessed
    variance = (chance + chance**2 - (given * guessed) @ (given + guessed)) / count
    excess = np.mean(predicted == labels) - chance
    return bool(excess > _SIGNAL_DEVIATIONS * np.sqrt(max(variance, 0)) + 1e-9)


def merge_alike(scores: Floats, labels: Ints) -> Ints:
    """Give one number to the classes that none of the (kinds, n, classes) scores tell apart."""
    class_count = scores.shape[2]
    counts = count_transitions(labels, scores.mean(axis=0).argmax(axis=1), class_count)
    floor = np.maximum(_SUSPICIOUS_CONFUSION * counts.sum(axis=1), np.diag(counts) / 2)
    confused = (counts >= floor[:, None]) & (counts > 0)
    members = rows_by(labels, class_count)
    pairs = [
        (first, second)
        for first, second in np.argwhere(np.triu(confused | confused.T, 1))
        if not any(
            _separable(
                kind[members[first], first] - kind[members[first], second],
                kind[members[second], first] - kind[members[second], second],
            )
            for kind in scores
        )
    ]
    return components(class_count, *np.array(pairs, dtype=np.int64).reshape(-1, 2).T)


def _separable(high: Floats, low: Floats) -> bool:
    """The Mann-Whitney test that `high` lies above `low`. With one side empty, nothing is shown."""
    if not len(high) or not len(low):
        return True
    low = np.sort(low)
    ranks = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    area = ranks.mean() / (2 * len(low))
    error = np.sqrt((len(high) + len(low) + 1) / (12 * len(high) * len(low)))
    return bool(area >= max(_LOWEST_USEFUL_AUC, 0.5 + _PAIR_DEVIATIONS * error))
