"""What the method for tags is given, and what it returns. Arrays are (images, tags)."""

from dataclasses import dataclass
from functools import cached_property

from labelclean.arrays import Floats, Mask


@dataclass(frozen=True)
class Tags:
    """Which images have which tags."""

    given: Mask  # as the decisions leave them
    original: Mask  # before the decisions
    trusted: Mask  # a person has said that the image has the tag, or that it has not
    edited: Mask  # on an image of the baseline, given or removed since


@dataclass(frozen=True)
class TagVerdict:
    """A mistake is a wrong tag where one is given, and a missing tag elsewhere."""

    errors: Floats  # the chance of a mistake, or 0 where nothing was judged
    sure: Mask
    doubtful: Mask
    log_odds: Floats  # that the image shows the tag, from all but that tag itself
    weak: bool  # the images say little of their tags
    judged_images: Mask  # (images,)
    rare: Mask  # (tags,) too few training images have the tag, or lack it
    unlearnt: Mask  # (tags,) the evidence does not tell where the tag belongs

    @cached_property
    def judged(self) -> Mask:
        return self.judged_images[:, None] & ~(self.rare | self.unlearnt)
