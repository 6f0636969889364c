"""Planting label noise. Counts are exact, so the realised rate is the requested one."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, one_hot, rows_by, unit_rows
from labelclean.streaming import Rows, mapped, select, sums_by

_LEVEL_SPREAD = 0.05
_HIGHEST_LEVEL = 0.95
# Log-odds for each standard deviation of similarity, under instance-dependent noise.
_LOOKS_WEIGHT = 2.0


def apportion(shares: Floats, total: int, rng: np.random.Generator) -> Ints:
    """Split a whole number in proportion to shares, by largest remainder. Ties fall at random."""
    if not total:
        return np.zeros(len(shares), dtype=np.int64)
    exact = shares * (total / shares.sum())
    counts: Ints = np.floor(exact + 1e-9).astype(np.int64)
    ties, remainders = rng.random(len(shares)), np.round(counts - exact, 9)
    if (left := total - counts.sum()) > 0:
        cut = np.partition(remainders, left - 1)[left - 1]
        ranks = np.where(remainders == cut, ties, 2 * np.sign(remainders - cut))
        counts[np.argpartition(ranks, left - 1)[:left]] += 1
    return counts


def uniform_transition(class_count: int, rate: float) -> Floats:
    """Return T, where T[i, j] is the chance that true class i is labelled j."""
    return np.where(np.eye(class_count, dtype=bool), 1 - rate, rate / (class_count - 1))


def asymmetric_transition(
    sizes: Ints, rate: float, sparsity: float, rng: np.random.Generator
) -> Floats:
    """Give each class its own level near `rate`, spread evenly over a few classes at random."""
    class_count = len(sizes)
    levels = rng.normal(rate, _LEVEL_SPREAD, class_count)
    for _ in range(100):  # clipping moves the mean, so centring is repeated
        levels += rate - np.average(levels, weights=sizes)
        levels = levels.clip(0, max(_HIGHEST_LEVEL, rate))
    targets = max(1, round((1 - sparsity) * (class_count - 1)))
    transition = np.diag(1 - levels)
    for true_class, level in enumerate(levels):
        others = np.delete(np.arange(class_count), true_class)
        transition[true_class, rng.choice(others, targets, replace=False)] = level / targets
    return transition


def corrupt(labels: Ints, transition: Floats, rate: float, rng: np.random.Generator) -> Ints:
    """Return labels of which round(rate * n) are changed, following the transition matrix."""
    members = rows_by(labels, len(transition))
    mistakes = transition * (1 - np.eye(len(transition)))
    expected = mistakes.sum(axis=1) * [len(rows) for rows in members]
    noisy = labels.copy()
    counts = apportion(expected, round(rate * len(labels)), rng)
    for rows, count, shares in zip(members, counts, mistakes, strict=True):
        chosen = rng.permutation(rows)[:count]
        noisy[chosen] = np.repeat(np.arange(len(shares)), apportion(shares, count, rng))
    return noisy


def corrupt_by_features(
    labels: Ints, features: Rows, rate: float, rng: np.random.Generator
) -> Ints:
    """Mislabel ambiguous samples more often, and as the classes that they resemble."""
    present, own = np.unique(labels, return_inverse=True)
    centre = sums_by(np.zeros_like(own), features, 1) / len(own)
    points = select(features, convert=lambda part: unit_rows(part - centre))
    means = unit_rows(sums_by(own, points, len(present)))
    resemblance = mapped(lambda part: part @ means.T, points)
    is_own = one_hot(own, len(present)) > 0
    resemblance /= max(float(resemblance[~is_own].std()), 1e-9)
    to_others = np.where(is_own, -np.inf, resemblance)
    ambiguity = to_others.max(axis=1) - resemblance[is_own]
    # The largest values after Gumbel noise are a draw in proportion to exp(value).
    targets = (_LOOKS_WEIGHT * to_others + rng.gumbel(size=to_others.shape)).argmax(axis=1)
    members = rows_by(own, len(present))
    counts = apportion(np.bincount(own).astype(float), round(rate * len(labels)), rng)
    noisy = labels.copy()
    for rows, count in zip(members, counts, strict=True):
        lean = _LOOKS_WEIGHT * ambiguity[rows] / max(float(ambiguity[rows].std()), 1e-9)
        chosen = rows[np.argsort(-lean - rng.gumbel(size=len(rows)))[:count]]
        noisy[chosen] = present[targets[chosen]]
    return noisy


def count_transitions(truth: Ints, labels: Ints, class_count: int) -> Ints:
    """Count samples by true class (rows) and label (columns)."""
    cells = np.bincount(truth * class_count + labels, minlength=class_count**2)
    return cells.reshape(class_count, class_count)


def unidentifiable(counts: Ints) -> Mask:
    """Mark the classes in which some wrong label is at least as frequent as the right one."""
    most_wrong = counts.max(axis=1, initial=0, where=~np.eye(len(counts), dtype=bool))
    return np.asarray((most_wrong >= np.diag(counts)) & (most_wrong > 0))
