"""What the search found, and the groups that follow from it."""

from dataclasses import dataclass, replace

import numpy as np

from labelclean.arrays import Ints, components
from labelclean.copies.comparison import Kind, Links
from labelclean.quality.measures import Measures

# Overlaps chain without end, along a video or through look-alikes, and holding out much
# of a class leaves too little to judge it by.
_HELD_OUT_SHARE, _HELD_OUT_CHANGE, _LONGEST_CHAIN = 0.5, 0.05, 32


@dataclass(frozen=True)
class Copies:
    """The related images among some rows. An image is one file's bytes, wherever they lie."""

    image_of: Ints  # each row's image, or -1 if it cannot be read
    image_count: int
    links: Links  # the related pairs of images; every kind but EXACT
    faults: list[str]  # for each row, why it cannot be read, or ""
    quality: Measures  # of each image, which the search has taken while it had the pixels

    def select(self, rows: Ints) -> Copies:
        """Keep some rows."""
        return replace(self, image_of=self.image_of[rows], faults=[self.faults[n] for n in rows])

    def groups(self, loosest: Kind) -> Ints:
        """Give one number to the rows that are joined by pairs of this kind, or closer ones."""
        return self._for_rows(self._image_groups(loosest))

    def hold_out_groups(self) -> Ints:
        """Give one number to the rows that must not vouch for each other's labels.

        Those are all copies, and the images that may be copies, unless these form a crowd.
        """
        groups, links = self._image_groups(Kind.AUGMENTED), self.links
        nearly = (links["shared"] > _HELD_OUT_SHARE) & (links["unexplained"] < _HELD_OUT_CHANGE)
        chains = components(self.image_count, *groups[links["images"][nearly]].T)
        short = np.bincount(chains)[chains] <= _LONGEST_CHAIN
        joined = np.where(short, chains, len(chains) + np.arange(len(chains)))
        return self._for_rows(np.unique(joined, return_inverse=True)[1][groups])

    def _image_groups(self, loosest: Kind) -> Ints:
        return components(self.image_count, *self.links["images"][self.links["kind"] <= loosest].T)

    def _for_rows(self, image_groups: Ints) -> Ints:
        """A row that cannot be read is a group by itself."""
        groups = self.image_count + np.arange(len(self.image_of))
        groups[self.image_of >= 0] = image_groups[self.image_of[self.image_of >= 0]]
        return groups
