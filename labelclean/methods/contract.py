"""What every method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from labelclean.arrays import Floats, Ints, Mask
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions

# What training recorded, by name. Every array has one row for each row of the problem.
Records = dict[str, Floats]


@dataclass(frozen=True)
class Problem:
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
    features: Floats | None  # (n, d)
    probabilities: Floats | None  # (n, classes) out of fold, from the user's model

    @property
    def train_labels(self) -> Ints:
        return self.labels[: self.train_count]


@dataclass(frozen=True)
class Verdict:
    """A method's opinion of every row of a problem."""

    score: Floats  # (n,) from 0 to 1, higher being more suspect
    flagged: Mask  # (n,)
    belief: Floats  # (n, classes) the chance of each true class; summed, the noise estimate
    suggestions: Floats  # (n, classes) how sure each class would be as the label
    held_out_accuracy: float  # how often the label is predicted without seeing it
    weak: bool = False  # the evidence hardly tells the classes apart
    undertrained: bool = False  # the probe did worse than its own untrained features allow
    blind: bool = False  # the evidence tells no classes apart, so nothing was judged
    alike: tuple[tuple[int, ...], ...] = ()  # sets of classes that cannot be told apart


@dataclass(frozen=True)
class Method:
    """Two steps, so that `train` can save what the first records, and `detect` do the second.

    Both leave the problem untouched, and repeat under one seed.
    """

    record: Callable[[Problem, Trainer, MethodOptions], Records]  # does any training
    decide: Callable[[Problem, Records, MethodOptions, Observer], Verdict]
    sees_small_classes: bool = True  # they are never judged either way
