"""What the rules look at, and what they return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Mask
from labelclean.copies import Copies
from labelclean.dataset.contents import Content
from labelclean.dataset.table import Dataset
from labelclean.rules.baseline import Changes
from labelclean.rules.review import Review
from labelclean.runtime.observer import Observer
from labelclean.settings import GateOptions, RuleName


class Violation(NamedTuple):
    """One thing that a rule objects to."""

    rule: RuleName
    message: str
    rows: tuple[int, ...] = ()  # one sample, or a pair; none if it concerns the dataset
    key: str = ""  # what a baseline knows it by, where that is not the rows' content
    file: str = ""  # what it concerns, where that is no row
    of_images: bool = False  # the rows stand for their images, with all their objects
    doubtful: bool = False  # at most a warning
    acceptable: bool = True  # into a baseline


class Opinion(NamedTuple):
    """The method's, with a row for each of the dataset's."""

    assessment: pd.DataFrame  # score, status, reason, suggested_label, suggestion_score
    doubt: Floats  # the chance that the label is wrong; its mean is the estimated noise
    weak: bool
    alike: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Subject:
    """Everything is by the dataset's rows, including those of images without objects."""

    dataset: Dataset
    files: list[Content]
    keys: list[str]
    faults: list[str]
    review: Review
    changes: Changes | None  # against the baseline
    opinion: Opinion | None
    features: Floats | None  # of whole images only, as are the thumbnails
    thumbnails: Floats | None
    copies: Callable[[], Copies]
    images_were_decoded: bool  # not with the user's own features
    options: GateOptions
    observer: Observer

    @cached_property
    def present(self) -> Mask:
        """The rows that no decision has dropped."""
        return np.asarray(self.review.actions != "drop")

    @cached_property
    def touched(self) -> Mask:
        """The rows that are judged: all of them, unless there is a baseline."""
        return (
            np.ones(len(self.dataset), dtype=bool) if self.changes is None else self.changes.touched
        )

    def having(self, *statuses: str) -> Mask:
        """Return the undecided rows to which the method gave one of these statuses."""
        assert self.opinion is not None
        return self.opinion.assessment["status"].isin(statuses).to_numpy() & ~self.review.decided
