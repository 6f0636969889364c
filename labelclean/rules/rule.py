"""What a rule is, and what it may look at."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, Mask, Names
from labelclean.boxes import KINDS, BoxFindings, SystematicFault
from labelclean.copies import Copies
from labelclean.dataset.box_cells import Corners, as_array
from labelclean.dataset.contents import Content
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.baseline import Changes
from labelclean.rules.identity import Keys
from labelclean.rules.problem import Problem
from labelclean.rules.review import Review
from labelclean.settings import Action, BoxFault, GateOptions, MethodName, RuleName, Severity
from labelclean.streaming import Rows

# Evidence that is gathered only if a selected rule needs it.
Need = Literal["pixels", "measures", "copies", "features", "judgement", "boxes"]

NOT_APPLICABLE = "does not apply"  # a reason to skip a rule that is not worth a mention


@dataclass(frozen=True, kw_only=True)
class Omissions:
    """Labels that images may lack. Arrays have an entry for each that is not ruled out."""

    images: Ints
    labels: Ints
    errors: Floats  # the chance that the image should have the label
    sure: Mask
    doubtful: Mask
    edited: Mask  # it had the label in the baseline
    judged_images: Mask  # an entry for each image


class LeftOut(NamedTuple):
    """A part of a mask that looks like another class than the region around it."""

    image: int
    host: int  # that region's annotation, or -1 for a background that has none
    label: str
    corners: Corners
    pixels: str
    ratio: float  # how much likelier the evidence is if the part was left out
    chance: float
    sure: bool


@dataclass(frozen=True, kw_only=True)
class MaskCheck:
    """What is found of masks, beyond the verdict on each region."""

    left_out: list[LeftOut]
    ratios: Floats  # how much likelier the evidence is if the region is wrong
    too_small: Mask  # to be judged, which is no fault of the dataset
    region_counts: Floats  # by image: how many were judged
    changed_images: Mask  # since the baseline


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What the method makes of the labels. The defaults are those of a run without one."""

    method: MethodName | None = None
    # For each annotation: `score`, `status`, `reason`, `suggested_label` and `suggestion_score`.
    table: pd.DataFrame
    errors: Floats  # the chance that each label is wrong; their mean is the estimated noise
    # Of the noise in some annotations. Any omissions are numbered after the last of those.
    interval: Callable[[Mask | Ints], list[float] | None] = lambda rows: None
    confusion: csr_array  # expected samples, by true class and label
    typical: Callable[[Sequence[str]], dict[str, list[int]]] = lambda classes: {}  # examples
    held_out_accuracy: float | None = None
    weak: bool = False
    alike: list[list[str]] = field(default_factory=list)  # classes that cannot be told apart
    second_look: dict[str, Any] = field(default_factory=lambda: {"samples": 0})  # what it took
    settings: dict[str, Any] = field(default_factory=dict)  # of any training
    omissions: Omissions | None = None  # where labels have no shape, as tags
    masks: MaskCheck | None = None
    skipped: str = ""  # why no label was judged, though a rule asked for that


@dataclass(frozen=True, kw_only=True)
class BoxCheck:
    """What was found of the boxes as the decisions leave them. Its rows are the dataset's own."""

    findings: BoxFindings
    kinds: tuple[BoxFault, ...]  # that were asked for
    open_faults: tuple[SystematicFault, ...] = ()  # that neither a decision nor a baseline accepts
    misplaced_images: Mask  # those faults' images

    @property
    def checked(self) -> list[BoxFault]:
        return [k for k in KINDS if k in self.kinds and k not in self.findings.not_checked]

    def suspect_boxes(self, count: int, sure: bool) -> Mask:
        """Return the annotations that are loose or spurious, or with `sure` off, may be."""
        marked = np.zeros(count + 1, dtype=bool)  # the last is for -1
        for own in (self.findings.of(kind) for kind in self.checked if kind != "missing"):
            marked[own.annotations[own.sure if sure else own.sure | own.doubtful]] = True
        return marked[:-1]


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
    boxes: BoxCheck

    @cached_property
    def misplaced(self) -> Mask:
        """The boxes that share one fault, so that nothing else is said of them."""
        return self.boxes.misplaced_images[self.dataset.image_of]

    @cached_property
    def touched(self) -> Mask:
        """The annotations that are new or changed since the baseline: without one, all of them."""
        return np.ones(len(self.dataset), bool) if self.changes is None else self.changes.touched

    @cached_property
    def mask_ratios(self) -> Floats:
        """By image: how much likelier the evidence is with one wrong region. NaN if not judged."""
        masks, review = self.assessment.masks, self.review
        assert masks is not None
        sums = np.bincount(self.dataset.image_of, masks.ratios, len(self.dataset.images))
        for part in masks.left_out:
            is_open = not review.placements.cover(np.array([part.image]), as_array([part.corners]))[
                0
            ]
            sums[part.image] += part.ratio * is_open
        return np.where(masks.region_counts > 0, sums / masks.region_counts.clip(min=1), np.nan)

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
    implied_by: tuple[RuleName, ...] = ()  # it is on if one of these is, or if --select names it
    box_fault: BoxFault | None = None  # that it reports
    is_limit: bool = False  # it holds a figure to one of the gate's limits
    judges_label: bool = False  # a decision on its problem says what the sample's class is
    offers_relabel: bool = False  # another class can settle its problem
    bars_relabel: bool = False  # no class fits its item, so no other rule may suggest one
