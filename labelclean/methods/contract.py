"""What every method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, join_groupings
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions
from labelclean.streaming import Rows, select

# What training recorded, by name. Every array has one row for each row of the task.
Records = dict[str, Floats]

MOST_CELLS = 200_000_000  # rows times classes, for a table of beliefs: 0.8 GB
_MOST_LEARNT_CELLS = 30_000_000
_LEARNT_PER_CLASS, _LEARNT_BOUNDS = 500, (50_000, 100_000)


def learnt_count_of(train_count: int, class_count: int) -> int | None:
    """Return how many rows are enough to learn the classes from, or None if all are needed."""
    enough = min(max(_LEARNT_PER_CLASS * class_count, _LEARNT_BOUNDS[0]), _LEARNT_BOUNDS[1])
    return enough if train_count > enough else None


def is_too_wide(rows: int, learnt_rows: int, class_count: int) -> bool:
    """Say whether there are too many classes for every row to have a belief in each."""
    return rows * class_count > MOST_CELLS or learnt_rows * class_count > _MOST_LEARNT_CELLS


class SecondView(NamedTuple):
    """Stronger features, which cost too much to have for every row, and when to ask for them."""

    # Takes rows, and how many of them are in doubt. Gives their features, or None if it cannot.
    embed: Callable[[Ints, int], Floats | None]
    least_risk: float  # a row is looked at if its verdict is a mistake with this chance
    most_share: float  # of a split's rows
    tolerated_share: float  # no look is taken for fewer mistakes than this, for each wrong label


@dataclass(frozen=True)
class Task:
    """Distinct samples in an order that depends only on their content.

    A method learns from the first `train_count` rows. It judges the others without learning
    from them: validation rows, test rows, and rows whose label is -1.
    """

    labels: Ints  # (n,)
    class_count: int
    train_count: int
    splits: Ints  # (n,) each split has its own noise level
    copies: Ints  # (train_count,) rows that show one picture
    groups: Ints  # (train_count,) rows that may all be wrong together: copies, or one scene's
    assessable: Mask  # (n,) rows whose class is large enough to judge
    trusted: Mask  # (n,) rows whose label a person has confirmed
    original_labels: Ints  # (n,) the labels before a person corrected or dropped any
    features: Rows | None  # (n, d) streamed, in a large set
    probabilities: Floats | None  # (n, classes) out of fold, from the user's model
    learnt_count: int | None = None  # in a very large set, this many rows are a fair sample
    second_view: SecondView | None = None

    @property
    def train_labels(self) -> Ints:
        return self.labels[: self.train_count]

    def learnt_part(self) -> Task:
        """Return the first `learnt_count` training rows, which stand for a very large set."""
        if self.learnt_count is None:
            return self
        part = np.arange(self.learnt_count)
        return Task(
            labels=self.labels[part],
            class_count=self.class_count,
            train_count=self.learnt_count,
            splits=self.splits[part],
            copies=join_groupings(self.copies[part]),
            groups=join_groupings(self.groups[part]),
            assessable=self.assessable[part],
            trusted=self.trusted[part],
            original_labels=self.original_labels[part],
            features=None if self.features is None else select(self.features, part),
            probabilities=None if self.probabilities is None else self.probabilities[part],
        )


class OwnError(NamedTuple):
    """How often a model disputes right labels. The two differ where classes have no clear form."""

    likely: float  # if the classes are as separate as they look
    allowed: float  # beyond this rate, disputed labels are taken for noise


@dataclass(frozen=True)
class Verdict:
    """A method's opinion of every row of a task."""

    score: Floats  # (n,) from 0 to 1, higher being more suspect
    flagged: Mask  # (n,)
    belief: Floats  # (n, classes) the chance of each true class; summed, the noise estimate
    suggestions: Floats  # (n, classes) how sure each class would be as the label
    held_out_accuracy: float  # how often the label is predicted without seeing it
    columns: Ints | None = None  # (n, k) the classes of those two, where they hold only a few
    doubtful: Mask | None = None  # (n,) the evidence is against the label, but does not settle it
    disputed: Mask | None = None  # (n,) the image alone makes another class likelier
    own_error: OwnError | None = None  # with `disputed`, it gives the estimate an interval
    weak: bool = False  # the evidence hardly tells the classes apart
    undertrained: bool = False  # the probe did worse than its own untrained features allow
    blind: bool = False  # the evidence tells no classes apart, so nothing was judged
    alike: tuple[tuple[int, ...], ...] = ()  # sets of classes that cannot be told apart

    @property
    def classes(self) -> Ints:
        """The class that each cell of `belief` and `suggestions` is about."""
        every = np.arange(self.belief.shape[1])
        return np.broadcast_to(every, self.belief.shape) if self.columns is None else self.columns


Recording = Callable[[Task, Trainer, MethodOptions], Records]


@dataclass(frozen=True)
class Method:
    """Two steps, so that `train` can save what the first records, and `detect` do the second.

    Both leave the task untouched, and repeat under one seed.
    """

    record: Recording  # does any training
    decide: Callable[[Task, Records, MethodOptions, Observer], Verdict]
    sees_small_classes: bool = True  # they are never judged either way
