"""Applying a method, and laying its verdict back over the samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.methods.contract import Method, Records, Task, Verdict
from labelclean.methods.indexing import IndexedLabels
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions


@dataclass(frozen=True)
class Judgement:
    """A verdict on an indexed task."""

    indexed: IndexedLabels
    verdict: Verdict
    assessed: Mask  # (samples,)
    flagged: Mask  # (samples,) the label is wrong
    doubtful: Mask  # (samples,) the evidence is against the label, but does not settle it

    def among(self, samples: Mask | Ints) -> "Judgement":
        """Return the judgement of some samples, at a cost that depends on their number alone."""
        indexed = replace(self.indexed, rows=self.indexed.rows[samples])
        masks = (each[samples] for each in (self.assessed, self.flagged, self.doubtful))
        part = Judgement(indexed, self.verdict, *masks)
        vars(part)["error_probabilities"] = self.error_probabilities[samples]  # fills its cache
        return part

    @cached_property
    def error_probabilities(self) -> Floats:
        """The chance that each sample's label is wrong, or 0 where it was not assessed."""
        verdict, indexed = self.verdict, self.indexed
        kept = verdict.belief.sum(axis=1, where=verdict.classes == indexed.task.labels[:, None])
        return np.where(self.assessed, (1 - kept[indexed.rows].astype(float)).clip(0, 1), 0)

    def noise_interval(self, samples: Mask | None = None) -> list[float] | None:
        """Return the range of the share of wrong labels among some samples, or among all."""
        chosen = self.assessed if samples is None else self.assessed & samples
        verdict, errors = self.verdict, self.error_probabilities[chosen]
        if verdict.expected_error is None or verdict.weak or not len(errors):
            return None
        margin = 2 * np.sqrt(errors @ (1 - errors)) / len(errors) + 0.3 * verdict.expected_error
        return list(np.clip(errors.mean() + np.array([-margin, margin]), 0, 1).tolist())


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
    doubtful = assessed & ~flagged & (verdict.score[rows] > 0.2)
    return Judgement(indexed, verdict, assessed, flagged, doubtful)


def _deferring(verdict: Verdict, task: Task) -> Verdict:
    """A person's word stands, whatever the method makes of it."""
    trusted = task.trusted
    belief, suggestions = verdict.belief.copy(), verdict.suggestions.copy()
    belief[trusted] = suggestions[trusted] = verdict.classes[trusted] == task.labels[trusted, None]
    score, flagged = verdict.score * ~trusted, verdict.flagged & ~trusted
    return replace(verdict, score=score, flagged=flagged, belief=belief, suggestions=suggestions)
