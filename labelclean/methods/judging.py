"""Applying a method, and laying its verdict back over the samples."""

from dataclasses import dataclass

from labelclean.arrays import Mask
from labelclean.methods.contract import Method, Records, Verdict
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
    assessed = (rows >= 0) & posed.problem.assessable[rows] & (not verdict.blind)
    return Judgement(posed, verdict, assessed, assessed & verdict.flagged[rows])
