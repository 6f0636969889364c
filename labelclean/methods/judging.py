"""Applying a method, and laying its verdict back over the samples."""

from dataclasses import dataclass, replace

from labelclean.arrays import Mask
from labelclean.methods.contract import Method, Problem, Records, Verdict
from labelclean.methods.posing import Posed
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions


@dataclass(frozen=True)
class Judgement:
    """A verdict on a posed problem."""

    posed: Posed
    verdict: Verdict
    assessed: Mask  # (samples,)
    flagged: Mask  # (samples,)


def judge(
    method: Method, posed: Posed, records: Records, options: MethodOptions, observer: Observer
) -> Judgement:
    """Decide from what the method recorded, now or in an earlier run."""
    verdict, rows = method.decide(posed.problem, records, options, observer), posed.rows
    if posed.problem.trusted.any():
        verdict = _deferring(verdict, posed.problem)
    assessed = (rows >= 0) & posed.problem.assessable[rows] & (not verdict.blind)
    return Judgement(posed, verdict, assessed, assessed & verdict.flagged[rows])


def _deferring(verdict: Verdict, problem: Problem) -> Verdict:
    """A person's word stands, whatever the method makes of it."""
    trusted = problem.trusted
    belief, suggestions = verdict.belief.copy(), verdict.suggestions.copy()
    belief[trusted] = suggestions[trusted] = (
        verdict.classes[trusted] == problem.labels[trusted, None]
    )
    score, flagged = verdict.score * ~trusted, verdict.flagged & ~trusted
    return replace(verdict, score=score, flagged=flagged, belief=belief, suggestions=suggestions)
