"""The one kind of result: a problem, with its fix."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from labelclean.dataset.box_cells import Corners
from labelclean.dataset.table import Item
from labelclean.settings import RuleName


@dataclass(frozen=True, slots=True)
class Relabel:
    """Give the annotation another class."""

    label: str
    action: ClassVar[str] = "relabel"


@dataclass(frozen=True, slots=True)
class Ignore:
    """Keep the object, and mark its label as not to be relied on."""

    likely_label: str = ""  # for a format that has no such mark, if one is likely enough
    action: ClassVar[str] = "ignore"


@dataclass(frozen=True, slots=True)
class Remove:
    """Drop the annotation, or the whole scene."""

    action: ClassVar[str] = "drop"


@dataclass(frozen=True, slots=True)
class Add:
    """Give the scene a box or a region that it lacks or, without corners, a tag."""

    label: str
    corners: Corners = ()
    pixels: str = ""  # of a region, within the corners
    over: int = -1  # the annotation that those belong to now, if any
    action: ClassVar[str] = "add"


@dataclass(frozen=True, slots=True)
class Reshape:
    """Give the annotation another box."""

    corners: Corners
    action: ClassVar[str] = "reshape"


Fix = Relabel | Ignore | Remove | Add | Reshape


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that a rule objects to."""

    rule: RuleName
    message: str
    item: Item | None = None  # what the fix changes; None if the problem is the dataset's
    other: Item | None = None  # the second of a pair
    fix: Fix | None = None
    sure: bool = True  # otherwise at most a warning, and never fixed without a decision
    score: float | None = None  # where the rule estimates one
    looks_like: str = ""  # a class
    classes: tuple[str, ...] = ()  # that may be one, the rarest first
    withheld: str = ""  # why the problem, though sure, must wait for a decision
    key: str = ""  # what baselines and decisions know the problem by, if not by its items
    file: str = ""  # without an item: the file that it concerns, if any
    acceptable: bool = True  # into a baseline
    rolled_up: bool = False  # the gate counts another problem in its place
    since: int = 1  # the first format of baselines and decisions whose rules found its kind

    @property
    def items(self) -> list[Item]:
        return [item for item in (self.item, self.other) if item is not None]

    @property
    def place(self) -> Corners:
        """Where in its scene the problem lies, if no annotation is there."""
        return self.fix.corners if isinstance(self.fix, Add) else ()

    @property
    def absent_tag(self) -> str:
        """The tag that the image lacks, if that is the problem."""
        return self.fix.label if isinstance(self.fix, Add) and not self.fix.corners else ""

    @property
    def new_corners(self) -> Corners:
        return self.fix.corners if isinstance(self.fix, Add | Reshape) else ()

    @property
    def status(self) -> str:
        return "wrong" if self.sure else "doubtful"


class Outcome(NamedTuple):
    """What becomes of a problem in `cleaned.csv`, unless a person decides otherwise."""

    problem: Problem
    applied: bool  # its own fix
    left: str  # why it remains, or "" if its fix or another's takes it away
