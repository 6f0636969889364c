"""What the check of boxes takes beside the dataset, and what it returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask

Kind = Literal["missing", "loose", "spurious"]
KINDS: tuple[Kind, ...] = ("missing", "loose", "spurious")

SURE_FROM, DOUBTFUL_FROM = 0.5, 0.2
_RATES = np.r_[0, np.geomspace(0.001, 0.1, 100), np.linspace(0.105, 0.99, 178)]
_INTERVAL_DROP = 1.92  # in log-likelihood, for 95%
_SOUND_BEFOREHAND = 2  # objects, so that a few faint suspects alone give no high rate
_RATIO_BINS, _LARGEST_LOG_RATIO = 2000, 20


class Detections(NamedTuple):
    """A user's own detector's output, best made without training on the same images."""

    images: Ints  # rows of `Dataset.images`
    corners: Floats  # (n, 4, 2)
    labels: Ints  # in `Dataset.classes`, or -1
    confidences: Floats


class Rate(NamedTuple):
    """An estimated share, and its 95% interval, which allows for sampling alone."""

    estimate: float
    low: float
    high: float
    objects: int  # how many it rests on


@dataclass(frozen=True)
class Suspects:
    """Places that may have one kind of fault, in no particular order."""

    images: Ints  # rows of `Dataset.images`
    annotations: Ints  # rows of `Dataset.annotations`, or -1 where a box may be missing
    labels: Ints  # the annotation's class, or the class proposed for a missing box
    corners: Floats  # (n, 4, 2): the box to add, the better box, or the box to remove
    chance: Floats
    ratios: Floats  # how much likelier the evidence is with the fault than without
    excused: Mask  # never sure: left out by habit, or the better box repeats another

    @staticmethod
    def none() -> Suspects:
        rows, values = np.zeros(0, dtype=np.int64), np.zeros(0)
        return Suspects(rows, rows, rows, np.zeros((0, 4, 2)), values, values, values > 0)

    @property
    def sure(self) -> Mask:
        return (self.chance >= SURE_FROM) & ~self.excused

    @property
    def doubtful(self) -> Mask:
        return (self.chance >= DOUBTFUL_FROM) & ~self.sure

    def rate(self, images: Mask | None = None, label: int | None = None) -> Rate | None:
        """Estimate the fault's rate in some images, or for one class. None if nothing was judged.

        For missing boxes it is a share of the objects, and otherwise of the boxes.
        """
        chosen = ~self.excused if images is None else images[self.images] & ~self.excused
        if label is not None:
            chosen = chosen & (self.labels == label)
        return estimate_rate(self.ratios[chosen]) if chosen.any() else None


@dataclass(frozen=True)
class SystematicFault:
    """One mistake that was made with nearly every box of some images."""

    cause: str  # a clause, such as "x and y are swapped"
    images: Mask  # all of them, one split, or the new ones
    scope: str  # "dataset", "new", or a split's name
    agreement: float  # the share of the tested scenes whose boxes fit better once it is undone


@dataclass(frozen=True)
class BoxFindings:
    """`loose` and `spurious` have a row for each judged box, in the same order.

    `missing` has a row for each place that looks like an object and has no box. For the sake of
    its rates it also has a row, with a chance of 0, for each box whose object was seen.
    """

    missing: Suspects = field(default_factory=Suspects.none)
    loose: Suspects = field(default_factory=Suspects.none)
    spurious: Suspects = field(default_factory=Suspects.none)
    faults: tuple[SystematicFault, ...] = ()  # their images' boxes are not judged singly
    not_checked: dict[Kind, str] = field(default_factory=dict)  # the reason, as a clause
    rare_classes: tuple[int, ...] = ()  # too few other scenes show them to judge all their boxes

    def of(self, kind: Kind) -> Suspects:
        return {"missing": self.missing, "loose": self.loose, "spurious": self.spurious}[kind]


def estimate_rate(ratios: Floats) -> Rate:
    """Find the likeliest share of faults among objects with these likelihood ratios."""
    logs = np.log(ratios + 1e-30).clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
    step = 2 * _LARGEST_LOG_RATIO / _RATIO_BINS
    levels, counts = np.unique(np.round(logs / step), return_counts=True)
    fit = np.log1p(np.outer(_RATES, np.expm1(levels * step))) @ counts
    fit += _SOUND_BEFOREHAND * np.log1p(-_RATES)
    likely = _RATES[fit >= fit.max() - _INTERVAL_DROP]
    return Rate(float(_RATES[fit.argmax()]), float(likely[0]), float(likely[-1]), len(ratios))
