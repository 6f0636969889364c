"""Whether held-out scores tell the classes apart: at all, and pair by pair."""

from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Floats, Ints, components, one_hot, rows_by
from labelclean.methods.contract import Task, Verdict
from labelclean.noise import count_transitions

_SIGNAL_DEVIATIONS = 3.0
_PAIR_DEVIATIONS, _STRANGER_DEVIATIONS = 2.5, 4.0
# Two neighbours each count in the other's held-out score, which doubles this test's variance.
_LEANING_DEVIATIONS = 2.75 * 2**0.5
_ENCLAVE_PURITY, _ENCLAVE_SHARE = 0.9, 0.4
_LOWEST_USEFUL_AUC = 0.55
# A pair is tested when this share of one class is taken for the other.
_SUSPICIOUS_CONFUSION = 0.2


@dataclass(frozen=True)
class Screening:
    """What can be known before any label is judged."""

    merged: Ints  # (classes,) one number for the classes that cannot be told apart
    blind: bool
    accuracy: float

    @property
    def alike(self) -> tuple[tuple[int, ...], ...]:
        sets = rows_by(self.merged, int(self.merged.max()) + 1)
        return tuple(tuple(classes.tolist()) for classes in sets if len(classes) > 1)

    def no_verdict(self, task: Task) -> Verdict:
        """Return the verdict that judges nothing."""
        as_given = one_hot(task.labels, task.class_count)
        return Verdict(
            score=np.zeros(len(as_given)),
            flagged=np.zeros(len(as_given), dtype=bool),
            belief=as_given,
            suggestions=as_given,
            held_out_accuracy=self.accuracy,
            weak=True,
            blind=True,
            alike=self.alike if task.class_count == 2 else (),
        )


def screen(task: Task, scores: Floats) -> Screening:
    """Test (kinds, train_count, classes) held-out scores, of which the smoothest come last."""
    judged = task.assessable[: task.train_count]
    scores, labels = scores[:, judged], task.train_labels[judged]
    merged = _merge_alike(scores, labels)
    agreeing = (scores[-1].argmax(axis=1) == labels).sum()
    blind = len(np.unique(merged[labels])) < 2 or not _has_signal(scores[-1], labels)
    return Screening(merged, blind, float(agreeing / max(len(labels), 1)))


def _has_signal(scores: Floats, labels: Ints) -> bool:
    """Test whether (n, classes) scores agree with the labels more often than chance would."""
    count, class_count = scores.shape
    # Standardised, a rare class can be predicted too, and so can show a signal.
    predicted = ((scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-6)).argmax(axis=1)
    given, guessed = (np.bincount(x, minlength=class_count) / count for x in (labels, predicted))
    chance = given @ guessed
    variance = (chance + chance**2 - (given * guessed) @ (given + guessed)) / count
    excess = np.mean(predicted == labels) - chance
    return bool(excess > _SIGNAL_DEVIATIONS * np.sqrt(max(variance, 0)) + 1e-9)


def _merge_alike(scores: Floats, labels: Ints) -> Ints:
    """Give one number to the classes that none of the (kinds, n, classes) scores tell apart."""
    class_count = scores.shape[2]
    counts = count_transitions(labels, scores.mean(axis=0).argmax(axis=1), class_count)
    floor = np.maximum(_SUSPICIOUS_CONFUSION * counts.sum(axis=1), np.diag(counts) / 2)
    confused = (counts >= floor[:, None]) & (counts > 0)
    members = rows_by(labels, class_count)
    # For one class under two names, scores are in proportion to the names' sizes everywhere.
    relative = scores / np.bincount(labels, minlength=class_count).clip(min=1).astype(np.float32)
    pairs = []
    for first, second in np.argwhere(np.triu(confused | confused.T, 1)):
        if _strangers_differ(counts[[first, second]], [first, second]):
            continue
        either = scores[-1, :, first] + scores[-1, :, second]
        bar = _LEANING_DEVIATIONS if _is_enclave(counts, [first, second]) else _PAIR_DEVIATIONS
        tests = [(lean, bar) for lean in relative[..., first] - relative[..., second]]
        tests += [(either, _PAIR_DEVIATIONS), (-either, _PAIR_DEVIATIONS)]
        if not any(_separable(x[members[first]], x[members[second]], z) for x, z in tests):
            pairs.append((first, second))
    return components(class_count, *np.array(pairs, dtype=np.int64).reshape(-1, 2).T)


def _is_enclave(counts: Ints, pair: list[int]) -> bool:
    """A small pair that keeps to itself, among other classes, is likely to be one class."""
    size = counts[pair].sum()
    return bool(
        _ENCLAVE_PURITY * size < counts[np.ix_(pair, pair)].sum() < _ENCLAVE_SHARE * counts.sum()
    )


def _strangers_differ(counts: Ints, pair: list[int]) -> bool:
    """Noise can blur two classes, and still fill one name with more strangers than the other."""
    sizes = counts.sum(axis=1)
    strangers = sizes - counts[:, pair].sum(axis=1)
    if not sizes.all():
        return False
    pooled = strangers.sum() / sizes.sum()
    gap = np.ptp(strangers / sizes) - (1 / sizes).sum() / 2  # less a continuity correction
    return bool(gap > _STRANGER_DEVIATIONS * np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum()))


def _separable(high: Floats, low: Floats, deviations: float) -> bool:
    """The Mann-Whitney test that `high` lies above `low`. With one side empty, nothing is shown."""
    if not len(high) or not len(low):
        return True
    low = np.sort(low)
    ranks = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    area = ranks.mean() / (2 * len(low))
    error = np.sqrt((len(high) + len(low) + 1) / (12 * len(high) * len(low)))
    return bool(area >= max(_LOWEST_USEFUL_AUC, 0.5 + deviations * error))
