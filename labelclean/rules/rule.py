"""What a rule is, and what it may look at."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, Mask, Names
from labelclean.copies import Copies
from labelclean.dataset.contents import Content
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.baseline import Changes
from labelclean.rules.identity import Keys
from labelclean.rules.problem import Problem
from labelclean.rules.review import Review
from labelclean.settings import Action, GateOptions, MethodName, RuleName, Severity
from labelclean.streaming import Rows

# Evidence that is gathered only if a selected rule needs it.
Need = Literal["pixels", "measures", "copies", "features", "judgement"]

NOT_APPLICABLE = "does not apply"  # a reason to skip a rule that is not worth a mention


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What the method makes of the labels. The defaults are those of a run without one."""

    method: MethodName | None = None
    # For each annotation: `score`, `status`, `reason`, `suggested_label` and `suggestion_score`.
    table: pd.DataFrame
    errors: Floats  # the chance that each label is wrong; their mean is the estimated noise
    interval: Callable[[Mask | Ints], list[float] | None] = lambda rows: None  # of their noise
    confusion: csr_array  # expected samples, by true class and label
    typical: Callable[[Sequence[str]], dict[str, list[int]]] = lambda classes: {}  # examples
    held_out_accuracy: float | None = None
    weak: bool = False
    alike: list[list[str]] = field(default_factory=list)  # classes that cannot be told apart
    second_look: dict[str, Any] = field(default_factory=lambda: {"samples": 0})  # what it took
    settings: dict[str, Any] = field(default_factory=dict)  # of any training


@dataclass(frozen=True)
class Context:
    """A dataset, with all the evidence on it. Arrays are by annotation, unless noted."""

    dataset: Dataset
    contents: list[Content]  # of each image's file
    keys: Keys
    review: Review
    changes: Changes | None  # since the baseline
    options: GateOptions
    severities: Mapping[RuleName, Severity]
    action: Action
    faults: Names  # why the annotation's image or box cannot be used, or ""
    image_faults: Names  # why each image cannot be read, or ""
    were_decoded: bool  # with the user's own features, the images need not exist
    features: Rows | None  # of whole images only
    extremes: Floats | None  # (n, 2) the lowest and highest values of whole images' thumbnails
    copies: Copies | None  # among the images
    assessment: Assessment

    @cached_property
    def touched(self) -> Mask:
        """The annotations that are new or changed since the baseline: without one, all of them."""
        return np.ones(len(self.dataset), bool) if self.changes is None else self.changes.touched

    def severity_of(self, problem: Problem) -> Severity:
        return self.severities[problem.rule] if problem.sure else "warning"

    def is_new(self, item: Item) -> bool:
        """Say whether an annotation is touched, or nothing in a scene is as it was."""
        if self.changes is None:
            return True
        if item.annotation is None:
            return bool(self.changes.new_images[item.image])
        return bool(self.touched[item.annotation])

    @cached_property
    def judged(self) -> Mask:
        """The annotations whose labels the method has judged, and no person."""
        return self.having("ok", "doubtful", "wrong")

    def having(self, *statuses: str) -> Mask:
        """Return the undecided annotations to which the method gave one of these statuses."""
        return self.assessment.table["status"].isin(statuses).to_numpy() & ~self.review.decided


@dataclass(frozen=True, kw_only=True)
class Rule:
    """All that labelclean knows about a rule. The rules of a family may share one `find`."""

    name: RuleName
    severity: Severity  # by default
    description: str  # what it objects to
    advice: str  # how to mend the data
    find: Callable[[Context], Iterable[Problem]]
    needs: tuple[Need, ...] = ()
    skip: Callable[[Context], str] = lambda context: ""  # why it cannot be checked here
    fixed_by_default: bool = False
    # Whenever labels are judged, it runs unselected. An `implied` one also counts in the gate.
    with_judgement: Literal["no", "runs", "implied"] = "no"
    is_limit: bool = False  # it holds a figure to one of the gate's limits
    judges_label: bool = False  # a decision on its problem says what the sample's class is
    offers_relabel: bool = False  # another class can settle its problem
    bars_relabel: bool = False  # no class fits its item, so no other rule may suggest one
