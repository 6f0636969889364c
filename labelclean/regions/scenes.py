"""A scene as the method sees it: patch tokens, and which region lies under each patch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints
from labelclean.boxes.tokens import Codes
from labelclean.dataset.masks import cell_px

POINTS = 4  # along each side of a cell, at which the mask is looked up


def grid_of(width: float, height: float) -> tuple[int, int]:
    """Return an image's columns and rows of cells."""
    side = cell_px(width, height)
    return max(1, round(width / side)), max(1, round(height / side))


def resampled(values: Ints, shape: tuple[int, ...]) -> Ints:
    """Take the nearest value at the middle of each place of another grid."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(values.shape, shape, strict=True)
    )
    return values[np.ix_(rows, columns)]


@dataclass(frozen=True)
class Scene:
    codes: Codes  # (rows, columns, ...)
    regions: Ints  # (rows * POINTS, columns * POINTS): the region at each point, or -1 for void
    labels: Ints  # of each region

    @cached_property
    def cells(self) -> Ints:
        """The cell of each point."""
        rows, columns = self.codes.shape[:2]
        return resampled(np.arange(rows * columns).reshape(rows, columns), self.regions.shape)

    @cached_property
    def fills(self) -> csr_array:
        """(regions, cells) the share of each cell that each region covers."""
        return self.fills_of(self.regions, len(self.labels))

    def fills_of(self, numbers: Ints, count: int) -> csr_array:
        inside = numbers >= 0
        shares: Floats = np.full(inside.sum(), POINTS**-2, dtype=np.float32)
        shape = count, self.regions.size // POINTS**2
        return csr_array((shares, (numbers[inside], self.cells[inside])), shape=shape)
