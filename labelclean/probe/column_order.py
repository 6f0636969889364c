"""Noticing probabilities whose columns stand for other classes than they are said to."""

import numpy as np

from labelclean.arrays import Floats, Ints, components
from labelclean.errors import InputError
from labelclean.wording import listing, percent

# Chance passes each test below less often than once in e to the power of this.
_SURENESS = 7
# Labels that are wrong in one way this many times as often as they are right are not noise.
_OVERWHELMING = 4
_ROWS_PER_STEP = 50_000
_CLASSES_LISTED = 100


def require_order(
    probabilities: Floats, labels: Ints, classes: list[str], source: str, is_named: bool
) -> None:
    """Stop if the columns do not seem to be `classes`. `labels` index those, or are -1."""
    columns = likely_columns(probabilities, labels)
    if columns is None:
        return
    likely = [classes[label] for label in np.argsort(columns)]
    known = labels >= 0
    predicted, labels = probabilities.argmax(axis=1)[known], labels[known]
    moved = [f"{a} as {b}" for a, b in zip(classes, likely, strict=True) if a != b]
    reading = (
        f"if you read the column {listing(moved, _CLASSES_LISTED)}"
        if is_named
        else f"in the likely order: {listing(likely, _CLASSES_LISTED)}"
    )
    advice = (
        "Rename the columns."
        if is_named
        else f"Give them in the order {listing(classes, _CLASSES_LISTED)}, or as a table with a "
        "column named after each class."
    )
    raise InputError(
        f"{source}: the columns seem to be permuted. The top prediction matches "
        f"{percent(float(np.mean(predicted == labels)))} of the labels, and "
        f"{percent(float(np.mean(predicted == columns[labels])))} {reading}. {advice} "
        "If the columns are right, whole classes have each other's names in the dataset."
    )


def likely_columns(probabilities: Floats, labels: Ints) -> Ints | None:
    """Return the column that each class seems to have, or None if that may be its own.

    Noise lowers the agreement between labels and predictions. But while a label is right more
    often than it is any one other class, no other order of the columns agrees better.
    """
    counts = _counts(probabilities, labels)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum().clip(min=1)
    if not (counts - expected > np.diag(counts - expected)[:, None] + 1).any():
        return None  # the usual case, which saves a slow import
    from scipy.optimize import linear_sum_assignment

    own, best = linear_sum_assignment(counts - expected + np.eye(len(counts)) / 2, maximize=True)
    moved = np.flatnonzero(best != own)
    cycle_of = components(len(own), own, best)
    cycles = [np.flatnonzero(cycle_of == cycle) for cycle in np.unique(cycle_of[moved])]
    # Small classes may show nothing one cycle at a time, and one swap may be lost among them.
    for candidates in ([moved], cycles):
        if sure := [each for each in candidates if _is_permuted(each, best, counts, expected)]:
            return np.asarray(np.where(np.isin(own, np.concatenate(sure)), best, own))
    return None


def _counts(probabilities: Floats, labels: Ints) -> Floats:
    """Count the samples by label and by prediction, as a model without a prior would predict."""
    width = probabilities.shape[1]
    prior = probabilities.mean(axis=0, dtype=np.float64).astype(np.float32) + 1e-12
    steps = np.array_split(probabilities, len(labels) // _ROWS_PER_STEP + 1)
    predicted = np.concatenate([(rows / prior).argmax(axis=1) for rows in steps])
    cells = (labels * width + predicted)[labels >= 0]
    return np.bincount(cells, minlength=width**2).reshape(width, width).astype(float)


def _is_permuted(classes: Ints, best: Ints, counts: Floats, expected: Floats) -> bool:
    given, moved = (classes, classes), (classes, best[classes])
    gains = (counts[moved] - expected[moved]) - (counts[given] - expected[given])
    # Where a model takes one class for another and not the reverse, only one of the two gains.
    if np.sign(gains).sum() <= 0:
        return False
    kept, gained = counts[given].sum(keepdims=True), counts[moved].sum(keepdims=True)
    # The bounds allow for each column having been chosen as the best of all.
    choice, sizes = np.log(len(counts)), counts[classes].sum(axis=1)
    beats_chance = (
        _surprise(counts[moved], expected[moved], sizes) > len(classes) * choice + _SURENESS
    )
    beats_given = _surprise(gained, (gained + kept) / 2, gained + kept) > choice + _SURENESS
    explains_nothing = kept <= expected[given].sum() or gained > _OVERWHELMING * kept
    return bool(beats_chance and beats_given and explains_nothing)


def _surprise(hits: Floats, expected: Floats, trials: Floats) -> float:
    """Return the log likelihood ratio of binomial counts. Too few hits count against it."""
    from scipy.special import rel_entr

    ratios = rel_entr(hits, expected) + rel_entr(trials - hits, (trials - expected).clip(min=0))
    return float(np.sum(np.sign(hits - expected) * ratios))
