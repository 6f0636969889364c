"""What the method for tags is given, and what it returns. Arrays are (images, tags)."""

from dataclasses import dataclass

from labelclean.arrays import Floats, Mask


@dataclass(frozen=True)
class Tags:
    """Which images have which tags, as the decisions leave them."""

    given: Mask
    trusted: Mask  # a person has said that the image has the tag, or that it has not
    edited: Mask  # on an image of the baseline, given or removed since


@dataclass(frozen=True)
class TagVerdict:
    """A mistake is a wrong tag where one is given, and a missing tag elsewhere."""

    errors: Floats  # the chance of a mistake, or 0 where nothing was judged
    sure: Mask
    doubtful: Mask
    likelihood: Floats  # that the image shows the tag, whether it has it or not
    judged_images: Mask  # (images,)
    rare: Mask  # (tags,) too few training images have the tag, or lack it
    unlearnt: Mask  # (tags,) the evidence does not tell where the tag belongs

    @property
    def judged(self) -> Mask:
        return self.judged_images[:, None] & ~(self.rare | self.unlearnt)
