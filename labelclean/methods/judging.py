"""Applying a method, and laying its verdict back over the samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.methods.contract import Method, Records, Task, Verdict
from labelclean.methods.indexing import IndexedLabels
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions

# The estimate of a model's own error may be off by this share, and by less of a large error.
_MARGIN_SHARE, _LARGE_ERROR = 0.5, 0.14
# For each look-alike mistake that a model disputes, it has learnt about half of another.
_HIDDEN_NOISE = 1.5


@dataclass(frozen=True)
class Judgement:
    """A verdict on an indexed task."""

    indexed: IndexedLabels
    verdict: Verdict
    assessed: Mask  # (samples,)
    flagged: Mask  # (samples,) the label is wrong
    doubtful: Mask  # (samples,) the evidence is against the label, but does not settle it

    @cached_property
    def error_probabilities(self) -> Floats:
        """The chance that each sample's label is wrong, or 0 where it was not assessed."""
        verdict, indexed = self.verdict, self.indexed
        kept = verdict.belief.sum(axis=1, where=verdict.classes == indexed.task.labels[:, None])
        return np.where(self.assessed, (1 - kept[indexed.rows].astype(float)).clip(0, 1), 0)

    def noise_interval(self, samples: Mask | Ints | slice = slice(None)) -> list[float] | None:
        """Return the range of the share of wrong labels among some samples, or among all.

        Given indices, the cost depends on their number alone.
        """
        verdict, own_error, assessed = self.verdict, self.verdict.own_error, self.assessed[samples]
        if own_error is None or verdict.disputed is None or not assessed.any():
            return None
        errors = self.error_probabilities[samples][assessed]
        flagged = self.flagged[samples][assessed]
        disputed = verdict.disputed[self.indexed.rows[samples][assessed]]
        # At the least, the model errs as often as it is likely to, and the flags are the rest.
        low = min(disputed.mean() - own_error.likely, np.mean(errors * flagged))
        # At the most, the disputes that are put down to the model beyond that are noise too.
        unexplained = max(0, float(np.mean(disputed * (1 - errors))) - own_error.likely)
        high = errors.mean() + _HIDDEN_NOISE * unexplained
        margin = _MARGIN_SHARE / (1 / (own_error.allowed + 1e-9) + 1 / _LARGE_ERROR)
        margin += 2 * np.sqrt(errors @ (1 - errors)) / len(errors)
        return [max(float(low - margin), 0), min(float(high + margin), 1)]


def judge(
    method: Method,
    indexed: IndexedLabels,
    records: Records,
    options: MethodOptions,
    observer: Observer,
) -> Judgement:
    """Decide from what the method recorded, now or in an earlier run."""
    verdict, rows = method.decide(indexed.task, records, options, observer), indexed.rows
    if indexed.task.trusted.any():
        verdict = _deferring(verdict, indexed.task)
    assessed = (rows >= 0) & indexed.task.assessable[rows] & (not verdict.blind)
    flagged = assessed & verdict.flagged[rows]
    doubtful = assessed & ~flagged & (verdict.doubtful is not None and verdict.doubtful[rows])
    return Judgement(indexed, verdict, assessed, flagged, doubtful)


def _deferring(verdict: Verdict, task: Task) -> Verdict:
    """A person's word stands, whatever the method makes of it."""
    trusted = task.trusted
    belief, suggestions = verdict.belief.copy(), verdict.suggestions.copy()
    belief[trusted] = suggestions[trusted] = verdict.classes[trusted] == task.labels[trusted, None]
    return replace(
        verdict,
        score=verdict.score * ~trusted,
        flagged=verdict.flagged & ~trusted,
        doubtful=None if verdict.doubtful is None else verdict.doubtful & ~trusted,
        disputed=None if verdict.disputed is None else verdict.disputed & ~trusted,
        belief=belief,
        suggestions=suggestions,
    )
