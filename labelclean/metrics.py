"""How well a set of flags matches the labels that are truly wrong."""

from dataclasses import dataclass
from typing import SupportsFloat

from labelclean.arrays import Mask


@dataclass(frozen=True)
class Evaluation:
    """Shares are fractions. A figure is None where it is undefined, as precision with no flags."""

    precision: float | None
    recall: float | None
    f1: float | None
    true_noise: float | None
    remaining_noise: float | None  # among the samples not flagged
    noise_delta: float | None  # the flagged share minus the true noise
    smape: float  # from 0 to 2


def share(part: SupportsFloat, whole: SupportsFloat) -> float | None:
    """Return a fraction, or None if the denominator is zero."""
    return float(part) / float(whole) if whole else None


def evaluate(flagged: Mask, wrong: Mask) -> Evaluation:
    """Compare two (n,) masks."""
    total, flags, errors = len(wrong), int(flagged.sum()), int(wrong.sum())
    caught = int((flagged & wrong).sum())
    return Evaluation(
        precision=share(caught, flags),
        recall=share(caught, errors),
        f1=share(2 * caught, flags + errors),
        true_noise=share(errors, total),
        remaining_noise=share(errors - caught, total - flags),
        noise_delta=share(flags - errors, total),
        smape=share(2 * abs(flags - errors), flags + errors) or 0.0,
    )
